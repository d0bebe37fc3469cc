"""What holds for every call that runs a user's model along its depth."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import eoc
from tests.models import Checkpointed, OldTanh, Tagger, Wrapped, mlp, sentences, snapshot, untouched


def init_and_undo(model, inputs):
    result = eoc.init_(model, inputs)
    result.undo()
    return result.diagnosis


CALLS = pytest.mark.parametrize("call", [eoc.diagnose, init_and_undo, eoc.depth.singular_values])


def noisy_model():
    layers = (
        nn.Linear(8, 8),
        nn.BatchNorm1d(8),
        nn.ReLU(inplace=True),
        nn.Dropout(),
        nn.Linear(8, 4),
    )
    model = nn.Sequential(nn.ReLU(inplace=True), *layers)
    model(torch.randn(16, 8)).sum().backward()
    return model


@CALLS
def test_train_mode_leaves_buffers_modes_gradients_inputs_and_random_state_alone(call):
    model, x = noisy_model(), torch.randn(16, 8)
    model[1].register_forward_hook(lambda *_: None)
    given = x.clone()
    with untouched(model):
        first, second = call(model, x), call(model, x)
    assert first == second
    assert first.mode == "batch statistics"
    assert torch.equal(x, given)


@CALLS
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("surviving", [0, 1, 2, 3])
def test_a_failure_on_any_pass_leaves_the_model_alone(call, error, surviving):
    passes = iter(range(100))

    def fail(_model, x):
        if next(passes) >= surviving:
            raise error("out of luck")
        return x

    model, x = noisy_model().append(Wrapped(fail)), torch.randn(16, 8)
    with untouched(model):
        try:
            call(model, x)
        except (eoc.EocError, KeyboardInterrupt) as raised:
            assert "out of luck" in str(raised)  # noqa: PT017


def test_layers_that_write_to_themselves_are_left_alone():
    def count(model, ids):
        model.calls += 1
        model.seen.append(ids)
        model.scale.data.mul_(2)
        return model.table(ids) * model.scale

    table, scale = nn.Embedding(9, 4, max_norm=0.1), nn.Parameter(torch.ones(4))
    model, ids = (
        Wrapped(count, table=table, scale=scale, calls=0, seen=[]),
        torch.randint(9, (4, 3)),
    )
    with untouched(model):
        eoc.diagnose(model, ids)
    assert (model.calls, model.seen) == (0, [])


@CALLS
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_the_callers_context_changes_nothing(call, context):
    model, x = noisy_model(), torch.randn(16, 8)
    outside = call(model, x)
    with context():
        assert call(model, x.clone()) == outside


def test_a_model_built_in_inference_mode():
    with torch.inference_mode():
        model, x = mlp(depth=40), torch.randn(8, 32)
    assert eoc.diagnose(model, x).verdict == "ordered"
    assert eoc.init_(model, x).diagnosis.verdict == "healthy"


@CALLS
def test_a_compiled_model_that_has_run_is_like_the_plain_one(call):
    model, x = mlp(nn.Tanh, 3), torch.randn(8, 32)
    plain = call(model, x)
    compiled = torch.compile(model, backend="eager")
    compiled(x)
    assert call(compiled, x) == plain
    model[0].compile(backend="eager")
    model[2] = torch.compile(model[2], backend="eager")
    with torch.no_grad():
        model(x)
    assert call(model, x) == plain
    assert model[0]._compiled_call_impl is not None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_precisions_are_close_to_float32(dtype):
    model, x = mlp(nn.Tanh, 20, 64, weight_var=2.0), torch.randn(32, 64)
    other = copy.deepcopy(model).to(dtype)
    with untouched(other):
        result = eoc.diagnose(other, x.to(dtype))
    expected = eoc.diagnose(model, x)
    np.testing.assert_allclose(result.layers.mean_square, expected.layers.mean_square, rtol=0.02)
    assert result.gain.value == pytest.approx(expected.gain.value, rel=0.1)
    assert eoc.init_(other, x.to(dtype)).diagnosis.verdict == "healthy"
    assert other[0].weight.dtype == dtype


@CALLS
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_changes_nothing(call, reentrant):
    activation = partial(Wrapped, lambda _, x: OldTanh.apply(x))
    body, x = mlp(activation, 3, norm=nn.LayerNorm), torch.randn(8, 32)
    plain = call(Wrapped(lambda m, x: m.body(x), body=body), x)
    found = call(Checkpointed(body, reentrant), x)
    if call is eoc.depth.singular_values:
        # Where torch cannot vectorise a checkpoint, rows come one by one and round differently.
        np.testing.assert_allclose(found.values, plain.values, atol=1e-6)
    else:
        assert found == plain


def test_an_old_style_function_is_like_the_builtin():
    def stack(activation):
        torch.manual_seed(1)
        layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(30))

        def wiring(model, x):
            for layer in model.layers:
                x = activation(layer(x))
            return x

        return Wrapped(wiring, layers=layers)

    x = torch.randn(8, 16)
    for call in (eoc.diagnose, init_and_undo):
        old, builtin = call(stack(OldTanh.apply), x), call(stack(torch.tanh), x)
        assert old.verdict == builtin.verdict
        for column in ("gain", "gradient"):
            np.testing.assert_allclose(old.layers[column], builtin.layers[column], rtol=1e-3)


@pytest.mark.parametrize("call", [eoc.diagnose, init_and_undo])
def test_padded_places_are_ignored(call):
    model, batch = Tagger(), sentences()
    other = dict(batch, ids=torch.where(batch["attention_mask"] == 1, batch["ids"], 7))
    first, second = (
        call(model, inputs).layers.select_dtypes("number") for inputs in (batch, other)
    )
    np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-6)
    assert call(model, tuple(batch.values())) == call(model, batch)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("additive", [True, False])
def test_torchs_own_padding_masks(batch_first, additive):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
    padded = torch.arange(7) >= torch.tensor([[7], [4], [2]])
    x = torch.randn(3, 7, 8).masked_fill(padded[..., None], 1e4)
    mask = torch.zeros(3, 7).masked_fill(padded, -math.inf) if additive else padded
    src = x if batch_first else x.transpose(0, 1)
    result = eoc.diagnose(layer, {"src": src, "src_key_padding_mask": mask})
    assert result.samples == 3
    assert result.layers.mean_square.max() < 2


@CALLS
@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (torch.empty(0, 8), "empty"),
        (torch.full((4, 8), math.nan), "NaN"),
        (torch.full((4, 8), math.inf), "infinite"),
        (torch.ones(4, 5), r"shape \(4, 5\)"),
        (torch.ones(1, 8), "more than 1 value"),
        ("text", "cannot be str"),
        ((), "no tensor"),
        ({"wrong": torch.ones(4, 8)}, "wrong"),
    ],
)
def test_bad_inputs_name_their_cause(call, inputs, cause):
    model = noisy_model()
    before = snapshot(model)
    with pytest.raises(eoc.EocError, match=cause):
        call(model, inputs)
    assert snapshot(model) == before


@CALLS
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Linear, "instance"),
        (torch.tanh, "torch.nn.Module"),
        (nn.LazyLinear(3), "lazy"),
        (nn.Linear(8, 8, device="meta"), "meta"),
        (Wrapped(lambda _, x: x.argmax(1)), "output"),
    ],
)
def test_bad_models_name_their_cause(call, model, cause):
    with pytest.raises(eoc.EocError, match=cause):
        call(model, torch.randn(4, 8))


def test_arrays_in_any_layout_are_like_tensors():
    model, x = mlp(depth=2), torch.randn(8, 32)
    array = np.asfortranarray(x.numpy().astype(">f8"))
    assert eoc.diagnose(model, array) == eoc.diagnose(model, x)


def test_a_sparse_argument_is_not_taken_for_the_signal():
    model = Wrapped(
        lambda m, x, links: m.b(torch.sparse.mm(links, m.a(x))), a=mlp(depth=2), b=mlp(depth=2)
    )
    x = torch.randn(8, 32)
    expected = eoc.diagnose(nn.Sequential(model.a, model.b), x).gain.value
    assert eoc.diagnose(model, (x, torch.eye(8).to_sparse())).gain.value == pytest.approx(expected)
