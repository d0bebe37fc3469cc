"""A model's random numbers, drawn from our seed and not from the generators that threads share."""

import random
import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eoc.probe.nested import tensors_in


class Randomness:
    """Each draw has a seed of its own, from the module that makes it and its number there.

    So a layer that a checkpoint runs again, once `draws` is cleared, gets the same dropout mask.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.draws: Counter[str] = Counter()
        self._without_generator: set[Any] = set()

    def perform(self, place: str, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Perform one of the dispatcher's random operations."""
        if any(isinstance(arg, torch.Generator) for arg in (*args, *kwargs.values())):
            return op(*args, **kwargs)
        self.draws[place] += 1
        device = torch.device(kwargs.get("device") or [*tensors_in(args), _HOST][0].device)
        seed = zlib.crc32(f"{self.draws[place]} {place}".encode(), self._seed)
        generator = torch.Generator("cpu" if device.type == "meta" else device).manual_seed(seed)
        if op is torch.ops.aten.native_dropout.default and args[2] is not False:
            return _dropout(args[0], args[1], generator)
        if op not in self._without_generator:
            try:
                return op.overloadpacket(*args, **{**kwargs, "generator": generator})
            except RuntimeError:
                self._without_generator.add(op)
        if device.type == "cpu" or not any(type(arg) is float and arg > 0 for arg in args):
            return op(*args, **kwargs)
        # A GPU's fused attention and recurrent kernels know only its default generator.
        backend = torch.get_device_module(device)
        state = backend.get_rng_state(device)
        try:
            backend.set_rng_state(generator.get_state(), device)
            return op(*args, **kwargs)
        finally:
            backend.set_rng_state(state, device)


_HOST = torch.empty(0, device="cpu")


def _dropout(x: Tensor, share: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - share, generator=generator)
    return x * kept * (1 / (1 - share) if share < 1 else 0), kept


@contextmanager
def seeded_python(seed: int) -> Iterator[None]:
    """Seed `random` and `numpy.random` for a while, unless another thread may be using them.

    They have no form that is one thread's own. Daemons, such as a notebook's, are not counted.
    """
    me = threading.current_thread()
    if any(not thread.daemon for thread in threading.enumerate() if thread is not me):
        yield
        return
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
