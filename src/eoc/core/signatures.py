"""Read the parameters of a user's function."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations stay text: they may name what was imported only for type checking."""
    return inspect.signature(function, annotation_format=Format.STRING)
