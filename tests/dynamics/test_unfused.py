"""Kernels that are written out, or decomposed, give the numbers of torch's own."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from eoc.dynamics.compiler.decompositions import decomposition
from eoc.dynamics.compiler.tape import record
from eoc.dynamics.compiler.unfused import Unfused


def assert_written_out(call, x):
    wanted = call(x)
    with Unfused():
        torch.testing.assert_close(call(x), wanted)
        names = " ".join(step.name for step in record(call, [x]).steps)
    assert not any(word in names for word in ("attention", "rnn", "lstm", "gru", "batch_norm"))


BLIND_FIRST_QUERY = torch.ones(3, 5, dtype=torch.bool).tril(-1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": BLIND_FIRST_QUERY},
        {"attn_mask": torch.arange(15.0).view(3, 5).sin().where(BLIND_FIRST_QUERY, -torch.inf)},
        {"enable_gqa": True},
    ],
)
def test_attention(options):
    key, value = torch.randn(2, 2, 2 if "enable_gqa" in options else 4, 5, 8)
    assert_written_out(
        lambda query: F.scaled_dot_product_attention(query, key, value, **options),
        torch.randn(2, 4, 3, 8),
    )


def test_a_frozen_transformer_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().requires_grad_(False)
    assert_written_out(layer, torch.randn(2, 3, 8))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.RNN(3, 4, 2, nonlinearity="relu", bias=False),
        lambda: nn.RNN(3, 4, batch_first=True),
        lambda: nn.GRU(3, 4, 2, bidirectional=True, batch_first=True),
        lambda: nn.LSTM(3, 4, 2, bidirectional=True),
        lambda: nn.LSTM(3, 4, 2, proj_size=2),
        lambda: nn.LSTM(3, 4, bias=False, proj_size=2),
    ],
)
def test_recurrent_layers(make):
    assert_written_out(make(), torch.randn(5, 2, 3))


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_cells(kind):
    cell = kind(3, 4)
    assert_written_out(lambda u: cell(u, cell(u)), torch.randn(2, 3))


def test_a_packed_sequence_is_left_to_torch():
    layer, packed = nn.GRU(3, 4), nn.utils.rnn.pack_sequence([torch.randn(n, 3) for n in (3, 2)])
    wanted = layer(packed)[1]
    with Unfused():
        assert torch.equal(layer(packed)[1], wanted)


@pytest.mark.parametrize("affine", [False, True])
def test_frozen_batch_norm(affine):
    norm = nn.BatchNorm2d(3, affine=affine)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    norm(2 + 3 * torch.randn(4, 3, 2, 2))
    assert_written_out(norm.eval(), torch.randn(2, 3, 2, 2))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("gelu", ()),
        ("elu", (0.7, 1.3, 0.9)),
        ("leaky_relu", (0.2,)),
        ("_softmax", (1, False)),
        ("_log_softmax", (-1, False)),
        ("native_layer_norm", ([3], torch.arange(3.0), torch.ones(3), 1e-3)),
        ("native_group_norm", (torch.arange(4.0), torch.ones(4), 2, 4, 3, 2, 1e-3)),
        ("constant_pad_nd", ([1, 2, 0, 1], 0.5)),
    ],
)
def test_decompositions(name, arguments):
    op, x = getattr(torch.ops.aten, name).default, torch.randn(2, 4, 3)
    torch.testing.assert_close(decomposition(op)(x, *arguments), op(x, *arguments))
