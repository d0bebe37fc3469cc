"""Build the model that MODEL names."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from eoc.cli.loading import hub
from eoc.cli.loading.weights import load_weights
from eoc.cli.options import parse_settings
from eoc.cli.source import Source
from eoc.core.errors import EocError, require_device
from eoc.core.factories import blaming_user, load_factory
from eoc.core.signatures import signature
from eoc.probe.isolation import unwrap

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".onnx")


def build_model(source: Source, *, or_function: bool = False) -> Any:
    """The module, with its weights, on its device. With `or_function`, any callable will do."""
    device = require_device(source.device)
    settings = parse_settings("--arg", source.arguments)
    # A factory draws from the global generators, and this process is ours to seed.
    torch.manual_seed(source.seed)
    random.seed(source.seed)
    np.random.seed(source.seed)  # noqa: NPY002
    if source.model.startswith("hf:"):
        model = hub.load_model(source.model.removeprefix("hf:"), settings, source.untrained)
    elif source.untrained:
        raise EocError("--untrained is for hf: models. A factory's model is as it builds it.")
    else:
        model = unwrap(_from_factory(source.model, settings, or_function))
    if not isinstance(model, nn.Module):
        if not (or_function and callable(model)):
            raise EocError(
                f"{source.model} returned {type(model).__name__}, not a torch.nn.Module. "
                "Make it return the model."
            )
        if source.weights:
            raise EocError(f"{source.model} gives a plain function. Leave --weights out.")
        return model
    if source.weights:
        load_weights(model, source.weights)
    with blaming_user(f"Moving the model to {device}"):
        return model.to(device)


def _from_factory(spec: str, settings: dict[str, Any], or_function: bool) -> Any:
    if Path(spec).suffix.lower() in _CHECKPOINTS and ".py:" not in spec:
        raise EocError(
            f"{spec} holds weights, and MODEL is the code that builds the network. "
            f"Write model.py:make_model --weights {spec}."
        )
    if ":" not in spec and "/" in spec and not spec.endswith(".py"):
        raise EocError(
            f"'{spec}' is not a model. Write hf:{spec} for one of Hugging Face's, "
            "or FILE.py:FUNCTION for your own."
        )
    factory = load_factory(spec)
    if isinstance(factory, nn.Module):
        if settings:
            raise EocError(f"{spec} is a model that is already built. Leave --arg out.")
        return factory
    needed = _unfilled(factory, settings)
    if needed and or_function and not settings and not isinstance(factory, type):
        return factory
    if needed:
        example = " ".join(f"--arg {name}=VALUE" for name in needed)
        raise EocError(f"{spec} needs arguments. Add {example}.")
    with blaming_user(f"Calling {spec}"):
        return factory(**settings)


def _unfilled(factory: Any, settings: dict[str, Any]) -> list[str]:
    try:
        parameters = signature(factory).parameters.values()
    except ValueError:  # Built-in functions may have no signature.
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and parameter.name not in settings
    ]
