import io
import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, optim

import eoc
from eoc.training import TrainingWarning, find_operators
from tests.training.models import Line, Logistic, noisy_classifier, same_weights, train_step


def drift(optimizer, control, line, steps, growth=3e-4):
    """Training that stretches the map at a steady rate. Only the decay works against it."""
    line.weight.grad = torch.zeros(4, 4)
    for _ in range(steps):
        line.weight.data *= math.exp(growth)
        optimizer.step()
        control.step()
    return line.weight[0, 0].log().item()


@pytest.mark.parametrize(
    ("make", "decay"),
    [
        (partial(optim.AdamW, lr=1e-3, fused=True), 0.3),
        (partial(optim.RAdam, lr=1e-2, decoupled_weight_decay=True), 0.03),
        (partial(optim.SGD, lr=0.1, momentum=0.9), 3e-4),
    ],
)
def test_it_finds_the_decay_that_cancels_a_drift(make, decay):
    line = Line(0.8)
    optimizer = make(line.parameters())
    control = eoc.EdgeControl(optimizer, line, torch.randn(4, 4))
    assert drift(optimizer, control, line, 600) < 0
    assert control.weight_decay < 0.05 * decay
    assert drift(optimizer, control, line, 7400) == pytest.approx(0, abs=0.01)
    assert control.weight_decay == pytest.approx(decay, rel=0.03)
    assert len(control.history) == 41
    assert control.plot().figure.axes[1].lines[0].get_ydata()[-1] == control.weight_decay


def test_a_schedule_does_not_inflate_the_decay():
    line = Line(2.0)
    optimizer = optim.AdamW(line.parameters(), lr=0.01)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: max(0, 1 - abs(step - 20) / 20))
    control = eoc.EdgeControl(optimizer, line, torch.randn(4, 4), every=10)
    for _ in range(50):
        optimizer.step()
        control.step()
        scheduler.step()
        assert 0 < control.weight_decay <= 0.1
    assert control.history[-1]["weight_decay"] == control.history[-2]["weight_decay"]


@settings(max_examples=10)
@given(st.lists(st.sampled_from([0.0, 0.5, 3.0, 1e30, math.inf, math.nan]), max_size=4))
def test_the_decay_stays_bounded_whatever_the_orbits_do(gains):
    line = Line(1.0)
    optimizer = optim.AdamW(line.parameters())
    control = eoc.EdgeControl(optimizer, line, torch.randn(4, 4), every=1, max_decay=0.2)
    for gain in gains:
        line.set(gain)
        control.step()
        assert control.weight_decay == (0 if gain < 1 else 0.2)


def test_an_edge_out_of_reach_is_reported_once_and_winds_nothing_up():
    line = Line(5.0)
    control = eoc.EdgeControl(
        optim.AdamW(line.parameters()), line, torch.randn(4, 4), every=500, max_decay=0.1
    )
    with pytest.warns(TrainingWarning, match="out of reach") as caught:
        [control.step() for _ in range(6000)]
    assert (len(caught), control.out_of_reach, control.weight_decay) == (1, True, 0.1)
    assert repr(control) == "EdgeControl(weight decay 0.1 at step 6,000)"
    line.set(0.8)
    [control.step() for _ in range(500)]
    assert (control.out_of_reach, control.weight_decay) == (False, 0)


def test_an_edge_out_of_reach_gets_the_users_own_decay_back_by_default():
    line = Line(5.0)
    optimizer = optim.AdamW(line.parameters(), weight_decay=0.02)
    control = eoc.EdgeControl(optimizer, line, torch.randn(4, 4), every=250)
    with pytest.warns(TrainingWarning, match="goes back to your 0.02"):
        [control.step() for _ in range(4000)]
    assert max(row["weight_decay"] for row in control.history) == 1
    assert (control.out_of_reach, control.weight_decay) == (True, 0.02)
    line.set(0.999)
    [control.step() for _ in range(250)]
    assert not control.out_of_reach
    assert 0.015 < control.weight_decay < 0.02


def test_a_state_from_before_the_own_decay_was_kept_still_loads():
    line = Line(1.1)
    control = eoc.EdgeControl(optim.AdamW(line.parameters()), line, torch.randn(4, 4))
    counters = {"steps": 7, "peak_rate": 1e-3, "shrinkage": 2e-4, "integral": 1e-4, "elapsed": 6.0}
    lists = {"history": [], "failures": [], "groups": [0], "states": [torch.ones(4, 4)]}
    control.load_state_dict(counters | lists | {"readings_at_bound": 0})
    assert control.weight_decay == pytest.approx(0.2)


def test_a_failure_holds_the_decay():
    logistic = Logistic(3.9)
    optimizer = optim.AdamW(Line(1.0).parameters())
    control = eoc.EdgeControl(optimizer, lambda x: logistic(x), torch.rand(4, 5), every=1)
    control.step()
    held, logistic.error = control.weight_decay, RuntimeError("out of memory")
    with pytest.warns(TrainingWarning, match="step 2.*out of memory"):
        control.step()
    assert control.history[-1] == {"step": 2, "failed": 1, "weight_decay": held}
    assert held > 0.1


@pytest.mark.parametrize(
    ("decays", "groups", "steered"),
    [((0.1, 0, 0.2), None, [0, 2]), ((0, 0, 0), None, [0, 1, 2]), ((0.1, 0, 0.2), [1], [1])],
)
def test_which_groups_are_steered(decays, groups, steered):
    lines = nn.Sequential(Line(2.0), Line(2.0), Line(2.0))
    pairs = zip(lines, decays, strict=True)
    optimizer = optim.AdamW([{"params": m.parameters(), "weight_decay": d} for m, d in pairs])
    groups = groups and [optimizer.param_groups[index] for index in groups]
    control = eoc.EdgeControl(optimizer, lines, torch.randn(4, 4), groups=groups)
    control.step()
    expected = [control.weight_decay if i in steered else d for i, d in enumerate(decays)]
    assert [group["weight_decay"] for group in optimizer.param_groups] == expected
    assert control.weight_decay > max(decays[index] for index in steered)


@pytest.mark.parametrize("control_first", [False, True])
def test_a_run_resumes_bit_identically(control_first):
    def build(seed):
        model = noisy_classifier(seed)
        optimizer = optim.AdamW(model.parameters(), 3e-3)
        scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        control = eoc.EdgeControl(optimizer, model[:5], torch.randn(20, 24), every=3)
        return model, optimizer, scheduler, control

    def train(model, optimizer, scheduler, control):
        torch.manual_seed(5)
        for _ in range(4):
            train_step(model, optimizer)
            control.step()
            scheduler.step()

    whole, file = build(0), io.BytesIO()
    train(*whole)
    torch.save([part.state_dict() for part in whole], file)
    train(*whole)
    resumed, saved = build(1), torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for part, state in list(zip(resumed, saved, strict=True))[:: -1 if control_first else 1]:
        part.load_state_dict(state)
    train(*resumed)
    assert same_weights(whole[0], resumed[0])
    assert whole[3].history == resumed[3].history
    assert len({row["weight_decay"] for row in whole[3].history}) == 3


def test_it_takes_a_monitor_a_stretch_or_a_driven_cell(mlp, x):
    optimizer, stretch = optim.AdamW(mlp.parameters()), find_operators(mlp, x)[0]
    monitor = eoc.Monitor(mlp, x, mlp[:4])
    truth = monitor.measure()["stability/lyapunov"]
    for arguments in ([monitor], [stretch, stretch.states], [mlp[:4], x.numpy()]):
        control = eoc.EdgeControl(optimizer, *arguments)
        control.step()
        assert control.history[0]["lyapunov"] == pytest.approx(truth, abs=0.05)
    cell, h0, drive = nn.GRUCell(3, 5), torch.zeros(2, 5), torch.randn(50, 2, 3)
    control = eoc.EdgeControl(optim.AdamW(cell.parameters()), cell, h0, drive=drive)
    control.step()
    truth = eoc.stability(cell, h0, drive=drive).lyapunov.value
    assert control.history[0]["lyapunov"] == pytest.approx(truth, abs=0.03)


class Foreign(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 1e-3, "weight_decay": 0.0})


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (optim.Adam, {}, "coupled weight decay.*AdamW"),
        (optim.RMSprop, {"decoupled": True}, "coupled weight decay"),
        (optim.LBFGS, {}, "no weight decay"),
        (Foreign, {}, "decoupled=True"),
        (list, {}, "must be a torch optimiser"),
        (lambda _: optim.AdamW(Line(1.0).parameters()), {}, "None of the operator's parameters"),
        (optim.AdamW, {"groups": [1]}, "at most 0"),
        (optim.AdamW, {"groups": []}, "empty"),
        (optim.AdamW, {"every": 0}, "every"),
        (optim.AdamW, {"states": None}, "its states"),
        (optim.AdamW, {"states": torch.ones(0, 4)}, "empty"),
        (optim.AdamW, {"states": torch.ones(3, 5)}, "failed on x0"),
        (optim.AdamW, {"states": torch.full((3, 4), math.nan)}, "NaN"),
    ],
)
def test_refusals(make, options, message):
    line = Line(1.0)
    with pytest.raises(eoc.EocError, match=message):
        eoc.EdgeControl(make(line.parameters()), line, **{"states": torch.ones(3, 4), **options})


def test_a_foreign_optimiser_can_be_vouched_for():
    line = Line(2.0)
    optimizer = Foreign(line.parameters())
    eoc.EdgeControl(optimizer, line, torch.ones(3, 4), decoupled=True).step()
    assert optimizer.param_groups[0]["weight_decay"] > 0


@pytest.mark.gpu
def test_on_a_gpu():
    line = Line(0.8).cuda()
    control = eoc.EdgeControl(optim.AdamW(line.parameters()), line, torch.randn(4, 4))
    control.step()
    assert control.history[0]["lyapunov"] == pytest.approx(math.log(0.8), abs=1e-4)
