"""The information plane: its values, its inputs and the models that it must cope with."""

import copy
import json
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.information.mnist import STARTS, tanh_network
from eoc import EocError, information_plane
from eoc.info import (
    EDGE,
    KDE,
    KSG,
    NoisyChannel,
    Probe,
    layer_information,
    mutual_information,
    plot_planes,
)
from eoc.info.plane import collect

ROWS = 240
LABELS = torch.arange(ROWS) % 3
NOISE = torch.randn(ROWS, 5, 8, generator=torch.Generator().manual_seed(1))
SEQUENCES = NOISE + LABELS[:, None, None]
X = SEQUENCES[:, 0]


class Model(nn.Module):
    def __init__(self, run, **modules):
        super().__init__()
        self.run = run
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 12), nn.ReLU(inplace=True))


def values(plane):
    return plane.layers[["input", "label"]].to_numpy()


def direct(*activations, labels=LABELS):
    """What the KDE plane should hold for these activations."""
    found = [layer_information(hidden, labels, KDE()) for hidden in activations]
    return pytest.approx(np.array([[b.input.value, b.label.value] for b in found]), abs=1e-4)


def kde_plane(model, inputs, labels=LABELS, **options):
    return information_plane(model, inputs, labels, estimator=KDE(), **options)


@pytest.fixture
def small_memory(monkeypatch):
    monkeypatch.setattr(collect, "_CHUNK_ELEMENTS", 1000)
    monkeypatch.setattr(collect, "_HELD_BYTES", 20_000)


def test_the_default_is_kde_and_probe_on_every_call():
    model = mlp()
    plane = information_plane(model, X, LABELS)
    assert plane.layers["name"].tolist() == ["0", "1", "2", "3"]
    for depth, row in enumerate(plane.layers.itertuples(), 1):
        hidden = model[:depth](X)
        assert row.input == layer_information(hidden, None, KDE()).input.value
        assert row.label == layer_information(hidden, LABELS, Probe()).label.value


def test_probe_detects_chaos_and_kde_detects_order():
    labels = torch.arange(600) % 4
    x = torch.randn(600, 784) + torch.randn(4, 784)[labels] / 2
    last = {}
    for name in ("ordered", "orthogonal edge, q* = 0.025", "chaotic"):
        model = tanh_network(30, 100, *STARTS[name])
        last[name[:3]] = information_plane(model, x, labels, layers=model[-1]).layers.iloc[0]
    assert last["cha"].label < 0.05 < 1.8 < last["ort"].label
    assert last["ord"].input < 0.05 < 2 < last["ort"].input


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_defaults_do_not_depend_on_scale(scale):
    model = nn.Sequential(nn.Linear(8, 40, bias=False), nn.ReLU())
    expected = values(information_plane(model, X, LABELS))
    assert values(information_plane(model, X * scale, LABELS)) == pytest.approx(expected, abs=1e-5)


def test_loaders_give_what_the_batch_gives():
    model, data = mlp(), TensorDataset(X, LABELS)
    expected = values(kde_plane(model, X))
    state = torch.get_rng_state()
    for loader in [
        DataLoader(data, batch_size=7),
        DataLoader(data, batch_size=64, shuffle=True),
        data,
        iter(DataLoader(data, batch_size=1, generator=torch.Generator())),
        list(zip(X.split(50), LABELS.split(50), strict=True)),
        ({"input": x, "labels": y} for x, y in zip(X.split(50), LABELS.split(50), strict=True)),
    ]:
        assert values(kde_plane(model, loader, None)) == pytest.approx(expected, abs=1e-4)
    assert values(kde_plane(model, DataLoader(X, batch_size=9))) == pytest.approx(
        expected, abs=1e-4
    )
    assert values(kde_plane(model, X.double().numpy(), LABELS.tolist())) == pytest.approx(expected)
    assert torch.get_rng_state().equal(state)


def test_a_subset_of_sorted_data_is_random():
    order = LABELS.argsort()
    model, loader = mlp(), DataLoader(TensorDataset(X[order], LABELS[order]), batch_size=32)
    plane = kde_plane(model, loader, None, max_samples=80)
    assert (plane.samples, plane.available) == (80, ROWS)
    assert plane.label_entropy > 1.5
    assert plane == kde_plane(model, X[order], LABELS[order], max_samples=80)


def test_chunks_and_rounds_change_nothing(request):
    model = nn.Sequential(mlp(), nn.Linear(12, 8), mlp())
    expected = kde_plane(model, X)
    request.getfixturevalue("small_memory")
    sizes = []
    model.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
    found = kde_plane(model, X)
    assert found.layers["name"].equals(expected.layers["name"])
    assert values(found) == pytest.approx(values(expected), abs=1e-4)
    assert max(sizes) < ROWS / 3
    assert sum(sizes) > 3 * ROWS


@pytest.mark.parametrize("chunked", [False, True])
def test_only_a_few_layers_are_held_at_once(chunked, request):
    if chunked:
        request.getfixturevalue("small_memory")
    fill, held, most = collect.Collector._fill, [], []

    def watched(*args):
        if (layer := fill(*args)) is not None:
            held.append(weakref.ref(layer.rows))
            most.append(len({id(rows()) for rows in held if rows() is not None}))
        return layer

    request.getfixturevalue("monkeypatch").setattr(collect.Collector, "_fill", watched)
    assert len(kde_plane(nn.Sequential(*(nn.Linear(8, 8) for _ in range(20))), X).layers) == 20
    assert max(most) <= 5


def test_wide_layers_are_sketched_faithfully():
    model = nn.Sequential(nn.Linear(8, 6000), nn.ReLU())
    sketched = kde_plane(model, X)
    assert sketched.layers["sketched"].all()
    assert values(sketched) == pytest.approx(values(kde_plane(model, X, max_units=6000)), rel=0.05)


def test_choosing_layers():
    model = nn.Sequential(mlp(), nn.Linear(12, 3))
    for layers, names in [
        ("0", ["0"]),
        ("0.*", ["0.0", "0.1", "0.2", "0.3"]),
        (nn.Linear, ["0.0", "0.2", "1"]),
        ([model[1], "0.1"], ["0.1", "1"]),
        (model[0], ["0"]),
    ]:
        assert kde_plane(model, X, layers=layers).layers["name"].tolist() == names


def test_other_estimators_and_targets():
    model, target = mlp(), X[:, 0] * 0.5
    plane = information_plane(model, X, target, layers="1", estimator=(EDGE(), KSG()))
    hidden = model[:2](X)
    expected = layer_information(hidden, None, EDGE(), inputs=X).input.value
    assert plane.layers["input"].item() == expected
    assert plane.layers["label"].item() == mutual_information(hidden, target, KSG()).value
    assert "label" not in information_plane(model, X).layers


def test_noise_after_every_layer_adds_up():
    x = torch.randn(100, 1)
    model = nn.Sequential(nn.Identity(), nn.Identity(), nn.Identity())
    plane = information_plane(model, x, estimator=NoisyChannel(0.3), noisy_passes=24)
    truth = [np.log2(1 + x.var().item() / (0.3 * depth)) / 2 for depth in (1, 2, 3)]
    assert plane.layers["input"].tolist() == pytest.approx(truth, abs=0.1)


# Models that break other tools.


def test_train_mode_leaves_no_trace():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh())
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    plane = kde_plane(model, X)
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert all(module.training for module in model.modules())
    assert torch.get_rng_state().equal(state)
    assert plane.mode == "batch statistics"
    normalised = model[:2](X)
    assert values(plane) == direct(model[0](X), normalised, normalised, normalised.tanh())


def test_batch_statistics_of_sorted_chunks_give_no_labels_away(small_memory):
    labels = torch.arange(1024) // 512
    model = nn.Sequential(nn.BatchNorm1d(8))
    x = torch.randn(1024, 8) + 3 * labels[:, None]
    assert information_plane(model, x, labels).layers["label"].item() > 0.9


@pytest.mark.parametrize("batch_first", [True, False])
def test_lstm_with_a_state(batch_first):
    lstm, state = nn.LSTM(8, 6, batch_first=batch_first), tuple(torch.randn(2, 1, ROWS, 6))
    x = SEQUENCES if batch_first else SEQUENCES.transpose(0, 1)
    expected = lstm(x, state)[0].transpose(0, 0 if batch_first else 1)
    assert values(kde_plane(lstm, (x, state))) == direct(expected)


def test_the_sample_axis_is_found_when_another_is_as_long():
    model = Model(lambda m, x: m.gru(x.transpose(0, 1))[0], gru=nn.GRU(2, 3))
    x = torch.randn(60, 60, 2)
    assert values(kde_plane(model, x, LABELS[:60])) == direct(
        model(x).transpose(0, 1), labels=LABELS[:60]
    )


def test_a_frozen_transformer_layer_in_eval_mode():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().requires_grad_(False)
    plane = kde_plane(layer, SEQUENCES)
    assert {"self_attn", "linear1", "norm2"} <= set(plane.layers["name"])
    assert values(plane)[-1:] == direct(layer(SEQUENCES))


def test_in_place_repeated_and_functional_activations():
    def run(m, x):
        return torch.sin(m.linear(m.relu(m.linear(m.relu(x)))))

    model, x = Model(run, linear=nn.Linear(8, 8), relu=nn.ReLU(inplace=True)), X.clone()
    plane = kde_plane(model, x)
    assert x.equal(X)
    assert plane.layers["call"].tolist() == [0, 0, 1, 1, 0]
    first = model.linear(X.relu())
    second = model.linear(first.relu())
    assert values(plane) == direct(X.relu(), first, first.relu(), second, second.sin())


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


@pytest.mark.parametrize(
    "run",
    [
        lambda m, x: m.body(Doubling.apply(x) / 2),
        lambda m, x: checkpoint(m.body, x, use_reentrant=True),
        lambda m, x: checkpoint(m.body, x, use_reentrant=False),
        lambda m, x: {"hidden": m.body(x.detach()).detach()},
        torch.no_grad()(lambda m, x: m.body(x)),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")  # As in any evaluation.
def test_unusual_forward_passes(run):
    body = mlp()
    assert values(kde_plane(Model(run, body=body), X)) == pytest.approx(values(kde_plane(body, X)))


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_context_changes_nothing(context):
    model = mlp()
    expected = information_plane(model, X, LABELS)
    with context():
        assert information_plane(model, X.clone(), LABELS) == expected


def test_a_compiled_model():
    model = mlp()
    compiled = torch.compile(model, backend="eager")
    compiled(X)
    assert kde_plane(compiled, X) == kde_plane(model, X)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_precisions(dtype):
    model = mlp()
    expected = values(kde_plane(model, X))
    assert values(kde_plane(model.to(dtype), X.to(dtype))) == pytest.approx(expected, abs=0.02)
    assert model[0].weight.dtype == dtype


def test_padded_places_are_ignored():
    def run(m, input_ids, attention_mask):
        hidden = m.embed(input_ids) + m.place(torch.arange(input_ids.shape[1]))
        return {"hidden": m.layer(hidden, src_key_padding_mask=attention_mask == 0)}

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = Model(run, embed=nn.Embedding(30, 8), place=nn.Embedding(12, 8), layer=layer)
    lengths = (torch.arange(ROWS) // 40 + 2)[:, None]
    ids = torch.randint(10, (ROWS, 12)) + 10 * LABELS[:, None]
    mask = (torch.arange(12) < lengths).long()
    plane = kde_plane(model, {"input_ids": ids, "attention_mask": mask})
    assert list(plane.skipped) == ["place"]
    assert values(plane)[:1] == direct((model.embed(ids) * mask[..., None]).sum(1) / lengths)
    batches = [
        {"input_ids": (i * m)[:, : n.max()], "attention_mask": m[:, : n.max()], "labels": y}
        for i, m, n, y in zip(*(t.split(60) for t in (ids, mask, lengths, LABELS)), strict=True)
    ]
    assert values(kde_plane(model, batches, None)) == pytest.approx(values(plane), abs=1e-4)


def test_packed_sequences():
    gru, lengths = nn.GRU(8, 4, batch_first=True), torch.arange(ROWS) % 4 + 2
    packed = pack_padded_sequence(SEQUENCES, lengths, batch_first=True, enforce_sorted=False)
    real = (torch.arange(5) < lengths[:, None])[..., None]
    assert values(kde_plane(gru, packed)) == direct((gru(SEQUENCES)[0] * real).sum(1) / real.sum(1))


def test_layers_that_overflow_are_skipped_and_named():
    model = mlp()
    model[2].weight.data.fill_(torch.inf)
    plane = kde_plane(model, X)
    assert plane.layers["name"].tolist() == ["0", "1"]
    assert "not finite" in plane.skipped["2"]
    assert "not finite" in str(plane)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X[:0], LABELS[:0]), {}, "empty"),
        ((iter([]),), {}, "empty"),
        ((X[:1], LABELS[:1]), {}, "single sample"),
        ((X / 0 * 0, LABELS), {}, "NaN"),
        ((X[:, :5], LABELS), {}, "failed on inputs of shape"),
        ((X, LABELS[:9]), {}, "240 samples and 9 labels"),
        ((DataLoader(X, 32), LABELS[:99]), {}, "one label to each"),
        ((DataLoader(X, 32, shuffle=True), LABELS), {}, "shuffling"),
        (("images", LABELS), {}, "cannot be str"),
        ((X, X[:, 0]), {}, "for these labels"),
        ((X, LABELS), {"layers": "00"}, "Did you mean '0'"),
        ((X, LABELS), {"layers": []}, "layers is empty"),
        ((X, LABELS), {"estimator": Probe()}, r"does not define I\(X;M\)"),
        ((X, LABELS), {"noisy_passes": 4}, "fixed noise"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(EocError, match=message):
        information_plane(mlp(), *arguments, **options)


def test_showing_and_drawing():
    model = nn.Sequential()
    model.add_module("<b>$x^$", mlp())
    planes = {
        10 * step: information_plane(model, X * step, LABELS, estimator=KDE(0.1)) for step in (1, 9)
    }
    plane = planes[90]
    assert "I(X;M) is unreliable" in str(plane)
    assert "<b>" not in plane._repr_html_()
    assert json.loads(json.dumps(plane.to_dict(), allow_nan=False))["samples"] == ROWS
    ax = plane.plot()
    ax.figure.canvas.draw()
    points = ax.collections[0]
    assert np.allclose(points.get_offsets(), values(plane))
    hollow = (points.get_facecolors() == 1).all(1)
    assert (hollow == ~(plane.layers["input_reliable"] & plane.layers["label_reliable"])).all()
    dashed = [line for line in ax.lines if line.get_linestyle() == "--"]
    assert (dashed[0].get_xdata()[0], dashed[1].get_ydata()[0]) == pytest.approx(np.log2([ROWS, 3]))
    ax = plot_planes(planes)
    ax.figure.canvas.draw()
    assert np.allclose(ax.collections[2].get_offsets(), [values(p)[2] for p in planes.values()])


@pytest.mark.gpu
def test_a_model_on_a_gpu(small_memory):
    model = nn.Sequential(nn.Linear(8, 3000), nn.ReLU(), nn.Linear(3000, 8))
    expected = values(information_plane(model, X, LABELS))
    loader = DataLoader(TensorDataset(X, LABELS), batch_size=50)
    assert values(information_plane(model.cuda(), loader)) == pytest.approx(expected, abs=0.03)
    found = information_plane(model, X.cuda(), LABELS.cuda())
    assert values(found) == pytest.approx(expected, abs=0.03)
