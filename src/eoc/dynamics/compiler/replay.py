"""Repeat a tape on new inputs, with or without tangents."""

import math
from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import Tensor

from eoc.dynamics.compiler.affine import ACTIVATIONS, Affine, fixed_affine, multiplications
from eoc.dynamics.compiler.rules import RESHAPES, Rule, rule_for
from eoc.dynamics.compiler.tape import Slot, Step, Tape, cast
from eoc.probe.nested import map_tensors

# With so many arguments, torch's own function is the same operation, and half as dear to call.
_BOUND = {
    **dict.fromkeys(("neg", "reciprocal", "sqrt", "abs", "exp", "log", "sin", "cos"), 1),
    **dict.fromkeys(("tanh", "sigmoid", "relu"), 1),
    **dict.fromkeys(("add", "sub", "rsub", "mul", "div", "pow", "cat", "stack"), 2),
    **dict.fromkeys(("select", "roll", "where", "transpose"), 3),
}


class Replay:
    """A recorded map of flat states. Tangents are with respect to the tape's first input.

    Attributes:
        operations: how many one call runs.
        work: roughly the multiplications in one call.
        footprint: the most elements that are alive at once in one call.
    """

    method = "exact derivatives"

    def __init__(self, tape: Tape) -> None:
        steps, self._result = _simplified(tape)
        self.operations = len(steps)
        self.work = sum(map(multiplications, tape.steps))
        self._program: list[tuple[Step, Any, Rule | None, int, list[Any], list[int]]] = []

        moving = {tape.inputs[0]}
        last_reader = {slot: step for step in steps for slot in step.reads}
        alive = self.footprint = math.prod(tape.inputs[0].shape)
        for step in steps:
            moves = [_moves(arg, moving) for arg in step.args]
            affine = isinstance(step.op, Affine)
            rule = rule_for(step, moves) if any(moves) and not affine else None
            if rule is not None or (affine and any(moves)):
                moving.update(step.outputs)
            done = {s for s in step.reads if last_reader[s] is step and s is not self._result}
            run = step.op if affine else _runner(step)
            self._program.append(
                (
                    step,
                    run,
                    rule,
                    step.outputs[0].index,
                    _places(step),
                    [slot.index for slot in done],
                )
            )
            alive += sum(math.prod(slot.shape) for slot in step.outputs)
            self.footprint = max(self.footprint, alive)
            alive -= sum(math.prod(slot.shape) for slot in done)

    def step(self, x: Tensor, *given: Tensor) -> Tensor:
        """The next states."""
        return self._run(x, None, given)[0]

    def jvp(self, x: Tensor, tangents: Tensor, *given: Tensor) -> tuple[Tensor, Tensor]:
        """The next states, and the Jacobian's products with `tangents`, of shape (k, rows, N)."""
        y, products = self._run(x, tangents, given)
        return y, tangents.new_zeros(tangents.shape) if products is None else products

    def _run(self, x: Tensor, start: Tensor | None, given: tuple[Tensor, ...]) -> Any:
        if type(self._result) is not Slot:
            return self._result, None
        values: dict[int, Any] = dict(enumerate((x, *given)))
        tangents = {0: start}
        for step, run, rule, target, places, last_reads in self._program:
            if isinstance(run, Affine):
                source = places[0][1]
                values[target], tangents[target] = run(values[source], tangents.get(source))
            else:
                args = list(step.args)
                for place, index in places:
                    args[place] = _filled(args[place], values) if index is None else values[index]
                result, moved = run(*args), None
                if rule is not None and start is not None:
                    moving: list[Any] = [None] * len(args)
                    for place, index in places:
                        moving[place] = (
                            _tangents(step.args[place], tangents)
                            if index is None
                            else tangents.get(index)
                        )
                    moved = rule(step, args, moving, result)
                if isinstance(result, Tensor):
                    values[target] = result
                    tangents[target] = None if moved is None else _conformed(moved, result)
                else:
                    for place, slot in enumerate(step.outputs):
                        values[slot.index] = result[place]
                        tangents[slot.index] = None if moved is None else moved[place]
            for index in last_reads:
                values[index] = tangents[index] = None
        return values[self._result.index], tangents.get(self._result.index)


def _simplified(tape: Tape) -> tuple[list[Step], Any]:
    """The steps without those that change nothing, and with activations fused; then the result."""
    same: dict[Slot, Slot] = {}
    plain = []
    for step in tape.steps:
        args = map_tensors(lambda slot: same.get(slot, slot), step.args, Slot)
        if _changes_nothing(step):
            same[step.outputs[0]] = args[0]
        else:
            plain.append(Step(step.op, args, step.kwargs, step.outputs))
    result = map_tensors(lambda slot: same.get(slot, slot), tape.outputs[0], Slot)

    readers = Counter([result, *(slot for step in plain for slot in step.reads)])
    steps: list[Step] = []
    for step in plain:
        before = steps[-1] if steps and isinstance(steps[-1].op, Affine) else None
        if affine := fixed_affine(step):
            steps.append(Step(affine, (affine.source,), {}, step.outputs))
        elif (
            before is not None
            and before.op.activation is None
            and step.op in ACTIVATIONS
            and step.args[0] is before.outputs[0]
            and readers[step.args[0]] == 1
        ):
            before.op.activation = ACTIVATIONS[step.op]
            steps[-1] = Step(before.op, before.args, {}, step.outputs)
        else:
            steps.append(step)
    return steps, result


def _changes_nothing(step: Step) -> bool:
    source, result = step.args[0], step.outputs[0]
    copies = step.name in RESHAPES or step.name in ("clone", "expand", "cast")
    return (
        copies
        and isinstance(source, Slot)
        and (source.shape, source.dtype) == (result.shape, result.dtype)
    )


def _moves(arg: Any, moving: set[Slot]) -> bool:
    parts = arg if type(arg) is list else [arg]
    return any(type(part) is Slot and part in moving for part in parts)


def _runner(step: Step) -> Any:
    if step.name in RESHAPES and step.reads[0].dtype == step.outputs[0].dtype:
        # An `Affine` may lay its results out differently than when recorded, which `view` refuses.
        return lambda x, *_: x.reshape(step.outputs[0].shape)
    run = step.op
    if (
        step.name in _BOUND
        and len(step.args) == _BOUND[step.name]
        and isinstance(step.args[0], Slot | Tensor | list)
    ):
        run = getattr(torch, step.name)
    return partial(run, **step.kwargs) if step.kwargs else run


def _places(step: Step) -> list[tuple[int, int | None]]:
    """Each argument that varies, with its slot's index, or None for a list that holds slots."""
    return [
        (place, arg.index if type(arg) is Slot else None)
        for place, arg in enumerate(step.args)
        if type(arg) is Slot or (type(arg) is list and Slot in map(type, arg))
    ]


def _filled(parts: list[Any], values: dict[int, Tensor]) -> list[Any]:
    return [values[part.index] if type(part) is Slot else part for part in parts]


def _tangents(parts: list[Any], tangents: dict[int, Any]) -> list[Any]:
    return [tangents.get(part.index) if type(part) is Slot else None for part in parts]


def _conformed(tangent: Tensor, result: Tensor) -> Tensor:
    if tangent.dtype == result.dtype and tangent.shape[1:] == result.shape:
        return tangent
    return cast(tangent, tangent.shape[:1] + result.shape, result.dtype)
