"""See, and stand in for, every tensor operation that a model performs."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

lazy from eoc.probe.isolation import Sandbox

type Args = tuple[Any, ...]
type Kwargs = dict[str, Any]
type Function = Callable[..., Any]

FOREIGN = "foreign operator"
ATTENTION = "multi_head_attention_forward"
CONVOLUTIONS = frozenset(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))
DENSE = frozenset({"linear", "addmm", "matmul", "mm"})
PRODUCTS = DENSE | {"bmm", "einsum", "bilinear"}
POOLS = frozenset(
    f"{kind}{op}_pool{n}d" for kind in ("", "adaptive_") for op in ("avg", "max") for n in (1, 2, 3)
)
EMBEDDINGS = frozenset({"embedding", "embedding_bag"})
NORMS = frozenset({"batch_norm", "instance_norm", "layer_norm", "group_norm", "rms_norm"})
RECURRENCES = frozenset(
    kind + cell for kind in ("rnn_tanh", "rnn_relu", "lstm", "gru") for cell in ("", "_cell")
)
CASTS = frozenset({"to", "type", "type_as", "float", "double", "half", "bfloat16"})
RECTIFIERS = frozenset({"relu", "relu6", "gelu", "silu", "mish", "hardswish", "softplus"})
ACTIVATIONS = RECTIFIERS | {"leaky_relu", "prelu", "elu", "celu", "selu", "tanh", "hardtanh"}
ACTIVATIONS |= {"softsign", "erf", "sigmoid", "hardsigmoid"}

# They ask about a tensor and not its values, and are too frequent to follow.
_QUERIES = frozenset({"shape", "size", "dim", "ndim", "numel", "dtype", "device", "len", "stride"})
_SPELLINGS = {"radd": "add", "rmul": "mul", "truediv": "div", "rmatmul": "matmul"}
_SPELLINGS |= {"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_"}
_SPELLINGS |= {"setitem": "setitem_"}
_ANY_TENSOR = (torch.empty(0, device="cpu"),)


def argument(args: Args, kwargs: Kwargs, position: int, name: str, default: Any = None) -> Any:
    """An operation's argument, however it was passed."""
    return args[position] if position < len(args) else kwargs.get(name, default)


def with_argument(
    args: Args, kwargs: Kwargs, position: int, name: str, value: Any
) -> tuple[Args, Kwargs]:
    """The arguments, with one of them set to `value`."""
    if position < len(args):
        return (*args[:position], value, *args[position + 1 :]), kwargs
    return args, {**kwargs, name: value}


def weight_position(op: str, function: Function) -> int:
    """Where a norm or an embedding takes its weight. `functional` reorders torch's arguments."""
    functional = isinstance(function, FunctionType)
    if op in EMBEDDINGS:
        return int(functional)
    return (3 if functional else 1) if op in ("batch_norm", "instance_norm") else 2


def is_transformed(tensor: Tensor) -> bool:
    """Whether it is a wrapper made by `vmap`, `grad` or another `torch.func` transform."""
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def unobserved[F: Function](function: F) -> F:
    """Keep our own tensor work, done in the middle of a model's pass, from being intercepted."""

    def call(*args: Any) -> Any:
        if has_torch_function(_ANY_TENSOR):  # Each mode steps aside as it passes the call on.
            return handle_torch_function(call, _ANY_TENSOR, *args)
        return function(*args)

    call.__name__ = "unobserved"
    return call  # type: ignore[return-value]


def _name_of(function: Any) -> str:
    """In-place forms end in an underscore. `aten.linear.default`, from an export, is "linear"."""
    name = getattr(function, "__name__", "operation").partition(".")[0]
    if hasattr(function, "overloads") or hasattr(function, "overloadpacket"):
        return name if str(function).startswith("aten.") else FOREIGN
    if name in ("__get__", "__set__"):
        name = "set_" * (name == "__set__") + getattr(function.__self__, "__name__", "attribute")
    return _SPELLINGS.get(name.strip("_"), name.strip("_")) if name.startswith("__") else name


class Interception(TorchFunctionMode):
    """Routes each operation of this thread through `handler(name, function, args, kwargs)`."""

    def __init__(
        self, handler: Callable[[str, Function, Args, Kwargs], Any], sandbox: Sandbox
    ) -> None:
        self._handler, self._sandbox = handler, sandbox
        self._names: dict[Any, str] = {}

    def __enter__(self) -> Self:
        # `flex_attention` compiles itself, after which only the dispatcher sees it.
        self._sandbox.on_higher_order = unobserved(self._handle)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        self._sandbox.on_higher_order = None
        super().__exit__(*error)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        return self._handle(func, args, kwargs or {})

    def _handle(self, function: Function, args: Args, kwargs: Kwargs) -> Any:
        name = self._names.get(function) or self._names.setdefault(function, _name_of(function))
        if name in _QUERIES or name == "unobserved":
            return function(*args, **kwargs)
        sandbox = self._sandbox
        waiting, sandbox.on_higher_order = sandbox.on_higher_order, None  # Not twice for one call.
        try:
            return self._handler(name + "_" * bool(kwargs.get("inplace")), function, args, kwargs)
        finally:
            sandbox.on_higher_order = waiting
