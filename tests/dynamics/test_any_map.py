"""Whatever the map is made of, its exponents match dense Jacobians and it is left as it was."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import eoc
from eoc.dynamics import maps

STEPS = 4


def dense_volume_and_norm(f, x0, drive=None):
    """The mean of ln |det J|, and the Jacobian norm, from float64 differences on flat states."""
    x, size = x0.double()[:1], x0.shape[1]
    volumes, norms = [], []
    with torch.no_grad():
        for time in range(STEPS):
            u = () if drive is None else (drive[time, :1].double().expand(size, -1),)
            h = 1e-6 * torch.eye(size, dtype=torch.float64)
            jacobian = (f(*u, x + h) - f(*u, x - h)) / 2e-6
            volumes.append(torch.linalg.slogdet(jacobian)[1])
            norms.append(jacobian.norm() / size**0.5)
            x = f(*u, x.expand(size, -1).clone())[:1]
    return float(sum(volumes) / STEPS), norms


def assert_matches_dense(model, x0, derivatives="exact derivatives", norm_tolerance=1e-3):
    """The whole spectrum sums to the mean of ln |det J|, whatever the first tangents were."""
    twin, shape = copy.deepcopy(model).double().eval(), x0.shape[1:]
    volume, norms = dense_volume_and_norm(
        lambda x: twin(x.view(-1, *shape)).flatten(1), x0.flatten(1)
    )
    before, state = x0.clone(), copy.deepcopy(model.state_dict())
    spectrum = eoc.lyapunov_spectrum(model, x0, x0[0].numel(), steps=STEPS, burn_in=0)
    s = eoc.stability(model, x0, steps=STEPS, burn_in=0)
    assert spectrum.value.sum() == pytest.approx(volume, abs=2e-3)
    assert s.jacobian_norm.value == pytest.approx(
        float(torch.stack(norms).log().mean().exp()), norm_tolerance
    )
    assert s.derivatives == derivatives
    assert torch.equal(x0, before)
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())


class Around(nn.Module):
    """x <- x / 2 + body(x, layer), for a body written as a function."""

    def __init__(self, body, layer=None):
        super().__init__()
        self.body, self.layer = body, layer or nn.Linear(6, 6)

    def forward(self, x):
        return 0.5 * x + self.body(x.clone(), self.layer)


class OldCube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x**3 / 9

    @staticmethod
    def backward(ctx, gradient):
        return gradient  # Straight through: not the map's derivative.


def writes_through_views(x, layer):
    out = torch.zeros(len(x), 6, dtype=x.dtype)
    out[:, :3] = layer(x)[:, 3:]
    left, right = x.chunk(2, dim=1)
    left.mul_(right).tanh_()
    out[:, 3:] += x[:, 1:4]
    return out.unsqueeze_(1)[:, 0]


def under_no_grad(x, layer):
    with torch.no_grad():
        return layer(x).tanh()


def gradient_step(x, layer):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(layer(x).sin().sum(), x)[0]


BODIES = {
    "in place": lambda x, layer: layer(x.relu_()).tanh_(),
    "called twice": lambda x, layer: layer(F.gelu(layer(x))),
    "shared result": lambda x, layer: (y := layer(x)).relu() + y,
    "old function": lambda x, layer: OldCube.apply(layer(x)),
    "checkpoint": lambda x, layer: checkpoint(layer, x.sin(), use_reentrant=False),
    "reentrant": lambda x, layer: checkpoint(layer, x.sin(), use_reentrant=True),
    "detach": lambda x, layer: layer(x).detach().tanh() + 0.1 * x.data,
    "no_grad": under_no_grad,
    "views": writes_through_views,
    "gradient": gradient_step,
    "moves": lambda x, _: (x.roll(1, 1) * x.flip(1)).cumsum(1)[:, [1, 0, 2, 5, 4, 3]].sin() / 4,
    "quotient": lambda x, layer: layer(x) / (2 + x.square().mean(1, keepdim=True)).sqrt(),
    "where": lambda x, layer: torch.where(x > 0, layer(x), x.exp()).clamp(-0.9, 0.9),
    "extremes": lambda x, layer: torch.minimum(x, layer(x)).maximum(x[:, :1] - 1),
    "softmax": lambda x, layer: layer(x).softmax(1) - F.normalize(x) / 9,
    "fourier": lambda x, _: torch.fft.irfft(torch.fft.rfft(x) ** 2).tanh() / 4,
    "broadcast": lambda x, layer: torch.atan2(layer(x), 2 + x[:, :1] ** 2),
    "two results": lambda x, layer: torch.add(*torch.var_mean(layer(x), 1, keepdim=True)),
    "sorted": lambda x, layer: layer(x).sort(1).values / 4 + x.max(1, keepdim=True).values / 9,
    "inference": torch.inference_mode()(lambda x, layer: layer(x).square().tanh()),
    "out": lambda x, layer: torch.sin(layer(x).detach(), out=torch.empty_like(x)),
    **{
        function.__name__: lambda x, layer, function=function: function(layer(x))
        for function in (F.elu, F.silu, F.mish, F.softplus, F.leaky_relu, F.hardtanh, torch.erf)
    },
}


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("name", BODIES)
def test_functions(name):
    assert_matches_dense(Around(BODIES[name]), torch.randn(1, 6))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, layer: layer(x).tanh() if x.abs().max() < 50 else x,
        lambda x, layer: torch.from_numpy(np.sin(layer(x).detach().numpy())),
        lambda x, layer: layer(x) * x.new_tensor([[v[0]] for v in x.tolist()]).cos(),
    ],
)
def test_maps_that_leave_torch(body):
    assert_matches_dense(Around(body), torch.randn(1, 6), "finite differences")


@pytest.mark.parametrize("frozen", [False, True])
def test_transformer_layer(frozen):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
    assert_matches_dense(layer.eval().requires_grad_(not frozen), torch.randn(1, 3, 8))


def test_convolutions_with_batch_norm_and_dropout_in_train_mode():
    layers = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout()),
        *(nn.MaxPool2d(2), nn.GroupNorm(1, 4), nn.PixelShuffle(2), nn.Flatten(), nn.Linear(16, 16)),
        nn.Unflatten(1, (1, 4, 4)),
    )
    layers(3 * torch.randn(8, 1, 4, 4))
    model, x0 = Around(lambda x, layer: layer(x) / 4, layers), torch.randn(1, 1, 4, 4)
    random_state = torch.get_rng_state()
    assert_matches_dense(model, x0)
    assert all(module.training for module in model.modules())
    assert torch.equal(random_state, torch.get_rng_state())
    assert torch.backends.mkldnn.enabled


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (
            [nn.Conv2d(2, 4, 3, 2, 2, dilation=2, groups=2), nn.ConvTranspose2d(4, 2, 2, 2)],
            (2, 4, 4),
        ),
        ([nn.Conv2d(2, 2, (1, 3), padding="same", padding_mode="circular")], (2, 2, 3)),
        ([nn.Conv1d(2, 3, 3, padding=1), nn.Tanh(), nn.Conv1d(3, 2, 1)], (2, 5)),
        ([nn.AvgPool2d(2), nn.Upsample(scale_factor=2)], (1, 4, 4)),
        ([nn.Linear(30, 3000), nn.ReLU(), nn.Linear(3000, 30), nn.Tanh()], (30,)),
    ],
)
def test_layers_of_other_kinds(layers, shape):
    model = Around(lambda x, layer: layer(x) / 4, nn.Sequential(*layers))
    assert_matches_dense(model, torch.randn(1, *shape), norm_tolerance=0.01)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("batch_first", [False, True])
def test_recurrent_layers(kind, batch_first):
    layer, parts = kind(3, 4, num_layers=2, batch_first=batch_first), 1 + (kind is nn.LSTM)
    twin, drive, x0 = (
        copy.deepcopy(layer).double(),
        torch.randn(STEPS, 1, 3),
        torch.randn(1, 8 * parts),
    )

    def state_of(x):
        state = tuple(x.view(-1, parts, 2, 4).permute(1, 2, 0, 3).contiguous())
        return state if parts == 2 else state[0]

    def flat(u, x):
        state = twin(u.unsqueeze(int(batch_first)), state_of(x))[1]
        return torch.stack(state if parts == 2 else [state]).permute(2, 0, 1, 3).flatten(1)

    norms = dense_volume_and_norm(flat, x0, drive)[1]
    s = eoc.stability(layer, state_of(x0), drive=drive, burn_in=0)
    assert s.jacobian_norm.value == pytest.approx(
        float(torch.stack(norms).log().mean().exp()), 1e-4
    )
    assert (s.derivatives, s.dtype) == ("exact derivatives", "float32")


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_cells_with_no_input_settle_at_their_spectral_radius(kind):
    cell, h = kind(3, 5), torch.randn(2, 5)
    x0 = (h, h) if kind is nn.LSTMCell else h
    s = eoc.stability(cell, x0)
    radius = eoc.dynamics.fixed_point(cell, x0).spectral_radius
    assert s.phase == "fixed_point"
    assert abs(s.lyapunov.value - np.log(radius)) < 3 * s.lyapunov.stderr + 1e-5


def test_sparse_and_column_reservoirs():
    weight = torch.randn(40, 40) * (torch.rand(40, 40) < 0.1) / 4
    sparse, x0 = weight.to_sparse(), torch.randn(3, 40)
    reservoirs = (
        lambda x: torch.tanh(x @ weight.T),
        lambda x: torch.tanh(weight @ x.T).T,
        lambda x: torch.tanh(torch.sparse.mm(sparse, x.T).T),
        lambda x: torch.tanh(torch.einsum("ij,bj->bi", weight, x)),
    )
    results = [eoc.stability(f, x0, steps=30, burn_in=10) for f in reservoirs]
    values = [s.lyapunov.value for s in results]
    assert values == pytest.approx(values[:1] * 4, abs=1e-5)
    assert {s.derivatives for s in results} == {"exact derivatives"}


def test_the_norm_at_given_states_matches_dense_jacobians():
    model = nn.Sequential(nn.Linear(200, 4), nn.Tanh(), nn.Linear(4, 200), nn.ReLU())
    x = torch.randn(20, 200)
    dense = torch.vmap(torch.func.jacrev(model))(x).detach().flatten(1).norm(dim=1) / 200**0.5
    found = eoc.dynamics.jacobian_norm(model, x)
    assert abs(found.value - dense.log().mean().exp()) < 3 * found.stderr < 0.01 * found.value


def test_token_ids_drive_a_cell():
    embedding, cell = nn.Embedding(9, 3), nn.GRUCell(3, 8)
    ids, h0 = torch.randint(9, (60, 2)), torch.randn(2, 8)
    by_ids = eoc.stability(lambda u, h: cell(embedding(u), h), h0, drive=ids)
    by_vectors = eoc.stability(cell, h0, drive=embedding(ids))
    assert by_ids.lyapunov.value == pytest.approx(by_vectors.lyapunov.value, abs=1e-5)


def contracting(size=20):
    return nn.Sequential(nn.Linear(size, size), nn.Tanh())


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_context_changes_nothing(context):
    model, x0 = Around(BODIES["mish"]), torch.randn(3, 6)
    outside = eoc.stability(model, x0, steps=20, burn_in=5)
    with context():
        assert eoc.stability(model, x0.clone(), steps=20, burn_in=5) == outside


def test_a_compiled_model_that_has_run():
    model, x0 = contracting(), torch.randn(3, 20)
    compiled = torch.compile(model, backend="eager")
    compiled(x0)
    plain = eoc.stability(model, x0, steps=20)
    assert eoc.stability(compiled, x0, steps=20) == plain
    assert eoc.stability(lambda x: compiled(x), x0, steps=20) == plain


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(dtype):
    model, x0 = contracting(), torch.randn(3, 20)
    full = eoc.stability(model, x0, steps=50).lyapunov.value
    weight, bias = (p.detach() for p in model.to(dtype).parameters())
    for f in (model, lambda x: model(x), lambda x: F.linear(x, weight, bias).tanh()):
        s = eoc.stability(f, x0.to(dtype), steps=50)
        assert (s.lyapunov.value, s.dtype) == (pytest.approx(full, abs=0.01), "float32")
    assert model[0].weight.dtype == dtype


def test_plain_functions_run_in_float64_even_through_a_float32_buffer():
    def logistic(x):
        out = torch.zeros(len(x), 1)
        out[:] = 4 * x * (1 - x)
        return out

    s = eoc.stability(logistic, torch.rand(50, 1), steps=2000)
    assert (s.dtype, s.orbits, s.shares) == ("float64", 50, {"chaotic": 1.0})


def test_a_map_that_closes_over_its_own_batch():
    slopes = torch.tensor([[0.2], [0.4], [0.8]]).expand(3, 7)
    s = eoc.stability(lambda x: slopes * x + 1, torch.randn(3, 7))
    assert s.lyapunov.value == pytest.approx(np.log(0.4), abs=1e-6)


def test_equal_calls_agree_and_seeds_differ():
    f, x0 = maps.RandomTanh(64, 2.0), torch.randn(4, 64)
    first, again, other = (eoc.stability(f, x0, steps=30, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_orbits_bounds_the_work():
    assert eoc.stability(contracting(), torch.randn(50, 20), steps=10, orbits=3).orbits == 3


@pytest.mark.parametrize(
    ("f", "x0", "options", "cause"),
    [
        (None, torch.zeros(0, 20), {}, "empty"),
        (None, torch.full((2, 20), torch.nan), {}, "NaN"),
        (None, torch.zeros(2, 7), {}, "shape"),
        (None, "text", {}, "tensor"),
        (None, torch.zeros(2, 20, dtype=torch.complex64), {}, "complex"),
        (None, (torch.zeros(2, 20), torch.zeros(3, 20)), {}, "first axis"),
        (nn.Linear(20, 3), None, {}, "changes the state's shape"),
        (nn.Linear, None, {}, "instance"),
        (lambda x: {"state": x}, None, {}, "must return a state"),
        (lambda x: x + torch.randn_like(x), None, {}, "different results"),
        (lambda x: x - x.mean(0), None, {}, "mixes the rows"),
        (nn.TransformerEncoderLayer(4, 2, 8), torch.randn(3, 5, 4), {}, "batch_first"),
        (nn.GRU(2, 20, bidirectional=True), None, {}, "bidirectional"),
        (nn.LSTMCell(2, 20), None, {}, "pair"),
        (nn.GRUCell(2, 20), None, {"drive": torch.zeros(9, 5, 2)}, "batch of 2"),
        (nn.GRUCell(2, 20), None, {"drive": torch.zeros(9, 2, 2), "steps": 10}, "longer drive"),
        (None, None, {"steps": 0}, "steps"),
        (None, None, {"burn_in": -1}, "burn_in"),
        (None, None, {"precision": 0}, "precision"),
    ],
)
def test_bad_input(f, x0, options, cause):
    with pytest.raises(eoc.EocError, match=cause):
        eoc.stability(f or contracting(), torch.randn(2, 20) if x0 is None else x0, **options)


def test_the_general_path_loads_no_compiler():
    script = (
        "import sys, eoc; eoc.stability(eoc.dynamics.maps.henon, [[0.1, 0.1]], steps=50);"
        "assert not {'numba', 'torch._dynamo', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_on_a_gpu():
    model, x0 = contracting(300), torch.randn(4, 300)
    lstm, state, drive = nn.LSTM(3, 8), tuple(torch.randn(2, 1, 4, 8)), torch.randn(60, 4, 3)

    def measure():
        return [
            eoc.stability(model, x0, steps=50).lyapunov.value,
            eoc.stability(lstm, state, drive=drive).jacobian_norm.value,
            *eoc.lyapunov_spectrum(model, x0, 3, steps=50).value,
            eoc.dynamics.fixed_point(model, x0).spectral_radius,
            eoc.dynamics.compare_methods(model, x0).product_radius.value,
        ]

    on_cpu = measure()
    model.cuda(), lstm.cuda()
    assert measure() == pytest.approx(on_cpu, abs=1e-3)
    b = eoc.bifurcation(maps.logistic, torch.tensor([0.3]).cuda(), torch.tensor([3.2, 3.9]))
    assert b.phase.tolist() == ["periodic", "chaotic"]


@pytest.mark.parametrize("rows", [2, 3])
def test_a_function_that_closes_over_a_batch_of_its_own(rows):
    shift = torch.randn(rows, 400)
    result = eoc.stability(lambda x: 0.5 * x + shift, torch.randn(rows, 400))
    assert result.phase == "fixed_point"
    assert result.jacobian_norm.value == pytest.approx(0.5, rel=0.02)
