"""A user's map, isolated and checked, as one function of flat states."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eoc.core.errors import EocError
from eoc.dynamics.compiler.replay import Replay
from eoc.dynamics.compiler.tape import REFUSALS, Untraceable, record
from eoc.dynamics.compiler.unfused import Unfused
from eoc.dynamics.differences import Differences
from eoc.dynamics.recurrent import as_cell
from eoc.dynamics.states import Layout, as_real_tensor
from eoc.probe.internals import DispatchMode
from eoc.probe.isolation import Sandbox, blaming_model, isolated
from eoc.probe.precision import is_reduced, widened, widest_dtype

Stepper = Replay | Differences

# With so few coordinates, float32 orbits soon close into cycles that the true map lacks.
_MOST_FLOAT64_COORDINATES = 4
_FAILED = "f failed on x0. Check that x0 is (batch, *state_shape), in the shape that f takes"


class System:
    """A map and its orbits' starts. Get one from `running`.

    With `params`, every start runs at every value, and orbit i has value i // starts.

    Attributes:
        orbits: how many there are.
        size: N, the number of coordinates in a state.
        separable: whether f takes any number of rows. If not, it closes over a batch of its own.
        drive: the input, (time, batch, ...), or None.
    """

    def __init__(self, sandbox: Sandbox, f: Any, x0: Any, drive: Any, params: Any) -> None:
        self._sandbox = sandbox
        self.drive = None if drive is None else _checked_drive(drive)
        self._f, x0 = as_cell(f, x0, self.drive)
        self.layout, self._starts = Layout.of(x0)
        if params is not None:  # A scalar state would broadcast against the column of values.
            shapes = tuple(shape or (1,) for shape in self.layout.shapes)
            self.layout = Layout(shapes, self.layout.container)
        self.device = sandbox.device or self._starts.device
        self._params = params
        self.starts, self.size = self._starts.shape
        self.orbits = self.starts * (1 if params is None else len(params))
        if self.drive is not None and self.drive.shape[1] not in (1, self.starts):
            raise EocError(
                f"drive has shape {tuple(self.drive.shape)}, but must be (time, batch, ...) with "
                f"a batch of {self.starts}, like x0, or of 1."
            )
        self._choose_precision(sandbox)
        self._avoid_reduced_precision()
        self._steppers: dict[int, Stepper] = {}
        self._check_deterministic_rows()

    def start(self, rows: Tensor) -> Tensor:
        """The first states of these orbits."""
        starts = self._starts[(rows % self.starts).to(self._starts.device)]
        return starts.to(self.device, self.dtype)

    def mean_direction(self) -> Tensor:
        """The unit vector along the mean start, or along the diagonal if that is zero."""
        mean = self._starts.to(self.dtype).mean(0).to(self.device)
        mean = mean / mean.abs().max() if mean.any() else torch.ones_like(mean)
        return mean / mean.norm()

    def given(self, rows: Tensor, first: int = 0, steps: int = 1) -> tuple[Tensor, ...]:
        """What f takes beside the state, each (steps, rows, ...), or (1, rows, 1) for params."""
        if self._params is not None:
            column = self._params[(rows // self.starts).to(self._params.device)]
            return (column.to(self.device, self.dtype).view(1, -1, 1),)
        if self.drive is None:
            return ()
        inputs = self.drive[first : first + steps]
        inputs = inputs[:, (rows % inputs.shape[1]).to(inputs.device)]
        return (inputs.to(self.device, self.dtype if inputs.is_floating_point() else None),)

    def first(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The arguments of these orbits' first step."""
        return self.start(rows), *(value[0] for value in self.given(rows))

    def sample(self, count: int) -> Tensor:
        """Orbits spread evenly over the batch; all of them if f cannot take fewer."""
        count = min(count, self.orbits) if self.separable else self.orbits
        return torch.from_numpy(np.linspace(0, self.orbits - 1, count).round().astype(np.int64))

    def __call__(self, x: Tensor, *given: Tensor) -> Tensor:
        """One step of the user's own code."""
        with Unfused():
            return self._step(x, *given)

    def stepper(self, rows: Tensor) -> Stepper:
        """Steps and Jacobian products, for batches of as many orbits as `rows`."""
        if len(rows) not in self._steppers:
            x, *given = self.first(rows)
            try:
                self._steppers[len(rows)] = self._replay(x, *given)
            except Untraceable as obstacle:
                function: Callable[..., Tensor] = self._step
                if self.dtype != torch.float64:
                    function = widened(function, torch.float64)
                self._steppers[len(rows)] = Differences(function, x, tuple(given), str(obstacle))
        return self._steppers[len(rows)]

    def cost(self) -> tuple[float, float]:
        """The multiplications in one step of one orbit, and the elements that it holds at once."""
        rows = self.sample(2)
        stepper = self.stepper(rows)
        return max(stepper.work / len(rows), 1), stepper.footprint / len(rows)

    def _apply(self, x: Tensor, *given: Tensor) -> Tensor:
        """The one place where f is called."""
        state, given = self.layout.unpack(x.clone()), tuple(value.clone() for value in given)
        arguments = (*given, state) if self._params is None else (state, *given)
        return self.layout.pack(self._sandbox.run(self._f, *arguments), len(x))

    def _step(self, x: Tensor, *given: Tensor) -> Tensor:
        with blaming_model("f failed along an orbit"):
            return self._apply(x, *given).to(x.dtype).detach()

    def _replay(self, x: Tensor, *given: Tensor) -> Replay:
        # Checked at a state that the tape has not seen, in case something hid from the recorder.
        elsewhere = 0.9 * x + 0.03
        try:
            replay = Replay(record(self, (x, *given)))
            found = replay.jvp(elsewhere, torch.ones_like(x).expand(2, -1, -1), *given)[0]
            faithful = agree(found, self(elsewhere, *given))
        except (EocError, *REFUSALS) as error:
            raise Untraceable(f"an operation has no derivative ({error})") from error
        if not faithful:
            raise Untraceable("it computes outside torch")
        return replay

    def _choose_precision(self, sandbox: Sandbox) -> None:
        """Take the first precision, and batch size, that f accepts."""
        f, failures = self._f, []
        float32, widest = torch.float32, widest_dtype(self.device)
        options = [(widest, False), (float32, False), (float32, True), (widest, True)]
        if sandbox.dtype == float32:
            options = options[1:]
        if self.size <= _MOST_FLOAT64_COORDINATES:
            options.insert(int(sandbox.dtype != float32), (widest, True))
        batches = (True, False) if self._params is None else (True,)
        for separable, (dtype, widen) in product(batches, options):
            self.separable, self.dtype = separable, dtype
            self._f = widened(f, dtype) if widen else f
            try:
                return self._require_precision(f, sandbox)
            except Exception as error:  # The user's code may refuse in any way.
                failures.append(error)
        ours = [error for error in failures if isinstance(error, EocError)]
        with blaming_model(_FAILED):
            raise (ours or failures)[-1]

    def _require_precision(self, f: Callable[..., Any], sandbox: Sandbox) -> None:
        """Run f once, and widen it if it narrows the state by itself."""
        # Fewer rows than f was given, where possible, to see whether it is bound to that many.
        x, *given = self.first(self.sample(1 if self.orbits == 2 else 2))
        if self._apply(x, *given).dtype.itemsize < self.dtype.itemsize:
            if sandbox.dtype == torch.float32 and self.size > _MOST_FLOAT64_COORDINATES:
                self.dtype = torch.float32
            self._f = widened(f, self.dtype)

    def _avoid_reduced_precision(self) -> None:
        """Iterate in float64 if the caller lets torch round the map's float32 products further."""
        reduced = {kind for kind in ("matmul", "conv", "rnn") if is_reduced(self.device, kind)}
        if self.dtype != torch.float32 or not reduced:
            return
        rows, f = self.sample(2), self._f
        with _KernelKinds() as used:
            self(*self.first(rows))
        if reduced & used.kinds:
            self._f, self.dtype = widened(f, torch.float64), torch.float64
            try:
                self(*self.first(rows))
            except EocError:  # Such as a compiled extension, whose tensors cannot be reached.
                self._f, self.dtype = f, torch.float32

    def _check_deterministic_rows(self) -> None:
        x, *given = self.first(self.sample(2))
        y = self(x, *given)
        if not agree(y, self(x, *given), 0.01):
            raise EocError(
                "f gives different results for the same state, so it is no map. Pass its noise or "
                "its clock as drive=, and keep everything that it remembers in the state."
            )
        x[0] = 0.7 * x[0] + 0.1
        if len(x) > 1 and not agree(y[1:], self(x, *given)[1:], 0.01):
            raise EocError(
                "f mixes the rows of its batch, but each row must be an orbit of its own. Put the "
                "batch first (batch_first=True), or add a batch axis to x0 if it is one state."
            )


class _KernelKinds(DispatchMode):
    """Which of torch's precision settings apply. Our own steps multiply matrices in any case."""

    def __init__(self) -> None:
        super().__init__()
        self.kinds = {"matmul"}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.kinds.update(re.findall("conv(?!ert)|rnn", op.__name__))
        return op(*args, **(kwargs or {}))


def agree(first: Tensor, second: Tensor, slack: float = 1.0) -> bool:
    """Whether two batches of flat states are equal but for rounding, row by row."""
    first, second = (part.detach().nan_to_num(0.0, 0.0, 0.0) for part in (first, second))
    tolerance = torch.finfo(first.dtype).eps ** 0.4 * slack
    scale = second.abs().amax(1).clamp(min=1e-3 * float(second.abs().median()))
    return bool(((first - second).abs().amax(1) <= tolerance * scale).all())


def _checked_drive(drive: Any) -> Tensor:
    drive = as_real_tensor("drive", drive)
    if drive.ndim < 2:
        raise EocError(f"drive has shape {tuple(drive.shape)}, but must be (time, batch, ...).")
    return drive


@contextmanager
def running(
    f: Any, x0: Any, *, drive: Any = None, params: Tensor | None = None, seed: int
) -> Iterator[System]:
    """A context in which `f` can be iterated from `x0`, in eval mode, with nothing left changed."""
    if isinstance(f, type) or not callable(f):
        raise EocError(f"f must be a function or an instance of a module, not {f!r}.")
    with isolated(f, seed=seed) as sandbox:
        yield System(sandbox, sandbox.model, x0, drive, params)
