"""How each kind of layer starts. A rule sets the parameters of one `Layer`.

Each module here has a `RULES` of its own, from the names of torch's operations to its functions.
"""

from collections.abc import Callable
from importlib import import_module

from eoc.initialize.layer import Layer

_MODULES = (
    "affine",
    "attention",
    "embedding",
    "entrywise",
    "normalisation",
    "recurrent",
    "unknown",
)

RULES: dict[str, Callable[[Layer], None]] = {
    op: rule for name in _MODULES for op, rule in import_module(f"{__name__}.{name}").RULES.items()
}
