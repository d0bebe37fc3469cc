"""Report trouble during training without ending the run."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from eoc.core.errors import EocError
from eoc.core.text import printable


class TrainingWarning(RuntimeWarning):
    """A measurement failed, or the edge is out of reach. Training goes on."""


def warn(message: str) -> None:
    """Warn. Where a filter turns warnings into errors, log the message instead."""
    message = printable(message)
    try:
        warnings.warn(message, TrainingWarning, stacklevel=2)
    except TrainingWarning:
        logging.getLogger("eoc").warning(message)


@contextmanager
def surviving(what: str, step: float, failures: list[str]) -> Iterator[None]:
    """Turn an exception into a warning and an entry in `failures`."""
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, EocError) else f"{type(error).__name__}: "
        # The step makes each message new, so that Python's filter for repeats hides none.
        failures.append(f"eoc could not measure {what} at step {step:.12g}. {kind}{error}")
        warn(failures[-1])


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of the package's extras provides."""
    try:
        return import_module(module)
    except ImportError as error:
        raise EocError(
            f"This adapter needs the {extra!r} extra ({error}). "
            f"Install it with: pip install 'eoc[{extra}]'"
        ) from error


def require_state(owner: Any, state: Any) -> None:
    """Check that `state` has the keys of `owner.state_dict()`."""
    if not isinstance(state, Mapping) or state.keys() != owner.state_dict().keys():
        name = type(owner).__name__
        raise EocError(f"This is no state of {name}. Pass what {name}.state_dict() returned.")
