"""Reduced precision is read from torch's settings and avoided, and the settings stay."""

from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import eoc
from eoc.probe.differences import central_difference
from eoc.probe.precision import full_precision, is_reduced, widened
from eoc.probe.products import fastest_linear


@pytest.fixture
def allow_bfloat16():
    with ExitStack() as stack:

        def allow(kind):
            setting = getattr(torch.backends.mkldnn, kind)
            stack.callback(setattr, setting, "fp32_precision", setting.fp32_precision)
            setting.fp32_precision = "bf16"

        yield allow


@pytest.mark.parametrize(
    "product",
    [lambda a, b: a @ b.T, F.linear, fastest_linear, lambda a, b: torch.tensordot(a, b.T, 1)],
)
def test_products_keep_their_digits_under_the_callers_settings(product, allow_bfloat16):
    """Each is the rounded float64 product, which float32 arithmetic would miss on any machine."""
    a, b = torch.randn(64, 300), torch.randn(200, 300)
    wanted = (a.double() @ b.double().T).float()
    allow_bfloat16("matmul")
    with torch.autocast("cpu"), full_precision("cpu"):
        assert torch.equal(product(a, b), wanted)
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"


@pytest.mark.parametrize(
    ("kind", "dense", "convolutional"),
    [
        ("matmul", "float64", "float64"),
        ("conv", "float32", "float64"),
        ("rnn", "float32", "float32"),
    ],
)
def test_a_map_runs_in_float64_if_a_setting_would_round_it(
    kind, dense, convolutional, allow_bfloat16
):
    models, x0 = (nn.Linear(8, 8), nn.Conv1d(2, 2, 3, padding=1)), torch.randn(3, 2, 8)
    wanted = [eoc.stability(model, x0, steps=20).lyapunov.value for model in models]
    allow_bfloat16(kind)
    assert is_reduced(x0.device, kind)
    found = [eoc.stability(model, x0, steps=20) for model in models]
    assert [s.dtype for s in found] == [dense, convolutional]
    assert [s.lyapunov.value for s in found] == pytest.approx(wanted, abs=1e-5)


def test_central_differences_of_several_values_and_results():
    x, y, v, w, weight = torch.randn(5, 4)
    function = widened(lambda x, y: [x * y, (weight @ x).sin()], torch.float64)
    found = central_difference(function, [x, y], [v, w], 1e-6)
    x, y, v, w, weight = (t.double() for t in (x, y, v, w, weight))
    wanted = [v * y + x * w, (weight @ x).cos() * (weight @ v)]
    torch.testing.assert_close(found, wanted, atol=1e-8, rtol=0)
