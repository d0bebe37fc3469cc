import copy
import json

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import eoc
from tests.models import Tagger, Wrapped, mlp, sentences, untouched


def same_values(first, second):
    return all(map(torch.equal, first.values(), second.values(), strict=True))


def test_every_parameter_is_changed_or_skipped_with_a_reason():
    parts = {
        "body": mlp(nn.PReLU, 3),
        "spare": nn.Linear(2, 2),
        "power": nn.Parameter(torch.ones(2, 1, 1)),
    }
    model = Wrapped(lambda m, x: m.body(x).abs().add(1).pow(m.power), **parts)
    model.body[2].weight.requires_grad_(False)
    before, identities = copy.deepcopy(model.state_dict()), list(map(id, model.parameters()))
    result = eoc.init_(model, torch.randn(8, 32))

    assert sorted([*result.changed, *result.skipped]) == sorted(before)
    assert "frozen" in result.skipped["body.2.weight"]
    assert "activation" in result.skipped["body.1.weight"]
    assert "not seen" in result.skipped["spare.bias"]
    assert "no rule" in result.skipped["power"]
    for name, value in model.state_dict().items():
        assert torch.equal(value, before[name]) == (name in result.skipped)
    assert list(map(id, model.parameters())) == identities
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["changed"] == result.changed
    result.undo()
    assert same_values(model.state_dict(), before)


def test_the_seed_alone_decides_the_weights():
    x, (first, second, third) = torch.randn(8, 32), (mlp(depth=3) for _ in range(3))
    eoc.init_(first, x), eoc.init_(second, x), eoc.init_(third, x, seed=1)
    assert same_values(first.state_dict(), second.state_dict())
    assert not torch.equal(first[0].weight, third[0].weight)


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


WRAPPERS = {
    "weight norm": parametrizations.weight_norm,
    "old weight norm": nn.utils.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
    "old spectral norm": nn.utils.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
    "no inverse": lambda layer: parametrize.register_parametrization(layer, "weight", Doubled()),
    "pruned": lambda layer: prune.random_unstructured(layer, "weight", 0.02),
}


@pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")
@pytest.mark.parametrize("name", WRAPPERS)
def test_the_effective_weight_changes(name):
    model, x = mlp(nn.Tanh, 30).eval(), torch.randn(16, 32)
    for layer in model[2:-2:2]:
        WRAPPERS[name](layer)
    output, weight, keys = model(x), model[4].weight.clone(), list(model.state_dict())
    result = eoc.init_(model, x)
    assert (result.diagnosis.verdict, result.skipped) == ("healthy", {})
    assert list(model.state_dict()) == keys
    assert not torch.allclose(model[4].weight, weight)
    assert torch.linalg.svdvals(model[4].weight).median().item() == pytest.approx(1, abs=0.1)
    model(x).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    result.undo()
    assert torch.equal(model(x), output)


@pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")
@pytest.mark.parametrize("name", ["weight norm", "old weight norm"])
def test_a_weight_norm_over_the_taps_of_a_deep_kernel(name):
    layers = [WRAPPERS[name](nn.Conv1d(8, 8, 3, padding=1), dim=2) for _ in range(12)]
    model = nn.Sequential(*[m for layer in layers for m in (layer, nn.Tanh())])
    assert eoc.init_(model, torch.randn(4, 8, 9)).diagnosis.verdict == "healthy"


def test_ties_stay():
    model = Tagger(tied=True)
    result = eoc.init_(model, sentences())
    assert model.head.weight is model.tokens.weight
    assert "tokens.weight" in result.changed


def test_a_padding_row_stays_zero():
    model = nn.Sequential(nn.Embedding(9, 4, padding_idx=2), nn.Linear(4, 4))
    eoc.init_(model, torch.randint(9, (8, 5)))
    assert model[0].weight.any(1).tolist() == [row != 2 for row in range(9)]


def test_stale_statistics_are_reset_only_where_they_would_be_used():
    model, x = mlp(nn.ReLU, 2, norm=nn.BatchNorm1d), torch.randn(16, 32)
    model(5 + x)
    model[1].eval()
    before = copy.deepcopy(model.state_dict())
    result = eoc.init_(model, x)
    assert not model[1].running_mean.any()
    assert torch.equal(model[4].running_mean, before["4.running_mean"])
    result.undo()
    assert same_values(model.state_dict(), before)


@pytest.mark.parametrize(
    ("inputs", "options", "cause"),
    [
        (torch.zeros(8, 32), {}, "zeros"),
        (torch.ones(8, 32), {"weights": "ortho"}, "orthogonal"),
        (torch.ones(8, 32), {"q_star": -1}, "q_star"),
        (torch.ones(8, 32), {"seed": "a"}, "seed"),
    ],
)
def test_bad_input_changes_nothing(inputs, options, cause):
    model = mlp()
    with untouched(model), pytest.raises(eoc.EocError, match=cause):
        eoc.init_(model, inputs, **options)


def test_a_model_that_stays_unhealthy_says_why():
    model = mlp(nn.ReLU, 4)
    model[4].requires_grad_(False).bias.fill_(-1e3)
    result = eoc.init_(model, torch.randn(8, 32))
    assert (result.diagnosis.verdict, result.diagnosis.culprit) == ("vanishing", "4")
    assert "still vanishing" in str(result)
    assert "frozen" in result.diagnosis.advice
