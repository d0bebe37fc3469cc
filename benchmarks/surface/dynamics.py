"""Maps. The peers get our starts, steps and floating type, and run jitted over all orbits."""

from functools import cache, partial

import numpy as np
import torch
from torch import nn
from torch.func import jacfwd, vmap

import eoc
from benchmarks.surface import maps
from benchmarks.surface.models import MixerBlock, chaotic_layer
from benchmarks.surface.race import Race, race

RANDOM = np.random.default_rng(3)


def in_jax(step, starts, k, steps, weights=None):
    """For each peer, a function of any parameter values that gives each orbit's exponents."""

    @cache
    def compiled(name):
        import jax
        import jax.numpy as jnp

        from benchmarks.dynamics_peers import JAX_PEERS

        jax.config.update("jax_enable_x64", starts.dtype == np.float64)

        def one(x, *p):
            fixed = [] if weights is None else [[jnp.asarray(w) for w in weights]]
            return JAX_PEERS[name](lambda x: step(jnp, *fixed, x, *p), x, k, steps, 100)

        return jax.jit(jax.vmap(one))

    def run(name, *values):
        x = starts.repeat(len(values[0]), 0) if values else starts
        return np.asarray(compiled(name)(x, *values))

    return {name: partial(run, name) for name in ("chaotax", "lyapax")}


def averaged(peers):
    return {name: lambda run=run: run().mean(0) for name, run in peers.items()}


def in_torch(step, weights=None):
    fixed = [] if weights is None else [[torch.from_numpy(w) for w in weights]]
    return partial(step, torch, *fixed)


@race("stability")
def stability(large):
    job, step, weights, x, steps = (
        "Ikeda map, 4 orbits",
        maps.ikeda,
        None,
        RANDOM.random((4, 2)),
        20_000,
    )
    if large:
        job, step, steps = "Gated cell of 256, 16 orbits", maps.gated, 1000
        weights, (x,) = maps.matrices(*[(256, 256)] * 2, gain=3), maps.matrices((16, 256))
    return Race(
        f"{job}, {steps:,} steps",
        lambda: eoc.stability(in_torch(step, weights), x, steps=steps, burn_in=100).lyapunov.value,
        averaged(in_jax(step, x, 1, steps, weights)),
        0.02,
    )


@race("lyapunov_spectrum")
def spectrum(large):
    job, step, weights, x, steps = (
        "Ring of 32 maps",
        maps.lattice,
        None,
        RANDOM.random((1, 32)),
        10_000,
    )
    if large:
        job, step, steps = "Layers 384-768-384, 4 orbits", maps.two_layers, 1000
        weights, (x,) = maps.matrices((384, 768), (768, 384), gain=2), maps.matrices((4, 384))
    run = partial(eoc.lyapunov_spectrum, in_torch(step, weights), x, 8, steps=steps, burn_in=100)
    peers = averaged(in_jax(step, x, 8, steps, weights))
    return Race(f"{job}, top 8, {steps:,} steps", lambda: run().value, peers, 0.02)


@race("bifurcation")
def bifurcation(large):
    job, step, x, values, steps = (
        "Cubic map",
        maps.cubic,
        [[0.3]],
        np.linspace(1.2, 2.55, 150),
        2000,
    )
    if large:
        job, step, x = "Tinkerbell map", maps.tinkerbell, [[-0.72, -0.64]]
        values, steps = np.linspace(0.87, 0.9, 3000), 10_000
    run = partial(eoc.bifurcation, in_torch(step), x, values, steps=steps, burn_in=100)
    peers = in_jax(step, np.array(x), 1, steps)
    return Race(
        f"{job}, {len(values):,} values, {steps:,} steps",
        lambda: np.median(run().lyapunov.value),
        {name: lambda peer=peer: np.nanmedian(peer(values)) for name, peer in peers.items()},
        0.02,
    )


@race("find_edge")
def find_edge(large):
    job, step, weights, x, ends = "Cubic map", maps.cubic, None, np.array([[0.3]]), (1.5, 2.55)
    steps, count, share = 30_000, 128, 1e-5
    if large:
        job, ends, steps, count, share = "Gain of 400 tanh units", (0.6, 2.2), 1500, 5, 1e-2
        weights, (x,) = maps.matrices((400, 400)), maps.matrices((1, 400))

        def step(xp, weights, x, gain):
            return xp.tanh(gain * (x @ weights[0]))

    def narrowed(exponents):
        low, high = ends
        while high - low > share * (ends[1] - ends[0]):
            values = np.linspace(low, high, count, dtype=x.dtype)[1:]
            first = np.append(exponents(values[:-1])[:, 0] > 5 / steps, True).argmax()
            low, high = values[first - 1] if first else low, values[first]
        return (low + high) / 2

    peers = in_jax(step, x, 1, steps, weights)
    return Race(
        job,
        lambda: eoc.dynamics.find_edge(in_torch(step, weights), x, *ends).value.value,
        {f"Search on {name}": partial(narrowed, peer) for name, peer in peers.items()},
        0.06,
    )


@race("fixed_point")
def fixed_point(large):
    size = 1500 if large else 20
    f, x0 = chaotic_layer(size, 0.9).requires_grad_(False), torch.randn(1, size)

    def dense():
        x, slope = x0[0], jacfwd(f)
        for _ in range(50):
            x = f(x)
        while (f(x) - x).abs().max() > 1e-6:
            x = x - torch.linalg.solve(slope(x) - torch.eye(size), f(x) - x)
        return torch.linalg.eigvals(slope(x)).abs().max()

    return Race(
        f"{size:,} tanh units",
        lambda: eoc.dynamics.fixed_point(f, x0).spectral_radius,
        {"Newton and `eigvals`": dense},
        1e-3,
    )


@race("compare_methods")
def compare_methods(large):
    size = 400 if large else 24
    f, x0 = chaotic_layer(size).requires_grad_(False), torch.randn(4, size)

    def dense():
        x, twin, v = x0, x0 + 1e-4 * torch.randn_like(x0), torch.randn(4, size, 1)
        product, logs, slopes = torch.eye(size), [], vmap(jacfwd(f))
        for time in range(500):
            if time >= 100:
                jacobian = slopes(x)
                v = jacobian @ (v / v.norm(dim=1, keepdim=True))
                logs.append([v.norm(dim=1).log().mean(), jacobian.norm(dim=(1, 2)).log().mean()])
                product = jacobian @ product if time < 200 else product
            x, twin = f(x), f(twin)
        torch.linalg.eigvals(product).abs().amax(1), (x - twin).norm(dim=1)
        return np.mean(logs, 0) - [0, np.log(size) / 2]

    def ours():
        found = eoc.dynamics.compare_methods(f, x0)
        return found.lyapunov.value, found.log_jacobian_norm.value

    return Race(f"{size} tanh units, 4 orbits", ours, {"Dense Jacobians": dense}, 0.05)


@race("jacobian_norm")
def jacobian_norm(large):
    job, f, states = "64 tanh units, 32 states", chaotic_layer(64), torch.randn(32, 64)
    if large:
        job, f, states = (
            "Mixer block, N = 2,048, 4 states",
            MixerBlock(32),
            torch.randn(4, 32, 8, 8),
        )
    f.requires_grad_(False)

    def dense():
        norms = vmap(lambda x: torch.func.jacrev(f)(x[None]).norm())(states)
        return norms.log().mean().exp() / states[0].numel() ** 0.5

    others = {"Dense Jacobians": dense}
    return Race(job, lambda: eoc.dynamics.jacobian_norm(f, states).value, others, 0.01)


@race("poincare")
def poincare(large):
    job, f, x0, steps = "Ikeda map", in_torch(maps.ikeda), torch.rand(1, 2).double(), 1000
    if large:
        job, x0, steps = "Two layers of 1,024", torch.randn(1, 1024), 2000
        f = nn.Sequential(chaotic_layer(1024), chaotic_layer(1024))

    @torch.no_grad()
    def loop():
        pair, seen = torch.cat([x0, x0 + 1e-4 * torch.randn_like(x0)]), []
        for _ in range(steps):
            pair = f(pair)
            seen.append(pair @ x0[0])

    ours = partial(eoc.dynamics.poincare, f, x0, steps=steps)
    return Race(f"{job}, {steps:,} steps", ours, {"A torch loop": loop})
