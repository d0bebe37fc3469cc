"""What holds for the exponents of any map."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import eoc
from eoc.dynamics import maps
from eoc.dynamics.compiler import choice

seeds, few = st.integers(0, 2**16), settings(max_examples=8)


def network(seed, size, gain):
    """An invertible map, and two starts. Below a gain of 1 it contracts."""
    random = torch.Generator().manual_seed(seed)
    noise = torch.randn(size + 3, size, generator=random, dtype=torch.float64)
    weight = gain * torch.linalg.qr(noise[3:])[0] * torch.linspace(0.5, 1, size)
    return lambda x: 0.2 * x + 0.8 * torch.tanh(x @ weight.T + 0.3 * noise[2]), noise[:2]


@given(seeds, st.integers(1, 9), st.floats(0.5, 4))
@few
def test_exponents_sum_to_the_mean_log_determinant(seed, size, gain):
    f, starts = network(seed, size, gain)
    x, logs = starts[:1], []
    for _ in range(60):
        jacobian = torch.autograd.functional.jacobian(f, x, vectorize=True).view(size, size)
        x, logs = f(x), [*logs, float(jacobian.slogdet()[1])]
    found = eoc.lyapunov_spectrum(f, starts[:1], size, steps=50, burn_in=10)
    assert found.value.sum() == pytest.approx(np.mean(logs[10:]), abs=1e-6)


def in_other_coordinates(f, seed, size):
    """f seen through a random linear map and a curve, and that change of coordinates."""
    noise = torch.randn(size, size, generator=torch.Generator().manual_seed(seed)).double()
    mixing = torch.linalg.matrix_exp(0.5 * noise)

    def forth(x):
        return torch.sinh(x @ mixing / 2)

    return lambda y: forth(f(2 * torch.asinh(y) @ mixing.inverse())), forth


@given(seeds, st.integers(1, 6))
@few
def test_exponents_are_unchanged_by_a_change_of_coordinates(seed, size):
    f, starts = network(seed, size, 0.9)
    other, forth = in_other_coordinates(f, seed, size)
    plain, changed = (
        eoc.lyapunov_spectrum(g, x, size, steps=600)
        for g, x in ((f, starts), (other, forth(starts)))
    )
    # The two differ by a bounded term over the number of steps.
    assert changed.value == pytest.approx(plain.value, abs=0.01)


def test_chaos_is_unchanged_by_a_change_of_coordinates():
    other, forth = in_other_coordinates(maps.henon, 0, 2)
    found = eoc.lyapunov_spectrum(other, forth(torch.rand(64, 2).double() / 10), steps=900)
    assert np.all(np.abs(found.value - [0.41922, math.log(0.3) - 0.41922]) < 4 * found.stderr)


@pytest.mark.parametrize(("size", "k"), [(2, 2), (13, 1), (30, 5), (70, 2)])
@given(seeds, st.floats(0.3, 3))
@few
def test_the_compiled_and_general_paths_agree(size, k, seed, gain):
    """The run is too short for chaos to make anything of their rounding."""
    f, starts = network(seed, size, gain)
    general = eoc.lyapunov_spectrum(f, starts[:1], k, steps=40, burn_in=5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "_LEAST_ELEMENTS", 0)
        fast = eoc.lyapunov_spectrum(f, starts[:1], k, steps=40, burn_in=5)
    assert (general.path, fast.path) == ("general", "compiled")
    assert fast.value == pytest.approx(general.value, abs=1e-8)
