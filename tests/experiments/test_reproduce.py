import copy
import json
import shutil
from importlib import import_module

import numpy as np
import pytest
import torch

from eoc import EocError
from eoc.cli import main
from eoc.experiments import EXPERIMENTS, load_dataset, reproduce
from eoc.experiments.claims import BEYOND, NOT_REPRODUCED, REPRODUCED, Claim
from eoc.experiments.learning.images import Images
from eoc.experiments.learning.measures import Subject
from eoc.experiments.learning.settings import Recipe
from eoc.experiments.papers import (
    WITH_LONG,
    cnn,
    deep,
    densenet,
    generalisation,
    logistic,
    mlp,
    plane_at_init,
    resnet,
    three_neurons,
)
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


def test_a_folder_keeps_the_scans_that_it_began_with(tmp_path, monkeypatch):
    begun = reproduce("three-neurons", tmp_path, "smoke")
    shutil.rmtree(tmp_path / "jobs/exact_elu")
    planned = three_neurons.jobs
    monkeypatch.setattr(three_neurons, "jobs", lambda budget, seed: planned("short", seed))
    assert reproduce("three-neurons", tmp_path, "smoke") == begun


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


def drift_verdicts(experiment, budget, arrives):
    """Those about the smallest network, which learns, and nears the edge or leaves it."""

    def row(job, epoch):
        done = epoch / (job.length - 1)
        phase = "periodic" if arrives and done > 0.8 and epoch % 2 else "chaotic"
        separation = 11 - 10 * done if arrives else 1 + 10 * done
        return {"phase": phase, "separation": separation, "lyapunov": 0.1, "test_accuracy": done}

    return verdicts(experiment, made_up(experiment, budget, row), budget)[6:10]


def test_a_drift_is_judged_only_by_runs_that_are_long_enough():
    away = [REPRODUCED, NOT_REPRODUCED, NOT_REPRODUCED]
    assert drift_verdicts(resnet, "short", arrives=True) == [BEYOND] * 4
    assert drift_verdicts(resnet, "long", arrives=True) == [REPRODUCED] * 4
    assert drift_verdicts(resnet, "long", arrives=False) == [*away, BEYOND]
    assert drift_verdicts(resnet, "paper", arrives=False) == [*away, NOT_REPRODUCED]
    assert drift_verdicts(densenet, "long", arrives=False) == [*away, NOT_REPRODUCED]


def test_a_budget_that_an_experiment_lacks_is_refused(tmp_path):
    with pytest.raises(EocError, match="Run mlp at 'short' or 'paper'"):
        reproduce("mlp", tmp_path, "long")
    for name in WITH_LONG:
        assert import_module(f"eoc.experiments.papers.{name}").jobs("long", 0)


@pytest.mark.parametrize(("cause", "leads"), [("lyapunov", REPRODUCED), ("epoch", NOT_REPRODUCED)])
def test_the_exponent_leads_only_where_it_is_the_cause(cause, leads):
    random = np.random.default_rng(0)

    def row(job, epoch):
        own = {"epoch": epoch, "lyapunov": epoch + 5 * random.normal(), "weight_norm": epoch}
        return own | dict.fromkeys(("loss_gap", "lost_to_noise", "lost_to_step"), own[cause])

    claims = generalisation.conclude(made_up(generalisation, "short", row), "short").claims
    found = [(claim.ours, claim.to_dict()["verdict"]) for claim in claims]
    assert found == [(False, REPRODUCED)] * 6 + [(True, leads)] * 6


def test_a_gradient_sign_step_costs_what_the_margins_predict():
    images = Images(copy.deepcopy(load_dataset("mnist")), Recipe(), torch.device("cpu"))
    images.flat = True
    test = images.held_out["test"]
    test.images[:], test.labels[:] = torch.arange(100).view(-1, 1, 1, 1) + 100, 0
    # Class 0 wins where the mean pixel is above 119.5: for 80 images, and for 50 after the step.
    model = torch.nn.Linear(784, 10).requires_grad_(False)
    model.weight.zero_()[0], model.bias.zero_()[0] = 1 / 784, -119.5 / 255
    found = generalisation.frailty(Subject(model, images, 0, []), 100, noise=0, step=30 / 255)
    assert (found["clean_accuracy"], found["lost_to_noise"], found["lost_to_step"]) == (80, 0, 30)
    assert found["weight_norm"] == pytest.approx(1 / 28)


@pytest.mark.parametrize(("dip", "holds"), [(0.02, True), (0.3, False)])
def test_a_ripple_does_not_end_a_rise(dip, holds):
    rows = [{"weight": w, "information": bits} for w, bits in enumerate([1, 2, 2 - dip, 3])]
    assert three_neurons._claim("I", "elu", rows, "information").holds == holds


def test_a_cause_is_given_only_for_a_failure():
    causes = [Claim("s", "p", "f", holds, "Why.").to_dict()["cause"] for holds in (0, 1, None)]
    assert causes == ["Why.", "", ""]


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
