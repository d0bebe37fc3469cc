"""Each test fails when torch changes something undocumented that `probe/internals.py` uses."""

import re
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import pytest
import torch
from torch.nn import utils
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.utils import prune
from torch.utils._python_dispatch import _get_current_dispatch_mode, is_in_torch_dispatch_mode

import eoc
from eoc.probe.internals import (
    DispatchMode,
    decomposed,
    eager,
    uncompiled,
    uncompiled_name,
    undispatched,
    weight_hooks,
)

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


def test_modes_step_aside_and_come_back_in_order():
    x = torch.ones(2)
    with Log() as outer, Log() as inner:
        with undispatched():
            x.cos()
        x.sin()
        assert _get_current_dispatch_mode() is inner
    assert outer.seen == inner.seen == [aten.sin.default]


def test_a_dispatch_mode_sees_an_operator_that_compiles_itself():
    x = torch.randn(1, 1, 4, 16)
    with warnings.catch_warnings(action="ignore"), Log() as log:
        flex_attention(x, x, x)
    assert "flex_attention" in [op.__name__ for op in log.seen]


def test_compiled_code_runs_eagerly_in_this_thread_alone():
    runs, x = [], torch.ones(2)

    def backend(graph, _inputs):
        return lambda *inputs: runs.append(threading.current_thread()) or graph(*inputs)

    compiled = torch.compile(lambda x: x.sin(), backend=backend, fullgraph=True)
    other = threading.Thread(target=compiled, args=[x])
    with eager():
        compiled(x)
        other.start()
        other.join()
    assert runs == [other]


def test_the_module_inside_a_compiled_one():
    layer = torch.nn.Linear(2, 2)
    compiled = torch.compile(layer, backend="eager")
    assert uncompiled(compiled) is uncompiled(layer) is layer
    assert [uncompiled_name(name) for name, _ in compiled.named_parameters()] == ["weight", "bias"]


@pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")
@pytest.mark.parametrize("wrap", [utils.weight_norm, utils.spectral_norm, prune.identity])
def test_the_older_wrappers_keep_a_hook_for_the_weight(wrap):
    assert [*weight_hooks(wrap(torch.nn.Linear(2, 2), "weight"))] == ["weight"]


def test_no_other_file_uses_a_private_name_of_torch():
    private = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|\._(modules|parameters|buffers|base)\b")
    files = [
        path for path in Path(eoc.__file__).parent.rglob("*.py") if path.name != "internals.py"
    ]
    assert [path.name for path in files if private.search(path.read_text("utf-8"))] == []
