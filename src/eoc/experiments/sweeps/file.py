"""Read a sweep file into a grid of training settings."""

import itertools
import math
import tomllib
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from eoc.core.errors import EocError, require_choice
from eoc.core.signatures import signature
from eoc.experiments.data import DATASETS
from eoc.experiments.learning.measures import MEASURES
from eoc.experiments.learning.settings import Recipe, Settings, Start, Training
from eoc.experiments.networks import ARCHITECTURES

MOST_JOBS = 100_000

_DEFAULTS: dict[str, Any] = {"init": "built", "recipe": {}, "seed": 0, "measure": []}
_REQUIRED = ("data", "architecture")


def read_grid(path: Path) -> list[Training]:
    """Every combination in the file, the seed varying fastest."""
    try:
        return _grid(tomllib.loads(_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise EocError(f"{path} is not valid TOML: {error}.") from error
    except EocError as error:
        raise EocError(f"{path}: {error}") from error


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise EocError(f"{error.strerror}. Name a TOML file.") from error
    except UnicodeDecodeError as error:
        raise EocError("It is not UTF-8 text. Save it as UTF-8.") from error


def _grid(given: dict[str, Any]) -> list[Training]:
    _require_known(given, (*_REQUIRED, *_DEFAULTS), "")
    for key in _REQUIRED:
        if key not in given:
            raise EocError(
                f'{key!r} is missing. A sweep needs, above any [table], at least data = "mnist" '
                'and architecture = "mlp2-100", or the like.'
            )
    given = _DEFAULTS | given
    measured = given["measure"] and _values("measure", given["measure"])
    measure: dict[str, Any] = {require_choice("measure", n, MEASURES): {} for n in measured or ()}
    starts = [s if isinstance(s, dict) else {"weights": s} for s in _values("init", given["init"])]
    axes: list[list[Any]] = [
        [require_choice("data", name, DATASETS) for name in _values("data", given["data"])],
        [_architecture(entry) for entry in _values("architecture", given["architecture"])],
        [start for table in starts for start in _expand(Start, "init", table)],
        [
            r
            for table in _values("recipe", given["recipe"])
            for r in _expand(Recipe, "recipe", table)
        ],
        _values("seed", given["seed"]),
    ]
    grid = (
        {"data": data, **network, "init": start, "recipe": recipe, "measure": measure, "seed": seed}
        for data, network, start, recipe, seed in _product(axes)
    )
    return [_checked(Training, "", settings) for settings in grid]


def _values(key: str, value: Any) -> list[Any]:
    if value == []:
        raise EocError(f"{key} is an empty list, which leaves no job. Give it a value.")
    return value if isinstance(value, list) else [value]


def _product(axes: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
    if (size := math.prod(map(len, axes))) > MOST_JOBS:
        raise EocError(f"The grid has {size:,} jobs, and the limit is {MOST_JOBS:,}. Split it.")
    return itertools.product(*axes)


def _expand[S: Settings](kind: type[S], key: str, table: Any) -> list[S]:
    """Each list in `table` is an axis."""
    if not isinstance(table, dict):
        raise EocError(f"{key} must be a table, as under [{key}], not {table!r}.")
    _require_known(table, kind.model_fields, f"{key}.")
    axes = [_values(f"{key}.{name}", value) for name, value in table.items()]
    return [_checked(kind, f"{key}.", dict(zip(table, row, strict=True))) for row in _product(axes)]


def _architecture(entry: Any) -> dict[str, Any]:
    arguments = dict(entry) if isinstance(entry, dict) else {"name": entry}
    if "name" not in arguments:
        raise EocError(f"An architecture's table needs a 'name', and has only {list(arguments)}.")
    name = arguments.pop("name")
    if not (isinstance(name, str) and ":" in name):
        require_choice("architecture (unless it is FILE.py:FUNCTION)", name, ARCHITECTURES)
        require_arguments(name, ARCHITECTURES[name], arguments)
    return {"architecture": name, "arguments": arguments}


def require_arguments(name: str, factory: Any, arguments: dict[str, Any]) -> None:
    """Check that `factory` can be called with `arguments`."""
    try:
        taken = signature(factory)
    except ValueError:
        return
    if all(each.kind is not each.VAR_KEYWORD for each in taken.parameters.values()):
        _require_known(arguments, taken.parameters, "architecture.")
    try:
        taken.bind(**arguments)
    except TypeError as error:
        raise EocError(
            f'{name} cannot be called: {error}. Write {{ name = "{name}", ARGUMENT = VALUE }}.'
        ) from error


def _require_known(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key in known:
            continue
        if key in Recipe.model_fields:
            hint = "It belongs under [recipe]."
        elif key in (*_REQUIRED, *_DEFAULTS):
            hint = "It belongs above the first [table]."
        elif nearest := get_close_matches(key, list(known), n=1, cutoff=0.0):
            hint = f"The nearest valid one is {nearest[0]!r}; all are {', '.join(known)}."
        else:
            hint = "Remove it."
        raise EocError(f"Unknown key '{prefix}{key}'. {hint}")


def _checked[S: Settings](kind: type[S], prefix: str, values: dict[str, Any]) -> S:
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        key = f"{prefix}{'.'.join(map(str, first['loc']))}".rstrip(".")
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise EocError(f"{key} cannot be {first['input']!r}: {cause}.") from error
