import copy

import numpy as np
import pytest
import torch
from torch import nn

import eoc
from tests.models import Tagger, UNet, mlp, sentences, untouched

pytestmark = pytest.mark.gpu

MODELS = {
    "batch norm": lambda: (mlp(nn.ReLU, 10, 256, norm=nn.BatchNorm1d), torch.randn(256, 256)),
    "u-net": lambda: (UNet(32), torch.randn(8, 3, 32, 32)),
    "transformer": lambda: (Tagger().eval(), sentences()),
    "lstm": lambda: (nn.LSTM(16, 32, 3, dropout=0.5).eval(), torch.randn(9, 8, 16)),
    "gru cell": lambda: (nn.GRUCell(16, 32), torch.randn(8, 16)),
}
FORWARD = ["mean_square", "gain", "cosine"]


@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_gives_the_cpus_numbers(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, inputs = MODELS[name]()
    moved, state = copy.deepcopy(model).cuda(), torch.cuda.get_rng_state()
    with untouched(moved):
        result = eoc.diagnose(moved, inputs)
    expected = eoc.diagnose(model, inputs)
    np.testing.assert_allclose(
        result.layers[FORWARD], expected.layers[FORWARD], rtol=3e-4, atol=1e-6
    )
    assert result.layers.gradient.isna().equals(expected.layers.gradient.isna())
    assert torch.equal(torch.cuda.get_rng_state(), state)

    eoc.init_(model, inputs), eoc.init_(moved, inputs)
    for ours, theirs in zip(moved.parameters(), model.parameters(), strict=True):
        assert ours.is_cuda
        torch.testing.assert_close(ours.cpu(), theirs, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("name", ["transformer", "lstm"])
def test_dropout_in_fused_kernels_comes_from_our_seed(name):
    model, inputs = MODELS[name]()
    model, state = model.cuda().train(), torch.cuda.get_rng_state()
    first, second = (eoc.diagnose(model, inputs).layers[FORWARD] for _ in range(2))
    np.testing.assert_allclose(first, second, rtol=1e-4)
    assert torch.equal(torch.cuda.get_rng_state(), state)
