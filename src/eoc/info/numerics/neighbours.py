"""Exact neighbour searches in the maximum norm.

Points sit in leaves of 64, under a binary tree of bounding boxes. Queries travel 64 at a time, one
in each vector lane. In few dimensions the boxes prune nearly every leaf; in many, the same code is
a cache-blocked brute-force search.
"""

from functools import cached_property
from typing import Any

import numpy as np

from eoc.core.compiling import jit
from eoc.info.numerics.lanes import LANES, measure_gaps
from eoc.info.numerics.threads import in_pieces

_DEEPEST = 64
# Below this many coordinate differences, a thread costs more than it saves.
_LEAST_WORK = 2**25


class Tree:
    """Rows of `points`, float32 or float64, arranged for searches from those same rows."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self.order = _spatial_order(points)
        self.leaves = self._packed(points, self.order)

    def radius(self, k: int, rows: np.ndarray | None = None) -> np.ndarray:
        """The distance from each of `rows` (default: all) to its k-th nearest other row."""
        return self._search(rows, None, k + 1)

    def count(self, radius: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """How many rows are strictly within `radius` of each of `rows`, itself included."""
        if self.points.shape[1] > 1:
            return self._search(rows, radius, 1)
        line = self.leaves.ravel()[: len(self.points)]
        if rows is None:  # In their own order, the searches stay in the cache.
            places, radius = np.arange(len(line)), radius[self.order]
        else:
            places = self._places[rows]
        counts = np.empty(len(places), np.int32)

        def count(start: int, stop: int) -> None:
            _count_on_line(line, places[start:stop], radius[start:stop], counts[start:stop])

        in_pieces("Counting neighbours", count, len(places), least=2**14)
        return counts[self._places] if rows is None else counts

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return places

    @cached_property
    def _boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Corners in heap order: node i has the children 2i and 2i + 1. Empty nodes are far off."""
        count, width, _ = self.leaves.shape
        first = 1 << (count - 1).bit_length()
        low = np.full((2 * first, width), np.inf, self.points.dtype)
        high = -low
        low[first : first + count] = self.leaves.min(2)
        high[first : first + count] = self.leaves.max(2)
        while first > 1:
            low[first // 2 : first] = low[first : 2 * first].reshape(-1, 2, width).min(1)
            high[first // 2 : first] = high[first : 2 * first].reshape(-1, 2, width).max(1)
            first //= 2
        return low, high

    @staticmethod
    def _packed(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(leaves, columns, lanes). The last row is repeated to fill the last leaf."""
        filled = np.concatenate([rows, np.full(-len(rows) % LANES, rows[-1])])
        by_row = values.take(filled, axis=0).reshape(-1, LANES, values.shape[1])
        # Vector loads that straddle cache lines run at half speed.
        room = np.empty(by_row.size + LANES, values.dtype)
        start = -room.ctypes.data % 64 // room.itemsize
        packed = room[start : start + by_row.size].reshape(len(by_row), -1, LANES)
        packed[:] = by_row.transpose(0, 2, 1)
        return packed

    def _search(self, rows: np.ndarray | None, radius: np.ndarray | None, k: int) -> np.ndarray:
        if rows is None:
            order, queries, homes = self.order, self.leaves, np.arange(len(self.leaves))
        else:
            order = np.argsort(self._places[rows])
            queries = self._packed(self.points, rows[order])
            homes = self._places[rows[order[::LANES]]] // LANES
        counting = radius is not None
        if radius is None:
            nearest = np.full((len(queries), k, LANES), np.inf, queries.dtype)
        else:
            nearest = self._packed(radius[:, None], order)
        counts = np.zeros((len(queries), LANES), np.int32)
        tree = (self.leaves, len(self.points), *self._boxes)

        def search(start: int, stop: int) -> None:
            part = slice(start, stop)
            _search(*tree, queries[part], homes[part], nearest[part], counts[part], counting)

        # Roughly the coordinates that one query meets: more if the queries are spread thinly.
        met = 2**11 * queries.shape[1] ** 2 * len(self.leaves) // len(queries)
        least = max(1, _LEAST_WORK // (LANES * min(self.points.size, met)))
        in_pieces("Finding neighbours", search, len(queries), least)
        found = (counts if counting else nearest[:, -1]).ravel()[: len(order)]
        result = np.empty_like(found)
        result[order] = found
        return result


def _spatial_order(points: np.ndarray) -> np.ndarray:
    """Sort by one column, cut into slabs, sort each slab by the next column, and so on."""
    rows, width = points.shape
    halvings = ((rows - 1) // LANES).bit_length()
    order = np.argsort(points[:, 0])
    for column in range(1, min(width, halvings)):
        halvings -= -(-halvings // (width - column + 1))
        slab = LANES << halvings
        keys = np.full(rows + -rows % slab, np.inf, points.dtype)
        keys[:rows] = points[:, column][order]
        within = keys.reshape(-1, slab).argsort(1)
        order = order[(within + np.arange(0, len(keys), slab)[:, None]).ravel()[:rows]]
    return order


# Infinities are in use, so only the flags that leave them alone are set.
@jit(nogil=True, fastmath={"nnan", "nsz"})
def _search(
    leaves: Any,
    rows: int,
    low: Any,
    high: Any,
    queries: Any,
    homes: Any,
    nearest: Any,
    counts: Any,
    counting: bool,
) -> None:
    """Keep each query's smallest distances in `nearest`, or count those below its one entry."""
    width, k, first_leaf = leaves.shape[1], nearest.shape[1], len(low) // 2
    stack = np.empty(_DEEPEST, np.int64)
    gap = np.empty(LANES, leaves.dtype)
    for group in range(len(queries)):
        query, best, count = queries[group], nearest[group], counts[group]
        stack[0], top = 1, 1
        while top:
            top -= 1
            node = stack[top]
            for lane in range(LANES):
                gap[lane] = 0
            for column in range(width):
                left, right = low[node, column], high[node, column]
                for lane in range(LANES):
                    at = query[column, lane]
                    gap[lane] = max(gap[lane], max(left - at, at - right))
            wanted = False
            for lane in range(LANES):
                wanted |= gap[lane] < best[k - 1, lane]
            if not wanted:
                continue
            if node < first_leaf:
                # The child nearer the queries' own leaf goes first, to shrink the radii early.
                middle = 2 * node + 1
                while middle < first_leaf:
                    middle *= 2
                nearer = 2 * node + (first_leaf + homes[group] >= middle)
                stack[top], stack[top + 1] = nearer ^ 1, nearer
                top += 2
                continue
            leaf = node - first_leaf
            points = leaves[leaf]
            for point in range(min(LANES, rows - leaf * LANES)):
                measure_gaps(gap, query, points, point)
                if counting:
                    for lane in range(LANES):
                        count[lane] += gap[lane] < best[0, lane]
                    continue
                wanted = False
                for lane in range(LANES):
                    wanted |= gap[lane] < best[k - 1, lane]
                for rank in range(k * wanted):
                    for lane in range(LANES):
                        held, new = best[rank, lane], gap[lane]
                        best[rank, lane], gap[lane] = min(held, new), max(held, new)


@jit(nogil=True)
def _count_on_line(line: Any, places: Any, radius: Any, counts: Any) -> None:
    """Bisect on the rounded differences themselves, so that a neighbour on the rim stays out."""
    left, right = np.empty(LANES, np.uint64), np.empty(LANES, np.uint64)
    last = np.uint64(len(line) - 1)
    for start in range(0, len(places), LANES):
        # Many rows take each step together, so that none waits for its own last load.
        size = min(LANES, len(places) - start)
        centre, reach = line[places[start : start + size]], radius[start : start + size]
        for row in range(size):
            left[row] = right[row] = places[start + row]
        for power in range(int(np.log2(len(line))), -1, -1):
            step = np.uint64(1 << power)
            for row in range(size):
                below, above = left[row] - min(step, left[row]), min(right[row] + step, last)
                left[row] = below if centre[row] - line[below] < reach[row] else left[row]
                right[row] = above if line[above] - centre[row] < reach[row] else right[row]
        for row in range(size):
            counts[start + row] = right[row] - left[row] + np.uint64(1)
