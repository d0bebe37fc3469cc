"""New values for a model: worked out in a sandbox, then written all at once or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from eoc.core.errors import EocError
from eoc.core.seeds import torch_generator
from eoc.initialize.goals import Options
from eoc.initialize.matrices import Draws
from eoc.initialize.plan import make_plan
from eoc.initialize.recording import Recording
from eoc.initialize.slots import refresh_weights
from eoc.initialize.structure import Structure
from eoc.initialize.writer import Writer
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox, has_seen_data, isolated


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
        self.old = {name: tensors[name].detach().to("cpu", copy=True) for name in self.new}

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
    """Work out a start for `model`, which is left as it is."""
    originals = _tensors(model)
    with isolated(model, "batch", seed=seed, private=True) as sandbox:
        batch = Inputs.viewed(inputs, sandbox).bounded(sandbox).copied(sandbox)
        if not any(tensor.any() for tensor in batch.data):
            raise EocError(
                "The batch is all zeros, so it cannot set the weights' scale. Pass real data."
            )
        buffers = _buffers(sandbox)
        stale = _forget_statistics(sandbox)
        frozen = {id(p) for p in sandbox.model.parameters() if not sandbox.is_trainable(p)}
        structure = Structure(Recording(sandbox.model, batch), options.trust_skips, frozen)
        plan = make_plan(structure, options)
        writer = Writer(sandbox, batch, plan, Draws(torch_generator(seed, "weights")))
        values: dict[int, Tensor] = {}
        reasons: dict[int, str] = {}
        for parameter in sandbox.model.parameters():
            key = id(sandbox.original(parameter))
            if id(parameter) in writer.written:
                values[key] = parameter.detach()
            elif id(parameter) in plan.kept:
                reasons[key] = "it is part of an activation"
            elif id(parameter) in writer.used:
                reasons[key] = "there is no rule for the way it is used"
        for (module, name), original in buffers.items():
            if module in stale or (module, name) in writer.buffers:
                values[id(original)] = stale.get(module, module._buffers)[name]

    new = {name: values[id(tensor)] for name, tensor in originals.items() if id(tensor) in values}
    if not all(value.isfinite().all() for value in new.values()):
        raise EocError(
            "The signal holds NaN or infinity at a place that init_ cannot set, so no weights were "
            "changed. eoc.diagnose finds where that starts."
        )
    parameters = dict(model.named_parameters())
    skipped = {
        name: _reason(parameter, reasons)
        for name, parameter in parameters.items()
        if name not in new
    }
    notes = plan.notes + ["BatchNorm statistics from the old weights were reset."] * bool(stale)
    changed = [name for name in parameters if name in new]
    return Change(model, new, changed, skipped, notes, plan.has_skips)


def _reason(parameter: Tensor, reasons: dict[int, str]) -> str:
    if not parameter.requires_grad:
        return "it is frozen"
    return reasons.get(id(parameter), "it was not seen to act on these inputs")


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return dict(chain(model.named_parameters(), model.named_buffers()))


def _buffers(sandbox: Sandbox) -> dict[tuple[nn.Module, str], Tensor | None]:
    """The user's buffers by place, since a parametrisation may replace a buffer as it is set."""
    return {
        (module, name): sandbox.original(buffer)
        for module in sandbox.model.modules()
        for name, buffer in module.named_buffers(recurse=False)
    }


def _forget_statistics(sandbox: Sandbox) -> dict[nn.Module, dict[str, Any]]:
    """A trainable BatchNorm in eval mode would go on dividing by the old weights' statistics."""
    stale: dict[nn.Module, dict[str, Any]] = {}
    for module in sandbox.model.modules():
        if not isinstance(module, _NormBase) or module.training or not has_seen_data(module):
            continue
        if all(map(sandbox.is_trainable, module.parameters())):
            module.reset_running_stats()
            stale[module] = {name: value.clone() for name, value in module.named_buffers()}
            module.training = True
    return stale
