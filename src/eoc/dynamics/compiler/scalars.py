"""Unroll a small map and its Jacobian into straight-line scalar code."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from eoc.dynamics.compiler.formulas import FORMULAS
from eoc.dynamics.compiler.lowering import Lowering
from eoc.dynamics.compiler.replay import Replay
from eoc.dynamics.compiler.tape import Untraceable

# Numba takes seconds to compile more than this.
_MOST_NODES = 2500
ZERO, ONE = 0, 1


@dataclass(frozen=True)
class ScalarMap:
    """Python statements that read x0.., u0.. and c0.., and the names of what they compute.

    The constants stay out of the text, so a map with other numbers reuses the compiled code.
    """

    lines: tuple[str, ...]
    image: tuple[str, ...]
    jacobian: tuple[tuple[str, ...], ...]
    constants: tuple[float, ...]


def unroll(replay: Replay, x: Tensor, *given: Tensor) -> ScalarMap:
    """The first row's map in scalars, or `Untraceable`. The arguments are those it replays."""
    rows, size = x.shape
    basis = torch.eye(size, dtype=x.dtype, device=x.device)[:, None].expand(-1, rows, -1)
    graph, references = _Graph(), []
    for tensor, letter in zip((x, *given), "xu", strict=False):
        row = [graph.node(f"{letter}{i}") for i in range(tensor[0].numel())]
        references.append(_numbered(row, tensor.shape[1:]).expand(tensor.shape))
    image, columns = graph.run(lambda x, *u: replay.jvp(x, basis, *u), (x, *given), references)
    return graph.program(image[0].tolist(), columns[:, 0].T.tolist())


def _numbered(nodes: list[int], shape: torch.Size) -> Tensor:
    return torch.tensor(nodes, device="cpu").view(shape)


class _Graph(Lowering):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[tuple[str, tuple[int, ...]]] = [("0.0", ()), ("1.0", ())]
        self.constants: list[float] = []
        self._known: dict[Any, int] = {0.0: ZERO, 1.0: ONE}

    def node(self, formula: str, *operands: int) -> int:
        if formula == FORMULAS["mul"] and min(operands) <= ONE:
            return ZERO if ZERO in operands else max(operands)
        if formula in (FORMULAS["add"], FORMULAS["sub"]) and operands[1] == ZERO:
            return operands[0]
        if formula == FORMULAS["add"] and operands[0] == ZERO:
            return operands[1]
        if formula in (FORMULAS["neg"], FORMULAS["div"]) and operands[0] == ZERO:
            return ZERO
        if (formula, operands) not in self._known:
            if len(self.nodes) > _MOST_NODES:
                raise Untraceable("it is too large")
            self._known[formula, operands] = len(self.nodes)
            self.nodes.append((formula, operands))
        return self._known[formula, operands]

    def constant(self, values: Tensor) -> Tensor:
        return _numbered([*map(self._constant, values.flatten().tolist())], values.shape)

    def _constant(self, value: float) -> int:
        if value not in self._known:
            self._known[value] = self.node(f"c{len(self.constants)}")
            self.constants.append(float(value))
        return self._known[value]

    def each(self, formula: str, *operands: Tensor) -> Tensor:
        operands = torch.broadcast_tensors(*operands)
        columns = zip(*(operand.flatten().tolist() for operand in operands), strict=True)
        return _numbered([self.node(formula, *row) for row in columns], operands[0].shape)

    def fold(self, formula: str, terms: Tensor) -> Tensor:
        return functools.reduce(lambda a, b: self.each(formula, a, b), terms.unbind(-1))

    def program(self, image: list[int], jacobian: list[list[int]]) -> ScalarMap:
        needed = {*image, *(entry for row in jacobian for entry in row)}
        for number in reversed(range(len(self.nodes))):
            if number in needed:
                needed.update(self.nodes[number][1])
        names, lines = dict[int, str](), list[str]()
        for number in sorted(needed):
            formula, operands = self.nodes[number]
            names[number] = formula if re.fullmatch(r"[\w.]+", formula) else f"s{len(lines)}"
            if names[number] != formula:
                lines.append(f"{names[number]} = {formula.format(*(names[i] for i in operands))}")
        return ScalarMap(
            tuple(lines),
            tuple(names[number] for number in image),
            tuple(tuple(names[number] for number in row) for row in jacobian),
            tuple(self.constants),
        )
