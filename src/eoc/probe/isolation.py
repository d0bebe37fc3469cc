"""Run a user's model, with its own weights, and leave no trace on it or on any other thread."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from types import FrameType
from typing import Any, Literal

import torch
from torch import nn

from eoc.core.errors import EocError
from eoc.core.seeds import DEFAULT_SEED, derive_seed
from eoc.probe.internals import (
    DispatchMode,
    decomposed,
    drop_accelerates_autocast,
    eager,
    uncompiled,
)
from eoc.probe.nested import tensors_in
from eoc.probe.operations import unobserved
from eoc.probe.precision import widened, working_dtype
from eoc.probe.randomness import Randomness, seeded_python
from eoc.probe.ranks import reshard, sharded_modules
from eoc.probe.snapshot import Snapshot

type Mode = Literal["own", "batch", "eval"]

_MODULE_CALL = nn.Module.__call__.__code__
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def unwrap(model: Any) -> Any:
    """The module inside `torch.compile`, `DataParallel` and `DistributedDataParallel`."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = uncompiled(model) if isinstance(model, nn.Module) else model
    return model if inner is model else unwrap(inner)


def require_module(model: Any) -> nn.Module:
    """Return `model`, unwrapped, if it is a module."""
    if isinstance(model, type):
        raise EocError(f"The model is the class {model.__name__}. Pass an instance of it.")
    if not isinstance(model, nn.Module):
        raise EocError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    return unwrap(model)


def has_seen_data(module: nn.Module) -> bool:
    """Whether running statistics have left their start. Old checkpoints count no batches."""
    mean, variance = (getattr(module, name, None) for name in ("running_mean", "running_var"))
    return mean is not None and variance is not None and bool(mean.any() or (variance != 1).any())


class Sandbox(DispatchMode):
    """A model during a measurement. Get one from `isolated`, and call the model through `run`.

    Attributes:
        device, dtype: of the model's first tensor and its first floating one, or None.
        mode: to record in a result: "train", "eval" or "batch statistics".
        place: the name of the running module, while hooks follow the calls.
        time_first: whether the model takes its samples along axis 1; None until that is known.
        on_higher_order: performs the operators that take functions, while a trace is made.
    """

    def __init__(self, model: Any, mode: Mode, precise: bool, seed: int) -> None:
        super().__init__()
        self.model, self._mode, self._precise = model, mode, precise
        self.device: torch.device | None = None
        self.dtype: torch.dtype | None = None
        self.mode, self.place = "eval", ""
        self.time_first: bool | None = None
        self.on_higher_order: Callable[..., Any] | None = None
        self.snapshot, self.randomness = Snapshot(), Randomness(seed)
        self.sharded = sharded_modules(model)
        self._adopted: set[nn.Module] = set()
        self._twins: dict[torch.Tensor, torch.Tensor] = {}
        self._widens = False

    @unobserved
    def adopt(self, model: nn.Module) -> None:
        """Take a snapshot of `model`, and put its modules in the sandbox's mode."""
        if model in self._adopted:
            return
        for tensor in chain(model.parameters(), model.buffers()):
            self._note(tensor)
        self.snapshot.add(model)
        for module in model.modules():
            if module not in self._adopted:
                self._adopted.add(module)
                self._prepare(module)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the model, or anything else that may write to it or draw random numbers."""
        self.place = ""
        try:
            with ExitStack() as stack:
                if not isinstance(self.model, nn.Module):
                    # Torch's hook on all modules would reach those of other threads too.
                    stack.callback(sys.setprofile, sys.getprofile())
                    sys.setprofile(self._notice_module)
                stack.enter_context(eager())
                stack.enter_context(self)
                return (widened(function, torch.float32) if self._widens else function)(*args)
        except BaseException:
            for root in self.sharded[:1]:
                root.reset_iter_state()
            raise

    def rewind(self) -> None:
        """Undo what the passes so far have changed in the model, such as a cache."""
        reshard(self.sharded)
        self.snapshot.restore()
        for module in self._adopted:
            self._prepare(module)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.on_higher_order and not hasattr(op, "overloadpacket"):
            return self.on_higher_order(op, args, kwargs)
        writes, draws = _effects(op)
        if writes:
            for tensor in tensors_in(kwargs or args[:1] if writes == "out" else args[:1]):
                self.snapshot.before_write(tensor)
        if not draws:
            return op(*args, **kwargs)
        with self:  # In inference mode, dropout and the like arrive whole.
            result = decomposed(op, *args, **kwargs)
        if result is NotImplemented:
            return self.randomness.perform(self.place, op, args, kwargs)
        return result

    def _note(self, tensor: torch.Tensor) -> None:
        if nn.parameter.is_lazy(tensor):
            raise EocError("The model has lazy parameters with no shape yet. Run it once first.")
        if tensor.is_meta:
            raise EocError("The model is on the meta device and has no values. Load weights first.")
        if tensor.is_inference():  # Autograd refuses it, so a copy stands in.
            twin = tensor.detach().clone()
            is_weight = isinstance(tensor, nn.Parameter)
            self._twins[tensor] = nn.Parameter(twin, tensor.requires_grad) if is_weight else twin
        if tensor.ndim:
            self.device = self.device or tensor.device
        if tensor.ndim and tensor.is_floating_point():
            dtype = working_dtype(tensor.dtype) if self._precise else tensor.dtype
            self.dtype, self._widens = self.dtype or dtype, self._widens or dtype != tensor.dtype

    def _prepare(self, module: nn.Module) -> None:
        for name, tensor in _own_tensors(module) if self._twins else ():
            setattr(module, name, self._twins.get(tensor, tensor))
        # Not `train()`, which a model may override to merge weights, and an exported one refuses.
        state = vars(module)
        training = module.training and self._mode == "own"
        if self._mode != "eval" and _wants_batch_statistics(module):
            self.mode, training = "batch statistics", True
            if isinstance(module, nn.SyncBatchNorm):  # In train mode it would wait for other ranks.
                training, module.running_mean, module.running_var = False, None, None
        elif training and self.mode == "eval":
            self.mode = "train"
        elif isinstance(module, nn.RNNBase) and not training:
            training, state["dropout"] = True, 0.0  # cuDNN differentiates only in train mode.
        state["training"] = training
        if self._precise:
            drop_accelerates_autocast(module)

    def _notice_module(self, frame: FrameType, event: str, _argument: Any) -> None:
        if frame.f_code is _MODULE_CALL and event == "call":
            self.adopt(frame.f_locals["self"])


@cache
def _effects(op: Any) -> tuple[str, bool]:
    """Which argument an operation writes to, if any, and whether it draws random numbers."""
    tags = getattr(op, "tags", ())
    in_place = op.__name__.partition(".")[0].endswith("_")
    writes = "out" if torch.Tag.out in tags else "first" * in_place
    return writes, torch.Tag.nondeterministic_seeded in tags


def _own_tensors(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]


def _wants_batch_statistics(module: nn.Module) -> bool:
    if "track_running_stats" not in vars(module):
        return False
    if getattr(module, "running_mean", None) is None:
        return isinstance(module, _BATCH_NORMS)
    return module.training or not has_seen_data(module)


@contextmanager
def isolated(
    model: Callable[..., Any],
    mode: Mode = "eval",
    *,
    seed: int = DEFAULT_SEED,
    precise: bool = True,
) -> Iterator[Sandbox]:
    """A context with autograd on and `torch.compile` off, after which the model is as it was.

    Args:
        model: a module, or any callable. The modules that a function calls are adopted as it first
            reaches them, so `sandbox.dtype` and `sandbox.device` may be None until then.
        mode: "own" leaves each module in its mode, and "eval" puts all in eval mode. "batch" does
            too, but for a BatchNorm in train mode. Except under "eval", a BatchNorm that has seen
            no data uses the batch's statistics, since that is how it will train.
        seed: for dropout, and whatever else the model draws.
        precise: turn autocast off, and raise half precision to float32 one operation at a time.
    """
    seed = derive_seed(seed, "model")
    sandbox = Sandbox(unwrap(model), mode, precise, seed)
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda", "mps", "xpu"):
            if torch.is_autocast_enabled(kind):  # Casts that we cached would outlive us.
                stack.enter_context(torch.autocast(kind, enabled=not precise, cache_enabled=False))
        stack.enter_context(seeded_python(seed))
        stack.callback(sandbox.snapshot.restore)
        reshard(sandbox.sharded)
        stack.callback(reshard, sandbox.sharded)
        owner = getattr(sandbox.model, "__self__", sandbox.model)
        if isinstance(owner, nn.Module):
            sandbox.adopt(owner)
        yield sandbox


@contextmanager
def blaming_model(doing: str, sandbox: Sandbox | None = None) -> Iterator[None]:
    """Turn an exception from the user's code into an `EocError` that says what we were `doing`."""
    try:
        yield
    except EocError:
        raise
    except Exception as error:
        where = f" in {sandbox.place!r}" if sandbox and sandbox.place else ""
        raise EocError(f"{doing}. {type(error).__name__}{where}: {error}") from error
