"""Print the table: `python -m benchmarks.surface [PATTERN...]`, for names such as 'eoc *'."""

import sys
from fnmatch import fnmatchcase

import numpy as np

from benchmarks.surface import (  # noqa: F401  Each registers its races.
    commands,
    depth,
    dynamics,
    experiments,
    information,
    meanfield,
    training,
)
from benchmarks.surface.race import RACES
from benchmarks.surface.timing import OURS, describe, measure

COLUMNS = "Call", "Input", "Warm", "First", "MB", "Fastest other", "Warm", "First", "MB", "Ratio"


def cells(timing):
    def shown(seconds):
        return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"

    return [shown(timing.warm), shown(timing.first), f"{timing.megabytes:.0f}"]


def row(name, large):
    job, others, tolerance = describe(name, large)
    ours = measure(name, large, OURS)
    line = [f"`{name}`", job, *cells(ours)]
    if not others:
        return [*line, "none", "", "", "", ""]
    timings = {other: measure(name, large, other) for other in others}
    for other, timing in timings.items():
        if tolerance and not np.allclose(ours.numbers, timing.numbers, tolerance, tolerance):
            sys.exit(f"{name}: we give {ours.numbers}, and {other} gives {timing.numbers}.")
    fastest = min(timings, key=lambda other: timings[other].warm)
    ratio = timings[fastest].warm / ours.warm
    shown = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
    return [*line, fastest, *cells(timings[fastest]), shown if ratio >= 2 else f"**{shown}**"]


def main(patterns):
    print(f"| {' | '.join(COLUMNS)} |")
    print("|---" * len(COLUMNS) + "|")
    for name in sorted(RACES, key=lambda name: name.startswith("eoc ")):
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            for large in (False, True):
                print(f"| {' | '.join(row(name, large))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
