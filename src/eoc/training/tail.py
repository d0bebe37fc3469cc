"""The image-shaped tail of Feng, Zhang and Lai, which makes an operator of a convolutional body."""

from collections import OrderedDict
from typing import Any

from torch import nn

from eoc.core.errors import EocError, require_int


class ImageTail(nn.Sequential):
    """Turn a feature map back into an image: a pixel shuffle, a 3×3 convolution and a ReLU.

    A body followed by this tail returns the shape that it takes, so the two can be iterated.

    Args:
        channels: of the feature map. It must be a multiple of `upscale` squared.
        upscale: the factor by which the body has shrunk the image's sides.
        image_channels: of the image.
        batch_norm: put a BatchNorm and a ReLU before the shuffle, and a BatchNorm after the
            convolution, as the paper does after its ResNets and DenseNets.

    >>> import torch
    >>> ImageTail(64, upscale=4)(torch.ones(2, 64, 8, 8)).shape
    torch.Size([2, 3, 32, 32])
    """

    def __init__(
        self, channels: int, upscale: int, image_channels: int = 3, *, batch_norm: bool = False
    ) -> None:
        channels, upscale = require_int("channels", channels), require_int("upscale", upscale)
        image_channels = require_int("image_channels", image_channels)
        block = upscale**2
        if channels % block:
            raise EocError(
                f"A pixel shuffle by {upscale} needs a multiple of {block} channels, not "
                f"{channels}. End the body with {channels + -channels % block} channels."
            )
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        if batch_norm:
            layers.update(feature_norm=nn.BatchNorm2d(channels), feature_relu=nn.ReLU())
        layers["shuffle"] = nn.PixelShuffle(upscale)
        layers["conv"] = nn.Conv2d(channels // block, image_channels, 3, padding=1)
        if batch_norm:
            layers["norm"] = nn.BatchNorm2d(image_channels)
        layers["relu"] = nn.ReLU()
        super().__init__(layers)

    def __getitem__(self, index: int | slice) -> Any:
        # Sequential would build a slice by calling this class's constructor.
        return nn.Sequential(OrderedDict(self.named_children()))[index]
