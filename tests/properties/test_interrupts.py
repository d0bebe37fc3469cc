"""No call changes the model, torch's switches or a random state, wherever Ctrl-C finds it."""

import contextlib
import gc
import signal
import sys

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import eoc
from tests.models import untouched
from tests.properties.calls import CALLS, looped_model

TIDYING = {"__enter__", "__exit__"}


@pytest.fixture(autouse=True)
def as_on_a_terminal():
    """A job that a shell starts in the background inherits an ignored SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def traced(work, on_call):
    def trace(frame, _event, _argument):
        on_call(frame)

    # Python drops an exception that is raised while it collects garbage.
    gc.disable()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
        gc.enable()


def delicate_moments(work):
    """The numbers of the function calls that first enter or leave each context, and their count."""
    places = []

    def note(frame):
        caller = frame.f_back
        delicate = frame.f_code.co_name in TIDYING or (
            caller.f_code.co_name in TIDYING and caller.f_code.co_filename == contextlib.__file__
        )
        places.append(delicate and (frame.f_code, frame.f_lineno, caller.f_code, caller.f_lineno))

    traced(work, note)
    firsts = {place: number for number, place in reversed([*enumerate(places)]) if place}
    return sorted(firsts.values()), len(places)


def interrupt(work, at):
    """Send SIGINT as a function starts. Python would drop one that ends a finished generator."""
    numbers, due = iter(range(sys.maxsize)), [at]

    def send(frame):
        if next(numbers) >= at and due and frame.f_code.co_name != "<genexpr>":
            due.clear()
            signal.raise_signal(signal.SIGINT)

    traced(work, send)


def torchs_modes():
    functions = torch.autograd.Function.__base__
    return {
        "stacks": (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()),
        "functions": (vars(functions).get("apply"), torch._C._is_torch_function_mode_enabled()),
        "levels": (forward_ad._current_level, torch._C._functorch.maybe_current_level()),
        "hooks": len(torch.nn.modules.module._global_forward_pre_hooks),
        "inference": torch.is_inference_mode_enabled(),
        "handler": signal.getsignal(signal.SIGINT),
    }


@pytest.mark.parametrize("name", CALLS)
def test_a_call_leaves_no_trace_wherever_it_is_interrupted(name):
    model, x = looped_model(), torch.randn(8, 6)
    given, before = x.clone(), torchs_modes()

    def work():
        return eoc.init_(model, x) if name == "init_" else CALLS[name](model, x)

    with untouched(model):
        CALLS[name](model, x)
    # Early calls still fill caches, and their last moments never come in later ones.
    delicate, total = min((delicate_moments(work) for _ in range(3)), key=lambda found: found[1])
    # These two enter nearly every context, so the other calls get a sample.
    stride = 1 if name in ("init_", "closure") else 12
    for at in (*delicate[::stride], *np.linspace(0, 0.9 * total, 5, dtype=int)):
        # The exception stays alive, as in a notebook, and with it any context that was not left.
        with untouched(model), pytest.raises(KeyboardInterrupt) as kept:
            interrupt(work, at)
        assert torchs_modes() == before, kept.traceback[-4:]
    assert x.equal(given)
