"""Random streams that depend on a seed alone, and never on the global state."""

import zlib

import numpy as np
lazy import torch

from eoc.core.errors import require_int

DEFAULT_SEED = 0


def numpy_generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream for one purpose.

    Mixing the purpose in keeps our draws independent of each other, and of the data or weights
    that a user made with the same seed.
    """
    return np.random.default_rng([require_int("seed", seed, 0), zlib.crc32(purpose.encode())])


def derive_seed(seed: int, purpose: str) -> int:
    """A seed for one purpose, for libraries that take an integer."""
    return int(numpy_generator(seed, purpose).integers(2**32))


def torch_generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """Like `numpy_generator`, for torch."""
    return torch.Generator(device).manual_seed(derive_seed(seed, purpose))
