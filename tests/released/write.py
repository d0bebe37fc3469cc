"""How `v0.1.0/` was made: `python write.py FOLDER`, with eoc 0.1.0 (70ae1b5) on Python 3.11.

The tests rebuild the data and the networks with the functions here.
"""

import shutil
import struct
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import nn

import eoc

PROJECT = Path(__file__).with_name("project")


def write_data(folder):
    """Stripes in MNIST's format, by arithmetic, so that no generator's version matters."""
    (folder / "mnist").mkdir()
    for split, count in (("train", 100), ("t10k", 50)):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = (np.arange(count * 784) ** 2 % 97).astype(np.uint8).reshape(count, 28, 28)
        for image, label in zip(images, labels, strict=True):
            image[2 + 2 * label : 5 + 2 * label] = 255
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / "mnist" / f"{split}-{name}-ubyte").write_bytes(header + array.tobytes())
    return folder


def training():
    """A chaotic operator with its monitor and control. No step changes its weights."""
    operator = nn.Sequential(nn.Linear(32, 32, bias=False), nn.Tanh())
    values = (torch.arange(40 * 32) ** 3 % 1009 / 504 - 1).reshape(40, 32)
    operator[0].weight.data, states = values[:32].clone(), values[32:].clone()
    optimizer = torch.optim.AdamW(operator.parameters(), weight_decay=0.01)
    control = eoc.EdgeControl(optimizer, operator, states, every=2)
    return eoc.Monitor(operator, states, operator), control


def write_runs(folder, data):
    from eoc.experiments import Resources, reproduce, sweep
    from eoc.experiments.runs import execution
    from eoc.experiments.runs.folder import RunFolder

    grid = shutil.copytree(PROJECT, data / "project") / "grid.toml"
    sweep(grid, folder / "finished", Resources(data))
    reproduce("phase-diagram", folder / "experiment", "smoke")
    save = RunFolder.save

    def save_then_interrupt(self, job, outcome):
        save(self, job, outcome)
        if (job.name, len(outcome.rows)) == ("001", 2):
            raise KeyboardInterrupt

    RunFolder.save, execution.SHIFT_SECONDS = save_then_interrupt, -1e9
    with suppress(KeyboardInterrupt):
        sweep(grid, folder / "interrupted", Resources(data))
    for lock in folder.rglob(".lock"):
        lock.unlink()


def write_states(folder):
    monitor, control = training()
    for step in range(1, 6):
        control.step()
        monitor.measure(step, loss=1 / step)
    torch.save(monitor.state_dict(), folder / "monitor.pt")
    torch.save(control.state_dict(), folder / "control.pt")


def write_outputs(folder):
    from eoc.cli.loading.weights import save_weights

    save_weights(nn.Linear(2, 2), folder / "start.safetensors")
    page = eoc.report.to_html(eoc.info.Information(0.5, "a count"))
    (folder / "report.html").write_text(page)


if __name__ == "__main__":
    if eoc.__version__ != "0.1.0" or sys.version_info[:2] != (3, 11):
        sys.exit("These files stand for what eoc 0.1.0 wrote. Run this with that version.")
    out = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        write_runs(out, write_data(Path(scratch)))
    write_states(out)
    write_outputs(out)
