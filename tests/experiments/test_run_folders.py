import errno
import json
import resource
import subprocess
import sys

import pytest
import torch

from eoc import EocError
from eoc.experiments import read_run, sweep
from eoc.experiments.runs.files import WRITTEN
from eoc.experiments.runs.folder import RunFolder, open_run

# Forks spare each victim the imports. Victim n is killed at the n-th step of any file's writing.
KILLER = """
import itertools, os, signal, sys
from eoc.experiments import sweep
from eoc.experiments.runs import execution
from eoc.experiments.sweeps import running

execution.TASK_SECONDS = -1e9
running.draw_curves = lambda *_: []
file, root = sys.argv[1:]
sweep(file, f"{root}/warm")
for victim in itertools.count():
    if os.fork() == 0:
        calls = itertools.count()

        def deadly(real):
            def call(*arguments):
                if next(calls) == victim:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*arguments)
            return call

        os.fsync, os.replace = deadly(os.fsync), deadly(os.replace)
        sweep(file, f"{root}/killed-{victim}")
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
    sweep(file, f"{root}/killed-{victim}")
"""


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".png")
    return {file.relative_to(folder): file.read_bytes() for file in files if file.name != WRITTEN}


def test_a_run_killed_at_any_write_resumes_to_the_same_bytes(sweep_file, tmp_path):
    sweep_file.write_text(sweep_file.read_text().replace("[0, 1]", "0") + "limit = 32")
    subprocess.run([sys.executable, "-c", KILLER, sweep_file, tmp_path], check=True)
    sweep(sweep_file, tmp_path / "unbroken")
    victims = list(tmp_path.glob("killed-*"))
    assert len(victims) > 20
    for folder in victims:
        assert contents(folder) == contents(tmp_path / "unbroken"), folder.name


def test_a_full_disk_keeps_what_was_written(sweep_file, tmp_path, saving_every_row, monkeypatch):
    limits, save = resource.getrlimit(resource.RLIMIT_FSIZE), RunFolder.save

    def save_then_fill(folder, job, outcome):
        save(folder, job, outcome)
        if len(outcome.rows) == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save", save_then_fill)
        try:
            with pytest.raises(EocError, match=r"Cannot write .*checkpoint.*is kept"):
                sweep(sweep_file, tmp_path / "run")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = read_run(tmp_path / "run")
    assert (len(kept.metrics["000"]), kept.results) == (2, None)
    assert not list((tmp_path / "run").rglob("*partial*"))
    for name in ("run", "unbroken"):
        sweep(sweep_file, tmp_path / name)
    assert contents(tmp_path / "run") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("grid.toml", "0.01", "0.02", "learning_rate is 0.01 there"),
        ("widths.py", "4", "16", "widths.py"),
    ],
)
def test_other_settings_never_overwrite_a_run(sweep_file, tmp_path, file, old, new, named):
    sweep(sweep_file, tmp_path / "run")
    before, edited = contents(tmp_path / "run"), sweep_file.with_name(file)
    edited.write_text(edited.read_text().replace(old, new))
    with pytest.raises(EocError, match=f"other settings: .*{named}"):
        sweep(sweep_file, tmp_path / "run")
    assert contents(tmp_path / "run") == before


def test_the_record_has_format_seeds_and_versions(sweep_file, tmp_path):
    run = sweep(sweep_file, tmp_path / "run")
    assert [job["seed"] for job in run.settings["jobs"].values()] == [0, 1]
    assert torch.__version__.startswith(run.environments[0]["torch"])
    record = tmp_path / "run/run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(EocError, match="run format 99"):
        sweep(sweep_file, tmp_path / "run")


def test_a_second_process_is_refused(tmp_path):
    script = (
        "import sys; from eoc.experiments.runs.folder import open_run\n"
        "with open_run(sys.argv[1], 'sweep', 'a', {}): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(EocError, match="Another process"), open_run(tmp_path, "sweep", "a", {}):
            pass
        writer.kill()
    with open_run(tmp_path, "sweep", "a", {}) as folder:
        assert folder.path == tmp_path


def test_a_folder_of_other_files_is_left_alone(sweep_file):
    before = contents(sweep_file.parent).keys()
    with pytest.raises(EocError, match="holds other files"):
        sweep(sweep_file, sweep_file.parent)
    assert {file for file in contents(sweep_file.parent) if file.suffix != ".pyc"} == set(before)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda old: old[:100], id="cut short"),
        pytest.param(lambda old: old[:-9] + bytes([old[-9] ^ 1]) + old[-8:], id="in a tensor"),
        pytest.param(lambda old: old.replace(b'epoch\\": 1', b'epoch\\": 7'), id="in a row"),
        pytest.param(lambda old: old.replace(b'"seal":"eoc', b'"seal":"eod'), id="in the seal"),
    ],
)
def test_a_job_with_a_damaged_checkpoint_starts_again(
    sweep_file, tmp_path, saving_every_row, monkeypatch, capsys, damage
):
    sweep_file.write_text(sweep_file.read_text().replace("[0, 1]", "0"))
    unbroken, save = sweep(sweep_file, tmp_path / "unbroken"), RunFolder.save

    def save_then_interrupt(folder, job, outcome):
        save(folder, job, outcome)
        if len(outcome.rows) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save", save_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            sweep(sweep_file, tmp_path / "run")
    file = tmp_path / "run/jobs/000/checkpoint.safetensors"
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert sweep(sweep_file, tmp_path / "run").metrics == unbroken.metrics
    assert "is damaged, so that job starts again" in capsys.readouterr().err
    assert file.with_name(f"{file.name}.damaged-1").read_bytes() == damaged


@pytest.mark.parametrize("name", ["results.csv", "results.json", "figures/curves.png"])
def test_a_users_files_in_a_run_are_kept(sweep_file, tmp_path, name):
    sweep(sweep_file, tmp_path / "run")
    own = [tmp_path / "run" / each for each in (name, ".notes.partial", ".7.partial.tar.gz")]
    for file in own:
        file.write_text("mine")
    with pytest.raises(EocError, match=f"{name}.*Move it away"):
        sweep(sweep_file, tmp_path / "run")
    assert [file.read_text() for file in own] == ["mine"] * 3
    own[0].unlink()
    assert len(sweep(sweep_file, tmp_path / "run").results["jobs"]) == 2


def test_a_drive_without_locks_gets_none_that_outlives_a_kill(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(EocError, match="Cannot lock"), open_run(tmp_path, "sweep", "a", {}):
        pass
    monkeypatch.undo()
    with open_run(tmp_path, "sweep", "a", {}) as folder:
        assert folder.path == tmp_path
