"""Call a user's activation, whatever its form, on float64 arrays and without changing it."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from eoc.core.errors import EocError

Function = Callable[[torch.Tensor], torch.Tensor]


class _InFloat64(TorchFunctionMode):
    """Run every operation on the CPU in float64, on copies of any tensors that are not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16):
            func = torch.Tensor.double
        keywords = {key: _widen(value) for key, value in (kwargs or {}).items()}
        result = func(*_widen(args), **keywords)
        # New tensors too: a later write into one must not land in a temporary copy.
        return _widen(result) if isinstance(result, torch.Tensor) else result


def _widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        value = value.to("cpu", torch.float64 if value.is_floating_point() else value.dtype)
        return value.clone() if value.is_inference() else value
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    if type(value) in (list, tuple):
        return type(value)(map(_widen, value))
    return value


class Elementwise:
    """A checked function of one number, applied to arrays."""

    def __init__(self, activation: Any) -> None:
        if isinstance(activation, type):
            hint = ".apply" if issubclass(activation, torch.autograd.Function) else "()"
            name = activation.__name__
            raise EocError(f"The activation {name} is a class. Pass {name}{hint} instead.")
        if not callable(activation):
            raise EocError(
                "The activation must be a name, a torch function or a module, "
                f"not {type(activation).__name__}."
            )
        activation = getattr(activation, "_orig_mod", activation)
        self.name = getattr(activation, "__name__", type(activation).__name__)
        self._function = _private(activation) if isinstance(activation, nn.Module) else activation
        self._require_elementwise()

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """φ(x) and φ'(x)."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = torch.from_numpy(np.array(x, np.float64).ravel()).requires_grad_()
            try:
                with _InFloat64():
                    y = self._function(leaf.clone())
                if not isinstance(y, torch.Tensor) or y.shape != leaf.shape:
                    raise TypeError("it must return one tensor, of its input's shape")
                (slope,) = torch.autograd.grad(y.sum(), leaf)
            except Exception as error:
                raise EocError(
                    f"The activation {self.name} could not be run and differentiated on a vector "
                    f"({error}). Pass an elementwise function made of torch operations."
                ) from error
        return y.detach().numpy().reshape(np.shape(x)), slope.numpy().reshape(np.shape(x))

    def _require_elementwise(self) -> None:
        x = 4 * np.sin(np.arange(1.0, 33.0))
        some = np.arange(1, 32, 3)[::-1]
        with torch.random.fork_rng(devices=[]):
            whole, part = self(x)[0], self(x[some])[0]
        if not np.allclose(whole[some], part, rtol=1e-9, atol=1e-12, equal_nan=True):
            raise EocError(
                f"The activation {self.name} is random, or mixes its inputs as softmax and "
                "normalisation do. The theory needs a fixed function of one number."
            )


def _private(module: nn.Module) -> Function:
    """A copy in eval mode, called past its own hooks."""
    if isinstance(module, nn.PReLU) and type(module).forward is nn.PReLU.forward:
        slopes = module.weight.detach().unique()
        if len(slopes) > 1:
            raise EocError(
                "This PReLU has a different slope in each channel, so it is not one function. "
                "Pass nn.LeakyReLU(slope) for the slope that you mean."
            )
        return partial(F.leaky_relu, negative_slope=float(slopes))
    try:
        with torch.inference_mode(False):
            return copy.deepcopy(module).eval().forward
    except Exception as error:
        raise EocError(
            f"The activation {type(module).__name__} could not be copied ({error}). "
            "Pass it as a function: lambda x: module(x)."
        ) from error
