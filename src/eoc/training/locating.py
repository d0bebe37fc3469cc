"""Learn what an operator receives when the model runs, and so make a loop of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from eoc.core.errors import EocError, require_choice
from eoc.probe.hooks import Call, hooked
from eoc.probe.inputs import Inputs
from eoc.probe.isolation import Sandbox, blaming_model, isolated, unwrap
from eoc.probe.nested import map_tensors, tensors_in
from eoc.training.loops import ORBITS, Loop, real_shares
from eoc.training.stretches import Stretch

Arguments = dict[int | str, Any]

_REMEDY = "Pass its starts as states=, or take an operator from eoc.training.find_operators."


@dataclass
class _Visit:
    """One call of a module. `copies` are safe from later work in place; `given` are not."""

    given: Arguments
    copies: Arguments
    output: Any = None


def as_operator(operator: Any, model: nn.Module) -> Callable[..., Any]:
    """Look up a module's name, and chain a list of modules."""
    if isinstance(operator, str):
        modules = dict(model.named_modules())
        operator = modules[require_choice("operator", operator, modules)]
    if isinstance(operator, nn.ModuleList):
        return nn.Sequential(*operator)
    if isinstance(operator, type) or not callable(operator):
        raise EocError(
            f"operator must be a module, its name or a function, not {type(operator).__name__}. "
            "From find_operators, pass one entry."
        )
    return unwrap(operator)


def locate(model: nn.Module, inputs: Any, operator: Any) -> Loop:
    """The operator, started from what it receives as the model runs on `inputs` in eval mode."""
    if isinstance(operator, Stretch):
        return operator.loop()
    modules = set(model.modules())
    with isolated(model) as sandbox:
        batch = Inputs.viewed(inputs, sandbox).sliced(slice(ORBITS)).copied(sandbox)
        members = _members(operator, modules) or _first_called(operator, sandbox, batch)
        if not members:
            return _undriven(operator, batch.data[0], batch)
        visits = _visits(members, sandbox, batch)
    if not visits or not tensors_in(visits[0].copies):
        raise EocError(f"The model did not call the operator on these inputs. {_REMEDY}")
    if members != [operator]:
        states = tensors_in(visits[0].copies)[0]
        if isinstance(members[0], nn.Flatten):
            states = _flattened_if_left_so(operator, states)
        return _undriven(operator, states, batch)
    if isinstance(operator, nn.RNNBase):
        return _recurrent_layer(operator, visits[0].copies, batch)
    return _with_side_arguments(operator, visits, batch)


def _members(operator: Any, modules: set[nn.Module]) -> list[nn.Module]:
    """The model's modules that the operator consists of. A slice of a model is never called."""
    if isinstance(operator, nn.Module) and operator in modules:
        return [unwrap(operator)]
    parts = (
        [_members(part, modules) for part in operator] if type(operator) is nn.Sequential else []
    )
    return [member for part in parts for member in part] if parts and parts[0] else []


def _first_called(operator: Any, sandbox: Sandbox, batch: Inputs) -> list[nn.Module]:
    """The module of the model to which a function or a wrapper first hands its state, if any."""
    state, entries = batch.data[0].clone(), []

    def enter(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        entries.append((call.module, [tensor.shape for tensor in tensors_in((args, kwargs))[:1]]))

    # The model's input may not fit the operator, but it gets as far as the first module.
    with hooked(sandbox, lambda *_: None, enter):
        _attempt(operator, state)
    return [module for module, shapes in entries[:1] if shapes == [state.shape]]


def _visits(members: list[nn.Module], sandbox: Sandbox, batch: Inputs) -> list[_Visit]:
    """The calls of the first member. It may be shared, so prefer those that the rest follow."""
    order: list[nn.Module] = []
    visits: dict[Call, tuple[int, _Visit]] = {}

    def enter(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if call.module is members[0]:
            given: Arguments = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
            # A transformer's cache of keys and values would grow with every step of an orbit.
            copies = {
                key: None if type(value).__name__.endswith("Cache") else value
                for key, value in given.items()
            }
            visits[call] = len(order), _Visit(given, map_tensors(torch.clone, copies))
        if call.module in members:
            order.append(call.module)

    def leave(call: Call, output: Any) -> None:
        if call in visits:
            visits[call][1].output = output

    with hooked(sandbox, leave, enter), torch.no_grad():
        batch.feed(sandbox)
    followed = [v for at, v in visits.values() if order[at : at + len(members)] == members]
    return followed or [visit for _, visit in visits.values()]


def _flattened_if_left_so(operator: Any, states: Tensor) -> Tensor:
    """A slice that starts with `nn.Flatten` may return flat states, and takes those too."""
    output, flat = _attempt(operator, states.clone()), states.flatten(1)
    return flat if getattr(output, "shape", None) == flat.shape else states


def _attempt(operator: Any, states: Tensor) -> Any:
    """What the operator returns, or None if it does not take these states."""
    with isolated(operator) as sandbox, suppress(EocError), blaming_model("The operator failed"):
        return sandbox.run(sandbox.model, states)
    return None


def _undriven(f: Callable[..., Any], states: Any, batch: Inputs) -> Loop:
    """Put the batch first, and keep padded places at zero so that they add to no exponent."""
    if not isinstance(states, Tensor):
        return Loop(f, states)
    real = batch.real_places(states)
    axis = int(states.ndim == 3 and len(states) != batch.samples == states.shape[1])
    if real is None and axis == 0:
        return Loop(f, states)

    def as_orbits(signal: Tensor) -> Tensor:
        return (signal if real is None else signal * real).movedim(axis, 0)

    shares = real_shares(real if real is None else real.movedim(axis, 0), as_orbits(states))
    return Loop(lambda x: as_orbits(f(x.movedim(0, axis))), as_orbits(states), None, shares)


def _recurrent_layer(layer: nn.RNNBase, arguments: Arguments, batch: Inputs) -> Loop:
    sequence, *rest = arguments.values()
    start = rest[0] if rest else None
    if isinstance(sequence, PackedSequence):
        padded, lengths = pad_packed_sequence(sequence)
        drive = padded[: int(lengths.min())]
    elif sequence.ndim == 2:
        raise EocError("The recurrent layer got one sequence with no batch axis. Pass a batch.")
    else:
        drive = _unpadded(sequence.transpose(0, int(layer.batch_first)), batch)
    if start is None:
        cell = drive.new_zeros(layer.num_layers, drive.shape[1], layer.hidden_size)
        hidden = cell[..., : layer.proj_size or None]
        start = (hidden, cell) if isinstance(layer, nn.LSTM) else hidden
    return Loop(layer, start, drive)


def _unpadded(drive: Tensor, batch: Inputs) -> Tensor:
    """The times at which no sequence is padded."""
    for padding in batch.paddings:
        if padding.real.shape[1] == len(drive):
            return drive[padding.real.all(0).to(drive.device)]
    return drive


def _with_side_arguments(module: nn.Module, visits: list[_Visit], batch: Inputs) -> Loop:
    """Hold the module's other arguments fixed. One that changes from call to call is its drive."""
    state_at = _fed_back(visits)
    if state_at is None:
        visits = visits[:1]
        state_at = next(key for key, value in visits[0].copies.items() if tensors_in(value))
    # A cell's first call may leave the state out.
    calls = [visit.copies for visit in visits if tensors_in(visit.copies.get(state_at))]
    first, start = calls[0], calls[0][state_at]
    if list(first) == [0] and isinstance(visits[0].output, Tensor):
        return _undriven(module, start, batch)
    changing = [key for key in first if key != state_at and _changes(key, calls)]
    if len(changing) > 1 or not all(isinstance(first[key], Tensor) for key in changing):
        raise EocError(
            "Beside its state, the operator takes several tensors that change from call to call. "
            "Pass a function of the state alone, with its starts as states=."
        )

    def f(*values: Any) -> Any:
        given = map_tensors(torch.clone, first)
        given.update(zip([*changing, state_at], values, strict=True))
        args = [value for key, value in given.items() if isinstance(key, int)]
        output = module(*args, **{k: value for k, value in given.items() if isinstance(k, str)})
        return tensors_in(output)[0] if isinstance(start, Tensor) else output

    if not changing:
        return _undriven(f, start, batch)
    drive = torch.stack([call[changing[0]] for call in calls])
    return Loop(f, start, _unpadded(drive, batch))


def _fed_back(visits: list[_Visit]) -> int | str | None:
    """The argument in which the second call gets the first call's output, if there is one."""
    if len(visits) < 2:
        return None
    returned = {id(tensor) for tensor in tensors_in(visits[0].output)}
    given = visits[1].given
    return next((key for key in given if returned & set(map(id, tensors_in(given[key])))), None)


def _changes(key: int | str, calls: list[Arguments]) -> bool:
    first = tensors_in(calls[0][key])
    return any(
        not torch.equal(one, other)
        for call in calls[1:]
        for one, other in zip(first, tensors_in(call.get(key)), strict=False)
    )
