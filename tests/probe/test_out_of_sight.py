"""Models whose forward pass works out of sight: in transforms and foreign operators."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import grad, jacrev, vmap

import eoc
from eoc.core.seeds import torch_generator
from tests.models import OldTanh, Wrapped, untouched

WIDTH = 8


def masked(m, x):
    """As some releases of transformers build their attention masks."""
    places = torch.arange(WIDTH)
    mask = vmap(vmap(lambda a, b: a + 1 >= b, (None, 0)), (0, None))(places, places)
    return m.body(x) @ mask.to(x.dtype)


def descending(m, x):
    with torch.enable_grad():
        x = x if x.requires_grad else x.clone().requires_grad_()
        energy = m.body(x).square().sum()
        return x - torch.autograd.grad(energy, x, create_graph=True)[0]


@torch.library.custom_op("eoc_tests::sine", mutates_args=())
def sine(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(np.sin(x.numpy()))


sine.register_autograd(
    lambda ctx, pull: pull * ctx.saved_tensors[0].cos(),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


class Tagged(torch.Tensor):
    pass


FORWARDS = {
    "operator": lambda m, x: sine(m.body(x)),
    "packet": lambda m, x: torch.ops.eoc_tests.sine(m.body(x)),
    "subclass": lambda m, x: m.body(x).as_subclass(Tagged).sin().as_subclass(torch.Tensor),
    "inference": lambda m, x: x + torch.inference_mode()(m.body)(x),
    "mask": masked,
    "rows": lambda m, x: vmap(lambda row: row.sin() * row.sum())(m.body(x)),
    "chunks": lambda m, x: vmap(torch.sin, chunk_size=20)(m.body(x)),
    "module": lambda m, x: vmap(m.body)(x),
    "pair": lambda m, x: torch.add(*vmap(lambda row: (m.body(row), row.sin()))(x)),
    "ensemble": lambda m, x: vmap(lambda w: (x * w).tanh())(m.body[0].weight).sum(0),
    "grad": lambda m, x: x - grad(lambda x: m.body(x).square().sum())(x),
    "jacrev": lambda m, x: vmap(jacrev(m.body))(x).sum(2),
    "autograd": descending,
}


def stack(forward, *more):
    def block():
        body = nn.Sequential(nn.Linear(WIDTH, WIDTH), *more, nn.Tanh())
        return Wrapped(forward, body=body)

    return nn.Sequential(nn.Linear(WIDTH, WIDTH), block(), block())


@pytest.mark.parametrize("norm", [nn.Identity(), nn.LayerNorm(WIDTH)])
@pytest.mark.parametrize("name", FORWARDS)
def test_the_gain_is_that_of_a_finite_difference(name, norm):
    model, x = stack(FORWARDS[name], norm).double(), torch.randn(50, WIDTH).double()
    with untouched(model):
        found = eoc.diagnose(model, x).layers.iloc[-1]
    noise = torch.randn(x.shape, dtype=x.dtype, generator=torch_generator(0, "perturbation"))
    change = (model(x + 1e-6 * noise) - model(x - 1e-6 * noise)) / 2e-6
    assert found.mean_square == pytest.approx(model(x).square().mean().item(), rel=1e-5)
    assert found.gain == pytest.approx((change.norm() / noise.norm()).item() ** 2, rel=1e-4)


@pytest.mark.parametrize("name", FORWARDS)
def test_the_other_calls_work(name):
    model, x = stack(FORWARDS[name]), torch.randn(200, WIDTH)
    assert "2" in set(eoc.information_plane(model, x, layers=Wrapped).layers.name)
    assert "0.weight" in eoc.init_(model, x).changed


def test_layers_under_a_transform_are_reported_as_such():
    model, x = stack(FORWARDS["module"]), torch.randn(16, WIDTH)
    assert "transform" in eoc.diagnose(model, x).not_measured["1"]
    assert "no rule" in eoc.init_(model, x).skipped["1.body.0.weight"]


def test_a_gradient_through_a_custom_function_is_like_one_through_the_builtin():
    def gains(activation):
        torch.manual_seed(0)
        model = stack(descending, Wrapped(lambda _, x: activation(x)))
        return eoc.diagnose(model, torch.randn(16, WIDTH)).layers.gain

    np.testing.assert_allclose(gains(OldTanh.apply), gains(torch.tanh), rtol=1e-4)


def test_a_lost_perturbation_is_never_healthy():
    model = stack(lambda m, x: torch.histc(m.body(x).detach(), WIDTH).expand_as(x))
    with pytest.raises(eoc.EocError, match="perturbation is lost in '1'"):
        eoc.diagnose(model, torch.randn(16, WIDTH))
