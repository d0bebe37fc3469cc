"""The compiled path gives what the general one gives, and never freezes the user's code."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import eoc
from eoc.dynamics import maps
from eoc.dynamics.compiler import choice, path
from eoc.dynamics.compiler.loops import lower
from eoc.dynamics.compiler.machine import Machine
from eoc.dynamics.compiler.scalars import unroll
from eoc.dynamics.system import running


@pytest.fixture(params=["unrolled", "looped"])
def both_paths(request, monkeypatch):
    limit = "_MOST_LOOPED_WORK" if request.param == "unrolled" else "_MOST_UNROLLED_COORDINATES"
    monkeypatch.setattr(choice, limit, 0)

    def run(call):
        results = []
        for threshold in (math.inf, 0):
            monkeypatch.setattr(choice, "_LEAST_ELEMENTS", threshold)
            results.append(call())
        assert [result.path for result in results] == ["general", "compiled"]
        return results

    return run


def assigns(x):
    out = torch.empty_like(x)
    out[:, 0] = (x[:, 0] + x[:, 1].sin()) % 3
    out[:, 1:] = torch.where(x[:, :2] < 0.5, 2 * x[:, 1:], x[:, :2].abs() ** 1.5)
    return out


@pytest.mark.parametrize(
    "f",
    [
        assigns,
        lambda x: torch.sub(1, x.roll(1, 1), alpha=2).clamp(min=-1) / x.norm(dim=1, keepdim=True),
        lambda x: (x - x.mean(1, keepdim=True)).softmax(1) + torch.atan2(x, x.flip(1) + 2),
        *(
            nn.Sequential(nn.Linear(3, 4), activation(), nn.Linear(4, 3))
            for activation in (nn.ReLU, nn.Tanh, nn.GELU, nn.SiLU, nn.ELU, nn.Softplus, nn.Sigmoid)
        ),
    ],
)
def test_scalar_code_has_the_maps_values_and_jacobian(f):
    x = torch.randn(2, 3, dtype=torch.float64)
    with running(f, x, seed=0) as system:
        rows = system.sample(2)
        scalars = unroll(system.stepper(rows), *system.first(rows))
        names = {"np": np, "math": math}
        names.update({f"x{i}": value for i, value in enumerate(x[0].numpy())})
        names.update({f"c{i}": value for i, value in enumerate(scalars.constants)})
        exec("\n".join(scalars.lines), names)
        h = 1e-6 * torch.eye(3, dtype=torch.float64)
        dense = (system(x[:1] + h) - system(x[:1] - h)).T / 2e-6
        assert [eval(name, names) for name in scalars.image] == pytest.approx(system(x)[0].tolist())
    jacobian = [[eval(name, names) for name in row] for row in scalars.jacobian]
    assert np.array(jacobian) == pytest.approx(dense.numpy(), abs=1e-7)


def ring(x):
    y = 2.9 * x.sigmoid() * (1 - x.sigmoid())
    return y - 0.3 * (y.roll(1, 1) + y.flip(1)) + 0.5 * x.mean(1, keepdim=True)


def exchanged(x):
    return torch.cat([x[:, 7:], 0.5 * x[:, :7].tanh()], 1)


def random_weights(layer):
    nn.init.uniform_(layer.weight)
    return layer


def from_the_left(weight):
    return lambda x: (weight.to(x) @ x.T).T.exp().clamp(max=2) / 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "make",
    [
        lambda: ring,
        lambda: exchanged,
        lambda: lambda x: nn.functional.pad(x, (2, 0), value=0.5).unfold(1, 3, 1).sum(2).sin(),
        lambda: nn.Sequential(random_weights(nn.GroupNorm(4, 20)), nn.Mish(), nn.LogSoftmax(1)),
        lambda: from_the_left(torch.randn(20, 20) / 5),
        lambda: nn.Sequential(nn.Linear(20, 70), nn.SiLU(), nn.LayerNorm(70), nn.Linear(70, 20)),
        lambda: nn.Sequential(
            nn.Unflatten(1, (5, 4)),
            nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
            nn.Flatten(),
        ),
    ],
)
def test_loops_give_the_dense_jacobians_products(make, dtype):
    f, x = make(), torch.randn(3, 20, dtype=dtype)
    f = f.to(dtype).eval() if isinstance(f, nn.Module) else f
    tangents = torch.randn(3, 3, 20, dtype=dtype)
    jacobians = torch.autograd.functional.jacobian(f, x).diagonal(dim1=0, dim2=2)
    with running(f, x, seed=0) as system:
        given = x.to(system.dtype), tangents.to(system.dtype)
        found = Machine(lower(system.stepper(torch.arange(3)), *given)).step(*given)
    wanted = torch.cat([f(x)[None], torch.einsum("oir,kri->kro", jacobians, tangents)])
    assert torch.allclose(found.to(dtype), wanted, atol=100 * torch.finfo(dtype).eps)


def test_the_machines_exp_and_tanh_keep_their_digits():
    sizes = np.r_[0, np.geomspace(1e-300, 700, 3000), 1e4, np.inf, np.nan]
    x = torch.from_numpy(np.r_[sizes, -sizes])[None]
    for f in (torch.exp, torch.tanh):
        with running(f, torch.ones_like(x), seed=0) as system:
            machine = Machine(lower(system.stepper(system.sample(1)), x, x[None]))
        assert torch.allclose(machine.step(x, x[None])[0], f(x), 1e-15, 0, equal_nan=True)


@pytest.mark.parametrize("orbits", [1, 11])
def test_a_driven_cell_agrees_with_its_sampled_norm(monkeypatch, orbits):
    cell, x0, drive = nn.GRUCell(3, 40), torch.randn(orbits, 40), torch.randn(300, orbits, 3)
    general = eoc.stability(cell, x0, drive=drive)
    monkeypatch.setattr(choice, "_LEAST_ELEMENTS", 0)
    fast = eoc.stability(cell, x0, drive=drive)
    assert (general.path, fast.path, fast.phase) == ("general", "compiled", general.phase)
    for name in ("lyapunov", "jacobian_norm", "separation"):
        assert getattr(fast, name).value == pytest.approx(getattr(general, name).value, abs=1e-5)
    assert fast._tail == pytest.approx(general._tail, abs=1e-5)


def test_sweeps_agree(both_paths):
    params = np.concatenate([np.linspace(0.5, 3.56, 130), [4.5]])
    general, fast = both_paths(lambda: eoc.bifurcation(maps.logistic, [0.3], params, steps=500))
    assert fast.phase.tolist() == general.phase.tolist()
    assert fast.period.tolist() == general.period.tolist()
    assert fast.lyapunov.value == pytest.approx(general.lyapunov.value, abs=1e-8)


def test_driven_tuple_states_agree_across_several_calls_of_the_kernel(both_paths, monkeypatch):
    monkeypatch.setattr(path, "_DRIVE_ELEMENTS_A_CALL", 150)
    cell, x0, drive = nn.LSTMCell(2, 1), tuple(torch.randn(2, 2, 1)), torch.randn(300, 2, 2)
    general, fast = both_paths(lambda: eoc.stability(cell, x0, drive=drive))
    assert fast.phase == general.phase == "synchronised"
    assert fast.lyapunov.value == pytest.approx(general.lyapunov.value, abs=1e-9)
    assert fast.jacobian_norm.value == pytest.approx(general.jacobian_norm.value, abs=1e-9)
    assert torch.allclose(fast.states[1], general.states[1])


def test_a_changed_closure_is_seen_and_homogeneous_orbits_stay_measurable(both_paths):
    gain = torch.ones(1)
    for value, phase in ((0.1, "fixed_point"), (7.0, "divergent")):
        gain.fill_(value)
        for s in both_paths(lambda: eoc.stability(lambda x: (gain * x).relu(), [0.3], steps=900)):
            assert (s.phase, s.lyapunov.value) == (phase, pytest.approx(math.log(value)))


def test_a_python_branch_is_never_frozen(monkeypatch):
    monkeypatch.setattr(choice, "_LEAST_ELEMENTS", 0)
    s = eoc.stability(lambda x: x + 1 if x < 20 else 0.5 * x + 15, [0.3], steps=100)
    assert (s.path, s.phase) == ("general", "fixed_point")
    assert s.lyapunov.value == pytest.approx(math.log(0.5))


def test_an_operation_with_no_scalar_form_takes_the_general_path(monkeypatch):
    monkeypatch.setattr(choice, "_LEAST_ELEMENTS", 0)
    s = eoc.stability(lambda x: 0.5 * x.sort(1).values + 1, torch.rand(2, 3), steps=20)
    assert (s.path, s.lyapunov.value) == ("general", pytest.approx(math.log(0.5)))


def test_the_path_goes_by_size():
    paths = [eoc.lyapunov_spectrum(maps.henon, [[0.1, 0.1]], steps=n).path for n in (100, 10**5)]
    assert paths == ["general", "compiled"]
