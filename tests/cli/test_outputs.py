"""What eoc did not write is never replaced unasked, and a user's text stays text."""

import io
import os
import stat
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save, save_file

import eoc as library
from eoc.core.factories import load_factory
from eoc.core.files import Destination

INIT = "init m.py:mlp --shape 8,8 --out"
PAGE = "mi x.npy x.npy --estimator binning --html"
DEMO = "demo --out"


@pytest.fixture(autouse=True)
def quick(folder, monkeypatch):
    np.save("x.npy", np.arange(100) % 4)
    result = SimpleNamespace(summary=str, plot=lambda: plt.figure(figsize=(1, 1)).gca())
    monkeypatch.setattr("eoc.cli.demo.run_demo", lambda **_: result)


def pickled():
    torch.save({"w": torch.ones(3)}, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("line", "name", "content"),
    [
        (INIT, "run.pth.tar", pickled()),
        (INIT, "best_model", pickled()),
        (INIT, "a.pkl", pickled()),
        (INIT, "a.safetensors", save({"w": torch.ones(3)}, {"format": "pt"})),
        (PAGE, "a.pt", pickled()),
        (PAGE, "layers.py", b"WIDTH = 3"),
        (PAGE, "__init__.py", b""),
        (PAGE, "report.html", b"<!DOCTYPE html><p>Made by eoc 0.1.0.</p>"),
        (DEMO, "eoc-demo.png", b"\x89PNG mine"),
        (f"{INIT} w.safetensors --html", "notes", b"mine"),
        ("diagnose m.py:mlp --shape 8,8 --html", "notes", b"mine"),
        ("stability torch.nn:Tanh --shape 2,2 --steps 8 --html", "notes", b"mine"),
        ("plane m.py:mlp --shape 50,8 --layer 0 --html", "notes", b"mine"),
        ("critical relu --html", "notes", b"mine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_users_file_goes_only_with_overwrite(eoc, line, name, content):
    Path(name).write_bytes(content)
    before = sorted(os.listdir())
    assert eoc(f"{line} {name}").refused(name, "--overwrite")
    assert (Path(name).read_bytes(), sorted(os.listdir())) == (content, before)
    assert eoc(f"{line} {name} --overwrite").status == 0
    assert Path(name).read_bytes() != content


@pytest.mark.parametrize(
    ("line", "name"),
    [(INIT, "w"), (PAGE, "a.html"), (DEMO, "a.png"), (DEMO, "a.svg"), (DEMO, "a.pdf")],
)
def test_its_own_file_is_replaced_with_its_permissions_until_it_is_edited(eoc, line, name):
    assert eoc(f"{line} {name}").status == 0
    os.chmod(name, 0o640)
    first = os.stat(name)
    assert eoc(f"{line} {name}").status == 0
    assert os.stat(name).st_ino != first.st_ino
    assert stat.S_IMODE(os.stat(name).st_mode) == 0o640
    content = bytearray(Path(name).read_bytes())
    content[len(content) // 2] ^= 1
    Path(name).write_bytes(content)
    assert eoc(f"{line} {name}").refused("changed since")


def test_a_sealed_picture_is_still_a_picture(eoc):
    eoc(f"{DEMO} a.png")
    with Image.open("a.png") as picture:
        picture.verify()


def test_one_kind_does_not_replace_another(eoc):
    eoc(f"{INIT} weights"), eoc(f"{PAGE} page")
    assert eoc(f"{PAGE} weights").refused("--overwrite")
    assert eoc(f"{INIT} page").refused("--overwrite")


def test_trained_weights_that_kept_the_metadata_are_the_users(eoc):
    eoc(f"{INIT} w.safetensors")
    with safe_open("w.safetensors", "pt") as file:
        metadata = file.metadata()
    trained = {name: value + 1 for name, value in load_file("w.safetensors").items()}
    save_file(trained, "w.safetensors", metadata)
    assert eoc(f"{INIT} w.safetensors").refused("--overwrite")


def test_links_are_followed_and_inputs_outlive_overwrite(eoc):
    Path("notes").write_text("mine")
    os.symlink("notes", "link.html")
    assert eoc(f"{PAGE} link.html").refused("--overwrite")
    assert eoc(f"{PAGE} link.html --overwrite").status == 0
    assert (Path("link.html").is_symlink(), "DOCTYPE" in Path("notes").read_text()) == (True, True)
    assert eoc(f"{PAGE} x.npy --overwrite").refused("an input")


def test_a_file_that_appears_during_the_work_is_kept(folder):
    destination = Destination.of_kind(folder / "late", "page", False)
    destination.check()
    destination.path.write_text("mine")
    with pytest.raises(library.EocError, match="--overwrite"):
        destination.write(b"ours")
    assert sorted(os.listdir()) == ["late", "x.npy"]
    assert destination.path.read_text() == "mine"


ESCAPES = r"""
from collections import OrderedDict
import torch
from torch import nn

NAME = "a\x1b[2J\x9b\r\x07[red]"

def make(fail=False):
    if fail:
        raise ValueError(NAME)
    layer = nn.Linear(4, 4)
    nn.init.constant_(layer.weight, torch.nan)
    return nn.Sequential(OrderedDict({NAME: layer, "b": nn.Linear(4, 4)}))
"""


@pytest.mark.parametrize(
    "line",
    [
        "diagnose odd.py:make --shape 4,4",
        "diagnose odd.py:make --shape 4,5",
        "diagnose odd.py:make --shape 4,4 --arg fail=true",
        "diagnose m.py:mlp --shape 4,8 --weights odd.pt",
        "init m.py:mlp --shape 4,8 --out a\x1b[2J",
        "init m.py:mlp --shape 4,8 --out a\x1b[2J/b",
    ],
)
def test_escapes_do_not_reach_the_terminal(eoc, line):
    Path("odd.py").write_text(ESCAPES)
    torch.save(load_factory("odd.py:make")().state_dict(), "odd.pt")
    _, out, err = eoc(line)
    assert r"a\x1b[2J" in out + err
    assert not set("\x1b\x9b\r\x07") & set(out + err)


def test_a_summary_spells_escapes_out(folder):
    Path("odd.py").write_text(ESCAPES)
    result = library.diagnose(load_factory("odd.py:make")(), torch.randn(4, 4))
    assert result.culprit.startswith("a\x1b")
    for text in (result.summary(), repr(result)):
        assert (r"a\x1b" in text, "\x1b" in text) == (True, False)
