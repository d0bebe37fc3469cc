"""States as the user's map takes them, and as rows of one flat matrix."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eoc.core.errors import EocError
from eoc.probe.inputs import from_numpy


def as_real_tensor(name: str, value: Any) -> Tensor:
    """Check numbers that a user passed. The result may share their memory, so never write to it."""
    if not isinstance(value, Tensor):
        try:
            value = from_numpy(np.asarray(value))
        except (EocError, TypeError, ValueError, RuntimeError) as error:
            kind = type(value).__name__
            raise EocError(f"{name} must be a tensor or an array, not {kind}.") from error
    if value.is_complex():
        raise EocError(f"{name} is complex. Write the map on torch.view_as_real of it.")
    if value.numel() == 0:
        raise EocError(f"{name} is empty, with shape {tuple(value.shape)}. Pass at least one row.")
    if not value.isfinite().all():
        raise EocError(f"{name} holds NaN or infinite values. Remove or replace them.")
    return value.detach()


@dataclass(frozen=True)
class Layout:
    """The shapes of a state's parts, without the batch, and the kind of tuple that holds them."""

    shapes: tuple[tuple[int, ...], ...]
    container: type | None

    @classmethod
    def of(cls, x0: Any) -> tuple[Layout, Tensor]:
        """The layout of `x0`, and its states as rows."""
        several = isinstance(x0, tuple | list) and any(
            isinstance(part, Tensor | np.ndarray) and part.ndim > 0 for part in x0
        )
        parts = [torch.atleast_1d(as_real_tensor("x0", p)) for p in (x0 if several else [x0])]
        if len({len(part) for part in parts}) > 1:
            raise EocError(
                f"The parts of x0 have shapes {_shapes(parts)}. They must share their first axis."
            )
        layout = cls(tuple(tuple(part.shape[1:]) for part in parts), type(x0) if several else None)
        return layout, torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)

    def unpack(self, rows: Tensor) -> Any:
        """Flat rows as the user's kind of state."""
        if self.container is None:
            return rows.reshape(len(rows), *self.shapes[0])
        pieces = rows.split([math.prod(shape) for shape in self.shapes], dim=1)
        parts = [
            piece.reshape(len(rows), *shape).contiguous()
            for piece, shape in zip(pieces, self.shapes, strict=True)
        ]
        return getattr(self.container, "_make", self.container)(parts)

    def pack(self, state: Any, batch: int) -> Tensor:
        """What the map returned, as flat rows."""
        parts = list(state) if isinstance(state, tuple | list) else [state]
        parts = [torch.from_numpy(p) if isinstance(p, np.ndarray) else p for p in parts]
        wanted = [(batch, *shape) for shape in self.shapes]
        if not all(isinstance(part, Tensor) for part in parts) or len(parts) != len(wanted):
            raise EocError(
                f"f must return a state like the one it takes, {len(wanted)} tensor(s), but it "
                f"returned {type(state).__name__}. Wrap it in a function that picks the state out."
            )
        if [tuple(part.shape) for part in parts] != wanted:
            raise EocError(
                f"f changes the state's shape from {', '.join(map(str, wanted))} to "
                f"{_shapes(parts)}, so it cannot be iterated. Pass the part of the model whose "
                "output has its input's shape."
            )
        if any(part.is_complex() for part in parts):
            raise EocError("f returned complex numbers. Return torch.view_as_real of them.")
        flat = [part.reshape(batch, -1) for part in parts]
        return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)


def _shapes(parts: list[Tensor]) -> str:
    return ", ".join(str(tuple(part.shape)) for part in parts)
