"""Which compiled path, if any, repays compiling for a run."""

from collections.abc import Iterator

from eoc.dynamics.compiler.looped import LoopedPath
from eoc.dynamics.compiler.path import CompiledPath
from eoc.dynamics.compiler.replay import Replay
from eoc.dynamics.compiler.unrolled import UnrolledPath
from eoc.dynamics.record import Orbits
from eoc.dynamics.system import System

_MOST_UNROLLED_COORDINATES = 12
# Beyond this many multiplications an orbit, torch's cost per operation no longer matters.
_MOST_LOOPED_WORK = 2**20
# The general path's cost of one tensor operation, in elements; and the cost that repays compiling.
_ELEMENTS_AN_OPERATION = 4000
_LEAST_ELEMENTS = 150_000_000


def repaying_kinds(system: System, orbits: Orbits, steps: int) -> Iterator[type[CompiledPath]]:
    """The paths that would save enough time, the fastest first. It goes by counts alone."""
    replay = system.stepper(system.sample(2))
    if not system.separable or not isinstance(replay, Replay):
        return
    work, overhead = system.cost()[0], (replay.operations + 1) * _ELEMENTS_AN_OPERATION
    small = system.size <= _MOST_UNROLLED_COORDINATES
    if small and steps * (overhead + work * orbits.ensemble_size) >= _LEAST_ELEMENTS:
        yield UnrolledPath
    # Loops save only the overhead, of which renormalising adds about three operations' worth.
    saved = steps * (overhead + 3 * _ELEMENTS_AN_OPERATION)
    if orbits.x.is_cpu and work <= _MOST_LOOPED_WORK and saved >= _LEAST_ELEMENTS:
        yield LoopedPath
