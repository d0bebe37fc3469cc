import numpy as np
import pytest

from eoc import EocError
from eoc.info import EDGE, PlainEDGE, layer_information, mutual_information

X, NOISE = np.random.default_rng(0).normal(size=(2, 4000, 20))


def test_classes_that_lie_apart_give_their_entropy():
    labels = np.arange(4000) % 4
    found = mutual_information(10 * labels + X[:, 0], labels, PlainEDGE())
    assert found.value == pytest.approx(2, abs=0.01)
    assert found.reliable


def test_independent_wide_data_read_high_and_are_flagged():
    found = mutual_information(X, NOISE, PlainEDGE())
    assert found.value > 5
    assert not found.reliable
    assert mutual_information(X, NOISE, EDGE()).value < 0.1


def test_dropping_negative_terms_is_flagged_where_it_matters():
    found = mutual_information(X[:, 0], X[:, 0] + NOISE[:, 0], PlainEDGE())
    assert found.verdict == "impossible"
    assert "Holding each row" in found.reason


def test_the_cells_have_the_datas_own_units():
    def bits(scale, width=1.0):
        return layer_information(scale * X, None, PlainEDGE(width), inputs=width * X).input.value

    assert bits(1e-6) == pytest.approx(0, abs=1e-9)
    assert bits(1e3) == pytest.approx(10, abs=0.2)
    assert bits(4, width=4) == pytest.approx(bits(1))
    with pytest.raises(EocError, match="width"):
        PlainEDGE(0)
