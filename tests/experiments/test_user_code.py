"""An edit to any module that a sweep's model uses makes it another run."""

import importlib
import sys

import pytest

from eoc.experiments.learning.user_code import gather


@pytest.mark.parametrize(
    ("model", "helper"),
    [
        ("import helper", "helper.py"),
        ("def later():\n    from helper import WIDTH", "helper.py"),
        ("lazy import helper", "helper.py"),
        ("def later():\n    import between", "helper.py"),
        ("def later():\n    from . import helper", "helper.py"),
        ("def later():\n    from parts.deep import helper", "parts/deep/helper.py"),
        ("import importlib\nlater = lambda: importlib.import_module('helper')", "helper.py"),
        ("import importlib\nlater = lambda name: importlib.import_module(name)", "helper.py"),
        ("import installed_in_place", "../library/installed_in_place.py"),
    ],
)
@pytest.mark.parametrize("spec", ["net.py:make", "net:make"])
def test_an_edited_helper_is_noticed(tmp_path, monkeypatch, model, helper, spec):
    project = tmp_path / "project"
    project.mkdir()
    (project / helper).parent.mkdir(parents=True, exist_ok=True)
    (project / helper).write_text("WIDTH = 1")
    (project / "between.py").write_text("def again():\n    import helper")
    (project / "net.py").write_text(f"{model}\nmake = lambda: None")
    monkeypatch.syspath_prepend(tmp_path / "library")
    before = gather(spec, project).digests
    assert gather(spec, project).digests == before
    (project / helper).write_text("WIDTH = 22")
    assert gather(spec, project).digests != before
    sys.modules.pop("installed_in_place", None)


def test_a_helper_that_a_script_loaded_before_counts_and_an_unused_file_does_not(
    sweep_file, monkeypatch
):
    sweep_file.with_name("plots.py").write_text("print(1)")
    monkeypatch.syspath_prepend(sweep_file.parent)
    importlib.import_module("widths")
    try:
        assert set(gather("model.py:make", sweep_file.parent).digests) == {"model.py", "widths.py"}
    finally:
        del sys.modules["widths"]
