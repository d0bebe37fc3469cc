"""The error that eoc raises, and checks of plain arguments."""

import math
from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral
from typing import Any

lazy import torch

from eoc.core.text import printable


class EocError(Exception):
    """Base of every error that eoc raises. Its message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


def require_int(name: str, value: Any, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int. Whole floats such as 1e6 count."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < minimum:
        raise EocError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    if maximum is not None and value > maximum:
        raise EocError(f"{name} must be at most {maximum:,}, not {int(value):,}.")
    return int(value)


def require_positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    """Return `value` as a finite float above zero, or at zero where that is allowed."""
    try:
        number = math.nan if isinstance(value, str | bool) else float(value)
    except TypeError, ValueError:
        number = math.nan
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        bound = "zero or more" if or_zero else "above zero"
        raise EocError(f"{name} must be a finite number, {bound}, not {value!r}.")
    return number


def require_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`; otherwise name the nearest one."""
    if isinstance(value, str) and value in choices:
        return value
    nearest = get_close_matches(str(value), list(choices), n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(map(repr, choices)) if len(choices) <= 30 else f"{len(choices)} known names"
    raise EocError(f"{name} must be one of {listed}, not {value!r}.{hint}")


def require_device(name: str, *, here: bool = True) -> str:
    """Return `name` if torch knows that device, and with `here` can compute on it."""
    try:
        device = torch.device(name)
        if here:
            torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        known = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        known += ["mps"] * torch.backends.mps.is_available()
        raise EocError(
            f"The device {name!r} is not available. Use {' or '.join(known)}."
        ) from error
    return name
