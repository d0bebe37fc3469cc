"""Each test fails when torch changes something undocumented that `probe/internals.py` uses."""

import subprocess
import sys
import threading

import torch
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from eoc.probe.internals import DispatchMode, decomposed

aten = torch.ops.aten


class Log(DispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen.append(op)
        return op(*args, **(kwargs or {}))


def test_a_dispatch_mode_sees_its_own_thread_until_it_ends():
    x, flags = torch.ones(2), []

    def elsewhere():
        x.cos()
        flags.append(is_in_torch_dispatch_mode())

    with Log() as log:
        x.sin()
        other = threading.Thread(target=elsewhere)
        other.start()
        other.join()
    x.exp()
    assert log.seen == [aten.sin.default]
    assert flags == [False]


def test_a_dispatch_mode_loads_no_compiler():
    script = """
import sys, torch
from eoc.probe.internals import DispatchMode

class Passing(DispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))

with Passing():
    torch.ones(2).sin()
assert "torch._dynamo" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_only_a_composite_operator_is_decomposed():
    x = torch.tensor([3.0])
    with torch.inference_mode(), Log() as log:
        square = decomposed(aten.square.default, x)
    assert (square.item(), log.seen) == (9, [aten.pow.Tensor_Scalar])
    assert decomposed(aten.sin.default, x) is NotImplemented
