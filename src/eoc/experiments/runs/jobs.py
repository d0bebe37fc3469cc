"""A job is work that can stop after any row of results, and go on in another process."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

lazy from torch import Tensor

from eoc.core.result import to_json
lazy from eoc.experiments.data import DataSet

Row = dict[str, Any]


@dataclass(frozen=True)
class State:
    """A job's rows so far, as strict JSON, and the tensors that it needs to go on."""

    rows: list[Row] = field(default_factory=list)
    tensors: "dict[str, Tensor]" = field(default_factory=dict)


@dataclass(frozen=True)
class Supplies:
    """What a job is lent where it runs."""

    device: str
    data: "DataSet | None"


@dataclass(frozen=True)
class Job:
    """`work(settings, state, supplies)` yields the state after each further row, up to `length`.

    `settings` is strict JSON, and fixes the rows. `work` must pickle, and so must be a module's
    function or a partial of one. It gets the data set that `settings["data"]` names, if any.
    """

    name: str
    work: Callable[[dict[str, Any], State, Supplies], Iterator[State]]
    settings: dict[str, Any]
    length: int


def scan(name: str, function: Callable[..., Row], values: Sequence[Any], **fixed: Any) -> Job:
    """A job with the row `function(value, **fixed)` for each of `values`."""
    return Job(name, partial(_scan, function), to_json({"values": values, **fixed}), len(values))


def _scan(
    function: Callable[..., Row], settings: dict[str, Any], state: State, supplies: Supplies
) -> Iterator[State]:
    fixed, rows = dict(settings), list(state.rows)
    for value in fixed.pop("values")[len(rows) :]:
        rows.append(to_json(function(value, **fixed)))
        yield State(rows)
