"""Every call that runs a user's model, at a size that takes milliseconds."""

import torch
from torch import nn

import eoc
from eoc.dynamics.maps import ScaledWeights
from tests.models import OldTanh, Wrapped


def looped_model():
    """It has running statistics, dropout, a recurrent cell, attention and a function of its own."""

    def wiring(self, x):
        tokens = self.drop(self.norm(self.first(x))).unflatten(1, (2, 3))
        attended = nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
        return self.cell(attended.flatten(1), OldTanh.apply(x))

    layers = {"first": nn.Linear(6, 6), "norm": nn.BatchNorm1d(6), "drop": nn.Dropout()}
    return Wrapped(wiring, cell=nn.GRUCell(6, 6), **layers)


def steer(model, x):
    control = eoc.EdgeControl(torch.optim.AdamW(model.parameters()), model, x)
    control.step()
    return control.history[0]["lyapunov"]


def start_and_undo(model, x):
    result = eoc.init_(model, x)
    result.undo()
    return result.diagnosis.gain.value


BRIEF = {"steps": 12, "burn_in": 2}
CALLS = {
    "diagnose": lambda m, x: eoc.diagnose(m, x).layers.mean_square.tolist(),
    "init_": start_and_undo,
    "singular_values": lambda m, x: eoc.depth.singular_values(m, x).values,
    "stability": lambda m, x: eoc.stability(m, x, **BRIEF).jacobian_norm.value,
    "closure": lambda m, x: eoc.stability(lambda state: m(state), x, **BRIEF).lyapunov.value,
    "lyapunov_spectrum": lambda m, x: eoc.lyapunov_spectrum(m, x, 2, **BRIEF).value,
    "bifurcation": lambda m, x: eoc.bifurcation(ScaledWeights(m), x, [2], **BRIEF).lyapunov.value,
    "fixed_point": lambda m, x: eoc.dynamics.fixed_point(m, x).spectral_radius,
    "jacobian_norm": lambda m, x: eoc.dynamics.jacobian_norm(m, x).value,
    "poincare": lambda m, x: eoc.dynamics.poincare(m, x, steps=9).orbit,
    "information_plane": lambda m, x: eoc.information_plane(m, x, x[:, 0] > 0).layers["input"],
    "Monitor": lambda m, x: eoc.Monitor(m, x, m, stability=BRIEF).measure()["stability/lyapunov"],
    "EdgeControl": steer,
    "find_operators": lambda m, x: len(eoc.training.find_operators(m, x)),
}
