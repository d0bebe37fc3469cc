"""Run a user's model and leave no trace on it.

For the length of a measurement each module gets stand-ins for its parameters, buffers, hooks and
other attributes, and afterwards its own `__dict__` back. Unlike a deep copy, this costs no memory
for large weights, and it holds for closures and hooks that refer to the module itself.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.module import register_module_forward_pre_hook

from eoc.core.errors import EocError
from eoc.core.seeds import DEFAULT_SEED, derive_seed
from eoc.probe.switches import measuring_switches, seeded_globals

Mode = Literal["eval", "batch"]

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
# Small parameters are copied, since some layers write to theirs while they run.
_MOST_COPIED_ELEMENTS = 2**18


def unwrap(model: Any) -> Any:
    """The module inside `torch.compile`, `DataParallel` and `DistributedDataParallel`."""
    while isinstance(model, nn.Module):
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model._modules["_orig_mod"]
        else:
            break
    return model


def require_module(model: Any) -> nn.Module:
    """Return `model`, unwrapped, if it is a module."""
    if isinstance(model, type):
        raise EocError(f"The model is the class {model.__name__}. Pass an instance of it.")
    if not isinstance(model, nn.Module):
        raise EocError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    return unwrap(model)


class Sandbox:
    """A model as a measurement sees it. Get one from `isolated`.

    Attributes:
        model: what to call. Its parameters are detached, so autograd never reaches the real ones.
        device: where the model's first tensor is, or None if it has none.
        dtype: the floating type of its tensors, at least float32, or None if it has none.
    """

    def __init__(self, mode: Mode, dtype: torch.dtype | None, private: bool) -> None:
        self.model: Any = None
        self.device: torch.device | None = None
        self.dtype = dtype
        self.devices: set[torch.device] = set()
        self._mode, self._forced_dtype, self._private = mode, dtype, private
        self._saved: dict[nn.Module, dict[str, Any]] = {}
        self._stand_ins: dict[int, Tensor] = {}
        self._originals: dict[int, Tensor] = {}
        self._uses_batch_statistics = False

    @property
    def mode(self) -> str:
        """The mode to record in a result: "eval" or "batch statistics"."""
        return "batch statistics" if self._uses_batch_statistics else "eval"

    def original(self, tensor: Tensor) -> Tensor | None:
        """The user's parameter or buffer that `tensor` stands in for, if any."""
        return self._originals.get(id(tensor))

    def is_trainable(self, tensor: Tensor) -> bool:
        """Whether `tensor` stands in for a parameter that is not frozen."""
        original = self.original(tensor)
        return original is not None and original.requires_grad

    def adopt(self, module: nn.Module) -> nn.Module:
        """Give `module` and its descendants their stand-ins; return the module to call."""
        if module in self._saved:
            return module
        state = vars(module)
        batch_statistics = self._mode == "batch" and _wants_batch_statistics(module)
        renormalises = state.get("max_norm") is not None
        self._saved[module] = dict(state)
        for name in state.keys() - _MODULE_INTERNALS:
            state[name] = self._attribute(state[name])
        if "_original_forward" in state:  # Accelerate has wrapped it in an autocast of its own.
            state["forward"] = state["_original_forward"]
        for name in ("_forward_hooks", "_forward_pre_hooks"):
            state[name] = state[name].copy()
        state.update(_backward_hooks={}, _backward_pre_hooks={}, training=batch_statistics)
        always_copy = renormalises or self._private
        state["_parameters"] = {
            name: self._stand_in(value, always_copy) for name, value in state["_parameters"].items()
        }
        state["_buffers"] = {
            name: self._stand_in(value) for name, value in state["_buffers"].items()
        }
        state["_modules"] = {
            name: child if child is None else self.adopt(unwrap(child))
            for name, child in state["_modules"].items()
        }
        if batch_statistics:
            self._uses_batch_statistics = True
            if isinstance(module, nn.SyncBatchNorm):  # In train mode it would wait for other ranks.
                state["training"] = False
                state["_buffers"].update(running_mean=None, running_var=None)
        if isinstance(module, nn.RNNBase):  # cuDNN differentiates only in train mode.
            state.update(training=True, dropout=0.0)
        return module

    def restore(self) -> None:
        """Give every module its own attributes back."""
        for module, saved in self._saved.items():
            object.__setattr__(module, "__dict__", saved)

    def _attribute(self, value: Any) -> Any:
        if type(value) in (list, dict, set):
            return value.copy()
        return self._stand_in(value) if isinstance(value, Tensor) else value

    def _stand_in(self, tensor: Tensor | None, always_copy: bool = False) -> Tensor | None:
        if tensor is None:
            return None
        if id(tensor) in self._stand_ins:
            return self._stand_ins[id(tensor)]
        is_parameter = isinstance(tensor, nn.Parameter)
        dtype = self._note(tensor)
        shared = is_parameter and tensor.numel() > _MOST_COPIED_ELEMENTS and not always_copy
        stand_in = tensor.detach()
        if dtype != tensor.dtype:
            stand_in = stand_in.to(dtype)
        elif not shared or tensor.is_inference():
            stand_in = stand_in.clone()
        if is_parameter:
            stand_in = nn.Parameter(stand_in, requires_grad=False)
        self._stand_ins[id(tensor)] = stand_in
        self._originals[id(stand_in)] = tensor
        return stand_in

    def _note(self, tensor: Tensor) -> torch.dtype:
        """Record the tensor's place and precision; return the type that it will run in."""
        if nn.parameter.is_lazy(tensor):
            raise EocError("The model has lazy parameters with no shape yet. Run it once first.")
        if tensor.is_meta:
            raise EocError("The model is on the meta device and has no values. Load weights first.")
        self.devices.add(tensor.device)
        if self.device is None and tensor.ndim > 0:
            self.device = tensor.device
        if not tensor.is_floating_point():
            return tensor.dtype
        dtype = self._forced_dtype or working_dtype(tensor.dtype)
        if self.dtype is None and tensor.ndim > 0:
            self.dtype = dtype
        return dtype


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The floating type that we compute in: float64 stays, and all else is float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def has_seen_data(norm: _NormBase) -> bool:
    """Whether running statistics have left their start. Old checkpoints count no batches."""
    mean, variance = norm.running_mean, norm.running_var
    return mean is not None and variance is not None and bool(mean.any() or (variance != 1).any())


def _wants_batch_statistics(module: nn.Module) -> bool:
    if not isinstance(module, _NormBase) or isinstance(module, nn.modules.lazy.LazyModuleMixin):
        return False
    if module.running_mean is None:
        return isinstance(module, nn.modules.batchnorm._BatchNorm)
    return module.training or not has_seen_data(module)


@contextmanager
def isolated(
    model: Callable[..., Any],
    mode: Mode = "eval",
    *,
    seed: int = DEFAULT_SEED,
    dtype: torch.dtype | None = None,
    devices: Iterable[torch.device] = (),
    private: bool = False,
) -> Iterator[Sandbox]:
    """A context in which `sandbox.model` can be run and differentiated with respect to its inputs.

    On leaving, also by an exception, the model, torch's switches and the random state are as they
    were. Inside, autograd is on, and autocast, TF32, compilation and dropout are off.

    Args:
        model: a module, or any callable. Modules that a plain function calls are isolated as it
            first reaches them, so `sandbox.dtype` and `sandbox.device` may be None until then.
        mode: "eval" puts every module in eval mode. "batch" does too, except that a BatchNorm in
            train mode, or one that has seen no data, uses the batch's statistics.
        seed: for models that draw random numbers even so.
        dtype: run in this floating type. By default half precision is raised to float32.
        devices: where the inputs are, if the model has no tensors to tell.
        private: copy large parameters too, so that the caller may write to them.
    """
    global_seed = derive_seed(seed, "model")
    sandbox = Sandbox(mode, dtype, private)
    model = unwrap(model)
    with ExitStack() as stack:
        stack.callback(sandbox.restore)
        with torch.inference_mode(False):
            if isinstance(model, nn.Module):
                sandbox.model = sandbox.adopt(model)
            else:
                sandbox.model = model
                stack.enter_context(_adopting_on_call(sandbox, model))
        places = sandbox.devices.union(devices)
        stack.enter_context(measuring_switches(places))
        stack.enter_context(seeded_globals(global_seed, places))
        yield sandbox


@contextmanager
def _adopting_on_call(sandbox: Sandbox, function: Callable[..., Any]) -> Iterator[None]:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, nn.Module):
        sandbox.adopt(owner)
    thread = threading.get_ident()

    def adopt(module: nn.Module, _args: Any) -> None:
        if threading.get_ident() == thread:
            sandbox.adopt(module)

    with register_module_forward_pre_hook(adopt):
        yield


@contextmanager
def blaming_model(doing: str) -> Iterator[None]:
    """Turn an exception from the user's code into an `EocError` that says what we were `doing`."""
    try:
        yield
    except EocError:
        raise
    except Exception as error:
        name = getattr(error, "eoc_module", None)  # Left by a tap.
        where = f" in {name!r}" if name else ""
        raise EocError(f"{doing}. {type(error).__name__}{where}: {error}") from error
