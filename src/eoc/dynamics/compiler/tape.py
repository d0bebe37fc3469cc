"""Record one call of a function as a list of pure tensor operations.

Recording happens below autograd, so `detach`, `no_grad` and a custom `backward` hide nothing: the
tape is what the function computes. Whatever does not depend on the inputs becomes a constant.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.fx.operator_schemas import get_signature_for_torch_op
from torch.overrides import TorchFunctionMode

from eoc.probe.internals import DispatchMode, decomposed
from eoc.probe.nested import map_tensors, tensors_in

aten = torch.ops.aten
# Given an operator, the function to record in its place, or None.
Rewrite = Callable[[Any], Callable[..., Any] | None]
# How torch refuses arguments that an operation does not take, or a derivative that it lacks.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError)

_recording = ContextVar("recording", default=False)

# These hand a tensor's numbers to Python without passing the dispatcher.
_READERS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.data_ptr, Tensor.__dlpack__)


class Untraceable(Exception):
    """The function does something that a tape cannot repeat, such as branch on its input."""


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor that depends on the inputs."""

    index: int
    shape: torch.Size
    dtype: torch.dtype


@dataclass(frozen=True)
class Step:
    """`outputs = op(*args, **kwargs)`. Arguments are constants, slots or lists of the two."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: tuple[Slot, ...]

    @property
    def name(self) -> str:
        return self.op.__name__.partition(".")[0]

    @property
    def reads(self) -> list[Slot]:
        found: list[Slot] = []
        map_tensors(found.append, self.args, Slot)
        return found


@dataclass(frozen=True)
class Tape:
    inputs: list[Slot]
    steps: list[Step]
    outputs: list[Slot | Tensor]


def take(base: Tensor, places: Tensor) -> Tensor:
    """A view of memory that was written through another view."""
    return base.reshape(-1)[places]


def put(base: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """`base` after a write through a view."""
    return base.reshape(-1).index_copy(0, places.reshape(-1), values.reshape(-1)).view(base.shape)


def cast(value: Tensor, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """What an in-place operation leaves in a tensor of this shape and type."""
    return value.to(dtype).expand(shape)


class _Memory:
    """A storage whose content depends on the inputs. `content` is laid out like its first view."""

    def __init__(self, first: Tensor, content: Slot | Tensor) -> None:
        self.geometry = _geometry(first)
        self.content = content
        self.writes = 0

    def places(self, view: Tensor) -> Tensor:
        """Where each element of `view` lies in `content`."""
        shape = self.geometry[0]
        cells = torch.zeros(_capacity(view), dtype=torch.long, device=view.device)
        cells.as_strided(*self.geometry).copy_(
            torch.arange(shape.numel(), device=view.device).view(shape)
        )
        return cells.as_strided(*_geometry(view)).clone()


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _storage(tensor: Tensor) -> UntypedStorage | None:
    return tensor.untyped_storage() if tensor.layout == torch.strided else None


@functools.cache
def _defaults(op: Any) -> list[Any]:
    """The default of each positional argument. The dispatcher leaves the last ones out."""
    signatures: Any = get_signature_for_torch_op(op)
    return [p.default for p in signatures[0].parameters.values() if p.kind is not p.KEYWORD_ONLY]


class _Recorder(DispatchMode):
    def __init__(self, rewrite: Rewrite) -> None:
        super().__init__()
        self.rewrite = rewrite
        self.steps: list[Step] = []
        self.slots = 0
        self.obstacle: str | None = None
        self.memories: dict[UntypedStorage | None, _Memory] = {}
        self.views: dict[int, tuple[Slot | Tensor, int]] = {}
        self.kept: list[Tensor] = []  # So that no id is used twice.

    def depends(self, tensor: Tensor) -> bool:
        return _storage(tensor) in self.memories

    def new_slot(self, like: Tensor) -> Slot:
        self.slots += 1
        return Slot(self.slots - 1, like.shape, like.dtype)

    def bind(self, tensor: Tensor, slot: Slot) -> Slot:
        if _storage(tensor) is None:
            raise Untraceable("it makes a sparse or opaque tensor")
        memory = self.memories.setdefault(_storage(tensor), _Memory(tensor, slot))
        self.views[id(tensor)] = slot, memory.writes
        self.kept.append(tensor)
        return slot

    def emit(self, op: Any, args: Any, kwargs: dict[str, Any], like: Tensor) -> Slot:
        self.steps.append(Step(op, tuple(args), kwargs, (self.new_slot(like),)))
        return self.steps[-1].outputs[0]

    def read(self, tensor: Tensor) -> Slot | Tensor:
        memory = self.memories.get(_storage(tensor))
        if memory is None:
            return tensor.detach()
        slot, writes = self.views.get(id(tensor), (tensor, -1))
        if writes == memory.writes:
            return slot
        if _geometry(tensor) == memory.geometry:
            return memory.content
        return self.bind(
            tensor, self.emit(take, (memory.content, memory.places(tensor)), {}, tensor)
        )

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.obstacle or not any(map(self.depends, tensors_in((args, kwargs)))):
            return op(*args, **kwargs)
        rewritten = self.rewrite(op) or functools.partial(decomposed, op)
        with self:
            result = rewritten(*args, **kwargs)
        if result is not NotImplemented:
            return result
        try:
            return self._record(op, args, kwargs)
        except Untraceable as obstacle:  # Not raised here, where the user's code could catch it.
            self.obstacle = str(obstacle)
            return op(*args, **kwargs)

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        target = kwargs.get("out", kwargs.get("grad_input"))
        if op.namespace != "aten" or (
            target is None and any(map(self.depends, tensors_in(kwargs)))
        ):
            raise Untraceable(f"it calls {op}")
        if target is not None:
            rest = {key: value for key, value in kwargs.items() if value is not target}
            with self:
                return target.copy_(op.overloadpacket(*args, **rest))
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}:
            masks = [t for t in tensors_in(args[1:]) if t.dtype == torch.bool and self.depends(t)]
            if op is not aten.index.Tensor or masks:
                raise Untraceable("it reads the state's values in Python")
        if torch.Tag.inplace_view in op.tags or op is aten.as_strided.default:
            result = op(*args, **kwargs)
            self.views.pop(id(result), None)  # `read` will find it by its strides.
            return result
        recorded = (*map_tensors(self.read, tuple(args)), *_defaults(op)[len(args) :])
        if torch.Tag.out in op.tags:
            raise Untraceable(f"it calls {op}")
        if torch.Tag.inplace in op.tags:
            self._write(op, recorded, kwargs, args[0])
            return op(*args, **kwargs)
        result = op(*args, **kwargs)
        outputs = tuple(self.bind(tensor, self.new_slot(tensor)) for tensor in tensors_in(result))
        self.steps.append(Step(op, recorded, kwargs, outputs))
        return result

    def _write(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], target: Any) -> None:
        name, _, overload = op.__name__.partition(".")
        pure = getattr(getattr(aten, name[:-1], None), overload, None)
        if not name.endswith("_") or pure is None or not isinstance(target, Tensor):
            raise Untraceable(f"it calls {op}")
        if not self.depends(target):  # Keep what it held before the write.
            whole = target.detach().as_strided((_capacity(target),), (1,), 0)
            self.memories[_storage(target)] = _Memory(whole, whole.clone())
            args = (target.detach().clone(), *args[1:])
        slot = args[1] if op is aten.copy_.default else self.emit(pure, args, kwargs, target)
        slot = self.emit(cast, (slot, target.shape, target.dtype), {}, target)
        memory = self.memories[_storage(target)]
        if _geometry(target) == memory.geometry:
            memory.content = slot
        else:
            written = (memory.content, memory.places(target), slot)
            memory.content = self.emit(put, written, {}, memory.content)  # type: ignore[arg-type]
        memory.writes += 1
        self.bind(target, slot)


class _ReadWatch(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        builds = func in (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
        lists = [arg for arg in args if isinstance(arg, list | tuple)] if builds else []
        if any(map(self.recorder.depends, tensors_in(args if func in _READERS else lists))):
            self.recorder.obstacle = "it reads the state's values in Python"
        return func(*args, **(kwargs or {}))


def is_recording() -> bool:
    """Whether a tape is being made, which takes only torch's plain operations."""
    return _recording.get()


def record(
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    rewrite: Rewrite = lambda op: None,
) -> Tape:
    """Record `function(*inputs)`, or raise `Untraceable`."""
    recorder = _Recorder(rewrite)
    inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
    slots = [recorder.bind(tensor, recorder.new_slot(tensor)) for tensor in inputs]
    with _recording.set(True), _ReadWatch(recorder), recorder:
        result = function(*inputs)
    if recorder.obstacle:
        raise Untraceable(recorder.obstacle)
    outputs = [recorder.read(tensor) for tensor in tensors_in(result)]
    needed, steps = {slot for slot in outputs if isinstance(slot, Slot)}, []
    for step in reversed(recorder.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(step.reads)
            steps.append(step)
    return Tape(slots, steps[::-1], outputs)
