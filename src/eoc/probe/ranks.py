"""Models that several processes hold: under `DistributedDataParallel` or FSDP2's `fully_shard`."""

import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor, distributed, nn

from eoc.core.errors import EocError
from eoc.probe.internals import uncompiled
from eoc.probe.nested import map_tensors


def sharded_modules(model: Any) -> list[Any]:
    """The modules under `fully_shard`, the outermost first."""
    fsdp = sys.modules.get("torch.distributed.fsdp")  # Without it there are none, and it is slow.
    modules = model.modules() if fsdp and isinstance(model, nn.Module) else ()
    return [module for module in modules if isinstance(module, fsdp.FSDPModule)]  # type: ignore[union-attr]


def reshard(modules: list[Any]) -> None:
    """Put each rank's shards in place. The outermost module keeps whole weights after a pass."""
    for module in modules:
        module.reshard()


class Ranks:
    """The processes that hold `model` together. For any other model, this one alone."""

    def __init__(self, model: nn.Module) -> None:
        self._groups: list[Any] = []
        if isinstance(model := uncompiled(model), nn.parallel.DistributedDataParallel):
            self._groups = [model.process_group]
        elif sharded := sharded_modules(model):
            reshard(sharded)
            meshes = (getattr(weight, "device_mesh", None) for weight in model.parameters())
            self._groups = next((mesh.get_all_groups() for mesh in meshes if mesh), [])

    def own[T](self, work: Callable[[], T]) -> T:
        """What `work` gives here, once every rank knows that it failed on none."""
        results: list[T] = []
        self.gathered(lambda: results.append(work()))
        return results[0]

    def first[T](self, value: T) -> T:
        """The first rank's value, with its tensors on the host if it had to travel."""
        return self.gathered(lambda: map_tensors(Tensor.cpu, value))[0] if self._groups else value

    def gathered[T](self, work: Callable[[], T]) -> list[T]:
        """What `work` gives on each rank, in order. If it fails on one, it fails on all."""
        if not self._groups:
            return [work()]
        try:
            outcomes: list[Any] = [work()]
        except EocError as error:
            outcomes = [EocError(f"On rank {distributed.get_rank()}: {error}")]
        for group in reversed(self._groups):
            parts: list[Any] = [None] * group.size()
            distributed.all_gather_object(parts, outcomes, group)
            outcomes = [outcome for part in parts for outcome in part]
        for outcome in outcomes:
            if isinstance(outcome, EocError):
                raise outcome
        return outcomes
