import json
import math

import matplotlib.pyplot as plt
import pytest
import torch
from torch import nn

import eoc
from tests.models import Block, Tagger, UNet, Wrapped, mlp, sentences


def batch(width=32):
    return torch.randn(32, width)


@pytest.mark.parametrize(
    ("verdict", "options"),
    [
        ("healthy", {"activation": nn.ReLU, "depth": 3}),
        ("healthy", {"activation": nn.ReLU, "depth": 20, "weight_var": 2}),
        ("healthy", {"activation": nn.Tanh, "depth": 60, "weight_var": 1.05, "bias_var": 2e-5}),
        ("ordered", {"activation": nn.ReLU, "depth": 100}),
        ("ordered", {"activation": nn.Sigmoid, "depth": 30}),
        ("ordered", {"activation": nn.Tanh, "depth": 60, "weight_var": 1, "bias_var": 0.5}),
        ("chaotic", {"activation": nn.Tanh, "depth": 100, "weight_var": 25 / 9}),
        ("chaotic", {"activation": nn.Tanh, "depth": 300, "weight_var": 25}),
        ("chaotic", {"activation": nn.ReLU, "depth": 60, "weight_var": 2, "norm": nn.BatchNorm1d}),
        ("vanishing", {"activation": nn.ReLU, "depth": 40, "weight_var": 1}),
        ("vanishing", {"activation": nn.ReLU, "depth": 60, "weight_var": 0.01}),
        ("exploding", {"activation": nn.ReLU, "depth": 40, "weight_var": 4}),
        ("collapsed", {"activation": nn.ReLU, "depth": 150, "weight_var": 2}),
        ("nonfinite", {"activation": nn.ReLU, "depth": 60, "weight_var": 200}),
    ],
)
def test_plain_networks(verdict, options):
    model = mlp(width=128, **options)
    result = eoc.diagnose(model, batch(128))
    assert result.verdict == verdict
    assert (result.culprit is None) == (verdict == "healthy")
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["verdict"] == verdict
    if verdict == "healthy":
        result.check()
    else:
        assert int(result.culprit) < len(model) / 3
        with pytest.raises(eoc.EocError, match=verdict):
            result.check()


@pytest.mark.parametrize(
    ("verdict", "activation", "options"),
    [
        ("exploding", nn.ReLU, {"weight_var": 6}),
        ("vanishing", nn.ReLU, {"weight_var": 0.5}),
        ("chaotic", nn.Tanh, {"weight_var": 16}),
        ("ordered", nn.Tanh, {"weight_var": 0.5, "bias_var": 0.5}),
    ],
)
def test_the_culprit_is_where_a_drift_starts(verdict, activation, options):
    sound = mlp(activation, 15, 128, 2 if activation is nn.ReLU else 1.1)
    result = eoc.diagnose(sound + mlp(activation, 30, 128, **options), batch(128))
    assert result.verdict == verdict
    assert result.culprit in ("28", "30", "32", "34")


@pytest.mark.parametrize(
    ("verdict", "factor"),
    [("exploding", 1e4), ("vanishing", 1e-5), ("vanishing", 0), ("nonfinite", math.nan)],
)
def test_the_culprit_of_a_sudden_fault_is_that_layer(verdict, factor):
    model = mlp(nn.ReLU, 12, 64, 2)
    model[10].weight.data *= factor
    result = eoc.diagnose(model, batch(64))
    assert (result.verdict, result.culprit) == (verdict, "10")


@pytest.mark.parametrize("norm_first", [True, False])
@pytest.mark.parametrize("factor", [100, math.nan, math.inf])
@pytest.mark.parametrize("layer", ["linear2", "self_attn.out_proj"])
@pytest.mark.parametrize("block", [0, 2, 3])
def test_a_fault_shows_against_like_blocks(norm_first, factor, layer, block):
    model, inputs = Tagger(norm_first=norm_first), sentences()
    assert eoc.diagnose(model, inputs).verdict == "healthy"
    model.blocks[block].get_submodule(layer).weight.data *= factor
    result = eoc.diagnose(model, inputs)
    assert result.verdict == ("exploding" if factor == 100 else "nonfinite")
    assert result.culprit == f"blocks.{block}.{layer.split('.')[0]}"


def test_batch_statistics_cancel_a_scaled_weight_and_running_ones_do_not():
    model, x = mlp(nn.ReLU, 6, 32, 2, norm=nn.BatchNorm1d), batch()
    for _ in range(50):
        model(x)
    model[6].weight.data *= 100
    assert eoc.diagnose(model, x).verdict == "healthy"
    result = eoc.diagnose(model.eval(), x)
    assert (result.verdict, result.culprit, result.mode) == ("exploding", "6", "eval")


def test_a_fresh_batch_norm_uses_batch_statistics_even_in_eval_mode():
    model, x = mlp(nn.ReLU, 5, norm=nn.BatchNorm1d), batch()
    assert eoc.diagnose(model.eval(), x) == eoc.diagnose(model.train(), x)


def test_a_mean_held_up_by_one_sample_is_not_healthy():
    model, x = mlp(nn.GELU, 60, 64, 2), batch(64)
    signal = x
    for layer in model:
        if isinstance(layer, nn.Linear):
            layer.weight.data /= layer(signal).std()
        signal = layer(signal)
    assert eoc.diagnose(model, x).verdict == "vanishing"


def test_zero_branches_zero_heads_pooling_and_softmax_are_healthy():
    blocks = nn.Sequential(*(Block() for _ in range(6)), nn.Linear(32, 4), nn.Softmax(1))
    for layer in (*(block.down for block in blocks[1:6]), blocks[6]):
        nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    assert eoc.diagnose(blocks, batch()).verdict == "healthy"
    pooled = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    )
    assert eoc.diagnose(pooled, torch.randn(4, 3, 300, 300)).verdict == "healthy"
    assert eoc.diagnose(UNet(), torch.randn(4, 3, 8, 8)).verdict == "healthy"


def test_each_output_is_judged():
    model = Wrapped(lambda m, x: (m.near(x), m.far(x)), near=nn.Linear(32, 2), far=mlp(depth=40))
    assert eoc.diagnose(model, batch()).culprit.startswith("far.")


def test_a_gradient_that_is_not_finite():
    model = nn.Sequential(
        nn.Linear(32, 32), Wrapped(lambda _, x: (x * (x > 0)).sqrt()), nn.Linear(32, 2)
    )
    result = eoc.diagnose(model, batch())
    assert (result.verdict, result.culprit) == ("nonfinite", "1")


def without_gradient(layer, x):
    with torch.no_grad():
        return layer(x)


@pytest.mark.parametrize("cut", [lambda layer, x: layer(x).detach(), without_gradient])
def test_a_cut_is_named(cut):
    parts = {"side": mlp(nn.Tanh, 2), "head": nn.Linear(32, 2)}
    beside = eoc.diagnose(Wrapped(lambda m, x: m.head(x + cut(m.side, x)), **parts), batch())
    assert (beside.verdict, list(beside.cuts)) == ("healthy", ["side"])
    assert "side" in str(beside)
    assert "side.0" in beside.not_measured

    across = Wrapped(lambda m, x: m.head(cut(m.side, x)), **parts)
    result = eoc.diagnose(across, batch())
    assert (result.verdict, result.culprit) == ("vanishing", "side")
    across.side.requires_grad_(False)
    assert eoc.diagnose(across, batch()).verdict == "healthy"


def test_a_straight_through_quantiser_is_healthy():
    def quantise(_model, x):
        return x + ((8 * x).round() / 8 - x).detach()

    assert (
        eoc.diagnose(mlp(lambda: Wrapped(quantise), 4, weight_var=1), batch()).verdict == "healthy"
    )


def test_what_was_not_measured_is_listed():
    model = Wrapped(lambda m, x: m.used(x), used=mlp(depth=2), spare=nn.Linear(2, 2))
    result = eoc.diagnose(model, torch.randn(1, 32))
    assert (result.verdict, result.cosine) == ("healthy", None)
    assert set(result.not_measured) == {"collapse", "spare"}
    assert "collapse" in eoc.diagnose(model, torch.ones(8, 32)).not_measured


def test_inputs_far_from_unit_scale_are_blamed():
    result = eoc.diagnose(mlp(nn.ReLU, 4, weight_var=2), 1e5 * batch())
    assert result.verdict == "exploding"
    assert "inputs" in result.advice
    with pytest.raises(eoc.EocError, match="zeros"):
        eoc.diagnose(mlp(), torch.zeros(4, 32))


def test_a_case_near_a_threshold_is_marginal():
    def chain(decades):
        return nn.Sequential(*(Wrapped(lambda _, x: x * 10 ** (decades / 8)) for _ in range(4)))

    results = [eoc.diagnose(chain(decades), batch()) for decades in (1, 5.7, 6.3, 9)]
    assert [r.verdict for r in results] == ["healthy", "healthy", "exploding", "exploding"]
    assert [r.marginal for r in results] == [False, True, True, False]


def test_blocks_are_found():
    stages = nn.Sequential(*(nn.Sequential(*(Block() for _ in range(n))) for n in (2, 1, 2)))
    assert list(eoc.diagnose(stages, batch()).blocks.name) == ["0.0", "0.1", "1.0", "2.0", "2.1"]
    assert list(eoc.diagnose(mlp(depth=3), batch()).blocks.name) == ["0", "2", "4"]
    blocks = eoc.diagnose(Tagger(3), sentences()).blocks
    assert list(blocks.name) == ["tokens", "places", "blocks.0", "blocks.1", "blocks.2", "head"]


def test_the_plot_marks_the_culprit_and_names_stay_text():
    name = r"<b>$\oops$"
    model = mlp(depth=2, weight_var=2)
    model.add_module(name, Wrapped(lambda _, x: 1e5 * x))
    result = eoc.diagnose(model, batch())
    figure = result.plot().figure
    figure.canvas.draw()
    assert [list(panel.lines[-1].get_xdata()) for panel in figure.axes] == [[4, 4]] * 3
    assert "<b>" not in result._repr_html_()
    given = plt.subplots()[1]
    assert result.plot(given) is given


def test_a_whole_data_set_is_thinned():
    x = torch.randn(10_000, 32)
    result = eoc.diagnose(mlp(depth=1), x)
    assert result.samples == 3334
    assert "10,000" in result.not_measured["samples"]


@pytest.mark.parametrize("shape", [(1, 28, 28), (784,)])
def test_images_are_thinned_by_what_they_become_also_under_batch_statistics(shape, monkeypatch):
    unflatten = Wrapped(lambda _, x: x.view(-1, 1, 28, 28))
    model = nn.Sequential(unflatten, nn.Conv2d(1, 32, 3), nn.BatchNorm2d(32), nn.ReLU())
    monkeypatch.setattr("eoc.probe.inputs._MOST_ACTIVATIONS", 2**23)
    result = eoc.diagnose(model, torch.randn(1, *shape).expand(60_000, *shape))
    assert (result.samples, result.mode) == (pytest.approx(128, abs=2), "batch statistics")
