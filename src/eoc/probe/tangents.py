"""Where tangents are kept: beside the model's tensors, and never in them."""

import weakref
from typing import Any

import torch
from torch import Tensor

from eoc.probe.nested import ByIdentity, storage_of


class Tangents:
    """The tangent of each tensor. It mirrors the tensor's memory, so views need no derivative."""

    def __init__(self) -> None:
        self._held: ByIdentity[tuple[Tensor, Tensor]] = ByIdentity()
        self._mirrors: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def of(self, tensor: Tensor) -> Tensor | None:
        """Its tangent, which lives as long as it or any view that was asked about."""
        if held := self._held.get(tensor):
            mirror, view = held
            fits = view.shape == tensor.shape and (
                view.is_sparse or view.stride() == tensor.stride()
            )
            return view if fits else self._view(mirror, tensor)
        reference = None if (storage := storage_of(tensor)) is None else self._mirrors.get(storage)
        return self._view(reference(), tensor) if reference else None

    def set(self, tensor: Tensor, tangent: Tensor, in_place: bool = False) -> None:
        """Give `tensor` a tangent that nothing else holds."""
        if (storage := storage_of(tensor)) is None:
            self._held[tensor] = tangent, tangent
        elif in_place and (old := self.of(tensor)) is not None:
            with torch.inference_mode(old.is_inference()):
                old.copy_(tangent)
        else:
            dtype, mirror = tangent_dtype(tensor), tangent
            size = storage.nbytes() // tensor.element_size()
            if _layout(tangent) != _layout(tensor) or (tangent.dtype, tangent.numel()) != (
                dtype,
                size,
            ):
                mirror = torch.zeros(size, dtype=dtype, device=tensor.device)
                mirror.as_strided(*_layout(tensor)).copy_(tangent)
            # What is written into a constant must outlive the view that it was written through.
            self._mirrors[storage] = (lambda: mirror) if in_place else weakref.ref(mirror)
            self._view(mirror, tensor)

    def clear(self) -> None:
        self._held.clear()
        self._mirrors.clear()

    def _view(self, mirror: Tensor | None, tensor: Tensor) -> Tensor | None:
        if mirror is None or not (tensor.is_floating_point() or tensor.is_complex()):
            return None
        view = mirror
        if mirror.is_complex() != tensor.is_complex():
            flat = mirror.as_strided((mirror.numel(),), (1,), 0)
            view = flat.view(tangent_dtype(tensor))
        if _layout(view) != _layout(tensor):
            view = view.as_strided(*_layout(tensor))
        view = view.conj() if tensor.is_conj() else -view if tensor.is_neg() else view
        self._held[tensor] = mirror, view
        return view


def _layout(tensor: Tensor) -> tuple[Any, Any, Any]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def tangent_dtype(tensor: Tensor) -> torch.dtype:
    """Half precision has too little range for a tangent, or too few digits for its sums."""
    return torch.promote_types(tensor.dtype, torch.float32)
