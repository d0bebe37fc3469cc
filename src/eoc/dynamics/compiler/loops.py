"""Lower a map and its tangents to loops over one flat memory.

Each tensor becomes a tensor of addresses, so slicing, joining and reshaping cost nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eoc.dynamics.compiler.formulas import FORMULAS
from eoc.dynamics.compiler.lowering import Lowering
from eoc.dynamics.compiler.replay import Replay
from eoc.dynamics.compiler.tape import Slot, Untraceable

# An instruction is its code, a length, its target and four sources; then, for a product, where its
# weights are and the distance between its results' rows.
FIELDS = 9
_GATHER, _TWO_ROWS, _FOUR_ROWS, _FIRST_FORMULA = range(4)

_MOST_CELLS = 2**20
# A shorter loop costs more than gathering its operands first.
_SHORTEST_LOOP = 12
_ALIGNMENT = 64
_COPY = "{0}"
# Always compiled, so that most networks need the same machine.
_USUAL = {_COPY} | {
    *(FORMULAS[name] for name in ("add", "sub", "rsub", "mul", "div", "neg")),
    *(FORMULAS[name] for name in ("relu", "tanh", "sigmoid")),
    *(FORMULAS[f"{name}_backward"] for name in ("threshold", "tanh", "sigmoid")),
}


@dataclass(frozen=True)
class Program:
    """One step, in place. Memory begins with the states, the tangents and the other inputs.

    Attributes:
        formulas: what the codes from 3 on compute. 0 gathers by `indices`, and 1 and 2 multiply
            two and four rows by `panel` columns of `weights`.
    """

    formulas: tuple[str, ...]
    code: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    panel: int
    memory: np.ndarray


def lower(replay: Replay, x: Tensor, tangents: Tensor, *given: Tensor) -> Program:
    """The program of `replay.jvp` on arguments of these shapes, or `Untraceable`."""
    loops = _Loops(x.numpy().dtype)
    inputs = [loops.allocate(tensor.shape, aligned=False) for tensor in (x, tangents, *given)]
    results = loops.run(replay.jvp, (x, tangents, *given), inputs)
    # A result may lie in the inputs, as when a map exchanges coordinates, and must not be lost.
    first_free = sum(tensor.numel() for tensor in inputs)
    results = [loops.each(_COPY, r) if r.min() < first_free else r for r in results]
    for target, result in zip(inputs, results, strict=False):
        loops.emit(_COPY, int(target.min()), [result.expand(target.shape)])
    return loops.program()


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """Vector loads that straddle cache lines run at half speed."""
    room = np.empty(array.size + _ALIGNMENT, array.dtype)
    copy = room[-room.ctypes.data % _ALIGNMENT // room.itemsize :][: array.size]
    copy[:] = array
    return copy


class _Loops(Lowering):
    def __init__(self, dtype: np.dtype) -> None:
        super().__init__()
        self._memory, self._fixed = np.zeros(_MOST_CELLS, dtype), np.zeros(_MOST_CELLS, bool)
        self._used = 0
        self._code: list[tuple[Any, ...]] = []
        self._indices, self._weights = [np.zeros(1, int)], [np.zeros(_ALIGNMENT, dtype)]
        self._packed: dict[Any, int] = {}
        # Sixteen sums at once fit in the registers of AVX-512, and eight in those of the others.
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
        self._panel = (256 if wide else 64) // dtype.itemsize

    def allocate(self, shape: tuple[int, ...], aligned: bool = True) -> Tensor:
        start = self._used + aligned * (-self._used % (_ALIGNMENT // self._memory.itemsize))
        self._used = start + int(np.prod(shape))
        if self._used > _MOST_CELLS:
            raise Untraceable("it is too large")
        return torch.from_numpy(np.arange(start, self._used)).view(shape)

    def constant(self, values: Tensor) -> Tensor:
        cells = self.allocate(values.shape)
        self._memory[cells.numpy()], self._fixed[cells.numpy()] = values.numpy(), True
        return cells

    def each(self, formula: str, *operands: Tensor) -> Tensor:
        operands = torch.broadcast_tensors(*operands)
        result = self.allocate(operands[0].shape)
        self.emit(formula, self._used - result.numel(), list(operands))
        return result

    def emit(self, formula: str, target: int, operands: list[Tensor]) -> None:
        """One loop for each run over which every operand lies in order."""
        sources = [self._in_runs(operand.reshape(-1).numpy()) for operand in operands]
        breaks = np.flatnonzero((np.diff(sources) != 1).any(0)) + 1
        for start, stop in zip([0, *breaks], [*breaks, len(sources[0])], strict=True):
            places = [source[start] for source in (sources * 4)[:4]]
            self._code.append((formula, stop - start, target + start, *places, 0, 0))

    def fold(self, formula: str, terms: Tensor) -> Tensor:
        """By halves, which keeps the loops long."""
        while (count := terms.shape[-1]) > 1:
            halves = terms[..., : count // 2], terms[..., count // 2 : count // 2 * 2]
            terms = torch.cat([self.each(formula, *halves), terms[..., count // 2 * 2 :]], -1)
        return terms[..., 0]

    def product(self, left: Slot | Tensor, right: Slot | Tensor) -> Tensor:
        if isinstance(right, Tensor) and right.ndim == 2:
            return self._times(self.numbers(left), right)
        if isinstance(left, Tensor) and left.ndim == 2:
            return self._times(self.numbers(right).T, left.T).T
        return super().product(left, right)

    def program(self) -> Program:
        formulas = tuple(sorted(_USUAL.union(op for op, *_ in self._code if isinstance(op, str))))
        codes = {formula: code for code, formula in enumerate(formulas, _FIRST_FORMULA)}
        return Program(
            formulas,
            np.array([(codes.get(op, op), *fields) for op, *fields in self._code], np.int64),
            np.concatenate(self._indices).astype(np.int32),
            aligned_copy(np.concatenate(self._weights)),
            self._panel,
            self._memory[: self._used].copy(),
        )

    def _in_runs(self, cells: np.ndarray) -> np.ndarray:
        jumps = np.count_nonzero(np.diff(cells) != 1)
        return cells if jumps * _SHORTEST_LOOP <= len(cells) else self._gathered(cells)

    def _gathered(self, cells: np.ndarray) -> np.ndarray:
        if self._fixed[cells].all():
            return self.constant(torch.from_numpy(self._memory[cells])).numpy()
        target, first = self.allocate(cells.shape).numpy(), sum(map(len, self._indices))
        self._code.append((_GATHER, cells.size, target.flat[0], first, 0, 0, 0, 0, 0))
        self._indices.append(cells.ravel())
        return target

    def _times(self, rows: Tensor, matrix: Tensor) -> Tensor:
        cells, (inner, columns), panel = rows.numpy(), matrix.shape, self._panel
        if (np.diff(cells) != 1).any():
            cells = self._gathered(cells)
        padded = columns + -columns % panel
        key = matrix.data_ptr(), matrix.shape, matrix.stride()
        if key not in self._packed:
            self._packed[key] = sum(map(len, self._weights))
            panels = np.pad(matrix.numpy(), ((0, 0), (0, padded - columns))).reshape(
                inner, -1, panel
            )
            self._weights.append(panels.swapaxes(0, 1).astype(self._memory.dtype).ravel())
        result = self.allocate((len(cells) + 1, padded))
        for column in range(0, padded, panel):
            for row in range(0, len(cells), 4):
                starts = cells[row : row + 4, 0].tolist()
                op = _FOUR_ROWS if len(starts) > 2 else _TWO_ROWS
                target, weights = int(result[row, column]), self._packed[key] + column * inner
                self._code.append((op, inner, target, *(starts * 4)[:4], weights, padded))
        return result[:-1, :columns]
