"""See, and stand in for, every tensor operation that a model performs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode

from eoc.probe.bound_functions import watching_forwards
from eoc.probe.switches import replaced

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Handler = Callable[[str, Callable[..., Any], Args, Kwargs], Any]

CUSTOM = "custom function"
CONVOLUTIONS = frozenset(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))
PRODUCTS = frozenset({"linear", "addmm", "matmul", "mm", "bmm", "einsum", "bilinear"})
POOLS = frozenset(
    f"{kind}{op}_pool{n}d" for kind in ("", "adaptive_") for op in ("avg", "max") for n in (1, 2, 3)
)
EMBEDDINGS = frozenset({"embedding", "embedding_bag"})
NORMS = frozenset({"batch_norm", "instance_norm", "layer_norm", "group_norm", "rms_norm"})
RECURRENCES = frozenset(
    kind + cell for kind in ("rnn_tanh", "rnn_relu", "lstm", "gru") for cell in ("", "_cell")
)
ATTENTION = "multi_head_attention_forward"

# A context in which our own tensor work, done in the middle of a model's pass, is not intercepted.
unobserved = torch._C.DisableTorchFunction

_QUERIES = frozenset(
    [
        "shape",
        "size",
        "dim",
        "ndim",
        "numel",
        "dtype",
        "device",
        "len",
        "stride",
        "layout",
        "requires_grad",
        "is_cuda",
        "is_nested",
        "is_floating_point",
        "is_contiguous",
        "is_meta",
        "is_complex",
        "grad_fn",
        "item",
        "bool",
        "hash",
        "repr",
    ]
)
_SPELLINGS = {"radd": "add", "rmul": "mul", "truediv": "div", "rmatmul": "matmul"}
_IN_PLACE_OPERATORS = {"iadd": "add_", "isub": "sub_", "imul": "mul_", "itruediv": "div_"}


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


def _is_foreign(function: Any) -> bool:
    """Whether it is another library's operator, such as a fused kernel, that returns its result."""
    if isinstance(function, OpOverloadPacket):
        return all(_is_foreign(getattr(function, name)) for name in function.overloads())
    if not isinstance(function, OpOverload):
        return False
    return (
        function.namespace not in ("aten", "prim", "profiler") and not function._schema.is_mutable
    )


def _name_of(function: Any) -> str:
    if _is_foreign(function):
        return CUSTOM
    name = getattr(function, "__name__", "operation")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "attribute")
    if name.startswith("__"):
        name = name.strip("_")
    return _IN_PLACE_OPERATORS.get(name) or _SPELLINGS.get(name, name)


class _Interception(TorchFunctionMode):
    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.names: dict[Any, str] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        name = self.names.get(func)
        if name is None:
            name = self.names[func] = _name_of(func)
        if name in _QUERIES:
            return func(*args, **(kwargs or {}))
        return self.handler(name, func, args, kwargs or {})


@contextmanager
def intercepted(handler: Handler) -> Iterator[None]:
    """Route each operation through `handler(name, function, args, kwargs)`, which performs it.

    In-place methods have a name that ends in an underscore. A `torch.autograd.Function` and
    another library's operator each count as one operation, named `CUSTOM`.
    """
    native, recast = vars(torch.autograd.Function)["apply"], torch.Tensor.as_subclass

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return whole(native.__get__(None, cls), args, kwargs)

    def as_subclass(*args: Any) -> Any:
        return whole(recast, args, {}, "as_subclass")

    def whole(function: Callable[..., Any], args: Args, kwargs: Kwargs, name: str = CUSTOM) -> Any:
        if not torch._C._is_torch_function_mode_enabled():
            return function(*args, **kwargs)
        with unobserved():
            return handler(name, function, args, kwargs)

    with (
        replaced(torch.autograd.Function, "apply", classmethod(apply)),
        watching_forwards(whole),
        replaced(torch.Tensor, "as_subclass", as_subclass),
        _Interception(handler),
    ):
        yield
