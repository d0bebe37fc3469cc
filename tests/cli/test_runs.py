import json
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

from eoc.experiments.runs import files

PNG = b"\x89PNG"


@pytest.fixture
def run(folder):
    record = {"format": files.FORMAT, "kind": "reproduce", "name": "mlp", "environments": [{}]}
    settings = {"budget": "short", "jobs": {"a": {"seed": 0}, "b": {"seed": 1}}}
    files.write_json(folder / "run" / files.RECORD, record | {"settings": settings})
    files.write_json(folder / "run" / files.JOBS / "a" / files.METRICS, [{"loss": 0.4321}])
    return folder / "run"


def test_an_unfinished_run(eoc, run):
    files.write_bytes(run / files.JOBS / "b" / files.FAILURE, b"<b>No memory</b>\nTraceback")
    outcome = eoc("report run")
    assert outcome.out.startswith("Not finished: numbers so far from 1 of 2 jobs")
    page = (run / "report.html").read_text()
    assert "0.4321" in page
    assert "&lt;b&gt;No memory" in page


def test_claims_are_counted_and_figures_embedded(eoc, run, folder):
    verdicts = ["reproduced", "not reproduced", "reproduced"]
    claims = [{"statement": "s", "published": "p", "found": "f", "verdict": v} for v in verdicts]
    claims.append(claims[1] | {"ours": True, "cause": "Too few rows."})
    files.write_json(run / files.RESULTS, {"claims": claims, "numbers": {"peak": {"a": [1, 2]}}})
    files.write_bytes(run / files.FIGURES / "curves.png", PNG)
    assert eoc("report run --html a.html --json").json["results"]["claims"] == claims
    page = (folder / "a.html").read_text()
    assert "3 claims: 2 reproduced, 1 not reproduced. Beyond the paper, 1 claim: 1 not" in page
    assert "Too few rows." in page
    assert "data:image/png;base64,iVBORw==" in page


def test_a_sweeps_jobs_are_listed(eoc, run):
    jobs = [{"job": "a", "status": "finished", "accuracy": 91.5}, {"job": "b", "status": "failed"}]
    files.write_json(run / files.RESULTS, {"jobs": jobs})
    out = eoc("report run").out
    assert out.startswith("2 jobs: 1 finished, 1 failed")
    assert "91.5" in out


def test_the_page_never_replaces_a_file_of_the_run(eoc, run):
    assert eoc(f"report run --html run/{files.RECORD}").refused("overwrite")
    assert json.loads((run / files.RECORD).read_text())["name"] == "mlp"


def test_the_demo_prints_its_result_and_saves_its_picture(eoc, folder, monkeypatch):
    def run_demo(seed, device):
        return SimpleNamespace(summary=lambda: f"{seed} on {device}", plot=plt.gca)

    monkeypatch.setattr("eoc.cli.demo.run_demo", run_demo)
    assert eoc("demo --seed 5") == (0, "5 on cpu\nWrote eoc-demo.png\n", "")
    assert (folder / "eoc-demo.png").read_bytes().startswith(PNG)
