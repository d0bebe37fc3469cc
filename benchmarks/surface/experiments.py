"""Data sets, sweeps and run folders, on random images in the format of MNIST."""

import gzip
import json
import struct
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import eoc
from benchmarks.surface.race import Race, race

FILES = [f"{s}-{k}-ubyte.gz" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
# Images, depth and width.
SWEEPS = (1200, 3, 64), (9600, 6, 512)


def write_images(count, root="."):
    random, folder = np.random.default_rng(0), Path(root, "mnist")
    folder.mkdir()
    for name in FILES:
        rows = count if "train" in name else count // 6
        array = random.integers(10, size=(rows, 28, 28) if "images" in name else rows, dtype="u1")
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / name).write_bytes(gzip.compress(header + array.tobytes(), 1))


def read_images():
    contents = [gzip.decompress(Path("mnist", name).read_bytes()) for name in FILES]
    return [np.frombuffer(data, "u1", offset=4 + 4 * data[3]).copy() for data in contents]


@race("load_dataset")
def load_dataset(large):
    write_images(count := 60_000 if large else 1200)
    others = {"gzip and NumPy": read_images}
    return Race(f"{count:,} images", lambda: eoc.experiments.load_dataset("mnist", "."), others)


def write_sweep(large):
    count, depth, width = SWEEPS[large]
    write_images(count)
    Path("grid.toml").write_text(
        f'data = "mnist"\nseed = [0, 1]\n[recipe]\nepochs = 1\n'
        f'[architecture]\nname = "deep-mlp"\ndepth = {depth}\nwidth = {width}\n'
    )
    return f"Two seeds of MLP {depth} × {width}, {count:,} images"


def usual_loop(large):
    _, depth, width = SWEEPS[large]
    x, y, test, truth = map(torch.from_numpy, read_images())
    pairs = torch.utils.data.TensorDataset(x.view(-1, 784) / 255, y.long())
    for _ in range(2):
        sizes = zip([784] + [width] * (depth - 1), [width] * depth, strict=True)
        hidden = (m for size in sizes for m in (nn.Linear(*size), nn.Tanh()))
        model = nn.Sequential(*hidden, nn.Linear(width, 10))
        optimizer = torch.optim.Adam(model.parameters())
        for inputs, labels in torch.utils.data.DataLoader(pairs, 32, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        with torch.no_grad():
            (model(test.view(-1, 784) / 255).argmax(1) == truth).sum()
        torch.save(model.state_dict(), "model.pt")


def run_sweep():
    resources = eoc.experiments.Resources(".", threads=torch.get_num_threads())
    return eoc.experiments.sweep("grid.toml", tempfile.mkdtemp(dir="."), resources)


@race("sweep")
def sweep(large):
    return Race(write_sweep(large), run_sweep, {"The usual loop": lambda: usual_loop(large)})


@race("reproduce")
def reproduce(large):
    name, budget = ("three-neurons", "short") if large else ("phase-diagram", "smoke")
    return Race(
        f"`{name}` at `{budget}`",
        lambda: eoc.experiments.reproduce(name, tempfile.mkdtemp(dir="."), budget),
    )


def write_run(large):
    """An unfinished sweep's folder, with many rows."""
    jobs, epochs = (400, 200) if large else (4, 10)
    names = [f"job{number}" for number in range(jobs)]
    run = {"format": 1, "kind": "sweep", "name": "grid", "environments": []}
    rows = [{"epoch": n, "test_loss": 1 / (n + 1), "test_accuracy": n / 3} for n in range(epochs)]
    for name in names:
        Path("run/jobs", name).mkdir(parents=True)
        Path("run/jobs", name, "metrics.json").write_text(json.dumps(rows))
    settings = {"jobs": {name: {} for name in names}}
    Path("run/run.json").write_text(json.dumps(run | {"settings": settings}))
    return f"{jobs} jobs of {epochs} rows"


@race("read_run")
def read_run(large):
    def by_hand():
        import pandas as pd

        return pd.concat(map(pd.read_json, Path("run/jobs").glob("*/metrics.json")))

    job = write_run(large)
    return Race(job, lambda: eoc.experiments.read_run("run").table(), {"pandas": by_hand})
