"""A name means torch's function of that name, and needs no torch."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from eoc.meanfield import as_activation, solve
from eoc.meanfield.named import NAMED

OTHERWISE_NAMED = {
    "linear": torch.clone,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "softplus": partial(F.softplus, threshold=100),
}


def in_torch(name):
    return OTHERWISE_NAMED.get(name) or getattr(F, name, None) or getattr(torch, name)


@pytest.mark.parametrize("name", NAMED)
def test_values_and_slopes_are_torchs(name):
    sizes = np.r_[0, 1, 6, np.geomspace(1e-30, 1e30, 241) * 1.1, np.linspace(0.01, 45, 300)]
    x = np.stack([sizes, -sizes])
    leaf = torch.tensor(x, requires_grad=True)
    wanted = in_torch(name)(leaf)
    wanted.sum().backward()
    values, slopes = as_activation(name)(x)
    np.testing.assert_allclose(values, wanted.detach(), rtol=1e-13, atol=1e-14)
    # torch rounds the slope 1/6 to float32.
    np.testing.assert_allclose(
        slopes, leaf.grad, rtol=1e-7 if name == "hardsigmoid" else 1e-12, atol=1e-14
    )
    assert not np.shares_memory(values, x)


@pytest.mark.parametrize("name", NAMED)
def test_a_name_and_its_function_have_one_theory(name):
    found, wanted = (solve(phi, [0.5, 0.9, 1.7, 3], 0.1) for phi in (name, in_torch(name)))
    np.testing.assert_allclose([found.q_star, found.chi], [wanted.q_star, wanted.chi], rtol=1e-7)
    np.testing.assert_array_equal(found.stable, wanted.stable)


def test_the_command_loads_no_torch_for_a_name():
    line = [sys.executable, "-X", "importtime", "-m", "eoc", "critical", "gelu", "--depth", "50"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert "torch" not in loaded
