import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from eoc import EocError
from eoc.meanfield import (
    as_activation,
    correlation_map,
    critical_point,
    depth_scales,
    edge_curve,
    jacobian_spread,
    phase_diagram,
    solve,
    variance_map,
)
from eoc.meanfield.correlation import _by_quadrature
from eoc.meanfield.series import Series

CORRELATIONS = np.array([-1, -0.999, -0.4, 0, 0.3, 0.99, 1 - 1e-8, 1])


def test_relu_gives_the_arc_cosine_kernel():
    c = CORRELATIONS
    kernel = (np.sqrt(1 - c**2) + c * (np.pi - np.arccos(c))) / np.pi
    np.testing.assert_allclose(correlation_map(solve("relu", 2), c).next_c, kernel, atol=1e-10)


@pytest.mark.parametrize("weight", [0.6, 3, 500])
@pytest.mark.parametrize("dropout", [0, 0.1])
def test_erf_gives_the_arcsine_kernel_and_its_scales(weight, dropout):
    point = solve("erf", weight, 0.1, dropout=dropout)
    q = point.q_star
    shrink = 2 * q / (1 + 2 * q)

    def kernel(c):
        return (weight * 2 / np.pi * np.arcsin(shrink * c) + 0.1) / q

    found = correlation_map(point, CORRELATIONS)
    np.testing.assert_allclose(found.next_c, kernel(CORRELATIONS), atol=1e-9)
    ordered = point.chi < 1 and not dropout
    c_star = 1 if ordered else optimize.brentq(lambda c: kernel(c) - c, 0, 1 - 1e-6, xtol=1e-14)
    slope = weight * 2 / np.pi * shrink / np.sqrt(1 - (shrink * c_star) ** 2) / q
    variance_slope = weight / (1 - dropout) * 4 / np.pi / (1 + 2 * q) / np.sqrt(1 + 4 * q)
    scales = depth_scales(point)
    assert found.c_star == scales.c_star == pytest.approx(c_star, abs=1e-8)
    assert scales.correlation == pytest.approx(-1 / math.log(slope), rel=1e-7)
    assert scales.variance == pytest.approx(-1 / math.log(variance_slope), rel=1e-9)
    assert scales.trainable == 6 * scales.correlation


def test_hardtanh_slope_is_the_chance_that_both_inputs_are_unsaturated():
    point = solve("hardtanh", 2.5, 0.2)
    found = correlation_map(point, 1.0)
    covariance = point.q_star * np.array([[1, found.c_star], [found.c_star, 1]])
    both = stats.multivariate_normal(cov=covariance, seed=0).cdf([1, 1], lower_limit=[-1, -1])
    assert found.slope == pytest.approx(2.5 * both, rel=1e-4)


@given(st.sampled_from(["tanh", "hardtanh", "elu"]), st.floats(0.5, 1.95), st.floats(0.01, 0.3))
def test_c_star_is_an_attracting_fixed_point(activation, weight, bias):
    point = solve(activation, weight, bias)
    c_star = depth_scales(point).c_star
    found = correlation_map(point, c_star)
    assert found.next_c == pytest.approx(c_star, abs=1e-9)
    assert 0 < found.slope <= 1


def test_the_correlation_scale_diverges_alike_on_both_sides_of_the_edge():
    edge = critical_point("tanh", q_star=0.5)
    weights = edge.weight_var * np.array([1 - 1e-4, 1, 1 + 1e-4])
    below, on, above = depth_scales(solve("tanh", weights, edge.bias_var)).correlation
    assert on == math.inf
    assert below > 1e4
    assert above == pytest.approx(below, rel=1e-2)


def test_dropout_removes_the_edge():
    edge = critical_point("tanh", q_star=0.5)
    point = solve("tanh", 0.95 * edge.weight_var, edge.bias_var, dropout=0.05)
    assert point.chi == pytest.approx(1)
    assert depth_scales(point).trainable < 100
    assert "no true edge" in repr(point)


@pytest.mark.parametrize(("activation", "weight", "rate"), [("relu", 1, 2), ("gelu", 3, 1.5)])
def test_a_signal_that_vanishes_or_explodes_limits_the_depth(activation, weight, rate):
    scales = depth_scales(solve(activation, weight))
    assert scales.correlation == math.inf
    assert scales.trainable == pytest.approx(6 / math.log(rate))


def test_spread_of_relu():
    spread = jacobian_spread(solve("relu", [2, 1]), 10)
    assert np.array([spread.mean, spread.orthogonal, spread.gaussian]) == pytest.approx(
        np.array([[1, 2**-10], [10, 10], [20, 20]])
    )


LINE = np.linspace(0.5, 3, 4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: solve("gelu", 2.4, 0.02),
        lambda: solve("tanh", LINE, 0.1),
        lambda: phase_diagram("relu", LINE, LINE, dropout=0.1),
        lambda: solve("sigmoid", LINE[:, None], LINE),
        lambda: edge_curve("gelu"),
        lambda: variance_map(solve("relu", 3, 0.1)),
        lambda: correlation_map(solve("relu", 2), [0.5, 0]),
        lambda: depth_scales(solve("relu", 2)),
        lambda: depth_scales(solve("tanh", 1, 0.1)),
        lambda: depth_scales(solve("tanh", LINE, 0.1)),
        lambda: depth_scales(phase_diagram("relu", LINE, LINE)),
        lambda: jacobian_spread(solve("linear", 1), 1),
        lambda: jacobian_spread(critical_point("tanh", LINE), 50),
    ],
)
def test_results_print_serialise_and_draw(make):
    result = make()
    assert "nan" not in repr(result)
    assert "null" not in json.dumps(result.to_dict(), allow_nan=False)
    ax = result.plot()
    ax.figure.canvas.draw()
    assert ax.has_data()
    assert ax.get_xlabel()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: depth_scales("tanh"), "Pass a point"),
        (lambda: variance_map(solve("tanh", LINE)), "one point"),
        (lambda: correlation_map(solve("tanh", 1), 1.5), "from -1 to 1"),
        (lambda: jacobian_spread(solve("tanh", 1), 0), "depth"),
        (lambda: phase_diagram("tanh", np.ones((2, 2))), "vector"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(EocError, match=cause):
        call()


@pytest.mark.parametrize("name", ["tanh", "gelu", "sigmoid", "sin", "softsign", "hardtanh"])
def test_the_series_agrees_with_quadrature_wherever_it_claims_to(name):
    phi, q = as_activation(name), np.array([1e-3, 0.3, 2.0, 9.0, 400.0])
    series, claimed = Series(phi, q, phi.moments(q).gain), 0
    for gap in (1e-7, 1e-3, 0.05, 0.6, 1.7, 2.0):
        *found, accurate = series(np.full(len(q), 1 - gap), np.arange(len(q)))
        for i in np.flatnonzero(accurate):
            wanted = _by_quadrature(phi, q[i], gap)
            assert [found[0][i], found[1][i]] == pytest.approx(wanted, rel=1e-8, abs=1e-10)
        claimed += accurate.sum()
    assert claimed < 30
    assert claimed >= 12 or name in ("softsign", "hardtanh")
