import json

import numpy as np
import pytest

from eoc import EocError
from eoc.cli import main
from eoc.experiments import EXPERIMENTS, reproduce
from eoc.experiments.claims import BEYOND, NOT_REPRODUCED, REPRODUCED
from eoc.experiments.papers import cnn, deep, logistic, mlp, plane_at_init, resnet
from eoc.experiments.papers.shared import feng


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_smoke_writes_figures_and_judges_nothing(name, tmp_path):
    run = reproduce(name, tmp_path, "smoke")
    text = (tmp_path / "results.json").read_text()
    results = json.loads(text, parse_constant=pytest.fail)
    assert results["numbers"]
    assert {claim["verdict"] for claim in results["claims"]} == {BEYOND}
    assert run.figures
    assert "seconds" not in text


def test_the_command_judges_a_short_run(tmp_path, capfd):
    with pytest.raises(SystemExit) as ended:
        main(["reproduce", "phase-diagram", "--out", str(tmp_path), "--json"])
    assert not ended.value.code
    results = json.loads(capfd.readouterr().out)
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert [claim["verdict"] for claim in results["claims"][:2]] == [REPRODUCED] * 2
    with pytest.raises(EocError, match="budget is 'short' there, and 'smoke' here"):
        reproduce("phase-diagram", tmp_path, "smoke")


def test_a_folder_keeps_the_recipe_that_it_began_with(tmp_path, monkeypatch):
    begun = reproduce("cnn", tmp_path, "smoke")
    (tmp_path / "jobs/cnn5-plain_seed0/metrics.json").unlink()
    (tmp_path / "jobs/cnn5-plain_seed0/checkpoint.safetensors").unlink()
    monkeypatch.setitem(feng.SMOKE_RECIPE, "epochs", 1)
    planned = cnn.jobs
    monkeypatch.setattr(cnn, "jobs", lambda *args: planned(*args)[:1])
    assert reproduce("cnn", tmp_path, "smoke") == begun


def test_a_misspelt_name_gets_the_nearest(tmp_path):
    with pytest.raises(EocError, match="Did you mean 'resnet'"):
        reproduce("restnet", tmp_path)


def test_two_attractor_states_are_one_bit():
    # At r = 3.2 the orbit has period 2, and the start's bin all but fixes which state comes last.
    assert logistic._information(3.2, 20_000, 0)["tenth"] == pytest.approx(0.97, abs=0.04)


def verdicts(experiment, rows, budget):
    return [claim.to_dict()["verdict"] for claim in experiment.conclude(rows, budget).claims]


def made_up(experiment, budget, row):
    """Rows for every job, from `row(job, epoch)`."""
    return {
        job.name: [{"epoch": epoch} | row(job, epoch) for epoch in range(job.length)]
        for job in experiment.jobs(budget, 0)
    }


def test_mlp_verdicts_follow_the_numbers():
    def rows(budget, accuracy, edge):
        def row(job, epoch):
            phase = "fixed_point" if epoch < edge else "chaotic"
            curves = {"jacobian_norm": epoch / edge, "test_loss": abs(epoch - 7), "phase": phase}
            return curves | {"test_accuracy": accuracy}

        return made_up(mlp, budget, row)

    assert verdicts(mlp, rows("paper", 89.1, 7), "paper")[:8] == [REPRODUCED] * 8
    late = verdicts(mlp, rows("paper", 88.25, 12), "paper")
    assert late[:5] == [NOT_REPRODUCED, NOT_REPRODUCED, REPRODUCED, NOT_REPRODUCED, REPRODUCED]
    assert late[5:8] == [NOT_REPRODUCED] * 3
    assert verdicts(mlp, rows("short", 89.1, 7), "short")[:4] == [BEYOND] * 3 + [REPRODUCED]


@pytest.mark.parametrize(("budget", "stuck"), [("short", BEYOND), ("paper", NOT_REPRODUCED)])
def test_only_the_full_recipe_refutes_an_approach_to_the_edge(budget, stuck):
    for decay, verdict in ((0.0, stuck), (0.5, REPRODUCED)):

        def row(job, epoch, decay=decay):
            return {"phase": "chaotic", "lyapunov": np.exp(-decay * epoch), "test_accuracy": 1.0}

        assert verdicts(resnet, made_up(resnet, budget, row), budget)[6] == verdict


def test_learning_rates_are_chosen_on_validation_data_alone():
    plane = {key: [1.0, 1.0] for key in ("input", "label", "probe", "input_ceiling")}

    def row(job, epoch):
        rate = job.settings["recipe"]["learning_rate"]
        return {"validation_accuracy": -rate, "test_accuracy": rate, "plane": plane}

    rows = made_up(plane_at_init, "short", row)
    assert plane_at_init.conclude(rows, "short").numbers["relu"]["edge"]["learning_rate"] == 3e-5
    rows = made_up(deep, "paper", row)
    lowest = min(own[0]["test_accuracy"] for job, own in rows.items() if "tanh-auto" in job)
    assert deep.conclude(rows, "paper").numbers["tanh-auto"]["accuracy"] == lowest
