"""What the architectures share, with the defaults of Keras, in which the paper's were written."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from eoc.experiments.data.formats import CLASSES
from eoc.training.tail import ImageTail


def glorot_[M: nn.Module](model: M) -> M:
    """Glorot-uniform weights and zero biases."""
    return _drawn(model, nn.init.xavier_uniform_)


def he_[M: nn.Module](model: M) -> M:
    """He-normal weights and zero biases."""
    return _drawn(model, nn.init.kaiming_normal_)


def _drawn[M: nn.Module](model: M, draw: Callable[[Tensor], Any]) -> M:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            draw(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
    return model


def in_two_parts(operator: list[nn.Module], head: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(operator=nn.Sequential(*operator), head=head))


def normalised_classifier(
    body: list[nn.Module], channels: int, plain: bool, eps: float = 1e-3
) -> nn.Sequential:
    """Finish a ResNet or DenseNet whose `body` ends in 8×8 maps."""
    if plain:
        pooled = nn.AvgPool2d(8), nn.Flatten(), nn.Linear(channels, CLASSES)
        model = nn.Sequential(*body, *pooled)
    else:
        head = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, CLASSES))
        model = in_two_parts([*body, ImageTail(channels, 4, batch_norm=True)], head)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum, module.eps = 0.01, eps
    return he_(model)
