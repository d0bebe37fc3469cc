"""A carried perturbation against differences in float64, which know nothing of autograd."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import eoc
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import isolated
from eoc.probe.nested import main_tensor
from eoc.probe.perturbation import PerturbedTracer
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


class HiddenTanh(OpaqueTanh):
    """Neither pass can be seen, as with a fused kernel."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(np.tanh(x.detach().numpy()))


def through_a_view(model, x):
    result = model.a(x).clone()
    result[:, 2:5].mul_(x[:, :3]).tanh_()
    blank = torch.zeros_like(x)
    blank.T[:3].copy_(result.T[3:6])
    return result + blank.unsqueeze_(0)[0]


def in_frequencies(model, x):
    spectrum = torch.fft.rfft(model.a(x))
    mixed = spectrum * spectrum.conj().roll(1, 1)
    return torch.fft.irfft(mixed)[:, :5] + torch.view_as_real(mixed)[..., 0] + mixed.conj().imag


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
    "views": (lambda: Wrapped(through_a_view, a=nn.Linear(8, 8)), (4, 8)),
    "complex": (lambda: Wrapped(in_frequencies, a=nn.Linear(8, 8)), (4, 8)),
    "large": (lambda: mlp(nn.GELU, 2, 256, norm=nn.LayerNorm), (200, 256)),
    "rms norm": (lambda: with_random_weights(nn.RMSNorm(8)), (4, 8)),
    "x times x": (lambda: Wrapped(lambda _, x: (x * x) @ x.T / x[:, :4].exp()), (4, 8)),
    "sign": (lambda: Wrapped(lambda _, x: x.sign() * x.square()), (4, 8)),
    "addmm": (
        lambda: Wrapped(
            lambda m, x: 1 / (9 + torch.addmm(m.a.bias, x, m.a.weight)), a=nn.Linear(8, 8)
        ),
        (4, 8),
    ),
}


class Starts(PerturbedTracer):
    def made(self, node, tensor):
        super().made(node, tensor)
        if node.is_source:
            self.direction = self.tangents.of(tensor).double().clone()


@pytest.mark.parametrize("case", CASES)
def test_the_tangent_is_the_directional_derivative(case):
    build, shape = CASES[case]
    model, x = build(), torch.randn(shape)
    exact, step = copy.deepcopy(model).double(), 1e-6
    with isolated(model, "batch") as sandbox:
        tracer = Starts(sandbox, Inputs.of(x, sandbox), True, 0)
        value = main_tensor(tracer.run())
    ahead, behind = (
        main_tensor(exact(x.double().requires_grad_() + s * tracer.direction))
        for s in (step, -step)
    )
    torch.testing.assert_close(value.double(), ahead, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        tracer.tangents.of(value).double(), (ahead - behind) / (2 * step), rtol=1e-3, atol=1e-5
    )


def between_identities(body):
    return nn.Sequential(nn.Identity(), body, nn.Identity())


NOISY = {
    "dropout": lambda: nn.Dropout(0.4),
    "in place": lambda: nn.Dropout(0.4, inplace=True),
    "alpha": lambda: nn.AlphaDropout(0.4),
    "rrelu": lambda: nn.RReLU(0.01, 0.9),
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.4, batch_first=True),
    "lstm": lambda: nn.LSTM(8, 8, 2, dropout=0.4, batch_first=True),
}


@pytest.mark.parametrize("case", NOISY)
def test_the_tangent_has_the_signals_own_dropout_mask(case):
    model, x = between_identities(NOISY[case]()).double(), torch.randn(3, 5, 8).double()

    def traced(x):
        with isolated(model, "own") as sandbox:
            tracer = Starts(sandbox, Inputs.of(x, sandbox), True, 0)
            return tracer, main_tensor(tracer.run())

    tracer, value = traced(x)
    ahead, behind = (traced(x + s * tracer.direction)[1] for s in (1e-7, -1e-7))
    assert not torch.allclose(value, main_tensor(model.eval()(x.clone())))
    torch.testing.assert_close(
        tracer.tangents.of(value), (ahead - behind) / 2e-7, rtol=1e-4, atol=1e-6
    )


def test_the_gain_forward_is_the_gain_backward():
    """Both are the Jacobian's squared Frobenius norm, here with dropout and a kernel of its own."""
    body = mlp(lambda: Wrapped(lambda _, x: HiddenTanh.apply(x)), 6, 64, 2.0).insert(
        3, nn.Dropout(0.3)
    )
    result = eoc.diagnose(between_identities(body), torch.randn(1000, 64))
    assert result.layers.gain.iloc[-1] == pytest.approx(result.layers.gradient.iloc[0], rel=0.05)
    assert "no second derivative" in result.not_measured["1.1"]


@pytest.mark.parametrize(
    ("rows", "bias"), [((700,), (96,)), ((7, 100), None), ((700,), (1,)), ((3,), (96,))]
)
def test_large_dense_layers_give_torchs_numbers(rows, bias):
    x, weight = torch.randn(128, *rows).movedim(0, -1), torch.randn(128, 96).T
    bias = bias and torch.randn(bias)
    wanted = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(fastest_linear(x, weight, bias), wanted, atol=1e-4, rtol=1e-4)
