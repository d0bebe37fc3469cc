"""How the work is cut up to fit in memory changes no result."""

import numpy as np
import pytest
import torch
from torch import nn

import eoc
from eoc.dynamics import maps
from eoc.info import KDE, Binning, layer_information
from tests.models import Tagger, mlp, sentences

DYNAMICS = ["dynamics.runs._ELEMENTS_AT_ONCE", "dynamics.norms._ELEMENTS_AT_ONCE"]


def estimates(result, *names):
    return np.hstack([[getattr(result, n).value, getattr(result, n).stderr] for n in names])


def stability(model, x):
    result = eoc.stability(model, x[:7], steps=40, burn_in=150)
    return estimates(result, "lyapunov", "jacobian_norm", "separation")


def sweep(model, x):
    result = eoc.bifurcation(maps.henon, x[:3, :2] / 9, np.linspace(0.2, 1.3, 9), steps=60)
    return np.hstack([result.lyapunov.value, result.lyapunov.stderr, result.period])


def numbers(table):
    return table.select_dtypes("number").to_numpy(float)


CASES = {
    "stability": (stability, DYNAMICS, 2000),
    "spectrum": (lambda m, x: eoc.lyapunov_spectrum(m, x[:7], 3, steps=30).value, DYNAMICS, 700),
    "norm": (lambda m, x: eoc.dynamics.jacobian_norm(m, x[:7]).value, DYNAMICS, 500),
    "sweep": (sweep, ["dynamics.sweep._ORBITS_AT_ONCE", "dynamics.phases._ORBITS_AT_ONCE"], 7),
    "fixed point": (
        lambda m, x: eoc.dynamics.fixed_point(m, x).spectral_radius,
        ["dynamics.equilibrium._ELEMENTS_AT_ONCE"],
        300,
    ),
    "diagnose": (lambda m, x: numbers(eoc.diagnose(m, x).layers), ["depth.meter._PIECE"], 100),
    "padded": (
        lambda m, x: numbers(eoc.diagnose(Tagger(), sentences()).layers),
        ["depth.meter._PIECE"],
        100,
    ),
    "singular values": (
        lambda m, x: eoc.depth.singular_values(m, x).values,
        ["probe.dense._ELEMENTS_AT_ONCE", "probe.dense.MOST_ENTRIES"],
        3300,
    ),
    "plane": (
        lambda m, x: numbers(eoc.information_plane(m, x, x[:, 0] > 0).layers),
        ["info.plane.collect._CHUNK_ELEMENTS", "info.plane.collect._HELD_BYTES"],
        2000,
    ),
    "kde": (
        lambda m, x: layer_information(x, x[:, 0] > 0, KDE()).label.upper,
        ["info.numerics.kernels._DOWN", "info.numerics.kernels._ACROSS"],
        48,
    ),
    "binning": (
        lambda m, x: layer_information(x[:, :2], x[:, 0] > 0, Binning(5)).input.value,
        ["info.variables._CHUNK_ELEMENTS"],
        14,
    ),
    "depth scales": (
        lambda m, x: (
            eoc.meanfield.depth_scales(
                eoc.meanfield.phase_diagram("erf", [1, 2, 3], [0.1, 0.2])
            ).c_star
        ),
        ["meanfield.depth.POINTS_AT_ONCE", "meanfield.fixed_points._ROOTS_AT_ONCE"],
        2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_chunk_size_changes_nothing(name, monkeypatch):
    call, limits, small = CASES[name]

    def run():
        torch.manual_seed(0)
        return call(
            mlp(nn.Tanh, 2, 40, weight_var=0.8, bias_var=0.1).double(), torch.randn(200, 40)
        )

    whole = run()
    for limit in limits:
        monkeypatch.setattr(f"eoc.{limit}", small)
    np.testing.assert_allclose(run(), whole, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "call",
    [
        lambda: eoc.stability(torch.sin, torch.ones(600_000, 5), steps=10),
        lambda: eoc.stability(torch.sin, torch.ones(600_000, 5), orbits=600_000),
        lambda: eoc.lyapunov_spectrum(torch.sin, torch.ones(3_000_000)),
        lambda: eoc.bifurcation(maps.logistic, [0.3], np.linspace(3, 4, 2_000_001)),
        lambda: eoc.dynamics.poincare(torch.sin, [0.3], points=10**8),
    ],
)
def test_what_no_chunks_can_hold_is_refused_with_its_limit(call):
    with pytest.raises(eoc.EocError, match=r"(limit is|at most) [\d,]+"):
        call()
