"""An estimate depends on the samples, and not on their order or on which variable comes first."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import eoc
from eoc.info import (
    EDGE,
    KDE,
    KSG,
    Binning,
    MatrixRenyi,
    NoisyChannel,
    Probe,
    layer_information,
    mutual_information,
)
from tests.models import mlp

SYMMETRIC = [KSG(), EDGE(), Binning(6), MatrixRenyi(max_rows=90)]
FORMS = {
    "continuous": lambda values: values,
    "rounded": lambda values: values.round(1),
    "rectified": lambda values: values.clip(0).astype(np.float32),
    "ranks": lambda values: values.argsort(0).argsort(0).astype(float),
    "counts": lambda values: np.abs(values).round(),
}


@st.composite
def samples(draw):
    """Dependent x and y, and a shuffle of their rows."""
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    rows, form = draw(st.integers(60, 200)), FORMS[draw(st.sampled_from(list(FORMS)))]
    x, y = (random.normal(size=(rows, draw(st.integers(1, 3)))) for _ in range(2))
    return form(x), form(y + x[:, :1]), random.permutation(rows)


def assert_same(one, other, tolerance=1e-9):
    assert (one is None) == (other is None)
    if one is not None:
        assert (one.value, one.verdict) == (
            pytest.approx(other.value, abs=tolerance),
            other.verdict,
        )


@pytest.mark.parametrize("estimator", SYMMETRIC, ids=str)
@given(samples())
def test_information_is_symmetric_and_unchanged_by_shuffling(estimator, data):
    x, y, order = data
    found = mutual_information(x, y, estimator)
    assert_same(found, mutual_information(y, x, estimator))
    assert_same(found, mutual_information(x[order], y[order], estimator))


@pytest.mark.parametrize(
    "estimator", [*SYMMETRIC, KSG(noise_var=0.3), Probe(), KDE(), NoisyChannel(draws=2)], ids=str
)
@given(samples(), st.sampled_from([int, str, float]))
@settings(max_examples=12)
def test_a_layers_information_is_unchanged_by_shuffling(estimator, data, kind):
    x, y, order = data
    labels = (100 * np.digitize(y[:, 0], np.quantile(y[:, 0], [0.3, 0.7])) - 50).astype(kind)
    found = layer_information(x, labels, estimator, inputs=y)
    shuffled = layer_information(x[order], labels[order], estimator, inputs=y[order])
    assert_same(found.input, shuffled.input, 1e-5)
    assert_same(found.label, shuffled.label, 1e-5)


def test_a_plane_is_unchanged_by_shuffling():
    model, x, order = mlp(depth=2, width=8), torch.randn(300, 8), torch.randperm(300)
    planes = [eoc.information_plane(model, rows, rows[:, 0] > 0).layers for rows in (x, x[order])]
    np.testing.assert_allclose(*(plane[["input", "label"]] for plane in planes), atol=1e-4)
