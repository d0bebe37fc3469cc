"""`fixed_point`: a state that the map leaves alone, and how it would lose its stability."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy from scipy.sparse.linalg import ArpackError, LinearOperator, eigs, gmres

from eoc.core.errors import EocError
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED, numpy_generator
from eoc.dynamics.record import to_numpy
from eoc.dynamics.system import System, running

_APPROACH_STEPS = 200
_NEWTON_STEPS = 40
_MOST_DENSE = 256
_LEADING = 6
_ELEMENTS_AT_ONCE = 2**22


@record
class FixedPoint(Result):
    """A fixed point and the leading eigenvalues of the Jacobian there.

    Attributes:
        spectral_radius: the largest modulus. The point is stable below 1.
        eigenvalues: up to six, largest modulus first.
        kind: the bifurcation as the radius passes 1: "fold" (through +1, as in transcritical and
            pitchfork ones too), "flip" (through -1) or "neimark_sacker" (a complex pair).
        residual: the largest coordinate of f(x) - x.
    """

    spectral_radius: float
    stable: bool
    kind: str
    eigenvalues: np.ndarray
    residual: float
    _state: Any

    @property
    def state(self) -> Any:
        """The point, as a batch of one."""
        return self._state

    def summary(self) -> str:
        stability, tense = ("Stable", "would be") if self.stable else ("Unstable", "was")
        leading = self.eigenvalues[0]
        return (
            f"{stability} fixed point, spectral radius {self.spectral_radius:.6g}\n"
            f"  Leading eigenvalue {leading if leading.imag else leading.real:.6g}: "
            f"stability {tense} lost in a {self.kind} bifurcation"
        )


def fixed_point(f: Any, x0: Any, *, seed: int = DEFAULT_SEED) -> FixedPoint:
    """Find the fixed point that the first row of `x0` falls to, or circles, stable or not.

    Newton's method starts from the middle of the orbit's attractor. Above 256 coordinates it uses
    GMRES, and the eigenvalues come from Arnoldi's method, so no Jacobian is formed.

    >>> fixed_point(lambda x: 3.2 * x * (1 - x), [0.3])
    Unstable fixed point, spectral radius 1.2
      Leading eigenvalue -1.2: stability was lost in a flip bifurcation
    """
    with running(f, x0, seed=seed) as system:
        local = _FirstOrbit(system)
        for guess in local.guesses():
            point = _newton(local, guess)
            if local.is_fixed(point):
                break
        else:
            raise EocError(
                "No fixed point was found from this start. The map may have none, or one far from "
                "its attractor: pass a closer guess as x0."
            )
        eigenvalues = _leading_eigenvalues(local, point, seed)
        residual = float(np.abs(local.residual(point)).max())
        state = system.layout.unpack(local.batch(point)[:1])
    leading = eigenvalues[0]
    rotates = abs(leading.imag) > 1e-6 * abs(leading)
    kind = "neimark_sacker" if rotates else "flip" if leading.real < 0 else "fold"
    return FixedPoint(
        float(abs(leading)), bool(abs(leading) < 1), kind, eigenvalues, residual, state
    )


class _FirstOrbit:
    """The map and its Jacobian on one state, in NumPy."""

    def __init__(self, system: System) -> None:
        rows = system.sample(1)
        self._stepper, self._start = system.stepper(rows), system.start(rows)
        self.size, self.epsilon = system.size, torch.finfo(system.dtype).eps
        self._scale = min(float(self._start[0].abs().max()), 1.0)

    def batch(self, x: np.ndarray) -> Tensor:
        return torch.from_numpy(x).to(self._start).expand_as(self._start).contiguous()

    def residual(self, x: np.ndarray) -> np.ndarray:
        return to_numpy(self._stepper.step(self.batch(x))[0]) - x

    def is_fixed(self, x: np.ndarray) -> bool:
        tolerance = self.epsilon**0.7 * max(np.abs(x).max(), self._scale)
        return bool(np.abs(self.residual(x)).max() <= tolerance < np.inf)

    def products(self, x: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """J times each row of `vectors`."""
        tangents = torch.from_numpy(np.ascontiguousarray(vectors)).to(self._start)[:, None]
        chunks = tangents.split(max(1, _ELEMENTS_AT_ONCE // self._stepper.footprint))
        batch = self.batch(x)
        products = [self._stepper.jvp(batch, t.expand(-1, *batch.shape))[1][:, 0] for t in chunks]
        return to_numpy(torch.cat(products))

    def operator(self, x: np.ndarray, shift: float) -> Any:
        """J - shift."""

        def product(v: np.ndarray) -> np.ndarray:
            return self.products(x, v.reshape(1, -1))[0] - shift * v.ravel()

        return LinearOperator((self.size, self.size), product, dtype=float)

    def guesses(self) -> Iterator[np.ndarray]:
        start = to_numpy(self._start[0])
        if self.is_fixed(start):
            yield start
        x, mean = self._start, torch.zeros_like(self._start)
        for time in range(2 * _APPROACH_STEPS):
            x = self._stepper.step(x)
            mean += x * ((time >= _APPROACH_STEPS) / _APPROACH_STEPS)
        if mean[0].isfinite().all():
            yield from (to_numpy(mean[0]), to_numpy(x[0]))
        yield from (start, np.zeros_like(start))


def _newton(local: _FirstOrbit, x: np.ndarray) -> np.ndarray:
    """Damped, and run until rounding stops it from improving."""
    with np.errstate(all="ignore"):
        residual = local.residual(x)
        for _ in range(_NEWTON_STEPS):
            if not residual.any() or not np.isfinite(residual).all():
                break
            if local.size <= _MOST_DENSE:
                identity = np.eye(local.size)
                slope = np.nan_to_num(local.products(x, identity).T, posinf=0, neginf=0) - identity
                move = np.linalg.lstsq(slope, -residual, rcond=None)[0]
            else:
                move = gmres(local.operator(x, 1.0), -residual, rtol=1e-3, restart=80, maxiter=2)[0]
            trials = ((y, local.residual(y)) for y in (x + move / 2**i for i in range(10)))
            limit = np.linalg.norm(residual)
            better = next((trial for trial in trials if np.linalg.norm(trial[1]) < limit), None)
            if better is None:
                break
            x, residual = better
            if np.linalg.norm(residual) > limit / 2 and local.is_fixed(x):
                break
    return x


def _leading_eigenvalues(local: _FirstOrbit, x: np.ndarray, seed: int) -> np.ndarray:
    start = numpy_generator(seed, "arnoldi").standard_normal(local.size)
    image = local.products(x, start[None])
    if not np.isfinite(image).all():
        raise EocError("The map has no finite derivative at its fixed point, so no eigenvalues.")
    if local.size <= _MOST_DENSE:
        values = np.linalg.eigvals(local.products(x, np.eye(local.size)))
    elif not image.any():
        values = np.zeros(1)
    else:
        # Eigenvalues gather at a random Jacobian's rim, and a small basis would miss the largest.
        settings = {"ncv": 80, "tol": local.epsilon**0.7, "maxiter": 200, "v0": start}
        try:
            values = eigs(
                local.operator(x, 0.0), 2 * _LEADING, return_eigenvectors=False, **settings
            )
        except ArpackError as error:
            raise EocError(
                "The leading eigenvalues are too close together to separate. `stability` gives the "
                "log of the spectral radius of a stable fixed point as its exponent."
            ) from error
    values = values.astype(complex)
    return values[np.lexsort((-values.imag, -np.abs(values)))][:_LEADING]
