"""A carried perturbation against differences in float64, which know nothing of autograd."""

import copy

import pytest
import torch
from torch import nn

from eoc.probe import tangents
from eoc.probe.gradients import main_tensor
from eoc.probe.isolation import isolated
from eoc.probe.operations import intercepted
from eoc.probe.products import fastest_linear
from tests.models import Checkpointed, OldTanh, OpaqueTanh, UNet, Wrapped, mlp


def with_random_weights(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    return module


def under_no_grad(model, x):
    with torch.no_grad():
        branch = model.a(x)
    return x + branch


def written_in_pieces(model, x):
    result = torch.zeros_like(x)
    result[:, :4] = model.a(x)[:, 4:]
    result[:, 4:] += 2 - x[:, :4] / 3
    return result


def encoder():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()


BOUND_EARLY = OldTanh.apply
CASES = {
    "lstm": (lambda: nn.LSTM(8, 6, 2, bidirectional=True), (5, 3, 8)),
    "gru cell": (lambda: nn.GRUCell(8, 6), (5, 8)),
    "encoder": (encoder, (3, 5, 8)),
    "frozen encoder": (lambda: encoder().requires_grad_(False), (3, 5, 8)),
    "batch norm": (lambda: with_random_weights(nn.BatchNorm2d(3)), (4, 3, 5, 5)),
    "group norm": (lambda: with_random_weights(nn.GroupNorm(2, 4)), (4, 4, 5)),
    "layer norm": (lambda: with_random_weights(nn.LayerNorm((4, 5))), (3, 4, 5)),
    "instance norm": (lambda: nn.InstanceNorm1d(4, affine=True), (3, 4, 5)),
    "u-net": (UNet, (2, 3, 8, 8)),
    "old function": (lambda: Wrapped(lambda m, x: BOUND_EARLY(m.a(x)), a=nn.Linear(8, 8)), (4, 8)),
    "numpy backward": (lambda: Wrapped(lambda m, x: OpaqueTanh.apply(x) * x), (4, 8)),
    "no forward rule": (lambda: Wrapped(lambda m, x: torch.cdist(x, x[:2] + 1)), (4, 8)),
    "reentrant checkpoint": (lambda: Checkpointed(mlp(nn.Tanh, 2, 8), True), (4, 8)),
    "detach": (lambda: Wrapped(lambda m, x: x + m.a(x).detach(), a=nn.Linear(8, 8)), (4, 8)),
    "no_grad": (lambda: Wrapped(under_no_grad, a=nn.Linear(8, 8)), (4, 8)),
    "pieces": (lambda: Wrapped(written_in_pieces, a=nn.Linear(8, 8)), (4, 8)),
    "addmm": (
        lambda: Wrapped(
            lambda m, x: 1 / (9 + torch.addmm(m.a.bias, x, m.a.weight)), a=nn.Linear(8, 8)
        ),
        (4, 8),
    ),
}


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("case", CASES)
def test_the_tangent_is_the_directional_derivative(case):
    build, shape = CASES[case]
    model, x, direction = build(), torch.randn(shape), torch.randn(shape)
    exact, step = copy.deepcopy(model).double(), 1e-6
    ahead, behind = (main_tensor(exact(x.double() + s * direction.double())) for s in (step, -step))

    with isolated(model, "batch") as sandbox, tangents.carrying():
        start = tangents.attach(x, direction)
        with intercepted(tangents.carry):
            output = main_tensor(sandbox.model(start))
        value, tangent = (part.clone() for part in tangents.split(output))

    torch.testing.assert_close(value.double(), ahead, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        tangent.double(), (ahead - behind) / (2 * step), rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize(
    ("rows", "bias"), [((700,), (96,)), ((7, 100), None), ((700,), (1,)), ((3,), (96,))]
)
def test_large_dense_layers_give_torchs_numbers(rows, bias):
    x, weight = torch.randn(128, *rows).movedim(0, -1), torch.randn(128, 96).T
    bias = bias and torch.randn(bias)
    wanted = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(fastest_linear(x, weight, bias), wanted, atol=1e-4, rtol=1e-4)
