"""Measuring a map is invisible to other threads."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

import eoc
from tests.models import untouched

_PATIENCE = 60


class Busy(nn.Module):
    """Attention, a recurrent layer, a convolution, and operations that autograd differentiates."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout, batch_first=True)
        self.lstm, self.conv = nn.LSTM(8, 8, batch_first=True), nn.Conv1d(3, 3, 3, padding=1)
        self.on_call = lambda: None

    def forward(self, x):
        self.on_call()
        return F.mish(self.conv(self.lstm(self.block(x))[0])).log_softmax(2) + x / 2


def measure(model, x0):
    return eoc.stability(model, x0, steps=8, burn_in=2)


@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_a_thread_that_trains_meanwhile_gets_the_same_weights(dropout):
    """It takes one step inside each call of the map, while that is being recorded too."""
    model, x, trained = Busy(), torch.randn(4, 3, 8), Busy(dropout)
    alone, steps = copy.deepcopy(trained), []

    def step(network):
        gradients = torch.autograd.grad(network(x).square().mean(), [*network.parameters()])
        for parameter, gradient in zip(network.parameters(), gradients, strict=True):
            parameter.data -= 0.1 * gradient

    torch.manual_seed(1)
    with ThreadPoolExecutor(1) as pool:
        model.on_call = lambda: steps.append(pool.submit(step, trained).result())
        assert measure(model, x).derivatives == "exact derivatives"
    torch.manual_seed(1)
    for _ in steps:
        step(alone)
    assert len(steps) > 3
    assert all(map(torch.equal, trained.parameters(), alone.parameters(), strict=True))


def test_two_threads_measure_two_maps_and_leave_nothing():
    models, x0 = (Busy(), Busy()), torch.randn(2, 3, 8)
    wanted = [measure(model, x0) for model in models]
    in_step, first_began = threading.Barrier(2), threading.Event()

    def meet():
        first_began.set()
        in_step.wait(_PATIENCE)  # So the threads record, and first differentiate, together.

    for model in models:
        model.on_call = meet
    with untouched(nn.ModuleList(models)), ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(measure, models[0], x0)]
        first_began.wait(_PATIENCE)
        futures.append(pool.submit(measure, models[1], x0))
        found = [future.result() for future in futures]
    assert found == wanted
    assert not is_in_torch_dispatch_mode()
