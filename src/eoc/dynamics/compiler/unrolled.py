"""The compiled path for a few coordinates: the map and its whole Jacobian as scalar code."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from eoc.dynamics.compiler.kernel import compile_kernel, source_of
from eoc.dynamics.compiler.path import CompiledPath
from eoc.dynamics.compiler.scalars import ScalarMap, unroll
from eoc.dynamics.compiler.tape import Untraceable
from eoc.dynamics.record import Orbits, Record, to_numpy
from eoc.dynamics.system import System, agree


class UnrolledPath(CompiledPath):
    def __init__(self, system: System, orbits: Orbits, tick: Callable[[int], None]) -> None:
        super().__init__(system, orbits, tick)
        rows = system.sample(2)
        scalars = unroll(system.stepper(rows), *system.first(rows))  # type: ignore[arg-type]
        if not _matches_eager(system, scalars):
            raise Untraceable("its scalar form gives other numbers")
        k, count = orbits.tangents.shape[:2]
        # In one dimension the norm is the stretch. Elsewhere one kernel serves burn-in too.
        self._with_norm = system.size > 1 and k == 1
        self.lanes = 1 if count < 4 else 8 if count < 128 else 64
        self.tail_width, self.sums = system.size, k + self._with_norm
        source = source_of(scalars, self.inputs, k, self.lanes, self._with_norm)
        self.kernel = partial(compile_kernel(source), np.array(scalars.constants))

    def advance(self, lengths: np.ndarray, tail: int, norm_every: int | None) -> Record:
        """The norm, wanted or not, is exact at every step."""
        orbits = self.orbits
        sums, sizes, last = self.run(orbits, lengths, tail, self.tick)
        log_norm = sums[..., -1] / lengths[:, None]
        if self._with_norm:
            log_norm = (log_norm - math.log(self.system.size)) / 2
        if orbits.sketch is not None:
            with np.errstate(all="ignore"):
                last = last @ to_numpy(orbits.sketch)
        return Record(lengths, sums[..., : len(orbits.tangents)], log_norm, sizes, last)


def _matches_eager(system: System, scalars: ScalarMap) -> bool:
    """Compare with the user's own code at several starts, their images, and states elsewhere."""
    x, *given = system.first(system.sample(4))
    x = torch.cat([x, system(x, *given).nan_to_num().clamp(-1e6, 1e6), 0.3 - 0.8 * x])
    given = [torch.cat([value] * 3) for value in given]
    code = compile("\n".join([*scalars.lines, f"image = [{', '.join(scalars.image)}]"]), "", "exec")
    names: dict[str, Any] = {"np": np, "math": math}
    names.update((f"c{i}", np.float64(value)) for i, value in enumerate(scalars.constants))
    tables = [to_numpy(values).reshape(len(x), -1) for values in (x, *given)]
    found = []
    with np.errstate(all="ignore"):
        for row in range(len(x)):
            for letter, table in zip("xu", tables, strict=False):
                names.update((f"{letter}{i}", value) for i, value in enumerate(table[row]))
            try:
                exec(code, names)
            except ArithmeticError:  # Python refuses to divide by a literal zero.
                return False
            found.append(names["image"])
    return agree(torch.from_numpy(np.array(found)).to(x), system(x, *given))
