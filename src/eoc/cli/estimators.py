"""Estimators of information, by name."""

import dataclasses
import re
from typing import Annotated

import typer

from eoc.cli.options import parse_settings
from eoc.core.errors import EocError, require_choice
lazy from eoc import info
lazy from eoc.info import Estimator

EstimatorName = Annotated[
    str | None,
    typer.Option("--estimator", metavar="NAME", help="Such as ksg, probe, kde or binning."),
]
EstimatorSettings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A setting of the estimator, such as k=5."),
]


def make_estimator(name: str | None, pairs: list[str] | None) -> Estimator | None:
    """The estimator that the options name, or None for the library's default."""
    if name is None:
        if pairs:
            raise EocError("--set changes an estimator's settings. Name it with --estimator.")
        return None
    kinds = {
        re.sub(r"(?<=[a-z])(?=[A-Z])", "-", title).lower(): value
        for title, value in vars(info).items()
        if isinstance(value, type) and info.Estimator in value.__mro__[1:]
    }
    spelt = {key.replace("-", ""): key for key in kinds}.get(name.lower(), name.lower())
    kind = kinds[require_choice("--estimator", spelt, kinds)]
    settings = parse_settings("--set", pairs)
    known = [field.name for field in dataclasses.fields(kind)]
    if settings and not known:
        raise EocError(f"{name} has no settings. Leave --set out.")
    return kind(
        **{require_choice(f"A setting of {name}", k, known): v for k, v in settings.items()}
    )
