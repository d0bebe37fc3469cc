import csv
import io
import json
import random
import shutil
import sys

import pytest
import torch

from eoc import EocError
from eoc.cli import main
from eoc.experiments import Resources, sweep
from eoc.experiments.learning.user_code import gather
from eoc.experiments.sweeps.file import read_grid
from eoc.experiments.sweeps.running import as_csv

GRID = """
data = "mnist"
architecture = ["mlp2-100", { name = "deep-mlp", depth = 3, width = 8 }]
init = ["he", { weights = "orthogonal", q_star = [0.1, 0.5] }]
seed = [0, 1]

[recipe]
learning_rate = [1e-3, 1]
"""


def written(tmp_path, content):
    (tmp_path / "grid.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "grid.toml"


def test_every_list_is_an_axis(tmp_path):
    grid = read_grid(written(tmp_path, GRID))
    assert len({training.model_dump_json() for training in grid}) == len(grid) == 2 * 3 * 2 * 2
    assert (grid[-1].arguments, grid[-1].init.q_star) == ({"depth": 3, "width": 8}, 0.5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_crlf_and_a_byte_order_mark_change_nothing(tmp_path, encoding):
    clean = read_grid(written(tmp_path, GRID))
    assert read_grid(written(tmp_path, GRID.replace("\n", "\r\n").encode(encoding))) == clean


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(EocError, match="Save it as UTF-8"):
        read_grid(written(tmp_path, GRID.encode("utf-16")))


def test_a_spreadsheet_reads_no_argument_as_a_formula():
    table = [{"job": "000", "architecture.name": "=1+1", "loss": "-inf", "shift": -1}]
    assert as_csv(table).splitlines()[1] == "000,'=1+1,-inf,-1"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "learning_rate",
            "lerning_rate",
            "'recipe.lerning_rate'.*nearest valid one is 'learning_rate'",
        ),
        ("seed", "seeds", "'seeds'.*nearest valid one is 'seed'"),
        ("q_star", "qstar", "'init.qstar'.*nearest valid one is 'q_star'"),
        ("depth", "dept", "'architecture.dept'.*nearest valid one is 'depth'"),
        ("name", "nmae", "needs a 'name'.*nmae"),
        ("seed = [0, 1]", "epochs = 3", r"belongs under \[recipe\]"),
        ("learning_rate", "seed", "belongs above"),
        ("mlp2-100", "mlp2_100", "Did you mean 'mlp2-100'"),
        ("1e-3", "-1", "recipe.learning_rate cannot be -1"),
        ("1e-3", "nan", "recipe.learning_rate cannot be nan"),
        ("orthogonal", "he", "q_star needs"),
        ("[0, 1]", "[]", "seed is an empty list"),
        ("[0, 1]", "true", "seed cannot be True"),
        ("[0, 1]", str(list(range(10_000))), "120,000 jobs"),
        ('data = "mnist"', "", "'data' is missing"),
        ("[recipe]", "[recipe", "not valid TOML.*line 7"),
    ],
    ids=lambda value: value[:16],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(EocError, match=message):
        read_grid(written(tmp_path, GRID.replace(old, new)))


def test_a_users_model_learns_and_the_process_is_left_as_it_was(sweep_file, tmp_path):
    sweep_file.write_text(sweep_file.read_text().replace("epochs = 2", "epochs = 5"))
    before = torch.get_rng_state().tolist(), random.getstate(), list(sys.path)
    run = sweep(sweep_file, tmp_path / "run")
    assert [(job["seed"], job["status"]) for job in run.results["jobs"]] == [
        (0, "finished"),
        (1, "finished"),
    ]
    assert min(job["test_accuracy"] for job in run.results["jobs"]) > 90
    assert run.metrics["000"] != run.metrics["001"]
    assert len(run.table()) == 12
    assert (torch.get_rng_state().tolist(), random.getstate(), sys.path) == before
    assert "widths" not in sys.modules


def test_measurements_and_divergence_reach_the_table(tmp_path):
    text = """
    data = "mnist"
    architecture = "mlp2-100"
    measure = ["stability", "diagnosis"]
    recipe = { epochs = 1, optimizer = "sgd", learning_rate = [1e-3, 1e30] }
    """
    calm, wild = sweep(written(tmp_path, text), tmp_path / "run").results["jobs"]
    assert (calm["status"], calm["phase"], calm["verdict"]) == (
        "finished",
        "fixed_point",
        "healthy",
    )
    assert wild["status"] == "diverged"


def test_a_failing_or_crashing_job_loses_no_other(sweep_file, tmp_path):
    entries = (
        f'{{ name = "model.py:make", {a} }}'
        for a in ("crash = true", "fail = true", "fail = false")
    )
    text = sweep_file.read_text().replace('"model.py:make"', f"[{', '.join(entries)}]")
    sweep_file.write_text(text.replace("[0, 1]", "0"))
    run = sweep(sweep_file, tmp_path / "run", Resources(workers=2))
    assert [job["status"] for job in run.results["jobs"]] == ["failed", "failed", "finished"]
    assert "process died" in run.failures["000"]
    assert "model.py, line" in run.failures["001"]
    assert "no such luck" in run.failures["001"]


def test_a_factory_travels_with_its_siblings(sweep_file):
    code = gather("model.py:make", sweep_file.parent)
    shutil.rmtree(sweep_file.parent)
    with code.loaded() as factory:
        assert factory()[0].out_channels == 4
    assert set(code.files) == {"model.py", "widths.py"}


def test_a_model_that_does_not_fit_the_data_says_so(tmp_path):
    run = sweep(written(tmp_path, 'data = "mnist"\narchitecture = "cnn3"'), tmp_path / "run")
    assert "cnn3 does not classify mnist: on shape (2, 1, 28, 28)" in run.failures["000"]


def test_the_command_prints_json_and_fails_if_a_job_did(sweep_file, tmp_path, capfd):
    entries = '["model.py:make", { name = "model.py:make", fail = true }]'
    sweep_file.write_text(sweep_file.read_text().replace('"model.py:make"', entries))
    with pytest.raises(SystemExit) as ended:
        main(["sweep", str(sweep_file), "--out", str(tmp_path / "run"), "--workers", "1", "--json"])
    out, err = capfd.readouterr()
    assert ended.value.code == 2
    assert [job["status"] for job in json.loads(out)["jobs"]] == ["finished"] * 2 + ["failed"] * 2
    assert "2 of 4 jobs failed" in err


@pytest.mark.parametrize("start", ["", "\t", "\r", " \t", "\n", "\x1b", "a;"])
@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-A1", "@SUM(A1)", "＝1"])
def test_no_cell_is_a_formula(start, formula):
    text = as_csv([{start + formula: start + formula, "loss": "-inf", "rate": -0.5}])
    header, row = csv.reader(io.StringIO(text))
    assert row[1:] == ["-inf", "-0.5"]
    for cell in (header[0], row[0]):
        assert cell.endswith(formula)
        assert cell.split(";")[-1].startswith("'")
        assert "\x1b" not in cell
