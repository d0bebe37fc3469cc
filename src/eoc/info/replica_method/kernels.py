"""The compiled integrals of a noisy unit: u ~ N(w, s²), y = φ(u) + noise of deviation d.

Sums are kept in z = (u - w) / s and r = (y - φ(u)) / d, which are of order 1 at any scale.
"""

import math

import numpy as np

from eoc.core.compiling import jit
from eoc.info.replica_method.cells import Cells
from eoc.info.replica_method.rules import PANEL, TAIL, graded_breaks

# A share of the posterior: its mass, then the mean and variance of z, then those of r.
Part = tuple[float, float, float, float, float]

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_NOISE_ENTROPY = math.log(2 * math.pi * math.e) / 2
_LANDMARKS = (-4.0, -2.0, 0.0, 2.0, 4.0)

_compiled = jit(error_model="numpy", fastmath={"arcp", "contract"})


@_compiled
def unit_averages(
    cells: Cells, centres: np.ndarray, s: float, d: float, rules: np.ndarray, order: int
) -> np.ndarray:
    """For each w: I(φ; y), then the means over y of E[z]², Var z, E[r]² and Var r."""
    edges, slopes, table = cells.edges, cells.slopes, cells.table
    averages = np.zeros((len(centres), 5))
    for row in range(len(centres)):
        w = centres[row]
        first, last = _cell_of(edges, w - TAIL * s), _cell_of(edges, w + TAIL * s)
        if first == last and not math.isnan(slopes[first]):
            snr = (slopes[first] * s / d) ** 2
            averages[row, 0] = math.log1p(snr) / 2
            averages[row, 1] = averages[row, 4] = snr / (1 + snr)
            averages[row, 2] = averages[row, 3] = 1 / (1 + snr)
            continue
        breaks = _output_breaks(cells, first, last, w, s, d)
        total = 0.0
        for node in range(order * (len(breaks) - 1)):
            start, end = breaks[node // order], breaks[node // order + 1]
            y = start + (end - start) * rules[order, 0, node % order]
            part = (0.0, 0.0, 0.0, 0.0, 0.0)
            for k in range(first, last + 1):
                left, right = table[k, 0], table[k, -1]
                if min(left, right) - TAIL * d > y or max(left, right) + TAIL * d < y:
                    continue
                if math.isnan(slopes[k]):
                    more = _curved(edges, table, k, w, s, y, d, rules, order)
                else:
                    more = _straight(edges, table, slopes[k], k, w, s, y, d)
                if more[0] > 1e-100:
                    part = _merged(part, more)
            density, z, z_var, r, r_var = part
            if density > 0:
                mass = density * (end - start) * rules[order, 1, node % order]
                total += mass
                averages[row, 0] -= mass * (math.log(density) + _NOISE_ENTROPY)
                averages[row, 1] += mass * z * z
                averages[row, 2] += mass * z_var
                averages[row, 3] += mass * r * r
                averages[row, 4] += mass * r_var
        for column in range(5):
            averages[row, column] /= total
    return averages


@_compiled
def _cell_of(edges: np.ndarray, u: float) -> int:
    k = 0
    while k < len(edges) - 2 and edges[k + 1] < u:
        k += 1
    return k


@_compiled
def _value(edges: np.ndarray, table: np.ndarray, k: int, u: float) -> float:
    segments = table.shape[1] - 1
    position = (u - edges[k]) * (segments / (edges[k + 1] - edges[k]))
    i = min(max(int(position), 0), segments - 1)
    return table[k, i] + (position - i) * (table[k, i + 1] - table[k, i])


@_compiled
def _inverse(edges: np.ndarray, table: np.ndarray, k: int, value: float) -> float:
    """Where in the cell φ has this value; the nearer end if nowhere."""
    low, high = 0, table.shape[1] - 1
    sign = 1.0 if table[k, high] > table[k, 0] else -1.0
    if sign * (value - table[k, 0]) <= 0:
        return edges[k]
    if sign * (value - table[k, high]) >= 0:
        return edges[k + 1]
    while high - low > 1:
        middle = (low + high) // 2
        below = sign * (table[k, middle] - value) < 0
        low, high = (middle, high) if below else (low, middle)
    position = low + (value - table[k, low]) / (table[k, high] - table[k, low])
    return edges[k] + (edges[k + 1] - edges[k]) * position / (table.shape[1] - 1)


@_compiled
def _output_breaks(cells: Cells, first: int, last: int, w: float, s: float, d: float) -> np.ndarray:
    """Panels in y that resolve the image of u's Gaussian, and that of each edge under it."""
    edges, table = cells.edges, cells.table
    left, right = (
        _value(edges, table, first, w - TAIL * s),
        _value(edges, table, last, w + TAIL * s),
    )
    low, high = min(left, right), max(left, right)
    for k in range(first + 1, last + 1):
        low, high = min(low, table[k, 0]), max(high, table[k, 0])

    centres = np.empty(len(_LANDMARKS) + last - first)
    widths = np.empty(len(centres))
    for i, z in enumerate(_LANDMARKS):
        before, at, after = w + (z - 1) * s, w + z * s, w + (z + 1) * s
        centres[i] = _value(edges, table, _cell_of(edges, at), at)
        rise = _value(edges, table, _cell_of(edges, after), after) - centres[i]
        fall = _value(edges, table, _cell_of(edges, before), before) - centres[i]
        widths[i] = math.hypot(abs(rise) + abs(fall), PANEL * d)
    for k in range(first + 1, last + 1):
        i = len(_LANDMARKS) + k - first - 1
        # An edge fades out as it leaves the Gaussian.
        fading = (high - low) * max(abs(edges[k] - w) / s - (TAIL - 1), 0.0)
        centres[i] = table[k, 0]
        widths[i] = math.hypot(cells.rises[k - 1], PANEL * d) + fading
    return graded_breaks(low - TAIL * d, high + TAIL * d, centres, widths)


@_compiled
def _straight(
    edges: np.ndarray,
    table: np.ndarray,
    slope: float,
    k: int,
    w: float,
    s: float,
    y: float,
    d: float,
) -> Part:
    """The posterior on a straight cell is a truncated Gaussian."""
    anchor = min(max(w, edges[k]), edges[k + 1])
    error = (y - _value(edges, table, k, anchor) - slope * (w - anchor)) / d
    tilt = slope * s / d
    narrowing = 1 / math.sqrt(1 + tilt * tilt)
    centre = tilt * error * narrowing**2
    low = ((edges[k] - w) / s - centre) / narrowing
    high = ((edges[k + 1] - w) / s - centre) / narrowing
    if low > TAIL or high < -TAIL or abs(error) * narrowing > TAIL + 2:
        return 0.0, 0.0, 0.0, 0.0, 0.0
    share, first, second = 1.0, 0.0, 0.0
    # Mirrored so that a cell in the tail is not the difference of two numbers near 1.
    sign = -1.0 if low + high > 0 else 1.0
    low, high = min(sign * low, sign * high), max(sign * low, sign * high)
    if high < TAIL + 1:
        height = math.exp(-high * high / 2) / _ROOT_TWO_PI
        share, first, second = math.erfc(-high / math.sqrt(2)) / 2, -height, -high * height
    if low > -TAIL - 2:
        height = math.exp(-low * low / 2) / _ROOT_TWO_PI
        share -= math.erfc(-low / math.sqrt(2)) / 2
        first, second = first + height, second + low * height
    shift = sign * narrowing * first / share
    variance = narrowing**2 * max(1 + second / share - (first / share) ** 2, 0.0)
    mass = share * narrowing * math.exp(-((error * narrowing) ** 2) / 2) / _ROOT_TWO_PI
    return mass, centre + shift, variance, error * narrowing**2 - tilt * shift, tilt**2 * variance


@_compiled
def _curved(
    edges: np.ndarray,
    table: np.ndarray,
    k: int,
    w: float,
    s: float,
    y: float,
    d: float,
    rules: np.ndarray,
    order: int,
) -> Part:
    """On a curved cell: one Gauss rule over the interval where neither Gaussian has died out."""
    one, other = _inverse(edges, table, k, y - TAIL * d), _inverse(edges, table, k, y + TAIL * d)
    low, high = max(min(one, other), w - TAIL * s), min(max(one, other), w + TAIL * s)
    if high <= low:
        return 0.0, 0.0, 0.0, 0.0, 0.0
    base, span = _value(edges, table, k, low), (high - low) / s
    deviations = max(span, abs(_value(edges, table, k, high) - base) / d)
    count = min(order + int((1 + order / 8) * deviations), len(rules) - 1)
    z_low, r_low = (low - w) / s, (y - base) / d
    mass = z1 = z2 = r1 = r2 = 0.0
    for i in range(count):
        dz = span * rules[count, 0, i]
        dr = (base - _value(edges, table, k, low + s * dz)) / d
        weight = rules[count, 1, i] * math.exp(-((z_low + dz) ** 2 + (r_low + dr) ** 2) / 2)
        mass += weight
        z1, z2 = z1 + weight * dz, z2 + weight * dz * dz
        r1, r2 = r1 + weight * dr, r2 + weight * dr * dr
    z1, r1 = z1 / mass, r1 / mass
    z_var, r_var = z2 / mass - z1 * z1, r2 / mass - r1 * r1
    return mass * span / (2 * math.pi), z_low + z1, z_var, r_low + r1, r_var


@_compiled
def _merged(a: Part, b: Part) -> Part:
    mass = a[0] + b[0]
    old, new = a[0] / mass, b[0] / mass
    return (
        mass,
        old * a[1] + new * b[1],
        old * a[2] + new * b[2] + old * new * (a[1] - b[1]) ** 2,
        old * a[3] + new * b[3],
        old * a[4] + new * b[4] + old * new * (a[3] - b[3]) ** 2,
    )
