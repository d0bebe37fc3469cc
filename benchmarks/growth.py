"""Each feature at its usual size, then at ten times its rows, width, depth and steps in turn.

`python -m benchmarks.growth [PATTERN...]`. Each process may hold 4 GB, and fails beyond that.
"""

import resource
import sys
import tempfile
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import eoc
from benchmarks.surface.experiments import write_images
from benchmarks.surface.information import bent_pairs, between, layer, of_layer
from benchmarks.surface.maps import cubic
from benchmarks.surface.models import chaotic_layer, clusters, perceptron
from benchmarks.surface.timing import apart, watched

MOST_BYTES = 4 * 2**30
AXES = "rows", "width", "depth", "steps"


def on_model(call):
    def build(rows, width, depth):
        return partial(call, perceptron(depth, width, nn.Tanh), torch.randn(rows, width))

    return build


def on_map(call, gain=2.0):
    def build(rows, width, depth, **steps):
        f = nn.Sequential(*(chaotic_layer(width, gain) for _ in range(depth)))
        return partial(call, f, torch.randn(rows, width), **steps)

    return build


def page(depth):
    return partial(eoc.report.to_html, eoc.diagnose(perceptron(depth), torch.randn(16, 48)))


def plane(rows, width, depth):
    return partial(eoc.information_plane, perceptron(depth, width), *clusters(rows, width))


def unrolled(rows, steps):
    """A cell that the model's own `forward` calls once for each step."""

    class Unrolled(nn.GRUCell):
        def forward(self, sequence):
            state = None
            for step in sequence.unbind(1):
                state = super().forward(step, state)
            return state

    return partial(eoc.init_, Unrolled(32, 32), torch.randn(rows, steps, 32))


def driven(rows, width, steps):
    cell, drive = nn.GRUCell(8, width), torch.randn(steps, rows, 8)
    return partial(eoc.stability, cell, torch.randn(rows, width), drive=drive)


def sweep(rows, steps):
    values = np.linspace(1, 2.5, rows)
    return partial(eoc.bifurcation, partial(cubic, torch), [0.3], values, steps=steps)


def monitor(model, x):
    return eoc.Monitor(model, x, model).measure()


def control(model, x, steps):
    steering = eoc.EdgeControl(torch.optim.AdamW(model.parameters()), model, x)
    for _ in range(steps):
        steering.step()


def theory(call):
    def build(rows):
        weights = np.linspace(0.5, 3, rows // 20)
        return lambda: call(
            eoc.meanfield.phase_diagram("tanh", weights, np.linspace(0.01, 0.3, 20))
        )

    return build


def training(rows, width, depth, steps):
    folder = Path(tempfile.mkdtemp(dir="."))
    write_images(rows, folder)
    (folder / "grid.toml").write_text(
        f'data = "mnist"\n[recipe]\nepochs = {steps}\n'
        f'[architecture]\nname = "deep-mlp"\ndepth = {depth}\nwidth = {width}\n'
    )
    resources = eoc.experiments.Resources(folder)
    return lambda: eoc.experiments.sweep(folder / "grid.toml", tempfile.mkdtemp(dir="."), resources)


def estimator(name, numeric=False, of_input=False):
    def build(rows, width):
        data = bent_pairs(rows, width) if numeric else layer(rows, width)
        return (of_layer if of_input else between)(*data, name)

    return build


def late(package, name, **options):
    """One of eoc's functions, looked up in the process that calls it."""
    return lambda *args, **more: getattr(getattr(eoc, package), name)(*args, **options, **more)


# The usual rows, width, depth and steps; None where a feature has no such thing.
FEATURES = {
    "diagnose": (on_model(late("depth", "diagnose")), (64, 64, 100, None)),
    "init_": (on_model(late("initialize", "init_")), (64, 64, 100, None)),
    "init_, unrolled cell": (unrolled, (32, None, None, 100)),
    "singular_values": (on_model(late("depth", "singular_values")), (64, 64, 20, None)),
    "to_html": (page, (None, None, 100, None)),
    "stability": (on_map(late("dynamics", "stability")), (16, 100, 2, 300)),
    "stability, driven": (driven, (8, 64, None, 300)),
    "lyapunov_spectrum": (on_map(late("dynamics", "lyapunov_spectrum", k=8)), (4, 100, 2, 300)),
    "bifurcation": (sweep, (2000, None, None, 10_000)),
    "fixed_point": (on_map(late("dynamics", "fixed_point"), 0.9), (4, 100, 1, None)),
    "compare_methods": (on_map(late("dynamics", "compare_methods")), (4, 100, 2, None)),
    "jacobian_norm": (on_map(late("dynamics", "jacobian_norm")), (100, 200, 2, None)),
    "poincare": (on_map(late("dynamics", "poincare")), (100, 100, 2, 1000)),
    "phase_diagram": (theory(lambda point: point.unique), (40_000, None, None, None)),
    "depth_scales": (theory(late("meanfield", "depth_scales")), (4000, None, None, None)),
    "KSG": (estimator("KSG", numeric=True), (10_000, 2, None, None)),
    "EDGE": (estimator("EDGE", numeric=True), (30_000, 2, None, None)),
    "Binning": (estimator("Binning"), (100_000, 10, None, None)),
    "Probe": (estimator("Probe"), (5000, 100, None, None)),
    "KDE": (estimator("KDE", of_input=True), (5000, 100, None, None)),
    "NoisyChannel": (estimator("NoisyChannel", of_input=True), (2000, 100, None, None)),
    "MatrixRenyi": (estimator("MatrixRenyi"), (1000, 100, None, None)),
    "replica": (lambda depth: partial(eoc.info.replica, "relu", depth, 2.0), (None, None, 6, None)),
    "information_plane": (plane, (1500, 64, 3, None)),
    "Monitor": (on_map(monitor), (128, 100, 2, None)),
    "EdgeControl": (on_map(control), (128, 100, 2, 1000)),
    "find_operators": (on_model(late("training", "find_operators")), (64, 64, 100, None)),
    "sweep": (training, (1600, 64, 3, 1)),
}


def grow(name):
    """The seconds and megabytes at the usual size, and then along each axis."""
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    build, sizes = FEATURES[name]
    usual = {axis: size for axis, size in zip(AXES, sizes, strict=True) if size}
    build(**usual)()
    found = {"usual": watched(build(**usual))}
    return found | {axis: watched(build(**usual | {axis: 10 * usual[axis]})) for axis in usual}


def main(patterns):
    print("| Feature | Usual rows, width, depth, steps | Usual | Rows | Width | Depth | Steps |")
    print("|---" * 7 + "|")
    for name, (_, sizes) in FEATURES.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            found = apart(grow, name)
            seconds, megabytes = found.pop("usual")
            cells = {
                axis: f"×{t / seconds:.1f}, {peak:.0f} MB" for axis, (t, peak) in found.items()
            }
            shown = ", ".join(f"{size:,}" if size else "–" for size in sizes)
            line = [f"`{name}`", shown, f"{seconds * 1e3:.0f} ms, {megabytes:.0f} MB"]
            print(f"| {' | '.join(line + [cells.get(axis, '') for axis in AXES])} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
