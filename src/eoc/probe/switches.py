"""Torch's global switches and random state: set for a measurement, then put back."""

import random
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import CheckpointFunction

_ABSENT = object()
# Torch's warnings about our own ways of measuring, on which a user cannot act.
_OWN_WARNINGS = "|".join(
    (
        r"Using `torch.compile\(module\)` when there are global hooks",
        r"`torch.jit.script`",  # Forward mode's rules use it as they first load.
        r"There is a performance drop because we have not yet implemented the batching rule",
        r"RNN module weights are not part of single contiguous",
    )
)


@contextmanager
def replaced(owner: type, name: str, value: Any) -> Iterator[None]:
    """Give a class another attribute for a while."""
    before = vars(owner).get(name, _ABSENT)
    try:
        setattr(owner, name, value)
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


@contextmanager
def measuring_switches(devices: Iterable[torch.device]) -> Iterator[None]:
    """Eager, differentiable, full-precision execution, whatever the caller had set."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        for kind in ("cpu", "cuda", *(device.type for device in devices)):
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", _OWN_WARNINGS)
        _forbid_reduced_precision(stack)
        # The fused transformer path skips submodules and has no derivative.
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        # Nothing can be compiled unless this is loaded, and loading it takes a second.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Reentrant checkpointing hides its body from autograd, so run the body directly.
        stack.enter_context(replaced(CheckpointFunction, "apply", staticmethod(_run_directly)))
        yield


def _run_directly(function: Any, _preserve_rng_state: bool, *args: Any) -> Any:
    return function(*args)


def _forbid_reduced_precision(stack: ExitStack) -> None:
    backends: Any = torch.backends
    cuda, cudnn, mkldnn = backends.cuda, backends.cudnn, backends.mkldnn
    # Torch's older getters, which `cudnn.flags` calls, raise if only the newer setters were used.
    # So go through the older setters, unless the caller has already left them behind.
    with suppress(RuntimeError):
        if (matmul := torch.get_float32_matmul_precision()) != "highest":
            for owner in (cuda.matmul, mkldnn.matmul):
                stack.callback(_restore_precision, owner, owner.fp32_precision)
            stack.callback(torch.set_float32_matmul_precision, matmul)
            torch.set_float32_matmul_precision("highest")
    with suppress(RuntimeError):
        kept = ("enabled", "benchmark", "benchmark_limit", "deterministic", "depthwise_kernel")
        flags = {name: getattr(cudnn, name) for name in kept}
        if cudnn.allow_tf32:
            stack.enter_context(cudnn.flags(**flags, allow_tf32=False, fp32_precision="ieee"))
    for owner in (cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
        if owner.fp32_precision in ("tf32", "bf16"):
            stack.callback(_restore_precision, owner, owner.fp32_precision)
            owner.fp32_precision = "ieee"


def _restore_precision(owner: Any, precision: str) -> None:
    owner.fp32_precision = "none"  # What was inherited stays so.
    if owner.fp32_precision != precision:
        owner.fp32_precision = precision


@contextmanager
def seeded_globals(seed: int, devices: Iterable[torch.device]) -> Iterator[None]:
    """Let a model that draws random numbers repeat itself, and not advance the user's streams."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        generators = [torch.default_generator]
        for device in devices:
            if device.type == "cuda":
                index = torch.cuda.current_device() if device.index is None else device.index
                generators.append(torch.cuda.default_generators[index])
            elif device.type == "mps":
                stack.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
                torch.mps.manual_seed(seed)
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield
