"""Send a seeded random cotangent back through a model, and see what reaches each module call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import _engine_run_backward

from eoc.probe.inputs import Inputs
from eoc.probe.isolation import blaming_model
from eoc.probe.nested import map_tensors, tensors_in
from eoc.probe.taps import Call, tapped


def main_tensor(value: Any) -> Tensor | None:
    """The tensor that stands for a module's input or output: its first floating one."""
    if isinstance(value, Tensor):
        return value if value.is_floating_point() and value.numel() else None
    found = [tensor for tensor in tensors_in(value) if main_tensor(tensor) is not None]
    return next((tensor for tensor in found if tensor.ndim), found[0] if found else None)


def random_like(tensor: Tensor, inputs: Inputs, generator: torch.Generator) -> Tensor:
    """Standard normal noise, and zero at padded places."""
    noise = torch.randn(
        tensor.shape, generator=generator, dtype=tensor.dtype, device=generator.device
    ).to(tensor.device)
    real = inputs.real_places(tensor)
    return noise if real is None else noise.mul_(real)


def pulled_back(
    ends: list[Tensor], starts: list[Tensor], cotangents: list[Tensor], keep_graph: bool = False
) -> tuple[Tensor, ...]:
    """`torch.autograd.grad`, without the check of shapes for which it takes 0.3 s to load SymPy."""
    return _engine_run_backward(
        tuple(ends), tuple(cotangents), keep_graph, False, tuple(starts), True, False
    )


def send_back(
    model: nn.Module,
    inputs: Inputs,
    ends: list[int],
    generator: torch.Generator,
    on_gradient: Callable[[str, int, Tensor], None],
) -> None:
    """Call `on_gradient(name, repeat, gradient)` for each module output that a gradient reaches.

    `ends` says which tensors of the model's output get a cotangent, by their place among them.
    """
    starts: list[Tensor] = []
    has_returned = False

    def report(call: Call, gradient: Tensor | None) -> None:
        # Until then any gradient is the model's own, as of an energy.
        if has_returned and gradient is not None:
            on_gradient(call.name, call.repeat, gradient)

    def start_at(tensor: Tensor) -> Tensor:
        if tensor.requires_grad or not tensor.is_floating_point():
            return tensor.clone()
        starts.append(tensor.detach().requires_grad_())
        return starts[-1].clone()  # Autograd refuses in-place work on a leaf.

    def watch(call: Call, output: Any) -> Any:
        tensor = main_tensor(output)
        if tensor is None or not torch.is_grad_enabled():
            return None
        replacement = None
        if not tensor.requires_grad:
            # An embedding, or a layer behind a detach: in training its own weights start a graph.
            if not _has_own_weights(call.module):
                return None
            plain, tensor = tensor, start_at(tensor)
            replacement = map_tensors(lambda item: tensor if item is plain else item, output)
        # In-place work on a view drops the view's hooks, but not those of its base.
        base = tensor._base
        if base is not None and base.requires_grad and base.numel() == tensor.numel():
            tensor = base
        tensor.register_hook(partial(report, call))
        return replacement

    fed = inputs.mapped(start_at)
    with tapped(model, watch):
        outputs = tensors_in(fed.feed(model))
    has_returned = True
    live = [outputs[place] for place in ends if outputs[place].requires_grad]
    del outputs
    if live and starts:
        cotangents = [random_like(tensor, inputs, generator) for tensor in live]
        with blaming_model(
            "The model's backward pass failed in eval mode. If it keeps a cache there, turn that "
            "off, as by use_cache=False"
        ):
            pulled_back(live, starts, cotangents)


def _has_own_weights(module: nn.Module) -> bool:
    return next(module.parameters(recurse=False), None) is not None
