"""A model's inputs: parsed, checked, and copied so that the caller's own stay untouched."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from eoc.core.arrays import in_native_order
from eoc.core.errors import EocError
from eoc.core.signatures import signature
from eoc.probe.hooks import Call, hooked
from eoc.probe.isolation import Sandbox, blaming_model
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.padding import Padding, is_lengths, sort_out
from eoc.probe.precision import working_dtype

_FORMS = "Pass a tensor, a tuple of positional arguments, or a mapping of keyword arguments."
# Far more than a verdict needs. The last is of all the modules' outputs together.
_LEAST_SAMPLES, _MOST_SAMPLES, _MOST_ACTIVATIONS = 64, 4096, 2**26


@dataclass(frozen=True)
class Inputs:
    """One batch of arguments for a model.

    Attributes:
        data: the tensors that carry the signal, so not masks, lengths or labels.
        paddings: what the masks say about the places of `data`.
        samples, axis: the batch size, and the axis along which the samples lie.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    data: list[Tensor]
    paddings: list[Padding]
    samples: int
    axis: int = 0

    @classmethod
    def of(cls, inputs: Any, sandbox: Sandbox) -> Inputs:
        """Check what a user passed, and copy it to the sandbox's device and precision."""
        return cls.viewed(inputs, sandbox).copied(sandbox)

    @classmethod
    def viewed(cls, inputs: Any, sandbox: Sandbox) -> Inputs:
        """Check what a user passed. It is still their memory: choose samples, then `copied`."""
        inputs = map_tensors(_view, map_tensors(from_numpy, inputs, np.ndarray))
        if isinstance(inputs, Mapping):
            batch = cls((), dict(inputs), [], [], 1)
        elif isinstance(inputs, tuple | list) and not isinstance(inputs, PackedSequence):
            batch = cls(tuple(inputs), {}, [], [], 1)
        elif tensors_in(inputs):
            batch = cls((inputs,), {}, [], [], 1)
        else:
            raise EocError(f"The inputs cannot be {type(inputs).__name__}. {_FORMS}")
        named = [(name, t) for name, value in batch._named(sandbox) for t in _signal_in(value)]
        if not named:
            raise EocError(f"The inputs hold no tensor. {_FORMS}")
        # Beside dense tensors a sparse one is structure, such as a graph's adjacency.
        dense = [(name, tensor) for name, tensor in named if tensor.layout is torch.strided]
        data, paddings = sort_out(dense, sandbox.model) if dense else ([named[0][1]], [])
        _check(data, paddings)
        first = data[0]
        is_one = first.ndim == 0 or (first.ndim == 1 and first.is_floating_point())
        batch = replace(batch, data=data, paddings=paddings, samples=1 if is_one else len(first))
        if paddings:
            samples = len(paddings[0].real)
            return replace(batch, samples=samples, axis=int(len(first) != samples))
        if first.ndim > 1 + first.is_floating_point() and batch._is_time_first(sandbox):
            return replace(batch, samples=first.shape[1], axis=1)
        return batch

    @property
    def given(self) -> Any:
        """In the form that a user passes."""
        return self.args or self.kwargs

    def copied(self, sandbox: Sandbox) -> Inputs:
        """Copies for the sandbox's device and precision, with zero for NaN at padded places."""
        # Packing wants lengths on the host, and a caller may have placed and typed the batch.
        staying = {
            id(value.batch_sizes if isinstance(value, PackedSequence) else value)
            for name, value in self._named(sandbox)
            if isinstance(value, PackedSequence)
            or (torch.is_tensor(value) and is_lengths(name, value))
        }
        placed = self.data[0].device == sandbox.device
        typed = (
            sandbox.dtype in (torch.float16, torch.bfloat16) and self.data[0].dtype == sandbox.dtype
        )

        def copy(tensor: Tensor) -> Tensor:
            floating = tensor.is_floating_point()
            dtype = sandbox.dtype or working_dtype(tensor.dtype) if floating and not typed else None
            stays = id(tensor) in staying or (placed and tensor.ndim <= 1 and not floating)
            return tensor.to(
                tensor.device if stays else sandbox.device or tensor.device, dtype, copy=True
            )

        batch = self._replaced(tensors_in((self.args, self.kwargs)), copy)
        for tensor in batch.data if self.paddings else ():
            if tensor.is_floating_point():
                tensor.nan_to_num_(0, 0, 0)
        paddings = [Padding(padding.real.to(batch.data[0].device)) for padding in self.paddings]
        return replace(batch, paddings=paddings)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Inputs:
        """The same inputs, with `function` applied to each tensor of `data`."""
        return self._replaced(self.data, function)

    def sliced(self, rows: slice) -> Inputs:
        """Some of the samples, if every tensor plainly has a row for each. Otherwise all."""
        tensors = tensors_in((self.args, self.kwargs))
        square = (self.samples, self.samples)  # It may relate places, as a causal mask does.
        if any(
            t.shape[self.axis : self.axis + 1] != square[:1]
            or (t.shape == square and len(tensors) > 1)
            or t.layout is not torch.strided
            for t in tensors
        ):
            return self
        batch = self._replaced(tensors, lambda t: t[:, rows] if self.axis else t[rows])
        paddings = [Padding(padding.real[rows]) for padding in self.paddings]
        return replace(batch, paddings=paddings, samples=len(range(self.samples)[rows]))

    def bounded(self, sandbox: Sandbox) -> Inputs:
        """Evenly spaced samples of a whole data set: as many as keep the activations small."""
        most = _LEAST_SAMPLES  # A trial that only some ranks made would leave them waiting.
        if self.samples > most and not sandbox.sharded:
            trial = self.sliced(slice(8))
            if trial is self or not (shapes := trial._trial(sandbox)):
                return self
            each = sum(shape.numel() for call, _, shape in shapes if call.is_leaf) / trial.samples
            most = min(_MOST_SAMPLES, max(most, int(_MOST_ACTIVATIONS / max(each, 1))))
        return self.sliced(slice(None, None, math.ceil(self.samples / most)))

    def real_places(self, tensor: Tensor) -> Tensor | None:
        """A boolean mask that broadcasts over `tensor`, or None if none of it is padding."""
        masks = (padding.over(tensor) for padding in self.paddings)
        return next((mask for mask in masks if mask is not None), None)

    def feed(self, sandbox: Sandbox, context: AbstractContextManager[Any] | None = None) -> Any:
        """Call the model, within `context`. Its failure becomes an `EocError`."""

        def call() -> Any:
            with context or nullcontext():
                return sandbox.model(*self.args, **self.kwargs)

        shapes = ", ".join(f"{tuple(t.shape)} {t.dtype}" for t in self.data).replace("torch.", "")
        doing = f"The model failed on inputs of shape {shapes}; check that it takes them"
        with blaming_model(doing, sandbox):
            return sandbox.run(call)

    def _replaced(self, tensors: list[Tensor], function: Callable[[Tensor], Tensor]) -> Inputs:
        new = {id(tensor): function(tensor) for tensor in tensors}
        parts = map_tensors(lambda t: new.get(id(t), t), (self.args, self.kwargs, self.data))
        return replace(self, args=parts[0], kwargs=parts[1], data=parts[2])

    def _named(self, sandbox: Sandbox) -> list[tuple[str, Any]]:
        names: list[str] = []
        if len(self.args) > 1 and isinstance(sandbox.model, nn.Module):
            parameters = signature(sandbox.model.forward).parameters.values()
            names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        return [*zip(names + [""] * len(self.args), self.args, strict=False), *self.kwargs.items()]

    def _trial(self, sandbox: Sandbox) -> list[tuple[Call, torch.Size, torch.Size]]:
        """Each module call, with the shapes that it takes and gives. Empty if the model fails."""
        taken: dict[Call, torch.Size] = {}
        shapes: list[tuple[Call, torch.Size, torch.Size]] = []

        def shape(value: Any) -> torch.Size:
            return next((tensor.shape for tensor in tensors_in(value)), torch.Size())

        try:
            with hooked(
                sandbox,
                lambda call, output: shapes.append((call, taken[call], shape(output))),
                lambda call, *arguments: taken.update({call: shape(arguments)}),
            ):
                self.copied(sandbox).feed(sandbox)
        except EocError:
            return []
        finally:
            sandbox.rewind()
        return shapes

    def _is_time_first(self, sandbox: Sandbox) -> bool:
        """Whether torch's sequence layers get axis 1 as their batch, and the output keeps it."""
        modules = sandbox.model.modules() if isinstance(sandbox.model, nn.Module) else ()
        layers = {module for module in modules if vars(module).get("batch_first") is False}
        if layers and sandbox.time_first is None:
            length, width = self.data[0].shape[:2]
            steps = min(length, _LEAST_SAMPLES)
            steps -= steps == width > 1  # Equal sizes would not tell the axes apart.
            shapes = self.mapped(lambda t: t[:steps] if len(t) == length else t)._trial(sandbox)
            taken = next((shape for call, shape, _ in shapes if call.module in layers), ())
            sandbox.time_first = taken[1:2] == (width,) and width in shapes[-1][2][:2]
        return bool(sandbox.time_first)


def from_numpy(array: np.ndarray) -> Tensor:
    """A C-ordered tensor of an array's numbers, which may share its memory."""
    if array.dtype.kind not in "biufc":
        raise EocError(f"The inputs hold an array of {array.dtype}, not of numbers. Convert it.")
    array = in_native_order(array)
    dtype = np.float64 if array.dtype == np.longdouble else None
    # An axis of one entry may have a negative stride and still count as ordered.
    reversed_axis = min(array.strides, default=0) < 0
    return torch.from_numpy(np.require(array.copy() if reversed_axis else array, dtype, ["C", "W"]))


def _view(tensor: Tensor) -> Tensor:
    if tensor.is_meta:
        raise EocError("The inputs are on the meta device and have no values. Pass real ones.")
    return tensor.detach()


def _signal_in(value: Any) -> list[Tensor]:
    """Of a batch that is an object, as graphs are, the features and not the indices."""
    tensors = tensors_in(value)
    is_object = hasattr(value, "to") and not isinstance(value, Tensor | Mapping)
    features = [tensor for tensor in tensors if tensor.is_floating_point()] if is_object else []
    return tensors[:1] if isinstance(value, PackedSequence) else features or tensors


def _check(data: list[Tensor], paddings: list[Padding]) -> None:
    if data[0].numel() == 0:
        shape = tuple(data[0].shape)
        raise EocError(f"The batch is empty (shape {shape}). Pass at least one sample.")
    for tensor in data:
        if not tensor.is_floating_point() or tensor.layout is not torch.strided:
            continue
        if math.isfinite(tensor.sum()):  # That settles it, and takes no memory.
            continue
        bad = ~tensor.isfinite()
        for padding in paddings:
            real = padding.over(tensor)
            if real is not None:
                bad &= real
        if bad.any():
            kind = "NaN" if tensor.isnan().any() else "infinite"
            raise EocError(
                f"The inputs hold {kind} values ({int(bad.sum()):,} of {bad.numel():,} are not "
                "finite). Clean the batch, or take another."
            )
