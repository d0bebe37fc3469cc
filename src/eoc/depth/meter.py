"""Reduce each layer's activations to a few numbers, as the model runs."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from eoc.probe.inputs import Inputs
from eoc.probe.operations import ACTIVATIONS, RECTIFIERS
from eoc.probe.precision import full_precision

# Small tensors are reduced many at a time, and large ones a piece at a time, of about this size.
_PIECE = 2**17
_LEAST_FOR_FLOAT32, _SEGMENT = 2**18, 512
_GPU_PIECE = 2**24
_MOST_PADDED_SAMPLES_COMPARED = 64

# An activation's output is saturated beyond these limits: within 1% of the range from its bounds.
_SATURATION = {
    "tanh": (-0.98, 0.98),
    "hardtanh": (-0.98, 0.98),
    "softsign": (-0.98, 0.98),
    "erf": (-0.98, 0.98),
    "sigmoid": (0.01, 0.99),
    "hardsigmoid": (0.01, 0.99),
    "relu6": (-math.inf, 5.94),
    "elu": (-0.99, math.inf),
    "celu": (-0.99, math.inf),
    "selu": (-1.74, math.inf),
}
# A unit is dead if no sample lifts it above this share of the layer's highest value.
_DEAD_BELOW = 1e-6


@dataclass(eq=False, slots=True)
class Reading:
    """What one tensor held. NaN stands for what does not apply to it.

    The mean squares cover real places only. `lowest`, `median` and `highest` range over samples.
    """

    count: float = math.nan
    mean_square: float = math.nan
    lowest: float = math.nan
    median: float = math.nan
    highest: float = math.nan
    perturbation: float = math.nan
    perturbation_error: float = math.nan
    cosine: float = math.nan
    dead: float = math.nan
    saturated: float = math.nan


class Meter:
    """Hands out readings, whose numbers are filled in by `finish`."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._waiting: dict[tuple, list[tuple[Reading, Tensor]]] = defaultdict(list)
        self._waiting_size = 0
        self._reduced: list[tuple[list[Reading], dict[str, Tensor]]] = []

    def read(self, value: Tensor, tangent: Tensor | None, op: str, feature_axis: int) -> Reading:
        """Measure the output of `op`, with the perturbation that it carries."""
        reading = Reading()
        value = value.detach()
        if value.is_complex():
            value = torch.view_as_real(value.resolve_conj())
            tangent = None if tangent is None else torch.view_as_real(tangent.resolve_conj())
        op = op if op in ACTIVATIONS else ""
        size = value.numel()
        if size > _PIECE // 4:
            tangents = None if tangent is None else tangent[None]
            self._reduce([reading], value[None], tangents, op, feature_axis)
        elif size:
            # Stacking also copies, which keeps the values from later in-place work.
            pair = torch.stack((value,) if tangent is None else (value, tangent))
            self._waiting[pair.shape, value.device, op, feature_axis].append((reading, pair))
            self._waiting_size += size
            if self._waiting_size > 2 * _PIECE:
                self._flush()
        return reading

    def finish(self) -> None:
        """Fill in every reading. This is the only wait for the device."""
        self._flush()
        self._fill()

    def _fill(self) -> None:
        arrays = iter(on_host([sums for _, reduced in self._reduced for sums in reduced.values()]))
        for readings, reduced in self._reduced:
            with np.errstate(all="ignore"):
                columns = _summarise({key: next(arrays) for key in reduced})
            for field, column in columns.items():
                for reading, number in zip(readings, column.tolist(), strict=True):
                    setattr(reading, field, number)
        self._reduced.clear()

    def _flush(self) -> None:
        for (shape, _, op, feature_axis), entries in self._waiting.items():
            pairs = torch.stack([pair for _, pair in entries], 1)
            tangents = pairs[1] if shape[0] == 2 else None
            self._reduce([entry[0] for entry in entries], pairs[0], tangents, op, feature_axis)
        self._waiting.clear()
        self._waiting_size = 0

    def _reduce(
        self,
        readings: list[Reading],
        values: Tensor,
        tangents: Tensor | None,
        op: str,
        feature_axis: int,
    ) -> None:
        """`values` and `tangents` hold one tensor for each reading, along a new first axis."""
        shape = values.shape[1:]
        real = self._inputs.real_places(values[0])
        if real is None:
            rows = self._by_sample(values)
            squares = square_norms(rows)
            reduced = {"counts": torch.full_like(squares, rows.shape[2])}
            reduced["cosine"] = _mean_cosine(rows, squares)
        else:
            values = torch.where(real, values, 0)
            tangents = None if tangents is None else torch.where(real, tangents, 0)
            rows, places = (
                self._by_sample(values),
                self._by_sample(real.expand(shape)[None]),
            )
            squares = square_norms(rows)
            per_sample = self._by_sample(real[None]).sum(2) * (shape.numel() // real.numel())
            reduced = {"counts": per_sample.expand_as(squares)}
            reduced["cosine"] = _mean_cosine_where_both_real(rows, places[0])
        reduced["squares"] = squares
        if tangents is not None:
            reduced["tangents"] = square_norms(self._by_sample(tangents))
        if op in _SATURATION:
            low, high = _SATURATION[op]
            beyond = (values < low) | (values > high)
            reduced["saturated"] = (beyond if real is None else beyond & real).flatten(1).sum(1)
        if op in RECTIFIERS and len(shape) > -feature_axis:
            others = [axis for axis in range(1, values.ndim) if axis != values.ndim + feature_axis]
            peaks = values.amax(others)
            reduced["dead"] = (peaks <= _DEAD_BELOW * peaks.amax(1, True).abs()).float().mean(1)
        self._reduced.append((readings, reduced))
        if values.is_cpu:  # Small tensors that are kept would split the heap between large ones.
            self._fill()

    def _by_sample(self, stack: Tensor) -> Tensor:
        """(tensors, samples, the rest). A tensor with no batch axis counts as one sample."""
        shape, samples, axis = stack.shape[1:], self._inputs.samples, self._inputs.axis
        if samples in shape[:2]:
            as_given = len(shape) > 2 and shape[axis] == samples
            stack = stack.movedim(1 + (axis if as_given else shape.index(samples)), 1)
        elif not shape or shape[0] % samples:
            samples = 1
        return stack.reshape(len(stack), samples, -1)


def on_host(tensors: list[Tensor]) -> list[np.ndarray]:
    """The tensors as arrays, after one transfer from each device."""
    arrays: dict[int, np.ndarray] = {}
    for device in {tensor.device for tensor in tensors}:
        own = {i: tensor for i, tensor in enumerate(tensors) if tensor.device == device}
        joined = torch.cat([tensor.flatten() for tensor in own.values()]).cpu()
        parts = joined.split([tensor.numel() for tensor in own.values()])
        arrays.update(
            (i, part.numpy().reshape(own[i].shape)) for i, part in zip(own, parts, strict=True)
        )
    return [arrays[i] for i in range(len(tensors))]


def square_norms(rows: Tensor) -> Tensor:
    """Sums of squares over the last axis. In float32 they would overflow long before the rows."""
    rows = rows.abs() if rows.is_complex() else rows
    if _suits_float32(rows) and _in_range(squares := _by_segments(rows), rows):
        return squares
    return _in_float64(rows)


def _in_float64(rows: Tensor) -> Tensor:
    first, *rest = [torch.linalg.vecdot(piece, piece) for piece in _pieces(rows)]
    return sum(rest, first)


def _suits_float32(rows: Tensor) -> bool:
    """On a CPU, converting a large tensor costs more than the layer that made it."""
    return rows.is_cpu and rows.dtype == torch.float32 and rows.numel() >= _LEAST_FOR_FLOAT32


def _in_range(squares: Tensor, rows: Tensor) -> bool:
    return bool(((squares > 1e-25 * rows.shape[-1]) & (squares < 1e35)).all())


def _by_segments(rows: Tensor) -> Tensor:
    """Short sums in float32, and the sum of those in float64, keep six digits."""
    whole = rows.shape[-1] // _SEGMENT * _SEGMENT
    parts = rows[..., :whole].unflatten(-1, (whole // _SEGMENT, _SEGMENT)), rows[..., None, whole:]
    first, rest = (
        torch.linalg.vector_norm(part, dim=-1).double().square().sum(-1) for part in parts
    )
    return first + rest


def _pieces(rows: Tensor) -> Iterable[Tensor]:
    if rows.is_mps:  # It has no float64.
        rows = rows.cpu()
    size = _PIECE if rows.is_cpu else _GPU_PIECE
    if rows.numel() <= 4 * size:
        return (rows.double(),)
    width = max(64, size * rows.shape[-1] // rows.numel())
    return (piece.double() for piece in rows.split(width, -1))


def _mean_cosine(rows: Tensor, squares: Tensor) -> Tensor:
    """The mean over all pairs, from the length of the sum of the unit vectors."""
    present = squares > 0
    weights = torch.where(present, squares.rsqrt(), 0)[:, None]
    count = present.sum(1)

    def from_length(total: Tensor | int) -> Tensor:
        return torch.where(count > 1, (total - count) / (count * (count - 1)), math.nan)

    if _suits_float32(rows) and _in_range(squares, rows):
        with full_precision(rows.device):
            cosine = from_length(_by_segments(weights.float().bmm(rows)).sum(1))
        if (cosine < 0.999).all():  # Nearer to 1, the distance from it needs more digits.
            return cosine
        weights = _in_float64(rows).rsqrt()[:, None]
    return from_length(sum(weights.bmm(piece).square_().sum((1, 2)) for piece in _pieces(rows)))


def _mean_cosine_where_both_real(rows: Tensor, places: Tensor) -> Tensor:
    rows, places = rows[:, :_MOST_PADDED_SAMPLES_COMPARED], places[:_MOST_PADDED_SAMPLES_COMPARED]
    products = lengths = torch.zeros((), dtype=torch.float64, device="cpu")
    start = 0
    for piece in _pieces(rows):
        real = places[:, start : start + piece.shape[2]].to(piece.device, piece.dtype)
        products = products + piece @ piece.mT
        lengths = lengths + piece.square() @ real.T
        start += piece.shape[2]
    cosines = products / (lengths.sqrt() * lengths.mT.sqrt())
    cosines.diagonal(dim1=1, dim2=2).fill_(math.nan)
    return cosines.nanmean((1, 2))


def _summarise(reduced: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    counts, squares = reduced["counts"], reduced["squares"]
    count = counts.sum(1)
    # A sample that is all padding has no mean square, and sorts last.
    ordered = np.sort(squares / counts, axis=1)
    present = max(1, int((counts[0] > 0).sum()))
    columns = {
        "count": count,
        "mean_square": squares.sum(1) / count,
        "lowest": ordered[:, 0],
        "median": ordered[:, (present - 1) // 2],
        "highest": ordered[:, present - 1],
        "cosine": np.clip(reduced["cosine"], -1, 1),
    }
    if "tangents" in reduced:
        tangents = reduced["tangents"]
        columns["perturbation"] = mean = tangents.sum(1) / count
        # One sample shows no scatter. The most that it can be is that of a rank-one Jacobian.
        scatter = np.square(tangents - mean[:, None] * counts).sum(1) * present / (present - 1 or 1)
        columns["perturbation_error"] = np.sqrt(scatter) / count if present > 1 else mean * 2**0.5
    if "saturated" in reduced:
        columns["saturated"] = reduced["saturated"] / count
    if "dead" in reduced:
        columns["dead"] = reduced["dead"]
    return columns
