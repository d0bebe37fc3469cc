"""Measuring changes nothing: not in the model, and not for any other thread."""

import copy
import random
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import eoc
from tests.models import Tagger, Wrapped, mlp, sentences, snapshot, untouched
from tests.properties.calls import CALLS, looped_model

MEASURES = pytest.mark.parametrize("name", ["diagnose", "init_", "stability", "information_plane"])


def clamp_in_place(weight):
    with torch.no_grad():
        weight.clamp_(-0.01, 0.01)


WRITES = {
    "in place": clamp_in_place,
    "through data": lambda weight: weight.data.clamp_(-0.01, 0.01),
    "through a view": lambda weight: weight.detach()[:3].T.zero_(),
    "new data": lambda weight: setattr(weight, "data", weight.data.clamp(-0.01, 0.01)),
    "out": lambda weight: torch.clamp(weight.data, -0.01, 0.01, out=weight.data),
    "frozen": lambda weight: weight.requires_grad_(False),
}


@MEASURES
@pytest.mark.parametrize("write", WRITES)
def test_a_large_weight_that_forward_writes_to(name, write):
    def wiring(model, x):
        WRITES[write](model.wide.weight)
        return model.narrow(model.wide(x).tanh())

    model = Wrapped(wiring, wide=nn.Linear(600, 500), narrow=nn.Linear(500, 600))
    before, address = copy.deepcopy(model.state_dict()), model.wide.weight.data_ptr()
    CALLS[name](model, torch.randn(8, 600))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model.wide.weight.data_ptr(), model.wide.weight.requires_grad) == (address, True)


class Cache:
    def __init__(self):
        self.layers = [SimpleNamespace(keys=None, total=torch.zeros(6))]


@MEASURES
def test_caches_and_generators(name):
    def wiring(model, x):
        model.nested["inputs"].append(x)
        model.recent.append(x)
        model.cache.layers[0].keys = x
        model.cache.layers[0].total += x.mean(0)
        model.made_on_the_way = x
        torch.rand(3, generator=model.generator)
        return model.body(x)

    parts = {"nested": {"inputs": []}, "recent": deque([1], 1), "cache": Cache()}
    model = Wrapped(wiring, body=mlp(nn.Tanh, 2, 6), generator=torch.Generator(), **parts)
    state, x = model.generator.get_state(), torch.randn(8, 6)
    with untouched(model):
        CALLS[name](model, x)
    layer = model.cache.layers[0]
    assert (model.nested, [*model.recent], layer.keys) == ({"inputs": []}, [1], None)
    assert not layer.total.any()
    assert not layer.total.requires_grad
    assert model.generator.get_state().equal(state)


def test_every_source_of_noise_comes_from_our_seed():
    def wiring(model, x):
        with torch.inference_mode():
            quiet = nn.functional.dropout(x.detach()).mean().item()
        scale = random.random() + np.random.rand() + quiet  # noqa: NPY002
        noise = torch.distributions.Beta(2.0, 2.0).sample() + torch.randn_like(x) + torch.rand(1)
        return model.body(scale * x + noise)[torch.randperm(len(x))] + torch.randint(9, ())

    model, x = Wrapped(wiring, body=mlp(depth=2)), torch.randn(8, 32)
    with untouched(model):
        first = eoc.diagnose(model, x)
    model(x)
    assert eoc.diagnose(model, x) == first


def test_between_a_forward_pass_and_its_backward_pass():
    model, x = looped_model(), torch.randn(8, 6)
    twin = copy.deepcopy(model)
    for each in (model, twin):
        torch.manual_seed(1)
        loss = each(x).square().sum()
        if each is model:
            eoc.diagnose(model, x)
        loss.backward()
    assert snapshot(model)["gradients"] == snapshot(twin)["gradients"]


def train(model, batch, before_step=lambda: None):
    """With dropout, Python's generators and a compiled loss: all that threads could share."""
    torch.manual_seed(1), random.seed(1), np.random.seed(1)  # noqa: NPY002
    compiled_calls = []

    def backend(graph, _inputs):
        return lambda *inputs: compiled_calls.append(1) or graph(*inputs)

    loss = torch.compile(lambda logits: logits.square().mean(), backend=backend)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(6):
        before_step()
        optimizer.zero_grad()
        scale = random.random() + np.random.rand()  # noqa: NPY002
        (scale * loss(model(**batch)["logits"])).backward()
        optimizer.step()
    return model.state_dict(), len(compiled_calls)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # The compiler reads it.
@pytest.mark.parametrize("name", ["diagnose", "init_"])
def test_a_thread_that_trains_gets_the_same_weights_bit_for_bit(name):
    """The threads take turns inside the measured model's pass, so each step falls within one."""
    model, batch, measured, x = Tagger(2), sentences(), looped_model(), torch.randn(8, 6)
    wanted, alone = train(copy.deepcopy(model), batch), CALLS[name](measured, x)
    within, resume, done = threading.Semaphore(0), threading.Semaphore(0), threading.Event()

    def pause(*_):
        within.release()
        assert done.is_set() or resume.acquire(timeout=60)

    def measure():
        results = []
        while not done.is_set():
            results.append(CALLS[name](measured, x))
        return results

    def next_pass():
        resume.release()
        assert within.acquire(timeout=60)

    measured.drop.register_forward_hook(pause)
    with ThreadPoolExecutor(1) as pool:
        measuring = pool.submit(measure)
        try:
            assert within.acquire(timeout=60)
            found = train(model, batch, next_pass)
        finally:
            done.set()
            resume.release()
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert all(result == alone for result in measuring.result())


@MEASURES
def test_two_threads_measure_two_models(name):
    """Each enters its pass before the other leaves, in whichever order they then finish."""
    models, x = [looped_model(), looped_model()], torch.randn(8, 6)
    wanted = [CALLS[name](model, x) for model in models]
    meeting, met = threading.Barrier(2, timeout=60), threading.local()

    def meet(*_):
        if not vars(met).setdefault("done", False):
            met.done = True
            meeting.wait()

    for model in models:
        model.drop.register_forward_hook(meet)
    with untouched(models[0]), untouched(models[1]), ThreadPoolExecutor(2) as pool:
        found = list(pool.map(CALLS[name], models, [x, x]))
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
