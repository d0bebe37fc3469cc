"""Work stays on the model's device, at full precision, and the host seldom waits for it."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import eoc
from tests.models import mlp, snapshot, untouched
from tests.properties.calls import CALLS, looped_model


@pytest.mark.parametrize("name", CALLS)
def test_torchs_global_settings_change_no_number(name):
    """The meta device stands for a default device that is not the model's."""
    # These two are to see the model in the precision that the caller trains it in.
    reduced = name not in ("diagnose", "init_")
    model, x = looped_model(), torch.randn(8, 6)
    wanted, before = CALLS[name](model, x), snapshot(model)
    torch.set_float32_matmul_precision("medium" if reduced else "highest")
    try:
        with torch.device("meta"), torch.autocast("cpu", enabled=reduced), torch.no_grad():
            found = CALLS[name](model, x)
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)
    assert snapshot(model)["values"] == before["values"]


class FarAway(TorchFunctionMode):
    """Makes tensors claim not to be on the CPU, and counts the host's waits for them."""

    WAITS = frozenset(
        {"item", "tolist", "cpu", "equal", "nonzero", "__bool__", "__float__", "__int__"}
    )

    def __init__(self):
        super().__init__()
        self.waits = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__self__", None) is torch.Tensor.is_cpu:
            return False
        self.waits += func.__name__ in self.WAITS
        return func(*args, **(kwargs or {}))


def waits_and_result(call):
    with FarAway() as device:
        result = call()
    return device.waits, result


@pytest.mark.parametrize("gain", [1e-4, 0.5, 30.0])
@pytest.mark.parametrize(
    "call",
    [
        lambda f, x, steps: eoc.stability(f, x, steps=steps, burn_in=9).jacobian_norm.value,
        lambda f, x, steps: eoc.lyapunov_spectrum(f, x, 3, steps=steps, burn_in=9).value,
        lambda f, x, steps: eoc.dynamics.poincare(f, x, steps=steps).orbit,
    ],
)
def test_the_host_waits_for_orbits_once_in_many_steps(call, gain):
    """Far from the edge tangents are renormalised at every step, which must need no wait either."""
    weight, x = gain * torch.randn(40, 40) / 40**0.5, torch.randn(3, 40)

    def run(steps):
        return call(lambda x: (x @ weight).relu() + 0.1, x, steps)

    (short, found), (long, _) = (waits_and_result(lambda n=n: run(n)) for n in (256, 896))
    assert long - short <= (896 - 256) / 32
    np.testing.assert_allclose(found, run(256), rtol=1e-3, atol=1e-5)


def test_the_host_waits_for_a_diagnosis_no_more_often_in_a_deep_network():
    x = torch.randn(64, 600)
    counts = [waits_and_result(partial(eoc.diagnose, mlp(nn.Tanh, n, 600), x))[0] for n in (2, 9)]
    assert 0 < counts[0] == counts[1]


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_gpu_gives_the_cpus_numbers(name, monkeypatch):
    model, x = looped_model(), torch.randn(8, 6)
    model.drop.eval()  # A GPU draws other masks.
    wanted, reduced = CALLS[name](model, x), name not in ("diagnose", "init_")
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", reduced)
    with untouched(model.cuda()), torch.device("cuda"), torch.autocast("cuda", enabled=reduced):
        found = CALLS[name](model, x.cuda())
    np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-3)


@pytest.mark.gpu
def test_a_gpu_is_waited_for_once_in_many_steps():
    f, x = eoc.dynamics.maps.RandomTanh(256, 3.0).cuda(), torch.randn(4, 256).cuda()

    def waits(steps):
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                eoc.stability(f, x, steps=steps, burn_in=9)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return len(caught)

    assert waits(1536) - waits(256) <= (1536 - 256) / 16
