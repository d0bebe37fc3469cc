"""Networks that no other benchmark uses."""

import torch
from torch import nn


def perceptron(depth=12, width=48, activation=nn.SiLU):
    layers = [m for _ in range(depth) for m in (nn.Linear(width, width), activation())]
    for layer in layers[::2]:
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers)


class MixerBlock(nn.Module):
    """A depthwise convolution, a norm and two pointwise layers, beside a skip."""

    def __init__(self, channels):
        super().__init__()
        self.spatial = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.up, self.down = nn.Linear(channels, 4 * channels), nn.Linear(4 * channels, channels)
        self.activation = nn.GELU()

    def forward(self, x):
        mixed = self.norm(self.spatial(x).permute(0, 2, 3, 1))
        return x + self.down(self.activation(self.up(mixed))).permute(0, 3, 1, 2)


def mixer(depth=12, channels=128):
    blocks = [MixerBlock(channels) for _ in range(depth)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)
    return nn.Sequential(nn.Conv2d(3, channels, 4, 4), *blocks, *head)


def model_and_batch(large):
    """What it is, a model, and a batch for it."""
    if large:
        return "12 mixer blocks, 32 images", mixer(), torch.randn(32, 3, 48, 48)
    return "SiLU MLP 12 × 48, 16 rows", perceptron(), torch.randn(16, 48)


def chaotic_layer(width=96, gain=2.0):
    layer = nn.Linear(width, width)
    nn.init.normal_(layer.weight, std=gain / width**0.5)
    return nn.Sequential(layer, nn.Tanh())


def clusters(rows, width, classes=6):
    """Rows around a centre for each class, and their classes."""
    labels = torch.arange(rows) % classes
    return torch.randn(rows, width) + (2 / width**0.5 * torch.randn(classes, width))[labels], labels
