"""No call changes the model, torch's switches or a random state when Ctrl-C ends it."""

import itertools
import signal
import sys

import pytest
import torch
from torch.autograd import forward_ad

import eoc
from tests.models import untouched
from tests.properties.calls import CALLS, looped_model


def interruptible(at):
    """A model that is interrupted in its pass number `at`, and the counter of its passes."""
    torch.manual_seed(0)
    model, passes = looped_model(), itertools.count()

    def interrupt(*_):
        if next(passes) == at:
            raise KeyboardInterrupt

    model.norm.register_forward_hook(interrupt)
    return model, passes


def process_state():
    return {
        "stacks": (torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()),
        "apply": vars(torch.autograd.Function)["apply"],
        "levels": (forward_ad._current_level, torch._C._functorch.maybe_current_level()),
        "hooks": len(torch.nn.modules.module._global_forward_pre_hooks),
        "inference": torch.is_inference_mode_enabled(),
        "handlers": (signal.getsignal(signal.SIGINT), sys.gettrace()),
    }


@pytest.mark.parametrize("name", CALLS)
def test_a_call_leaves_no_trace_in_whichever_pass_it_is_interrupted(name):
    call = eoc.init_ if name == "init_" else CALLS[name]
    x = torch.randn(8, 6)
    given, before = x.clone(), process_state()
    model, passes = interruptible(None)
    call(model, x)
    total = next(passes)
    for at in sorted({*range(min(total, 4)), total // 2, total - 1}):
        model, _ = interruptible(at)
        # The exception stays alive, as in a notebook, and with it any context that was not left.
        with untouched(model), pytest.raises(KeyboardInterrupt) as kept:
            call(model, x)
        assert process_state() == before, kept.traceback[-4:]
    assert x.equal(given)
