"""Give a layer the weight that we want, however it computes that weight from its parameters."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from eoc.probe.internals import weight_hooks

_POWER_ITERATIONS = 15


@dataclass
class Slot:
    """A weight as an operation receives it.

    Attributes:
        value: the weight that the operation should now use.
        written: the parameters that `assign` writes to.
    """

    value: Tensor
    written: tuple[Tensor, ...]

    def assign(self, value: Tensor) -> None:
        """Set the parameters so that the weight is `value`, or as near as its form allows."""
        self.value.data.copy_(value)  # Below autograd, which may have saved it in a loop.

    def buffers(self) -> list[tuple[nn.Module, str]]:
        """Where else `assign` writes: some parametrisations keep part of the weight in buffers."""
        return []


@dataclass
class _Parametrised(Slot):
    steps: Any

    def assign(self, value: Tensor) -> None:
        steps = self.steps
        if all(hasattr(step, "right_inverse") for step in steps):
            steps.right_inverse(value.to(self.value.dtype, copy=True))
            if not steps().isfinite().all():
                steps.right_inverse(_without_zeros(value).to(self.value.dtype))
        else:
            steps.original.copy_(value)
            steps.original.mul_((value.norm() / steps().norm()).nan_to_num(1, 1, 1))
        steps.train()  # A spectral norm updates its estimate only in train mode.
        for _ in range(_POWER_ITERATIONS if next(steps.buffers(), None) is not None else 1):
            self.value = steps()
        steps.eval()

    def buffers(self) -> list[tuple[nn.Module, str]]:
        return [
            (step, name)
            for step in self.steps.modules()
            for name, _ in step.named_buffers(recurse=False)
        ]


@dataclass
class _Hooked(Slot):
    module: nn.Module
    name: str

    def assign(self, value: Tensor) -> None:
        hook = weight_hooks(self.module)[self.name]
        if isinstance(hook, WeightNorm):
            empty = not torch.norm_except_dim(value, 2, hook.dim).all()
            getattr(self.module, f"{self.name}_v").copy_(_without_zeros(value) if empty else value)
            getattr(self.module, f"{self.name}_g").copy_(torch.norm_except_dim(value, 2, hook.dim))
        else:
            getattr(self.module, f"{self.name}_orig").copy_(value)
        for _ in range(_POWER_ITERATIONS if isinstance(hook, SpectralNorm) else 0):
            hook.compute_weight(self.module, do_power_iteration=True)
        refresh_weights(self.module)
        self.value = getattr(self.module, self.name)

    def buffers(self) -> list[tuple[nn.Module, str]]:
        return [(self.module, f"{self.name}_{vector}") for vector in "uv"]


@dataclass
class _Scaled(Slot):
    """A weight that `forward` computes entry by entry, such as one times a constant or a mask."""

    factor: Tensor

    def assign(self, value: Tensor) -> None:
        self.value = (value * (self.factor != 0)).to(self.value.dtype)
        self.written[0].copy_(value / torch.where(self.factor != 0, self.factor, 1))


def slot_for(weight: Tensor, sources: tuple[Tensor, ...], module: nn.Module) -> Slot | None:
    """How to set `weight`, which comes from `sources` for `module`. None if there is no way."""
    if len(sources) == 1 and _shares_memory(weight, sources[0]) and 0 not in weight.stride():
        return Slot(weight, sources)
    for owner in module.modules():
        for name, steps in getattr(owner, "parametrizations", {}).items():
            own = tuple(steps.parameters(recurse=False))
            invertible = steps.is_tensor or all(hasattr(step, "right_inverse") for step in steps)
            if invertible and any(source is own[0] for source in sources):
                matches = getattr(owner, name).shape == weight.shape
                return _Parametrised(weight, own, steps) if matches else None
        for name in weight_hooks(owner):
            if vars(owner).get(name) is weight:
                return _Hooked(weight, sources, owner, name)
    if len(sources) == 1 and sources[0].shape == weight.shape:
        return _Scaled(weight, sources, _entrywise_factor(weight, sources[0]))
    return None


def refresh_weights(module: nn.Module) -> None:
    """Recompute the weights that torch's older wrappers keep as plain attributes."""
    for name, hook in weight_hooks(module).items():
        if isinstance(hook, SpectralNorm):
            setattr(module, name, hook.compute_weight(module, do_power_iteration=False))
        else:
            hook(module, None)


def _without_zeros(value: Tensor) -> Tensor:
    """A weight norm over taps would divide zero by zero at all but the centre of a kernel."""
    return torch.where(value == 0, 1e-4 * value.abs().max(), value)


def _shares_memory(view: Tensor, parameter: Tensor) -> bool:
    return view.untyped_storage().data_ptr() == parameter.untyped_storage().data_ptr()


def _entrywise_factor(weight: Tensor, parameter: Tensor) -> Tensor:
    """One factor for all entries, and zero for those that are masked."""
    live = (weight != 0) | (parameter == 0)
    factor = (weight.norm() / (parameter * live).norm()).nan_to_num(1, 1, 1)
    return live * factor
