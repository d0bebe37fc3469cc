"""The dense Jacobian of a model's output with respect to one sample's input."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from eoc.core.errors import EocError
from eoc.core.progress import progress
from eoc.probe.hooks import Call, hooked
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox, blaming_model
from eoc.probe.nested import main_tensor

MOST_ENTRIES = 2**26

# The elements of the widest layer, over all the rows that one backward pass computes.
_ELEMENTS_AT_ONCE = 2**20


def sample_jacobians(sandbox: Sandbox, inputs: Inputs, samples: int) -> Iterator[Tensor]:
    """For each of the first `samples` samples, d output / d input as a matrix.

    Token ids have no derivative, so for them the first embedding's output is the input. Padded
    places are left out.
    """
    graph = _Graph(sandbox, inputs)
    size = graph.end.numel() * graph.start.numel() // inputs.samples**2
    if size > MOST_ENTRIES:
        raise EocError(
            f"One sample's Jacobian has {size:,} entries, and the limit is {MOST_ENTRIES:,}. Pass "
            "smaller inputs or a part of the model, or use diagnose, which needs no Jacobian."
        )
    rows, columns = (_places(tensor, inputs, samples) for tensor in (graph.end, graph.start))
    # Samples that do not affect each other can share each backward pass.
    together = MOST_ENTRIES // size if graph.keeps_apart(rows, columns) else 1
    with progress("Jacobians", sum(map(len, rows))) as advance:
        for first in range(0, samples, together):
            own_rows, own_columns = (
                rows[first : first + together],
                columns[first : first + together],
            )
            parts: list[list[Tensor]] = [[] for _ in own_rows]
            for at in range(0, max(map(len, own_rows)), graph.at_once):
                picked = [places[at : at + graph.at_once] for places in own_rows]
                units = graph.end.new_zeros(max(map(len, picked)), graph.end.numel())
                for places in picked:
                    units.scatter_(1, places[:, None], 1)
                pulled = graph.vjps(units)
                for part, places, wanted in zip(parts, picked, own_columns, strict=True):
                    part.append(pulled[: len(places)].index_select(1, wanted))
                    advance(len(places))
            yield from map(torch.cat, parts)


class _Graph:
    """One forward pass, from `start` to `end`, kept for many backward ones."""

    def __init__(self, sandbox: Sandbox, inputs: Inputs) -> None:
        if sandbox.sharded:
            raise EocError("A sharded model has no dense Jacobian here. Pass an unsharded part.")
        sandbox.model.requires_grad_(False)
        starts: list[Tensor] = []
        sizes = [1]

        def start_at(tensor: Tensor) -> Tensor:
            if starts or not tensor.is_floating_point():
                return tensor.clone()
            starts.append(tensor.detach().requires_grad_())
            return starts[0].clone()

        def watch(_call: Call, output: Any) -> Tensor | None:
            if (tensor := main_tensor(output)) is not None:
                sizes.append(tensor.numel())
            return start_at(output) if isinstance(output, Tensor) and not starts else None

        fed = inputs.mapped(start_at)
        with hooked(sandbox, watch):
            end = main_tensor(fed.feed(sandbox))
        if end is None or not end.requires_grad:
            raise EocError("The model's output has no gradient with respect to its inputs.")
        self.start, self.end = starts[0], end
        self.at_once = max(1, _ELEMENTS_AT_ONCE // max(self.start.numel(), *sizes))
        self._sandbox, self._batches = sandbox, True

    def keeps_apart(self, rows: list[Tensor], columns: list[Tensor]) -> bool:
        """Whether no sample's output depends on another's input."""
        owners = torch.full_like(self.start, -1, dtype=torch.long).flatten()
        for sample, places in enumerate(columns):
            owners[places] = sample
        # Any two samples differ in some bit of their numbers.
        for bit in range((len(rows) - 1).bit_length()):
            pulls = self.end.new_zeros(2, self.end.numel())
            for sample, places in enumerate(rows):
                pulls[sample >> bit & 1, places] = (places + 1).to(pulls).sin()
            strangers = self.vjps(pulls).gather(0, (~owners >> bit & 1)[None])[0]
            if strangers[owners >= 0].any():
                return False
        return True

    def vjps(self, cotangents: Tensor) -> Tensor:
        """Each row times the Jacobian."""

        def batched() -> Tensor:
            # Unlike `torch.vmap`, this does not warn of each operation that it has to loop over.
            shaped = cotangents.view(-1, *self.end.shape)
            options: Any = {"retain_graph": True, "is_grads_batched": True}
            return torch.autograd.grad(self.end, self.start, shaped, **options)[0]

        def alone(cotangent: Tensor) -> Any:
            self.start.grad = None  # `backward` is all that a reentrant checkpoint allows.
            self.end.backward(cotangent.view(self.end.shape), retain_graph=True)
            return self.start.grad

        with blaming_model("The model's backward pass failed"):
            if self._batches:
                try:
                    return self._sandbox.run(batched).flatten(1)
                except RuntimeError:  # Not every backward pass can be vectorised.
                    self._batches = False
            return torch.stack([self._sandbox.run(alone, row).flatten() for row in cotangents])


def _places(tensor: Tensor, inputs: Inputs, samples: int) -> list[Tensor]:
    """The flat indices of each of the first samples' real entries."""
    places = torch.arange(tensor.numel(), device=tensor.device).view(tensor.shape)
    real = inputs.real_places(tensor)
    if real is not None:
        places = torch.where(real, places, -1)
    if inputs.samples in tensor.shape[:2]:
        places = places.movedim(tensor.shape.index(inputs.samples), 0)
    elif inputs.samples > 1:
        shape = tuple(tensor.shape)
        raise EocError(f"A tensor of shape {shape} has no axis for the {inputs.samples} samples.")
    else:
        places = places[None]
    return [own[own >= 0] for own in places[:samples]]
