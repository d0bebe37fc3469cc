import json
import sys
from typing import NamedTuple

import pytest

from eoc.cli import main

MODELS = """
import torch
from torch import nn


def mlp(depth=2, width=16):
    hidden = [m for _ in range(depth) for m in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(nn.Linear(8, width), nn.ReLU(), *hidden, nn.Linear(width, 3))


def deep():
    return mlp(depth=40)


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.mix = nn.Linear(8, 8)
        self.head = nn.Linear(8, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids, scale=None):
        assert ids.dtype == torch.long
        hidden = self.mix(self.embed(ids)).tanh()
        return self.head(hidden if scale is None else hidden * scale)


class Reader(nn.Embedding):
    def forward(self, ids, state):
        return 0.5 * state + super().forward(ids)

def logistic(x):
    return 3.2 * x * (1 - x)
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    def refused(self, *words):
        """Exit status 2, nothing on standard output, no traceback, and these words."""
        plain = (self.status, self.out) == (2, "") and "Traceback" not in self.err
        assert plain, self
        return all(word in self.err for word in words)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def eoc(folder, capfd):
    """Run a command line, in a folder that holds m.py."""
    (folder / "m.py").write_text(MODELS)

    def run(line, *more):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        return Outcome(stop.value.code, *capfd.readouterr())

    return run
