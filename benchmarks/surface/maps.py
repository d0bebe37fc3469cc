"""Maps that no other benchmark uses. `xp` is torch or jax.numpy, and the state is the last axis."""

import numpy as np


def ikeda(xp, state):
    x, y = state[..., 0], state[..., 1]
    angle = 0.4 - 6 / (1 + x * x + y * y)
    cos, sin = xp.cos(angle), xp.sin(angle)
    return xp.stack([1 + 0.85 * (x * cos - y * sin), 0.85 * (x * sin + y * cos)], -1)


def cubic(xp, x, r):
    return r * x * (1 - x * x)


def tinkerbell(xp, state, a):
    x, y = state[..., :1], state[..., 1:]
    return xp.concatenate([x * x - y * y + a * x - 0.6013 * y, 2 * x * y + 2 * x + 0.5 * y], -1)


def lattice(xp, x):
    """Logistic maps on a ring, each coupled to its neighbours."""
    y = 3.9 * x * (1 - x)
    return 0.96 * y + 0.02 * (xp.roll(y, 1, -1) + xp.roll(y, -1, -1))


def matrices(*shapes, gain=1.0):
    random = np.random.default_rng(7)
    return [(gain * random.standard_normal(s) / s[0] ** 0.5).astype(np.float32) for s in shapes]


def gated(xp, weights, h):
    """A recurrent cell with an update gate, and no input."""
    gate = 1 / (1 + xp.exp(-(h @ weights[0])))
    return h + gate * (xp.tanh(h @ weights[1]) - h)


def two_layers(xp, weights, x):
    return xp.tanh(xp.tanh(x @ weights[0]) @ weights[1])
