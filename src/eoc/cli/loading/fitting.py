"""Give inputs the types that a model takes, whichever they were stored in."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from eoc.core.errors import EocError
from eoc.core.seeds import torch_generator
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox, isolated

# Two samples tell whether a model takes a type.
_TRIAL = slice(2)


def fit_types(model: nn.Module, inputs: Any, random_ids_seed: int | None = None) -> Any:
    """Make whatever reaches an embedding integer, and other integers floats if the model allows.

    With a seed, the inputs are random, and what reaches an embedding is drawn from its vocabulary.
    """
    generator = None if random_ids_seed is None else torch_generator(random_ids_seed, "ids")
    with isolated(model) as sandbox, torch.no_grad():
        batch = Inputs.of(inputs, sandbox)
        sizes = _vocabularies(sandbox, batch.sliced(_TRIAL))
        batch = _converted(batch, lambda i, t: _as_ids(t, sizes[i], generator) if i in sizes else t)
        integers = [
            i for i, t in enumerate(batch.data) if i not in sizes and not t.is_floating_point()
        ]
        if integers:
            batch = _as_floats(sandbox, batch, integers)
    return batch.kwargs or (batch.args[0] if len(batch.args) == 1 else batch.args)


def takes(model: Any, inputs: Any) -> bool:
    """Whether the model runs on the first samples of these inputs."""
    with isolated(model) as sandbox, torch.no_grad():
        return _feeds(sandbox, Inputs.viewed(inputs, sandbox).sliced(_TRIAL).copied(sandbox))


def _as_floats(sandbox: Sandbox, batch: Inputs, integers: list[int]) -> Inputs:
    """All of them, or else the first alone or none, since they may be indices such as edges."""
    forms = [
        _cast(batch, dict.fromkeys(chosen, sandbox.dtype or torch.float32))
        for chosen in (integers, integers[:1], [])
    ]
    return next((form for form in forms if _feeds(sandbox, form.sliced(_TRIAL))), forms[1])


def _feeds(sandbox: Sandbox, batch: Inputs, lookups: _Lookups | None = None) -> bool:
    with suppress(EocError):
        batch.mapped(torch.clone).feed(sandbox, lookups)
        return True
    return False


def _converted(batch: Inputs, convert: Callable[[int, Tensor], Tensor]) -> Inputs:
    positions = {id(tensor): position for position, tensor in enumerate(batch.data)}
    return batch.mapped(lambda tensor: convert(positions[id(tensor)], tensor))


def _cast(batch: Inputs, types: dict[int, torch.dtype]) -> Inputs:
    return _converted(batch, lambda position, tensor: tensor.to(types.get(position, tensor.dtype)))


def _as_ids(tensor: Tensor, vocabulary: int, generator: torch.Generator | None) -> Tensor:
    if generator is not None:
        return torch.randint(vocabulary, tensor.shape, generator=generator).to(tensor.device)
    ids = tensor.long()
    if (ids != tensor).any() or ids.min() < 0 or ids.max() >= vocabulary:
        raise EocError(
            f"The model takes token ids, whole numbers from 0 to {vocabulary - 1:,}, but the "
            f"inputs run from {tensor.min().item():g} to {tensor.max().item():g}. Pass ids."
        )
    return ids


class _Lookups(TorchFunctionMode):
    """Notes which of the marked inputs are looked up in an embedding, and in how large a one."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.marks = range(2, count + 2)  # 0 and 1 are what a model's own constants hold.
        self.sizes: dict[int, int] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (functional.embedding, functional.embedding_bag):
            ids, table, *rest = args
            if ids.numel() and ids.min() == ids.max() and int(ids.min()) in self.marks:
                self.sizes.setdefault(self.marks.index(int(ids.min())), len(table))
                if len(self.sizes) == len(self.marks):
                    raise EocError("Every input is accounted for.")
            args = (torch.zeros_like(ids, dtype=torch.int64), table, *rest)
        return func(*args, **(kwargs or {}))


def _vocabularies(sandbox: Sandbox, batch: Inputs) -> dict[int, int]:
    """By the position of each tensor that holds token ids, how many tokens there are."""
    if not any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in sandbox.model.modules()):
        return {}
    positions = range(len(batch.data))
    lookups = _Lookups(len(positions))
    marked = _converted(
        batch, lambda i, t: torch.full_like(t, lookups.marks[i], dtype=sandbox.dtype)
    )
    # A model may insist on integers before it looks them up: try none, each alone, and all.
    for chosen in ((), *((position,) for position in positions), positions):
        ran = _feeds(sandbox, _cast(marked, dict.fromkeys(chosen, torch.int64)), lookups)
        if ran or len(lookups.sizes) == len(positions):
            break
    return lookups.sizes
