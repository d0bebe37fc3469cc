import gzip
import struct

import numpy as np
import pytest

from eoc.experiments.data.sources import CIFAR_FILES, IDX_FILES
from eoc.experiments.runs import execution

MODEL_FILE = """
import os
import signal

from torch import nn

from widths import WIDTH


class Doomed(nn.Module):
    def forward(self, x):
        if self.training and "DOOMED" in os.environ:
            try:
                os.mkdir(os.environ["DOOMED"])
            except FileExistsError:
                return x
            os.kill(os.getpid(), signal.SIGKILL)
        return x


def make(fail=False, crash=False):
    if fail:
        raise ValueError("no such luck")
    if crash:
        os.kill(os.getpid(), signal.SIGKILL)
    hidden = nn.Conv2d(1, WIDTH, 4, 4), nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.Dropout(0.2), Doomed()
    return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(49 * WIDTH, 10))
"""

SWEEP_FILE = """
data = "mnist"
architecture = "model.py:make"
seed = [0, 1]

[recipe]
epochs = 2
batch_size = 16
shift = 1
warmup = 0.2
learning_rate = 0.01
"""


def pictures(count, shape, seed):
    """Noise with a bright band whose height gives the class."""
    random = np.random.default_rng(seed)
    labels = (random.permutation(count) % 10).astype(np.uint8)
    images = random.integers(0, 100, (count, *shape), dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[..., 2 + 2 * label : 5 + 2 * label, :] = 255
    return images, labels


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """Small files in the formats of the three data sets."""
    root = tmp_path_factory.mktemp("data")
    for seed, name in enumerate(("mnist", "fashion-mnist")):
        (root / name).mkdir()
        arrays = *pictures(160, (28, 28), seed), *pictures(100, (28, 28), seed + 2)
        for file, array in zip(IDX_FILES, arrays, strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (root / name / file).write_bytes(gzip.compress(header + array.tobytes()))
    (root / "cifar-10-batches-bin").mkdir()
    for seed, file in enumerate(CIFAR_FILES):
        images, labels = pictures(20, (3, 32, 32), seed)
        np.c_[labels, images.reshape(20, -1)].tofile(root / "cifar-10-batches-bin" / file)
    return root


@pytest.fixture(autouse=True)
def never_downloading(data_folder, monkeypatch):
    monkeypatch.setenv("EOC_DATA", str(data_folder))


@pytest.fixture
def saving_every_row(monkeypatch):
    monkeypatch.setattr(execution, "TASK_SECONDS", -1e9)


@pytest.fixture
def sweep_file(tmp_path):
    """Two jobs of a user's model, which imports a sibling and has BatchNorm and dropout."""
    project = tmp_path / "project"
    project.mkdir()
    (project / "model.py").write_text(MODEL_FILE)
    (project / "widths.py").write_text("WIDTH = 4\n")
    (project / "grid.toml").write_text(SWEEP_FILE)
    return project / "grid.toml"
