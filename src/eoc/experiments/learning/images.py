"""A data set on the device, as bytes, and the scaling and augmentation of its batches."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eoc.core.errors import EocError
from eoc.experiments.data import DataSet
from eoc.experiments.learning.settings import Recipe

_IMAGES_FOR_STATISTICS = 10_000


@dataclass(frozen=True)
class Split:
    images: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def first(self, count: int | None) -> Split:
        return Split(self.images[:count], self.labels[:count])


class Images:
    """The splits "train", "test" and, if the recipe holds some out, "validation"."""

    def __init__(self, data: DataSet, recipe: Recipe, device: torch.device) -> None:
        def split(images: np.ndarray, labels: np.ndarray, part: slice) -> Split:
            pixels, classes = (torch.from_numpy(array[part]) for array in (images, labels))
            return Split(pixels.to(device), classes.to(device, torch.long))

        kept = len(data.train_labels) - recipe.validation
        used = min(kept, recipe.limit or kept)
        if used < recipe.batch_size:
            raise EocError(
                f"{max(used, 0):,} training images are left, fewer than a batch of "
                f"{recipe.batch_size:,}. Lower batch_size or validation, or raise limit."
            )
        self.train = split(data.train_images, data.train_labels, slice(used))
        self.held_out = {"test": split(data.test_images, data.test_labels, slice(recipe.limit))}
        if recipe.validation:
            rest = slice(kept, None)
            self.held_out["validation"] = split(data.train_images, data.train_labels, rest)
        self.flat = False
        offset, scale = _scaling(data.train_images[:used][:_IMAGES_FOR_STATISTICS], recipe.pixels)
        self._offset, self._scale = (
            torch.tensor(value, dtype=torch.float32, device=device) for value in (offset, scale)
        )

    def inputs(self, images: Tensor, warps: Tensor | None = None) -> Tensor:
        """Bytes as the model takes them, each image moved by its row of `warps`."""
        x = (images - self._offset) / self._scale
        if warps is not None:
            grid = functional.affine_grid(warps, list(x.shape), align_corners=False)
            x = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
        return x.flatten(1) if self.flat else x

    def first(self, count: int) -> tuple[Tensor, Tensor]:
        """The first test images as inputs, and their labels."""
        test = self.held_out["test"]
        return self.inputs(test.images[:count]), test.labels[:count]


def _scaling(images: np.ndarray, pixels: str) -> tuple[np.ndarray | float, np.ndarray | float]:
    if pixels == "unit":
        return 0.0, 255.0
    if pixels == "centred":
        return images.mean(axis=0), 255.0
    channels = [images[:, channel] for channel in range(images.shape[1])]
    statistics = np.array([(each.mean(), each.std() or 1.0) for each in channels])
    return statistics[:, 0, None, None], statistics[:, 1, None, None]


def draw_warps(recipe: Recipe, count: int, side: int, random: np.random.Generator) -> Tensor | None:
    """`count` random shifts, turns and flips as 2×3 matrices; None if the recipe has none."""
    if not (recipe.shift or recipe.rotation or recipe.flip):
        return None
    angle = math.radians(recipe.rotation) * random.uniform(-1, 1, count)
    # The grid runs from -1 to 1.
    right, down = 2 * recipe.shift / side * random.uniform(-1, 1, (2, count))
    mirror = random.choice([-1.0, 1.0] if recipe.flip else [1.0], count)
    cos, sin = np.cos(angle), np.sin(angle)
    warps = np.stack([mirror * cos, -sin, right, mirror * sin, cos, down], axis=1)
    return torch.tensor(warps, dtype=torch.float32).view(count, 2, 3)
