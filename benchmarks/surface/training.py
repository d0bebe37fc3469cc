"""The monitor and the control."""

import torch
from torch.func import jacrev, jvp, vmap

import eoc
from benchmarks.surface.depth import hooked_diagnosis
from benchmarks.surface.models import chaotic_layer, model_and_batch
from benchmarks.surface.race import Race, race


def looped(large):
    width = 768 if large else 96
    operator = torch.nn.Sequential(chaotic_layer(width), chaotic_layer(width))
    return f"Two tanh layers of {width}", operator, torch.randn(64, width)


@torch.no_grad()
def carried(f, x, burn_in, steps):
    """The exponent from a tangent, and the last states."""
    v, total = torch.randn_like(x), 0
    for time in range(burn_in + steps):
        x, v = jvp(f, (x,), (v / v.norm(dim=1, keepdim=True),))
        total += v.norm(dim=1).log().mean() * (time >= burn_in)
    return float(total) / steps, x


@race("Monitor.measure")
def monitor(large):
    job, operator, x = looped(large)
    made = []

    def ours():
        made[:] = made or [eoc.Monitor(operator, x, operator)]
        return made[0].measure()["stability/lyapunov"]

    def by_hand():
        hooked_diagnosis(operator, x)
        exponent, last = carried(operator, x[:8], 64, 128)
        with torch.no_grad():
            vmap(jacrev(operator))(last).norm(dim=(1, 2))
        return exponent

    return Race(job, ours, {"Hooks, `jvp`, `jacrev`": by_hand}, 0.08)


@race("EdgeControl.step")
def control(large):
    job, operator, x = looped(large)
    optimizer, made = torch.optim.AdamW(operator.parameters()), []

    def ours():
        made[:] = made or [eoc.EdgeControl(optimizer, operator, x, every=1)]
        made[0].step()
        return made[0].history[-1]["lyapunov"]

    others = {"A loop of `jvp`": lambda: carried(operator, x[:8], 16, 32)[0]}
    return Race(f"{job}, a step that measures", ours, others, 0.08)


@race("find_operators")
def find_operators(large):
    job, model, x = model_and_batch(large)

    def by_fx():
        from torch.fx.passes.shape_prop import ShapeProp

        ShapeProp(torch.fx.symbolic_trace(model)).propagate(x[:8])

    others = {"`torch.fx`, shapes alone": by_fx}
    return Race(job, lambda: eoc.training.find_operators(model, x), others)
