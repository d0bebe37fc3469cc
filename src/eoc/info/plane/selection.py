"""Which module calls the plane measures."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from eoc.core.errors import EocError
from eoc.probe.hooks import Call, named_layers


def selector(model: nn.Module, layers: Any, with_output: bool) -> Callable[[Call], bool]:
    """By default, the calls that make no other call, and the model's own if `with_output`."""
    if layers is None:
        return lambda call: call.is_leaf or (with_output and call.parent is None)
    names = named_layers(model)
    is_several = isinstance(layers, Iterable) and not isinstance(layers, str)
    choices = list(layers) if is_several and layers not in list(names) else [layers]
    if not choices:
        raise EocError("layers is empty. Name at least one layer, or leave it out.")
    chosen = {name for choice in choices for name in _matches(choice, names)}
    return lambda call: call.name in chosen


def _matches(choice: Any, names: dict[nn.Module, str]) -> list[str]:
    hint = "Pass names from model.named_modules(), patterns, modules of the model or their classes."
    found = []
    if isinstance(choice, str):
        found = [name for name in names.values() if name == choice] or [
            name for name in names.values() if name and fnmatchcase(name, choice)
        ]
        if nearest := get_close_matches(choice, list(names.values()), n=1):
            hint = f"Did you mean {nearest[0]!r}?"
    elif isinstance(choice, type):
        found = [name for module, name in names.items() if isinstance(module, choice)]
    elif isinstance(choice, nn.Module) and choice in names:
        found = [names[choice]]
    if not found:
        raise EocError(f"No layer of the model matches {choice!r:.60}. {hint}")
    return found
