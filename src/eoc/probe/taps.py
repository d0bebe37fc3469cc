"""A callback on every call of a model's modules."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.nn.utils.parametrize import ParametrizationList

from eoc.probe.transforms import in_transform


@dataclass(eq=False, slots=True)
class Call:
    """One call of one module.

    Attributes:
        name: the module's qualified name; "" for the model itself.
        repeat: how often this module was called before, in the same pass.
        parent: the call during which this one was made.
        is_leaf: whether it called no other module. Final once the call has returned.
    """

    name: str
    module: nn.Module
    repeat: int
    parent: Call | None
    is_leaf: bool = True


def named_layers(model: nn.Module) -> dict[nn.Module, str]:
    """The modules that can be tapped, by name. Parametrisations compute weights, not signals."""
    names: dict[nn.Module, str] = {}

    def visit(module: nn.Module, name: str) -> None:
        if module in names or isinstance(module, ParametrizationList):
            return
        names[module] = name
        for key, child in module._modules.items():
            if child is not None:
                visit(child, f"{name}.{key}" if name else key)

    visit(model, "")
    return names


@contextmanager
def tapped(
    model: nn.Module,
    on_return: Callable[[Call, Any], Any],
    on_entry: Callable[[Call, tuple[Any, ...], dict[str, Any]], None] | None = None,
) -> Iterator[None]:
    """Call `on_return(call, output)` as each module returns, and `on_entry` as it is entered.

    Use it on a sandbox's model. A later in-place operation may overwrite `output`, so reduce or
    copy it at once. A value other than None that `on_return` gives replaces the output. Calls
    inside a `torch.func` transform are not reported.
    """
    names = named_layers(model)
    open_calls: list[Call] = []
    counts: Counter[nn.Module] = Counter()

    def tap(module: nn.Module, name: str) -> Callable[..., Any]:
        run = module._call_impl

        def call_and_report(*args: Any, **kwargs: Any) -> Any:
            if open_calls and in_transform():
                return run(*args, **kwargs)
            parent = open_calls[-1] if open_calls else None
            if parent is None:
                counts.clear()
            else:
                parent.is_leaf = False
            call = Call(name, module, counts[module], parent)
            counts[module] += 1
            open_calls.append(call)
            try:
                if on_entry is not None:
                    on_entry(call, args, kwargs)
                output = run(*args, **kwargs)
                replacement = on_return(call, output)
            except Exception as error:
                if name and not hasattr(error, "eoc_module"):
                    error.eoc_module = name  # type: ignore[attr-defined]
                raise
            finally:
                open_calls.pop()
            return output if replacement is None else replacement

        return call_and_report

    # `Module.compile` uses this slot too. It wraps the user's own hooks, and costs far less.
    try:
        for module, name in names.items():
            vars(module)["_compiled_call_impl"] = tap(module, name)
        yield
    finally:
        for module in names:
            vars(module).pop("_compiled_call_impl", None)
