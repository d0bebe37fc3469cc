"""A diagnosis sees the model that trains: its dropout, precision, autocast and libraries."""

import copy
import math
from collections import UserDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention.flex_attention import flex_attention

import eoc
from tests.models import Checkpointed, Tagger, Wrapped, mlp, sentences, untouched


def test_dropout_follows_the_models_mode_and_our_seed():
    model, x = nn.Sequential(nn.Dropout(0.75)), torch.randn(64, 256)
    with untouched(model):
        first, again, other = (eoc.diagnose(model, x, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first.mean_square != other.mean_square
    assert (first.mode, first.mean_square) == ("train", pytest.approx(4, rel=0.1))
    assert first.layers.gain[0] == pytest.approx(4, rel=0.1)
    quiet = eoc.diagnose(model.eval(), x)
    assert (quiet.mode, quiet.mean_square) == ("eval", pytest.approx(x.square().mean().item()))


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_is_run_again_with_the_same_dropout(reentrant):
    body, x = mlp(lambda: nn.Dropout(0.3), 4), torch.randn(8, 32)
    with untouched(body):
        found = eoc.diagnose(Checkpointed(body, reentrant), x)
    assert found == eoc.diagnose(Wrapped(lambda m, x: m.body(x), body=body), x)


@pytest.mark.parametrize("by_autocast", [True, False])
def test_float16_overflows_as_it_would_in_training(by_autocast):
    model = nn.Sequential(nn.Linear(32, 32), Wrapped(lambda _, x: x / (x @ x.T).sum(1, True)))
    model[0].weight.data *= 300
    x = torch.randn(16, 32)
    assert eoc.diagnose(model, x).verdict != "nonfinite"
    with torch.autocast("cpu", torch.float16, enabled=by_autocast):
        result = eoc.diagnose(model if by_autocast else model.half(), x)
    assert (result.verdict, result.culprit) == ("nonfinite", "1")
    assert "float16" in result.advice


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_gain_far_below_half_precisions_range_is_still_measured(dtype):
    model, x = mlp(nn.Tanh, 60, 64), torch.randn(32, 64)
    wanted = eoc.diagnose(model, x).gain.value
    assert wanted < 1e-25
    assert eoc.diagnose(model.to(dtype), x).gain.value == pytest.approx(wanted, rel=0.1)


def test_training_within_the_same_autocast_block_is_unharmed():
    model, x = mlp(depth=3), torch.randn(8, 32)
    with torch.autocast("cpu"):
        eoc.init_(model, x)
        output = model(x)
    output.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert output.equal(torch.autocast("cpu")(model)(x))


def test_a_model_that_allows_no_gradient_at_its_inputs():
    def wiring(model, x):
        assert np.isfinite(x.numpy()).all()
        return model.body(torch.mul(x, 2, out=torch.empty_like(x)))

    model, x = Wrapped(wiring, body=mlp(depth=40)), torch.randn(8, 32)
    result = eoc.diagnose(model, x)
    assert result.verdict == "ordered"
    assert result.layers.gradient.notna().all()
    assert eoc.init_(model, x).diagnosis.verdict == "healthy"


def test_a_backward_pass_that_fails_in_training_fails_here():
    model = Wrapped(lambda m, x: m.a(x).sigmoid().mul_(2), a=nn.Linear(8, 8))
    with pytest.raises(eoc.EocError, match=r"backward pass failed.*inplace"):
        eoc.diagnose(model, torch.randn(4, 8))


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + ctx.saved_tensors[0].abs()) ** 2


class Sign(Spike):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sign()


@pytest.mark.parametrize("step", [Spike, Sign])
def test_a_surrogate_gradient_carries_the_perturbation(step):
    model, x = mlp(lambda: Wrapped(lambda _, x: step.apply(x)), 1, 64), torch.randn(500, 64)
    layers = eoc.diagnose(model, x).layers
    slope = (1 + model[0](x).abs()).pow(-4).mean().item()
    assert layers.gain[1] / layers.gain[0] == pytest.approx(slope, rel=0.03)


class Physics(nn.Module):
    """The residual of u'' + u = 0."""

    def __init__(self, flag):
        super().__init__()
        self.flag = flag
        self.net = nn.Sequential(nn.Linear(2, 32), *mlp(nn.Tanh, 30), nn.Linear(32, 1))

    def forward(self, x):
        if self.flag:
            x.requires_grad = True
        else:
            x = x.requires_grad_()
        u = self.net(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope[:, 0].sum(), x, create_graph=True)
        return curvature[:, :1] + u


@pytest.mark.parametrize("flag", [True, False])
def test_a_network_that_differentiates_twice_is_repaired(flag):
    model, x = Physics(flag), torch.randn(64, 2)
    with untouched(model):
        assert eoc.diagnose(model, x).verdict == "ordered"
    result = eoc.init_(model, x)
    assert (result.diagnosis.verdict, result.skipped) == ("healthy", {})
    assert result.diagnosis.layers.gradient.notna().all()
    assert model(x.clone()).std() > 0.1


def convolutional():
    layers = [m for _ in range(12) for m in (nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())]
    return nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), *layers), torch.randn(8, 4, 6, 6)


EXPORTED = {
    "mlp": lambda: (mlp(depth=40), torch.randn(16, 32)),
    "convolutions": convolutional,
    "tokens": lambda: (
        nn.Sequential(nn.Embedding(50, 32), nn.LayerNorm(32), *mlp(nn.GELU, 30)),
        torch.randint(50, (8, 5)),
    ),
}


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_model_gets_the_plain_ones_weights(name):
    model, x = EXPORTED[name]()
    exported = torch.export.export(copy.deepcopy(model), (x,)).module()
    found, wanted = eoc.diagnose(exported, x), eoc.diagnose(model, x)
    assert (found.verdict, found.culprit) == (wanted.verdict, wanted.culprit)
    result = eoc.init_(exported, x)
    assert (result.diagnosis.verdict, result.skipped) == ("healthy", {})
    eoc.init_(model, x)
    torch.testing.assert_close(dict(exported.named_parameters()), dict(model.named_parameters()))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_is_like_the_fused_one():
    def attending(attend):
        def wiring(model, x):
            q, k, v = model.qkv(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
            return model.out(attend(q, k, v).transpose(1, 2).flatten(2))

        torch.manual_seed(0)
        return Wrapped(wiring, qkv=nn.Linear(8, 96), out=nn.Linear(32, 8))

    def biased(q, k, v):
        return flex_attention(q, k, v, lambda score, _b, _h, i, j: score - (i - j).abs())

    x, places = torch.randn(4, 6, 8), torch.arange(6.0)
    bias = -(places[:, None] - places).abs()
    wanted = eoc.diagnose(
        attending(lambda *qkv: functional.scaled_dot_product_attention(*qkv, bias)), x
    )
    found = eoc.diagnose(attending(biased), x)
    assert found.verdict == "healthy"
    assert [(f.code, f.severity) for f in found.findings] == [("no-backward", "warning")]
    np.testing.assert_allclose(found.layers.gain, wanted.layers.gain, rtol=1e-3)
    assert eoc.init_(attending(biased), x).skipped == {}


class Graphs:
    """Like PyTorch Geometric's `Batch`: tensors in a store, read as attributes, moved by `to`."""

    def __init__(self, **tensors):
        self._store = UserDict(tensors)

    def __getattr__(self, name):
        try:
            return vars(self)["_store"][name]
        except KeyError:
            raise AttributeError(name) from None

    def to(self, device):
        return Graphs(**{name: tensor.to(device) for name, tensor in self._store.items()})


def test_a_batch_of_graphs():
    def wiring(model, graphs):
        x, (senders, receivers) = graphs.x, graphs.edge_index
        for layer in model.layers:
            x = layer(x.index_add(0, receivers, x[senders])).relu()
        return model.head(x.new_zeros(6, 16).index_add_(0, graphs.batch, x))

    edges, features = torch.stack([torch.arange(54), torch.arange(54).roll(1)]), torch.randn(54, 16)
    graphs = Graphs(edge_index=edges, x=features, batch=torch.arange(54) // 9, y=torch.ones(6))
    layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
    model = Wrapped(wiring, layers=layers, head=nn.Linear(16, 2))
    with untouched(model):
        result = eoc.diagnose(model, graphs)
    assert (result.verdict, result.samples) == ("healthy", 54)
    assert result.layers.mean_square.iloc[-1] == pytest.approx(model(graphs).square().mean().item())
    assert graphs.x is features
    layers[1].weight.data *= 1e5
    assert eoc.diagnose(model, graphs).culprit == "layers.1"
    assert eoc.init_(model, graphs).diagnosis.verdict == "healthy"


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_a_sparse_input(convert):
    counts = (torch.rand(32, 200) < 0.05).float()
    model = nn.Sequential(nn.Linear(200, 32), *mlp(depth=40))
    found, wanted = (eoc.diagnose(model, x) for x in (convert(counts), counts))
    assert found.verdict == wanted.verdict == "ordered"
    np.testing.assert_allclose(found.layers.mean_square, wanted.layers.mean_square, rtol=1e-4)
    assert eoc.init_(model, convert(counts)).diagnosis.verdict == "healthy"


@pytest.mark.parametrize("name", ["masked_image", "mask", "lengths"])
def test_a_name_alone_makes_no_mask(name):
    def diagnosed(name):
        torch.manual_seed(0)
        model = Wrapped(
            lambda m, time, **x: m.body(x[name]) + time, body=mlp(depth=40, weight_var=9)
        )
        return eoc.diagnose(model, {"time": torch.randn(8, 1), name: torch.randn(8, 32)})

    assert diagnosed(name) == diagnosed("image")
    assert diagnosed(name).verdict == "exploding"


@pytest.mark.parametrize("steps", [50, 8, 200])
def test_the_samples_of_a_time_first_model(steps):
    parts = {"rnn": nn.LSTM(4, 6), "head": nn.Linear(6, 3)}
    x = torch.randn(steps, 8, 4)
    first = eoc.diagnose(Wrapped(lambda m, x: m.head(m.rnn(x)[0]), **parts), x)
    last = eoc.diagnose(Wrapped(lambda m, x: m.head(m.rnn(x)[0][-1]), **parts), x)
    turned = Wrapped(lambda m, x: m.head(m.rnn(x.transpose(0, 1))[0][-1]), **parts)
    assert first.samples == last.samples == eoc.diagnose(turned, x.transpose(0, 1)).samples == 8
    each = parts["rnn"](x)[0].square().mean((0, 2))
    assert first.layers.sample_max[0] == pytest.approx(each.max().item())


def test_a_mask_under_any_name_still_marks_padding():
    model, batch = Tagger().eval(), sentences()
    wanted = eoc.diagnose(model, batch).mean_square
    renamed = Wrapped(lambda m, ids, keep: m.body(ids, keep), body=model)
    assert math.isclose(eoc.diagnose(renamed, tuple(batch.values())).mean_square, wanted)
