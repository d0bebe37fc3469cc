"""New values for a model: worked out in a trial pass, then written all at once or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from eoc.core.errors import EocError
from eoc.core.seeds import torch_generator
from eoc.initialize.goals import Options
from eoc.initialize.matrices import Draws
from eoc.initialize.plan import make_plan
from eoc.initialize.recording import Recording
from eoc.initialize.slots import refresh_weights
from eoc.initialize.structure import Structure
from eoc.initialize.writer import Writer
from eoc.probe.graph import as_differentiable_as_possible
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox, has_seen_data, isolated, unwrap
from eoc.probe.ranks import Ranks, reshard, sharded_modules

_UNUSED = "it was not seen to act on these inputs"


@dataclass
class Change:
    """New values for some of a model's parameters and buffers, by name."""

    model: nn.Module
    new: dict[str, Tensor]
    changed: list[str]
    skipped: dict[str, str]
    notes: list[str]
    has_skips: bool

    def __post_init__(self) -> None:
        tensors = _tensors(self.model)
        self.old = {name: _on_host(tensors[name]) for name in self.new}

    def apply(self) -> None:
        """Write the new values, and let go of them."""
        try:
            self._write(self.new)
        except BaseException:
            self.undo()
            raise
        self.new = {}

    def undo(self) -> None:
        """Write the old values."""
        self._write(self.old)

    @contextmanager
    def tried(self) -> Iterator[None]:
        """A context in which the model has the new values."""
        try:
            self._write(self.new)
            yield
        finally:
            self.undo()

    def _write(self, values: dict[str, Tensor]) -> None:
        reshard(sharded_modules(self.model))
        tensors = _tensors(self.model)
        for name, value in values.items():
            if name not in tensors or tensors[name].shape != value.shape:
                raise EocError(
                    f"The model's {name!r} is gone or has another shape, so undo cannot work."
                )
        for name, value in values.items():
            with torch.inference_mode(tensors[name].is_inference()), torch.no_grad():
                tensors[name].copy_(value)
        for module in self.model.modules():
            refresh_weights(module)


def propose(model: nn.Module, inputs: Any, options: Options, seed: int) -> Change:
    """Work out a start for `model`, which is left as it is. All ranks use the first one's batch."""
    ranks, model = Ranks(model), unwrap(model)
    with isolated(model, "batch", seed=seed, precise=False) as sandbox:
        own = ranks.own(lambda: Inputs.viewed(inputs, sandbox).bounded(sandbox))
        batch = ranks.first(own).copied(sandbox)
        if not any(tensor.layout is not torch.strided or tensor.any() for tensor in batch.data):
            raise EocError(
                "The batch is all zeros, so it cannot set the weights' scale. Pass real data."
            )
        work = partial(_work_out, sandbox, batch, options, seed)
        parts, _ = as_differentiable_as_possible(sandbox, work)
    change = Change(model, *parts)
    if not all(
        ranks.gathered(lambda: all(value.isfinite().all() for value in change.new.values()))
    ):
        raise EocError(
            "The signal holds NaN or infinity at a place that init_ cannot set, so no weights were "
            "changed. eoc.diagnose finds where that starts."
        )
    return change


def _work_out(
    sandbox: Sandbox, batch: Inputs, options: Options, seed: int, to_inputs: bool
) -> tuple[Any, ...]:
    """The fields of a `Change`, after the model."""
    model = sandbox.model
    stale = sandbox.run(_forget_statistics, model)
    recording = Recording(sandbox, batch, to_inputs)
    structure = sandbox.run(Structure, recording, options.trust_skips)
    plan = make_plan(structure, options)
    writer = Writer(recording, plan, Draws(torch_generator(seed, "weights")))
    reshard(sandbox.sharded)
    places = {module: f"{name}." * bool(name) for name, module in model.named_modules()}
    written = writer.written | {places[module] + name for module, name in writer.buffers}
    new = {name: _on_host(tensor) for name, tensor in _tensors(model).items() if name in written}
    kept = {recording.names[key] for key in plan.kept}
    used = structure.roles.by_name()

    def reason(name: str, parameter: Tensor) -> str:
        if not parameter.requires_grad:
            return "it is frozen"
        if name in kept:
            return "it is part of an activation"
        return "there is no rule for the way it is used" if name in used else _UNUSED

    parameters = dict(model.named_parameters())
    skipped = {name: reason(name, p) for name, p in parameters.items() if name not in new}
    notes = plan.notes + ["BatchNorm statistics from the old weights were reset."] * bool(stale)
    changed = [name for name in parameters if name in new]
    return new | stale, changed, skipped, notes, plan.has_skips


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    """Of a sharded tensor, the part that this rank holds."""
    named = chain(model.named_parameters(), model.named_buffers())
    with torch.no_grad():
        return {name: t.to_local() if hasattr(t, "to_local") else t for name, t in named}


def _on_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


def _forget_statistics(model: nn.Module) -> dict[str, Tensor]:
    """A trainable BatchNorm in eval mode would go on dividing by the old weights' statistics."""
    fresh: dict[str, Tensor] = {}
    module: Any
    for prefix, module in model.named_modules():
        is_stale = hasattr(module, "reset_running_stats") and not module.training
        if is_stale and has_seen_data(module) and all(p.requires_grad for p in module.parameters()):
            module.reset_running_stats()
            fresh |= {name: _on_host(value) for name, value in module.named_buffers(prefix)}
            module.training = True
    return fresh
