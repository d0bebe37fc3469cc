"""The table against direct computation, dense Jacobians and the mean-field theory."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import eoc
from eoc.depth import meter, singular_values
from tests.models import OpaqueTanh, Tagger, Wrapped, mlp, sentences


def row(diagnosis, name):
    return diagnosis.layers.set_index("name").loc[name]


@given(samples=st.integers(2, 9), width=st.integers(1, 40), scale=st.sampled_from([1e-25, 1, 1e25]))
def test_scale_and_cosine_are_what_they_say(samples, width, scale):
    torch.manual_seed(width)
    model, x = nn.Linear(5, width, bias=False), scale * (1 + torch.randn(samples, 5))
    y = model(x).detach().double()
    unit = y / y.norm(dim=1, keepdim=True)
    cosines = (unit @ unit.T)[~torch.eye(samples, dtype=torch.bool)]
    measured = eoc.diagnose(model, x).layers.iloc[0]
    each = y.square().mean(1)
    expected = [each.mean(), each.min(), each.median(), each.max()]
    np.testing.assert_allclose(
        measured["mean_square":"sample_max"].astype(float), expected, rtol=1e-9
    )
    assert measured.cosine == pytest.approx(cosines.mean().item(), abs=1e-9)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize("spread", [1, 1e-4])
def test_large_outputs_keep_their_digits(scale, spread):
    x = scale * (1 + spread * torch.randn(6, 100_003))
    measured, y = eoc.diagnose(nn.Identity(), x).layers.iloc[0], x.double()
    unit = y / y.norm(dim=1, keepdim=True)
    distance = 1 - (unit @ unit.T)[~torch.eye(6, dtype=torch.bool)].mean().item()
    assert measured.mean_square == pytest.approx(y.square().mean().item(), rel=1e-6, abs=0)
    assert 1 - measured.cosine == pytest.approx(distance, rel=1e-4)


@pytest.mark.parametrize(
    "build", [lambda: (mlp(width=96), torch.randn(20, 96)), lambda: (Tagger(), sentences())]
)
def test_the_size_of_a_piece_changes_nothing(build, monkeypatch):
    model, inputs = build()
    whole = eoc.diagnose(model, inputs).layers.select_dtypes("number")
    monkeypatch.setattr(meter, "_PIECE", 64)
    np.testing.assert_allclose(
        eoc.diagnose(model, inputs).layers.select_dtypes("number"), whole, rtol=1e-6
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.LSTM(8, 8, batch_first=True),
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().requires_grad_(False),
    ],
)
def test_gain_gradient_and_spectrum_match_a_dense_jacobian(build):
    def wiring(model, x):
        output = model.layer(model.start(x))
        return model.end(output[0] if isinstance(output, tuple) else output)

    model, sample = (
        Wrapped(wiring, start=nn.Identity(), layer=build(), end=nn.Identity()),
        torch.randn(1, 4, 8),
    )
    jacobian = torch.autograd.functional.jacobian(copy.deepcopy(model).double(), sample.double())
    values = torch.linalg.svdvals(jacobian.reshape(32, 32))
    # Copies of one sample average over the random directions.
    result = eoc.diagnose(model, sample.expand(1000, 4, 8))
    assert row(result, "end").gain == pytest.approx(values.square().mean().item(), rel=0.04)
    assert row(result, "start").gradient == pytest.approx(values.square().mean().item(), rel=0.04)
    np.testing.assert_allclose(singular_values(model, sample).values[0], values, atol=1e-5)


def test_an_lstms_state_is_perturbed_with_its_input():
    lstm, x, state = (
        nn.LSTM(4, 4),
        torch.randn(3, 5, 4),
        (torch.randn(1, 5, 4), torch.randn(1, 5, 4)),
    )
    result = eoc.diagnose(lstm, (x, state))
    assert (result.verdict, result.samples) == ("healthy", 5)
    assert result.layers.mean_square[0] == pytest.approx(
        lstm(x, state)[0].square().mean().item(), rel=1e-5
    )


@pytest.mark.parametrize("weight_var", [0.8, 1.5, 3.0])
def test_the_gain_of_a_wide_network_is_chi(weight_var):
    theory = eoc.meanfield.solve("tanh", weight_var, 0.05)
    layers = eoc.diagnose(mlp(nn.Tanh, 30, 400, weight_var, 0.05), torch.randn(16, 400)).layers
    linear = layers[layers.type == "Linear"].iloc[10:]
    assert (linear.gain.iloc[-1] / linear.gain.iloc[0]) ** (1 / 19) == pytest.approx(
        theory.chi, rel=0.04
    )
    assert linear.mean_square.mean() == pytest.approx(theory.q_star, rel=0.06)


def test_batch_norm_with_relu_gains_pi_over_pi_minus_one():
    blocks = eoc.diagnose(
        mlp(nn.ReLU, 25, 256, 1.0, norm=nn.BatchNorm1d), torch.randn(256, 256)
    ).blocks
    assert blocks.own_gain[8:].mean() == pytest.approx(math.pi / (math.pi - 1), rel=0.03)


def test_the_gains_error_bar_covers_the_dense_value():
    model, x = mlp(nn.Tanh, 4, 16, 2.0), torch.randn(64, 16)
    body = copy.deepcopy(model[:-2]).double()
    norms = torch.vmap(torch.func.jacrev(body))(x.double()).square().sum((1, 2))
    truth = (norms.mean() / 16 * x.square().mean() / body(x.double()).square().mean()).item()
    gains = [eoc.diagnose(model, x, seed=seed).gain for seed in range(40)]
    assert np.mean([abs(gain.value - truth) < 2 * gain.stderr for gain in gains]) >= 0.9
    assert np.mean([gain.stderr for gain in gains]) < 2 * np.std([gain.value for gain in gains])


@pytest.mark.parametrize("as_function", [True, False])
def test_dead_and_saturated_shares(as_function):
    first, second = nn.Conv1d(4, 8, 1), nn.Linear(6, 10)
    first.bias.data = torch.tensor([-1e3] * 2 + [1.0] * 6)
    second.bias.data[:3] = 1e3
    second.weight.data /= 10
    if as_function:
        model = Wrapped(
            lambda m, x: m.b(functional.relu(m.a(x), inplace=True)).tanh(), a=first, b=second
        )
    else:
        model = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.Tanh())
    layers = eoc.diagnose(model, torch.randn(16, 4, 6)).layers.set_index("activation")
    assert layers.dead["relu"] == 0.25
    assert layers.saturated["tanh"] == pytest.approx(0.3)


def test_in_place_activations_change_no_number():
    model, x = mlp(depth=4), torch.randn(4, 3, 32)
    plain = eoc.diagnose(model, x)
    for activation in model[1::2]:
        activation.inplace = True
    assert eoc.diagnose(model, x) == plain


def test_a_module_called_twice_has_two_rows():
    shared, x = nn.Linear(8, 8), torch.randn(4, 8)
    layers = eoc.diagnose(Wrapped(lambda m, x: m.a(m.a(x)), a=shared), x).layers
    assert list(zip(layers.name, layers.call, strict=True)) == [("a", 0), ("a", 1)]
    expected = [y.square().mean().item() for y in (shared(x), shared(shared(x)))]
    np.testing.assert_allclose(layers.mean_square, expected, rtol=1e-5)
    assert layers.gradient.notna().all()


@pytest.mark.parametrize("weights", ["gaussian", "orthogonal"])
def test_the_measured_spread_is_the_theorys(weights):
    model, x = mlp(nn.Tanh, 8, 300), torch.randn(8, 300)
    eoc.init_(model, x, weights=weights, q_star=0.1)
    point = eoc.meanfield.critical_point("tanh", q_star=0.1)
    expected = getattr(eoc.meanfield.jacobian_spread(point, 8), weights)
    spectrum = singular_values(model, x, samples=2)
    assert spectrum.spread.value == pytest.approx(expected, rel=0.25)
    assert spectrum.plot().get_yscale() == "log"


def test_a_spectrums_rows_share_backward_passes():
    model, passes = mlp(nn.Tanh, 2, 64), []
    model[2].register_forward_hook(lambda _m, _x, y: y.register_hook(passes.append) and None)
    singular_values(model, torch.randn(1, 64))
    assert len(passes) == 1


def test_a_spectrum_leaves_out_padding_and_refuses_huge_jacobians():
    values = singular_values(Tagger(1), sentences(), samples=2).values
    assert np.isfinite(values).sum(1).tolist() == [3 * 32, 4 * 32]
    with pytest.raises(eoc.EocError, match="limit"):
        singular_values(nn.Conv2d(3, 3, 1), torch.randn(1, 3, 64, 64))


@pytest.mark.parametrize("mixes", [None, "BatchNorm", "own mean"])
@pytest.mark.parametrize("activation", [torch.tanh, OpaqueTanh.apply])
def test_samples_share_backward_passes_only_where_they_do_not_mix(mixes, activation):
    def wiring(self, x):
        x = self.norm(self.first(x))
        return self.last(activation(x - x.mean(0) if mixes == "own mean" else x))

    norm = nn.BatchNorm1d(7) if mixes == "BatchNorm" else nn.Identity()
    model = Wrapped(wiring, first=nn.Linear(5, 7), norm=norm, last=nn.Linear(7, 3))
    x = torch.randn(4, 5)
    whole = torch.autograd.functional.jacobian(model, x).double()
    wanted = torch.linalg.svdvals(whole.diagonal(dim1=0, dim2=2).permute(2, 0, 1))
    np.testing.assert_allclose(eoc.depth.singular_values(model, x).values, wanted, atol=1e-6)
