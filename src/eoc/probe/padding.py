"""Which places in a batch of sequences are real, and where they are in a layer's output."""

from dataclasses import dataclass

import torch
from torch import Tensor

_PAD_WORDS = ("pad", "ignore")
_SEGMENT_WORDS = ("type", "segment")
# Additive masks mark padding with -inf, or with a number that acts like it.
_ADDITIVE_PAD = -1e3


def is_mask(name: str, tensor: Tensor) -> bool:
    """Whether an argument says where to look, and so is not part of the signal."""
    if tensor.dtype == torch.bool or "mask" in name.lower():
        return True
    if tensor.is_floating_point() and ((tensor == 0) | (tensor <= _ADDITIVE_PAD)).all():
        return True
    if tensor.ndim != 2 or any(word in name for word in _SEGMENT_WORDS):
        return False
    # Whatever its name, padding is a run of ones and a run of zeros in each row.
    return (
        _is_binary(tensor) and tensor.shape[1] > 2 and bool((tensor.diff() != 0).sum(1).max() <= 1)
    )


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

    @classmethod
    def from_lengths(cls, lengths: Tensor, places: int) -> Padding | None:
        """Padding at the end of each sequence."""
        real = torch.arange(places, device=lengths.device) < lengths[:, None]
        return None if real.all() else cls(real)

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


def _is_binary(tensor: Tensor) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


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
