"""A callback on every call of a model's modules."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.nn.utils.parametrize import ParametrizationList

from eoc.probe.isolation import Sandbox, unwrap
from eoc.probe.nested import tensors_in
from eoc.probe.operations import Args, Kwargs, is_transformed, unobserved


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
    """The modules that can be hooked, by name. Parametrisations compute weights, not signals."""
    names: dict[nn.Module, str] = {}

    def visit(module: nn.Module, name: str) -> None:
        if module not in names and not isinstance(module, ParametrizationList):
            names[module] = name
            for key, child in module.named_children():
                visit(unwrap(child), f"{name}.{key}" if name else key)

    visit(model, "")
    return names


@contextmanager
def hooked(
    sandbox: Sandbox,
    on_return: Callable[[Call, Any], Any],
    on_entry: Callable[[Call, Args, Kwargs], None] | None = None,
) -> Iterator[None]:
    """Call `on_return(call, output)` as each module returns, and `on_entry` as it is entered.

    A later in-place operation may overwrite `output`, so reduce or copy it at once. A value other
    than None that `on_return` gives replaces the output. Calls inside a `torch.func` transform
    are not reported.
    """
    names = named_layers(sandbox.model)
    counts: Counter[nn.Module] = Counter()
    running: list[tuple[nn.Module, Call | None]] = []

    @unobserved
    def enter(module: nn.Module, args: Args, kwargs: Kwargs) -> None:
        parent = running[-1][1] if running else None
        if (running and parent is None) or any(map(is_transformed, tensors_in((args, kwargs)))):
            return running.append((module, None))
        if parent is None:
            counts.clear()
        else:
            parent.is_leaf = False
        call = Call(names[module], module, counts[module], parent)
        counts[module] += 1
        running.append((module, call))
        sandbox.place = call.name
        return on_entry(call, args, kwargs) if on_entry else None

    @unobserved
    def leave(module: nn.Module, _args: Args, output: Any) -> Any:
        while (entry := running.pop())[0] is not module:
            pass  # The model caught an exception from a submodule.
        if (call := entry[1]) is None:
            return None
        sandbox.place = call.parent.name if call.parent else ""
        return on_return(call, output)

    with ExitStack() as stack:
        for module in names:
            stack.push(module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True))
            stack.push(module.register_forward_hook(leave))
        yield
