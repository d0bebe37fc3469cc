"""Break a recorded function up into formulas on single numbers.

Each tensor becomes a tensor of references to its numbers, which torch's own operations then slice,
join and reshape. The function that is recorded is a replay with tangents, so no derivative is
written here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from eoc.dynamics.compiler.decompositions import decomposition
from eoc.dynamics.compiler.formulas import FORMULAS, MOVES, PRODUCTS, REDUCTIONS, SHAPE_ONLY
from eoc.dynamics.compiler.tape import REFUSALS, Slot, Step, Untraceable, record
from eoc.probe.nested import map_tensors, tensors_in


class Lowering:
    """A subclass says what a reference is, by `constant`, `each` and `fold`."""

    def __init__(self) -> None:
        self._values: dict[Slot, Tensor] = {}

    def constant(self, values: Tensor) -> Tensor:
        """References to these numbers."""
        raise NotImplementedError

    def each(self, formula: str, *operands: Tensor) -> Tensor:
        """Apply a formula entry by entry, with broadcasting."""
        raise NotImplementedError

    def fold(self, formula: str, terms: Tensor) -> Tensor:
        """Combine along the last axis."""
        raise NotImplementedError

    def run(
        self, function: Callable[..., Any], inputs: Sequence[Tensor], references: Sequence[Tensor]
    ) -> list[Tensor]:
        """References to what `function` returns, given `references` to its `inputs`."""
        try:
            tape = record(function, inputs, decomposition)
            self._values.update(zip(tape.inputs, references, strict=True))
            for step in tape.steps:
                self._values.update(zip(step.outputs, tensors_in(self._apply(step)), strict=True))
        except REFUSALS as error:
            raise Untraceable(f"an operation has no scalar form here ({error})") from error
        return [self.numbers(output) for output in tape.outputs]

    def numbers(self, value: Any) -> Tensor:
        """References to a slot, a constant tensor or a number."""
        if isinstance(value, Slot):
            return self._values[value]
        return self.constant(torch.as_tensor(value, dtype=torch.float64, device="cpu"))

    def product(self, left: Slot | Tensor, right: Slot | Tensor) -> Tensor:
        """The product of two matrices, or of two batches of them."""
        rows, columns = self.numbers(left)[..., None, :], self.numbers(right).mT[..., None, :, :]
        return self.fold(FORMULAS["add"], self.each(FORMULAS["mul"], rows, columns))

    def _apply(self, step: Step) -> Any:
        name, args, result = step.name, step.args, step.outputs[0]
        exact = result.dtype == torch.bool or result.dtype.is_floating_point
        if name in SHAPE_ONLY:
            return self.numbers(SHAPE_ONLY[name]).expand(result.shape)
        if result.dtype.is_complex or step.kwargs.get("rounding_mode"):
            raise Untraceable(f"it calls {step.op} in a way that has no scalar form")
        if name in ("_to_copy", "cast") and not result.dtype.is_floating_point:
            formula = "1.0 if {0} != 0 else 0.0" if exact else FORMULAS["trunc"]
            return self.each(formula, self.numbers(args[0])).expand(result.shape)
        if name in MOVES:
            return self._move(step)
        if name in REDUCTIONS:
            return self._reduce(step)
        if name in PRODUCTS and not step.kwargs:
            total = self.product(*args[-2:])
            return self.each(FORMULAS["add"], total, self.numbers(args[0])) if args[2:] else total
        return self._elementwise(step)

    def _elementwise(self, step: Step) -> Tensor:
        name, args = step.name, list(step.args)
        if name == "pow":  # Whole powers become multiplications.
            whole = isinstance(args[1], int | float) and args[1] in range(9)
            formula = " * ".join(["{0}"] * int(args.pop())) or "1.0" if whole else "{0} ** {1}"
        elif name == "clamp":
            bounds = zip(args[1:], (-math.inf, math.inf), strict=True)
            args[1:] = [widest if bound is None else bound for bound, widest in bounds]
            formula = FORMULAS["hardtanh"]
        elif name in FORMULAS and not step.kwargs.keys() - {"alpha"}:
            formula = FORMULAS[name]
        else:
            raise Untraceable(f"it calls {step.op}, which has no scalar form")
        operands = [self.numbers(arg) for arg in args]
        if name in ("add", "sub", "rsub"):
            alpha = args[2] if len(args) == 3 else step.kwargs.get("alpha", 1)
            operands, scaled = operands[:2], int(name != "rsub")
            if alpha != 1:
                operands[scaled] = self.each(FORMULAS["mul"], operands[scaled], self.numbers(alpha))
        return self.each(formula, *operands)

    def _move(self, step: Step) -> Any:
        places, shape = MOVES[step.name], step.outputs[0].shape
        if places is None:
            source = self.numbers(step.args[0])
            return (
                source.reshape(shape) if source.numel() == shape.numel() else source.expand(shape)
            )
        args = [
            map_tensors(self.numbers, arg, Slot | Tensor) if place in places else arg
            for place, arg in enumerate(step.args)
        ]
        return step.op(*args, **step.kwargs)

    def _reduce(self, step: Step) -> Tensor:
        terms = self.numbers(step.args[0])
        axes = step.args[1] if len(step.args) > 1 and step.args[1] else range(terms.ndim)
        terms = terms.movedim(list(axes), list(range(-len(axes), 0))).flatten(-len(axes))
        total = self.fold(FORMULAS[REDUCTIONS[step.name]], terms)
        if step.name == "mean":
            total = self.each(FORMULAS["div"], total, self.numbers(terms.shape[-1]))
        return total.view(step.outputs[0].shape)
