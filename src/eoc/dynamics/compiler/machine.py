"""Compile the loop that runs a `Program`'s instructions. Maps with the same formulas share it."""

import functools
import inspect
import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from eoc.core.compiling import cfunc
from eoc.dynamics.compiler import vectors
from eoc.dynamics.compiler.driver import run_once
from eoc.dynamics.compiler.loops import FIELDS, Program, aligned_copy
from eoc.dynamics.compiler.sources import define

_TEMPLATE = """
def NAME(w, code, count, indices, weights):
    for at in range(0, count * {fields}, {fields}):
        op, n, to = code[at], code[at + 1], code[at + 2]
        a, b, c = code[at + 3], code[at + 4], code[at + 5]
        if op == 0:
            for i in range(n):
                w[to + i] = w[indices[a + i]]
        elif op == 1:
            product(w, weights, code, at, 2, {panel})
        elif op == 2:
            product(w, weights, code, at, 4, {panel})
"""
_BRANCH = """\
        elif op == {op}:
            for i in range(n):
                x, y, z = w[a + i], w[b + i], w[c + i]
                w[to + i] = {formula}
"""


class Machine:
    """A program, ready to run on any number of memories at once."""

    def __init__(self, program: Program) -> None:
        self._program, self.dtype = program, program.memory.dtype
        self._execute = _compiled(program.formulas, program.panel, self.dtype.name)

    def entry(self) -> np.ndarray:
        """What `vectors.execute` needs: the function's address, then its arguments."""
        code, indices, weights = self._program.code, self._program.indices, self._program.weights
        addresses = (array.ctypes.data for array in (indices, weights))
        return np.array([self._execute.address, code.ctypes.data, len(code), *addresses], np.uint64)

    def memory(self) -> np.ndarray:
        """A private memory, with the constants in place."""
        return aligned_copy(self._program.memory)

    def step(self, x: Tensor, tangents: Tensor, *given: Tensor) -> Tensor:
        """One step: the next states, then each direction's tangents."""
        memory, both = self.memory(), torch.cat([x[None], tangents])
        start = torch.cat([part.flatten().to(x) for part in (both, *given)])
        memory[: len(start)] = start.numpy()
        run_once(self.entry(), memory)
        return torch.from_numpy(memory[: both.numel()]).view(both.shape)


@functools.lru_cache(maxsize=64)
def _compiled(formulas: tuple[str, ...], panel: int, dtype: str) -> Any:
    source = _TEMPLATE.format(fields=FIELDS, panel=panel)
    for op, formula in enumerate(formulas, 3):
        # The library's own exp and tanh take one number at a time.
        text = formula.format(*"xyz").replace("np.exp(", "exp(").replace("np.tanh(", "tanh(")
        source += _BRANCH.format(op=op, formula=text)
    names = {"np": np, "math": math, **vars(vectors)}
    function = define(source, names, depends_on=dtype + inspect.getsource(vectors))
    floats, pointer = numba.types.CPointer(getattr(numba, dtype)), numba.types.CPointer
    signature = numba.void(floats, pointer(numba.int64), numba.int64, pointer(numba.int32), floats)
    return cfunc(function, signature, error_model="numpy", fastmath={"contract"})
