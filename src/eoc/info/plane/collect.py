"""Hand over each layer's activations on all the samples, holding only a few layers at a time.

If the samples fit through the model at once, one pass does it, and a layer is measured as it is
computed. Otherwise they go in chunks, and each round of passes fills as many layers as fit.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from eoc.core.errors import EocError
from eoc.core.seeds import torch_generator
from eoc.info.plane.batches import Batch
from eoc.info.plane.rows import Narrower, by_sample, guess_axis, signal_in
from eoc.probe.hooks import Call, hooked
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.padding import Padding

_CHUNK_ELEMENTS = 2**25
_HELD_BYTES = 2**29
_FEWEST_FOR_STATISTICS = 256
_TRIAL_SIZES = (3, 5)

Key = tuple[str, int]


@dataclass
class Activations:
    """One module call. `rows` has a row per sample once it is handed over."""

    name: str
    call: int
    type: str
    units: int
    rows: Tensor = field(repr=False)
    device: torch.device
    narrow: Narrower
    filled: int = 0


class _Enough(BaseException):
    """Ends a pass early. It is no `Exception`, so that no model catches it."""


class Collector:
    """Runs the model on `batches`, which it may cut and reorder into `chunks`.

    Attributes:
        expected: About how many layers there will be, or None.
        skipped: Why a chosen call could not be measured, by name and call.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        batches: list[Batch],
        chosen: Callable[[Call], bool],
        max_units: int,
        seed: int,
    ) -> None:
        self._sandbox, self._chosen = sandbox, chosen
        self._max_units, self._seed = max_units, seed
        self.skipped: dict[Key, str] = {}
        self.expected: int | None = None
        self.chunks = batches
        self._axes: dict[Key, int | None] = {}
        self._widest: float | None = None
        self._averages = len({tensors_in(b.inputs)[0].shape[1:] for b in batches if b.by_row}) > 1
        large_enough = (b for b in batches if b.by_row and b.size >= _TRIAL_SIZES[-1])
        if trial := next(large_enough, None):
            # A model that insists on its batch size simply gets whole batches.
            with suppress(EocError):
                self._find_axes(trial)

    def cut(self, random: Generator) -> None:
        """Cut the batches so that no layer's output is larger than 128 MB."""
        if self._widest is None:
            return
        size = max(1, int(_CHUNK_ELEMENTS / self._widest))
        if self._sandbox.mode != "eval":
            size = max(size, 2 * _FEWEST_FOR_STATISTICS)
        whole, self.chunks = self.chunks, []
        for batch in whole:
            if batch.size <= size or not batch.by_row:
                self.chunks.append(batch)
                continue
            # Statistics of a sorted chunk would give its labels away.
            order = (
                np.arange(batch.size)
                if self._sandbox.mode == "eval"
                else random.permutation(batch.size)
            )
            self.chunks += map(batch.take, np.array_split(order, -(-batch.size // size)))

    def input_rows(self) -> Tensor:
        """The inputs themselves, a row per sample. This checks every chunk of them."""
        narrow = Narrower(self._max_units, self._seed)
        parts: list[Tensor] = []
        for chunk in self.chunks:
            inputs = Inputs.of(chunk.inputs, self._sandbox)
            self._averages |= bool(inputs.paddings) or _is_tokens(inputs.data[0])
            columns = []
            for tensor in inputs.data:
                real = inputs.real_places(tensor)
                tensor = tensor if tensor.is_floating_point() else tensor.float() + 1
                tensor = tensor if real is None else torch.where(real, tensor, 0)
                axis = guess_axis(tensor, chunk.size, not chunk.by_row)
                if (rows := by_sample(tensor, axis, chunk.size, [])) is not None:
                    columns.append(rows.cpu())
            # Inputs without an axis of samples, such as packed ones, all count as different.
            numbers = torch.arange(chunk.size, device="cpu")[:, None] + float(sum(map(len, parts)))
            parts.append(narrow(torch.cat(columns, 1)) if columns else numbers)
        width = max(part.shape[1] for part in parts)
        return torch.cat([torch.nn.functional.pad(p, (0, width - p.shape[1])) for p in parts])

    def collect(
        self, deliver: Callable[[Activations], None], passes: int, noise_var: float
    ) -> None:
        """Call `deliver` on each chosen layer, with `passes` rows for each sample, pass by pass.

        With a `noise_var`, that noise is added after each chosen layer.
        """
        chunks = self.chunks * passes
        total = sum(chunk.size for chunk in chunks)
        noise = torch_generator(self._seed, "layer noise")
        done: set[Key] = set()
        filling: dict[Key, Activations] = {}
        start, is_last_round = 0, False

        def take(call: Call, output: Any, chunk: Batch, paddings: list[Padding]) -> Any:
            nonlocal is_last_round
            key = call.name, call.repeat
            if key in filling or (start == 0 and key not in done):
                if (
                    start == 0
                    and sum(layer.rows.nbytes for layer in filling.values()) > _HELD_BYTES
                ):
                    is_last_round = False
                    raise _Enough
                done.add(key)
                layer = self._fill(filling.pop(key, None), call, output, chunk, paddings, total)
                if layer is not None and layer.filled == total:
                    deliver(layer)
                elif layer is not None:
                    filling[key] = layer
                if start and all(layer.filled > start for layer in filling.values()):
                    raise _Enough
            return _with_noise(output, noise_var, noise) if noise_var else None

        while not is_last_round:
            start, is_last_round = 0, True
            for chunk in chunks:
                if start == 0 or filling:
                    self._run(chunk, take)
                start += chunk.size
            self.skipped |= dict.fromkeys(filling, "it is not called for every sample")
            filling.clear()

    def _fill(
        self,
        layer: Activations | None,
        call: Call,
        output: Any,
        chunk: Batch,
        paddings: list[Padding],
        total: int,
    ) -> Activations | None:
        key, tensor = (call.name, call.repeat), signal_in(output)
        axis = None if tensor is None else guess_axis(tensor, chunk.size, not chunk.by_row)
        rows = by_sample(output, self._axes.get(key, axis), chunk.size, paddings)
        if rows is None:
            self.skipped[key] = "it returns no floating-point numbers for each sample"
            return None
        if layer is None:
            units = rows.shape[1]
            dtype = torch.promote_types(rows.dtype, torch.float32)
            room = torch.empty(total, min(units, self._max_units), dtype=dtype, device="cpu")
            narrow = Narrower(self._max_units, self._seed)
            layer = Activations(*key, type(call.module).__name__, units, room, rows.device, narrow)
        if rows.shape[1] != layer.units:
            self.skipped[key] = "its size changes from batch to batch"
            return None
        layer.rows[layer.filled : layer.filled + chunk.size] = layer.narrow(rows)
        layer.filled += chunk.size
        return layer

    def _run(self, chunk: Batch, take: Callable[[Call, Any, Batch, list[Padding]], Any]) -> None:
        inputs = Inputs.of(chunk.inputs, self._sandbox)
        paddings, first = inputs.paddings, inputs.data[0]
        if self._averages and not paddings and first.ndim > 1:
            places = first.shape[1 if len(first) == chunk.size else 0]
            paddings = [Padding(first.new_ones(chunk.size, places, dtype=torch.bool))]

        def on_return(call: Call, output: Any) -> Any:
            return take(call, output, chunk, paddings) if self._chosen(call) else None

        with suppress(_Enough), torch.no_grad(), hooked(self._sandbox, on_return):
            inputs.feed(self._sandbox)

    def _find_axes(self, batch: Batch) -> None:
        """Run two small batches: the axis that grows between them is the one over samples."""
        shapes: list[dict[Key, torch.Size]] = []
        sizes = [1.0]

        def note(call: Call, output: Any) -> None:
            if (tensor := signal_in(output)) is not None:
                sizes.append(tensor.numel())
                if self._chosen(call):
                    shapes[-1][call.name, call.repeat] = tensor.shape

        for size in _TRIAL_SIZES:
            shapes.append({})
            inputs = Inputs.of(batch.take(np.arange(size)).inputs, self._sandbox)
            sizes.append(inputs.data[0].numel())
            with torch.no_grad(), hooked(self._sandbox, note):
                inputs.feed(self._sandbox)
        (few, many), (small, large) = _TRIAL_SIZES, shapes
        for key in small.keys() & large.keys():
            pairs = enumerate(zip(small[key], large[key], strict=False))
            self._axes[key] = next((i for i, (a, b) in pairs if a * many == b * few), None)
        self._widest, self.expected = max(sizes) / many, len(large)


def _is_tokens(tensor: Tensor) -> bool:
    return tensor.ndim == 2 and not tensor.is_floating_point()


def _with_noise(output: Any, variance: float, generator: torch.Generator) -> Any:
    signal = signal_in(output)
    if signal is None:
        return None
    noise = torch.randn(signal.shape, generator=generator, device="cpu").to(signal)
    return map_tensors(lambda t: t + noise * variance**0.5 if t is signal else t, output)
