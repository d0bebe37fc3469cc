"""What eoc 0.1.0 wrote opens whole, and goes on."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
import torch

from eoc import EocError
from eoc.cli import main
from eoc.core.files import Destination
from eoc.experiments import Resources, read_run, reproduce, sweep
from tests.released.write import PROJECT, training, write_data

RELEASED = Path(__file__).with_name("v0.1.0")


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "old", copy_function=shutil.copyfile)


@pytest.fixture
def go_on(tmp_path):
    """Run the sweep again, from a copy of its project."""
    project, data = shutil.copytree(PROJECT, tmp_path / "project"), write_data(tmp_path)
    return lambda folder: sweep(project / "grid.toml", folder, Resources(data))


def stored(name):
    return json.loads((RELEASED / name).read_bytes())


def test_a_finished_sweep_is_read_and_not_trained_again(old, go_on):
    for run in (read_run(old / "finished"), go_on(old / "finished"), go_on(old / "finished")):
        assert run.results == stored("finished/results.json")
        assert run.metrics["001"] == stored("finished/jobs/001/metrics.json")
        assert run.environments == stored("finished/run.json")["environments"]
        assert list(run.figures) == ["curves"]


def test_a_finished_experiment_is_read_and_not_run_again(old):
    assert read_run(old / "experiment").results == stored("experiment/results.json")
    run = reproduce("phase-diagram", old / "experiment", "smoke")
    assert run.metrics == {"edges": stored("experiment/jobs/edges/metrics.json")}
    assert run.environments == stored("experiment/run.json")["environments"]


def test_an_interrupted_sweep_ends_where_the_unbroken_one_did(old, go_on, capsys):
    begun = read_run(old / "interrupted")
    assert (begun.results, len(begun.metrics["001"])) == (None, 2)
    run = go_on(old / "interrupted")
    assert capsys.readouterr().err == ""
    assert run.metrics["001"][:2] == begun.metrics["001"]
    for row, wanted in zip(
        run.metrics["001"], stored("finished/jobs/001/metrics.json"), strict=True
    ):
        assert row == pytest.approx(wanted, rel=1e-3)


def test_a_helper_that_was_not_recorded_counts_from_now_on(old, go_on, tmp_path):
    go_on(old / "finished")
    (tmp_path / "project/widths.py").write_text("WIDTH = 16")
    with pytest.raises(EocError, match=r"other settings.*widths\.py"):
        go_on(old / "finished")


@pytest.mark.parametrize(("name", "delay"), [("results.csv", 0), ("figures/curves.png", 3600)])
def test_an_edited_summary_is_kept(old, go_on, name, delay):
    file = old / "finished" / name
    edited = file.read_bytes() + b"my notes"
    file.write_bytes(edited)
    os.utime(file, (time.time() + delay,) * 2)
    with pytest.raises(EocError, match="changed since"):
        go_on(old / "finished")
    assert file.read_bytes() == edited


@pytest.mark.parametrize("name", ["finished", "interrupted", "experiment"])
def test_a_run_has_a_report(old, name):
    with pytest.raises(SystemExit) as ended:
        main(["report", str(old / name)])
    assert ended.value.code == 0
    assert ("Not finished" in (old / name / "report.html").read_text()) == (name == "interrupted")


def test_a_page_and_weights_are_known_by_their_marks(old):
    for name, kind, other in [
        ("report.html", "page", "weights"),
        ("start.safetensors", "weights", "page"),
    ]:
        with pytest.raises(EocError, match="--overwrite"):
            Destination.of_kind(old / name, other, False).write(b"new")
        Destination.of_kind(old / name, kind, False).write(b"new")
        assert (old / name).read_bytes() == b"new"


def test_a_monitor_goes_on():
    state = torch.load(RELEASED / "monitor.pt", weights_only=True)
    monitor, _ = training()
    monitor.load_state_dict(state)
    assert (monitor.history, monitor.failures) == (state["history"], state["failures"])
    row = monitor.measure(6)
    assert [each["step"] for each in monitor.history] == [1, 2, 3, 4, 5, 6]
    key = "stability/lyapunov"
    assert row[key] == pytest.approx(state["history"][-1][key], abs=0.05)


def test_a_control_goes_on_as_if_it_had_never_stopped():
    state = torch.load(RELEASED / "control.pt", weights_only=True)
    (_, resumed), (_, unbroken) = training(), training()
    resumed.load_state_dict(state)
    assert resumed.history == state["history"]
    assert resumed.weight_decay == pytest.approx(state["history"][-1]["weight_decay"])
    saved = resumed.state_dict()
    torch.testing.assert_close(saved["states"], state["states"])
    assert all(saved[key] == value for key, value in state.items() if key != "states")
    resumed.step()
    for _ in range(6):
        unbroken.step()
    assert resumed.history[-1] == pytest.approx(unbroken.history[-1], rel=0.2)
