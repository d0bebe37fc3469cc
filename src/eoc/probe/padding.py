"""Which places in a batch of sequences are real, and where they are in a layer's output."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_NOT_SIGNAL = ("labels", "position_ids", "token_type_ids", "cache_position")
_PAD_WORDS = ("pad", "ignore")
_SEGMENT_WORDS = ("type", "segment")
# Additive masks mark padding with -inf, or with a number that acts like it.
_ADDITIVE_PAD = -1e3


def sort_out(named: list[tuple[str, Tensor]], model: Any) -> tuple[list[Tensor], list[Padding]]:
    """Split a model's named arguments into the signal and what describes its padding."""
    masks = [(n, t) for i, (n, t) in enumerate(named) if (i or _says_mask(n)) and _is_mask(n, t)]
    lengths = [t for n, t in named if is_lengths(n, t)]
    aside = {id(t) for _, t in masks} | {id(t) for t in lengths}
    signal = {id(t): t for n, t in named if id(t) not in aside and n not in _NOT_SIGNAL}
    data = list(signal.values()) or [named[0][1]]

    found = [Padding.from_mask(name, mask, data) for name, mask in masks if mask.numel()]
    first = data[0]
    for vector in lengths if first.ndim >= 2 else ():
        places = first.shape[1 if first.shape[0] == len(vector) else 0]
        found.append(Padding(torch.arange(places, device=vector.device) < vector[:, None]))
    if not masks and not lengths and first.ndim == 2 and not first.is_floating_point():
        modules = model.modules() if isinstance(model, nn.Module) else ()
        pad = next((m.padding_idx for m in modules if isinstance(m, nn.Embedding)), None)
        found.append(None if pad is None else Padding(first != pad))
    return data, [p for p in found if p is not None and p.real.any() and not p.real.all()]


def is_lengths(name: str, tensor: Tensor) -> bool:
    """Whether an argument gives the length of each sequence."""
    named = name.endswith(("lengths", "lens", "length"))
    return named and tensor.ndim == 1 and not tensor.is_floating_point()


def _says_mask(name: str) -> bool:
    return name.lower().removesuffix("s").endswith("mask") or name.lower().startswith("mask_")


def _is_mask(name: str, tensor: Tensor) -> bool:
    """Whether an argument says where to look. Its values must say so: a name only settles doubt."""
    if tensor.dtype == torch.bool:
        return True
    blocked = tensor <= _ADDITIVE_PAD if tensor.is_floating_point() else None
    if blocked is not None and (blocked | (tensor <= 0 if _says_mask(name) else tensor == 0)).all():
        return True
    if not ((tensor == 0) | (tensor == 1)).all() or any(word in name for word in _SEGMENT_WORDS):
        return False
    # Whatever its name, padding is a run of ones and a run of zeros in each row.
    in_rows = tensor.ndim == 2 and tensor.shape[1] > 2
    return _says_mask(name) or (in_rows and bool((tensor.diff() != 0).sum(1).max() <= 1))


@dataclass(frozen=True)
class Padding:
    """`real` is (batch, places), and true where a place is not padding."""

    real: Tensor

    @classmethod
    def from_mask(cls, name: str, mask: Tensor, data: list[Tensor]) -> Padding | None:
        """Read a mask over the places of one of `data`. None if it pads nothing."""
        # Masks broadcast for attention look like (batch, 1, 1, places).
        if mask.ndim > 2:
            mask = mask.squeeze(tuple(range(1, mask.ndim)))
        if mask.ndim != 2 or not any(cls(mask).over(tensor) is not None for tensor in data):
            return None
        marked = mask <= _ADDITIVE_PAD if mask.is_floating_point() and mask.min() < 0 else mask != 0
        if marked.all() or not marked.any() or _relates_places(name, marked):
            return None
        real = marked if _marks_real_places(name.lower(), mask, marked) else ~marked
        return cls(real)

    def over(self, tensor: Tensor) -> Tensor | None:
        """`real`, shaped to broadcast over `tensor`. None if it has no batch and place axes."""
        batch, places = self.real.shape
        shape, real = tuple(tensor.shape), self.real.to(tensor.device)
        ones = (1,) * len(shape)
        if shape[:1] == (batch,) and places in shape[1:]:
            axis = shape.index(places, 1)
            return real.reshape(batch, *ones[1:axis], places, *ones[axis + 1 :])
        if shape[:2] == (places, batch):
            return real.T.reshape(places, batch, *ones[2:])
        if len(shape) == 2 and shape[0] == batch * places:
            return real.reshape(-1, 1)
        return None


def _relates_places(name: str, marked: Tensor) -> bool:
    """A causal mask is (places, places), which passes for padding when the batch is that size."""
    if marked.shape[0] != marked.shape[1] or "pad" in name or name == "attention_mask":
        return False
    lower = torch.ones_like(marked).tril()
    return marked.equal(lower) or marked.equal(~lower)


def _marks_real_places(name: str, mask: Tensor, marked: Tensor) -> bool:
    if mask.is_floating_point() and mask.min() < 0:
        return False
    # Libraries disagree on what true means, but the longest sequence is rarely padded at all.
    some_full, some_empty = bool(marked.all(1).any()), bool((~marked).all(1).any())
    if some_full != some_empty:
        return some_full
    if name.endswith("attention_mask"):
        return True
    if any(word in name for word in _PAD_WORDS):
        return False
    return bool(marked[:, 0].float().mean() >= 0.5)
