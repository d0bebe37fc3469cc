"""Write and compile the loop that advances a small map's orbits and tangents.

Orbits are advanced in tiles, whose numbers lie in one array at fixed offsets, so that the compiler
can run them in vector registers. Stretches are multiplied up and their binary exponents counted,
which leaves one logarithm a block.
"""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from eoc.dynamics.compiler.scalars import ScalarMap
from eoc.dynamics.compiler.sources import define
from eoc.dynamics.record import SHRINK
lazy from eoc.core.compiling import jit

_TEMPLATE = """
def NAME(
    c, first, last, x, v, u, driven, lengths, tail_from, bounds, log_shrunk, sums, sizes, tail
):
    {constants}
    w = np.empty({rows} * {lanes})
    for tile in range(first, last, {lanes}):
        width = min({lanes}, last - tile)
        for lane in range({lanes}):
            orbit = tile + min(lane, width - 1)
            {load}
        time = 0
        for block in range(len(lengths)):
            for lane in range({lanes}):
                {reset}
            end = time + lengths[block]
            while time < end:
                steps = 1 if time >= tail_from else min(8, end - time, tail_from - time)
                for step in range(time, time + steps):
                    if driven:
                        for lane in range({lanes}):
                            orbit = tile + min(lane, width - 1)
                            {feed}
                    for lane in range({lanes}):
                        {body}
                if time >= tail_from:
                    for lane in range(width):
                        {keep}
                time += steps
                strays = 0
                for lane in range({lanes}):
                    {normalise}
                    {fold}
                    size = {size}
                    strays += {strayed}
                if strays:
                    for lane in range(width):
                        size = {size}
                        if {strayed}:
                            scale = {floor} / size
                            if size > {ceiling}:
                                scale = {shrink} * {ceiling} / size
                                log_shrunk[tile + lane] -= np.log(scale)
                            {rescale}
            for lane in range(width):
                {report}
                sizes[block, tile + lane] = np.log({size}) + log_shrunk[tile + lane]
        for lane in range(width):
            orbit = tile + lane
            {store}
"""
_FOLD = """\
product = {product}
bits = np.float64(product).view(np.int64)
normal = (product > 1e-300) & (product < 1e300)
{count} += (bits >> 52) - 1023 if normal else 0
mantissa = np.int64(bits & 0xFFFFFFFFFFFFF | 0x3FF0000000000000).view(np.float64)
{product} = mantissa if normal else 0.0 if product < 1 else np.inf"""


@functools.lru_cache(maxsize=64)
def source_of(scalars: ScalarMap, inputs: int, k: int, lanes: int, norm: bool) -> str:
    """The kernel's text. `sums` gets k log stretches, then with `norm` the sum of ln |J|_F²."""
    size, places = len(scalars.image), list[str]()

    def cells(count: int) -> list[str]:
        places.extend(f"w[{(len(places)) * lanes} + lane]" for _ in range(count))
        return places[len(places) - count :]

    x, u, (floor, ceiling) = cells(size), cells(inputs), cells(2)
    v = [cells(size) for _ in range(k)]
    products, counts = cells(k + norm), cells(k + norm)
    outside = [
        *((cell, f"x[orbit, {i}]") for i, cell in enumerate(x)),
        *((cell, f"v[{j}, orbit, {i}]") for j in range(k) for i, cell in enumerate(v[j])),
    ]
    body = [
        *(f"x{i} = {cell}" for i, cell in enumerate(x)),
        *(f"u{i} = {cell}" for i, cell in enumerate(u)),
        *scalars.lines,
        *_gram_schmidt(scalars, v, products),
        *(f"{cell} = {name}" for cell, name in zip(x, scalars.image, strict=True)),
    ]
    if norm:
        entries = [entry for row in scalars.jacobian for entry in row]
        body.append(f"{products[k]} *= {_dot(entries, entries)}")
    tallies = list(zip(products, counts, strict=True))
    parts: dict[str, Iterable[str]] = {
        "constants": (f"c{i} = c[{i}]" for i in range(len(scalars.constants))),
        "load": [
            *(f"{cell} = {place}" for cell, place in outside),
            *(f"{cell} = u[0, orbit, {i}]" for i, cell in enumerate(u)),
            f"{floor}, {ceiling} = bounds[0, orbit], bounds[1, orbit]",
        ],
        "reset": (f"{product}, {count} = 1.0, 0.0" for product, count in tallies),
        "feed": (f"{cell} = u[step, orbit, {i}]" for i, cell in enumerate(u)),
        "body": body,
        "keep": (f"tail[time - tail_from, tile + lane, {i}] = {cell}" for i, cell in enumerate(x)),
        "normalise": _normalise(v, products),
        "fold": "\n".join(_FOLD.format(product=p, count=c) for p, c in tallies).splitlines(),
        "rescale": (f"{cell} *= scale" for cell in x),
        "report": (
            f"sums[block, tile + lane, {j}] = np.log({product}) + {count} * {math.log(2)}"
            for j, (product, count) in enumerate(tallies)
        ),
        "store": (f"{place} = {cell}" for cell, place in outside),
    }
    indents = {line.strip(): line[: -len(line.strip())] for line in _TEMPLATE.splitlines()}
    return _TEMPLATE.format(
        **{key: f"\n{indents[f'{{{key}}}']}".join(text) or "pass" for key, text in parts.items()},
        rows=len(places),
        lanes=lanes,
        size=functools.reduce(lambda a, b: f"max({a}, {b})", (f"abs({cell})" for cell in x)),
        strayed=f"(size > {ceiling}) & (size < np.inf) | (size > 0) & (size < {floor})",
        floor=floor,
        ceiling=ceiling,
        shrink=SHRINK,
    )


def _dot(left: Iterable[str], right: Iterable[str]) -> str:
    pairs = zip(left, right, strict=True)
    return " + ".join(f"{a} * {b}" for a, b in pairs if a != "0.0") or "0.0"


def _gram_schmidt(scalars: ScalarMap, v: list[list[str]], products: list[str]) -> list[str]:
    """Carry each tangent, and make it orthogonal to those before."""
    size = len(scalars.image)
    if size == 1:
        return [f"{products[0]} *= abs({scalars.jacobian[0][0]})"]
    lines = []
    new = [[f"t{j}_{i}" for i in range(size)] for j in range(len(v))]
    for j, tangent in enumerate(new):
        rows = zip(tangent, scalars.jacobian, strict=True)
        lines += [f"{t} = {_dot(row, v[j])}" for t, row in rows]
        for i, earlier in enumerate(new[:j]):
            lines.append(f"overlap = ({_dot(tangent, earlier)}) * inverse{i}")
            lines += [f"{t} -= overlap * {e}" for t, e in zip(tangent, earlier, strict=True)]
        lines.append(f"inverse{j} = 1.0 / ({_dot(tangent, tangent)} + 1e-305)")
        lines += [f"{cell} = {t}" for t, cell in zip(tangent, v[j], strict=True)]
    return lines


def _normalise(v: list[list[str]], products: list[str]) -> list[str]:
    """Only every few steps, which keeps the root off the critical path. Dead tangents restart."""
    lines = []
    for j, tangent in enumerate(v if len(v[0]) > 1 else []):
        lines += [f"stretch = np.sqrt({_dot(tangent, tangent)})", f"{products[j]} *= stretch"]
        fresh = np.sin(np.arange(1, len(tangent) + 1) ** 2 * (j + 1.0))
        for cell, value in zip(tangent, (fresh / np.linalg.norm(fresh)).tolist(), strict=True):
            lines.append(f"{cell} = {cell} / stretch if 0 < stretch < np.inf else {value}")
    return lines


@functools.lru_cache(maxsize=64)
def compile_kernel(source: str) -> Callable[..., None]:
    """Compile it, through Numba's cache where the user's cache folder can be written."""
    function = define(source, {"np": np, "math": math})
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    return jit(**options)(function)
