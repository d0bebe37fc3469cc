"""The CIFAR-10 DenseNets of Huang, Liu, van der Maaten and Weinberger."""

import torch
from torch import Tensor, nn

from eoc.experiments.networks.parts import normalised_classifier

_GROWTH = 12


class DenseLayer(nn.Module):
    """Appends its own maps to those that it receives."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        self.branch = nn.Sequential(*_convolution(channels, _GROWTH, 3, dropout))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.branch(x)], dim=1)


def densenet(
    layers: int, *, dropout: float = 0.0, plain: bool = False, eps: float = 1e-3
) -> nn.Sequential:
    """DenseNet 3n+4, for three blocks of n `layers`. `eps` is the BatchNorms'."""
    channels = 16
    body: list[nn.Module] = [nn.Conv2d(3, channels, 3, padding=1, bias=False)]
    for block in range(3):
        if block:
            body += [*_convolution(channels, channels, 1, dropout), nn.AvgPool2d(2)]
        for _ in range(layers):
            body.append(DenseLayer(channels, dropout))
            channels += _GROWTH
    if plain:
        body += [nn.BatchNorm2d(channels), nn.ReLU()]
    return normalised_classifier(body, channels, plain, eps)


def _convolution(channels_in: int, channels: int, size: int, dropout: float) -> list[nn.Module]:
    convolution = nn.Conv2d(channels_in, channels, size, padding=size // 2, bias=False)
    layers = [nn.BatchNorm2d(channels_in), nn.ReLU(), convolution]
    return [*layers, nn.Dropout(dropout)] if dropout else layers
