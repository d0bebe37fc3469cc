"""Exponents against chaotax, lyapax and pynamicalsys, which the extra `bench` installs.

    python -m benchmarks.dynamics_peers [logistic] [henon] [tanh1] [tanh16] [tanh1-64] [tanh16-64]

Every library gets the same orbits, steps and floating type, and so the same standard error. The
JAX peers are jitted and vectorised over orbits; lyapax also skips renormalisations, as we do.
"""

import functools
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import torch

import eoc
from benchmarks.common import seconds

SIZE, GAIN = 500, 1.5


def ready(function, *args):
    return lambda: np.asarray(function(*args))


def chaotax_exponents(step, x, k, steps, burn_in):
    import chaotax

    times = {"rollout_steps": steps, "warmup_steps": 0, "discard_steps": burn_in}
    key = jax.random.key(0)
    if k == 1:
        return chaotax.lyapunov(step, **times)(x, jax.random.normal(key, x.shape, x.dtype))[None]
    noise = jax.random.normal(key, (k, *x.shape), x.dtype)
    with jax.ensure_compile_time_eval():  # It computes a shape with jax.numpy, which jit refuses.
        return chaotax.lyapunov_spectrum(step, num_exponents=k, **times)(x, noise)


def lyapax_exponents(step, x, k, steps, burn_in):
    import lyapax

    settings = {"dt": 1.0, "n_steps": steps, "k": k, "t_transient": float(burn_in)}
    return lyapax.lyapunov_spectrum(step, x, renorm_every=10, **settings).exponents


JAX_PEERS = {"chaotax": chaotax_exponents, "lyapax": lyapax_exponents}


def logistic():
    """2,000 values of r by 10,000 steps, in float64."""
    from pynamicalsys import DiscreteDynamicalSystem

    r = np.linspace(2.5, 4, 2000)
    yield "eoc", lambda: eoc.bifurcation(lambda x, r: r * x * (1 - x), [[0.3]], r).lyapunov.value
    for name, exponents in JAX_PEERS.items():

        def one(r, exponents=exponents):
            return exponents(lambda x: r * x * (1 - x), jnp.array([0.3]), 1, 10_000, 1000)[0]

        yield name, ready(jax.jit(jax.vmap(one)), jnp.asarray(r))
    system = DiscreteDynamicalSystem(model="logistic map")
    yield (
        "pynamicalsys",
        lambda: np.array([system.lyapunov(0.3, 11_000, v, transient_time=1000) for v in r]),
    )


def henon():
    """Both exponents over 1e6 steps of one orbit, in float64."""
    from pynamicalsys import DiscreteDynamicalSystem

    def ours(s):
        return torch.stack([1 - 1.4 * s[:, 0] ** 2 + s[:, 1], 0.3 * s[:, 0]], dim=1)

    def theirs(s):
        return jnp.stack([1 - 1.4 * s[0] ** 2 + s[1], 0.3 * s[0]])

    yield "eoc", lambda: eoc.lyapunov_spectrum(ours, [[0.1, 0.1]], 2, steps=10**6).value
    for name, exponents in JAX_PEERS.items():
        run = jax.jit(functools.partial(exponents, theirs, k=2, steps=10**6, burn_in=1000))
        yield name, ready(run, jnp.array([0.1, 0.1]))
    system = DiscreteDynamicalSystem(model="henon map")
    yield (
        "pynamicalsys",
        lambda: system.lyapunov([0.1, 0.1], 10**6 + 1000, [1.4, 0.3], transient_time=1000),
    )


def tanh(k, dtype):
    """A tanh network of size 500: each library on one orbit and on eight, for equal steps in all.

    pynamicalsys is left out: it forms and factors the dense Jacobian at every step.
    """
    random = np.random.default_rng(0)
    weight = (random.standard_normal((SIZE, SIZE)) * GAIN / SIZE**0.5).astype(dtype)
    starts = random.standard_normal((8, SIZE)).astype(dtype)
    ours, theirs = torch.from_numpy(weight), jnp.asarray(weight)
    total = 16_000 if k == 1 else 4000
    for orbits in (1, 8):
        x, times = starts[:orbits], {"steps": total // orbits, "burn_in": 100}
        run = functools.partial(eoc.lyapunov_spectrum, lambda x: torch.tanh(x @ ours.T), x, k)
        yield f"eoc, {orbits} orbit(s)", lambda run=run, times=times: run(**times).value
        for name, exponents in JAX_PEERS.items():
            one = functools.partial(exponents, lambda x: jnp.tanh(theirs @ x), k=k, **times)
            many = jax.jit(lambda x, one=one: jax.vmap(one)(x).mean(0))
            yield (
                f"{name}, {orbits} orbit(s)",
                ready(*((many, x) if orbits > 1 else (jax.jit(one), x[0]))),
            )


TASKS = {
    "logistic": (logistic, True),
    "henon": (henon, True),
    "tanh1": (lambda: tanh(1, np.float32), False),
    "tanh16": (lambda: tanh(16, np.float32), False),
    "tanh1-64": (lambda: tanh(1, np.float64), True),
    "tanh16-64": (lambda: tanh(16, np.float64), True),
}


def main():
    warnings.filterwarnings("ignore", "lyapax: jax_enable_x64")
    for task in sys.argv[1:] or TASKS:
        entries, double = TASKS[task]
        jax.config.update("jax_enable_x64", double)
        print(f"{task}, {torch.get_num_threads()} threads")
        warm = {}
        for name, run in entries():
            start = time.perf_counter()
            values = np.ravel(run())
            first = time.perf_counter() - start
            warm[name] = seconds(run, 15 if seconds(run, 1) < 0.11 else 3 if first < 2.5 else 1)
            ends = f"{values[0]:.4f} .. {values[-1]:.4f}"
            print(f"  {name:22} first {first:6.2f} s   warm {warm[name] * 1e3:8.1f} ms   {ends}")
        ours = min(time for name, time in warm.items() if name.startswith("eoc"))
        peers = min(time for name, time in warm.items() if not name.startswith("eoc"))
        print(f"  {peers / ours:.1f} times the fastest peer")


if __name__ == "__main__":
    main()
