"""`diagnose`, `init_`, `singular_values`, and the report."""

import base64
import io
from contextlib import ExitStack

import torch
from torch.autograd import forward_ad

import eoc
from benchmarks.surface.models import model_and_batch, perceptron
from benchmarks.surface.race import Race, race


def hooked(layers, hook):
    stack = ExitStack()
    for layer in layers:
        stack.enter_context(layer.register_forward_hook(hook))
    return stack


def hooked_diagnosis(model, x):
    """Each layer's scale, gain, cosine and gradient, by hooks and torch's forward mode."""
    rows, gradients = [], []

    def read(module, args, output):
        value, tangent = (part.flatten(1).double() for part in forward_ad.unpack_dual(output))
        unit = value / value.norm(dim=1, keepdim=True)
        cosine = ((unit @ unit.T).sum() - len(x)) / (len(x) * (len(x) - 1))
        rows.append([float(n) for n in (value.square().mean(), tangent.square().mean(), cosine)])

    def watch(module, args, output):
        output.register_hook(lambda pull: gradients.append(float(pull.double().square().mean())))

    layers = list(model.modules())[1:]
    with hooked(layers, read), torch.no_grad(), forward_ad.dual_level():
        model(forward_ad.make_dual(x, torch.randn_like(x)))
    with hooked(layers, watch):
        output = model(start := x.clone().requires_grad_())
    torch.autograd.grad(output, start, torch.randn_like(output))
    return [row[0] for row in rows]


@race("diagnose")
def diagnose(large):
    job, model, x = model_and_batch(large)
    others = {"Hooks and forward mode": lambda: hooked_diagnosis(model, x)}
    return Race(job, lambda: eoc.diagnose(model, x).layers.mean_square, others, 1e-4)


@race("init_")
def init(large):
    job, model, x = model_and_batch(large)

    def by_lsuv():
        from lsuv import lsuv_with_singlebatch

        lsuv_with_singlebatch(model, x, verbose=False)

    return Race(job, lambda: eoc.init_(model, x), {"lsuv": by_lsuv})


@race("singular_values")
def singular_values(large):
    depth, width = (16, 640) if large else (6, 40)
    model, x = perceptron(depth, width).requires_grad_(False), torch.randn(4, width)

    def by_jacrev():
        return torch.linalg.svdvals(torch.vmap(torch.func.jacrev(model))(x).double())

    return Race(
        f"SiLU MLP {depth} × {width}",
        lambda: eoc.depth.singular_values(model, x).values,
        {"`jacrev`, `svdvals`": by_jacrev},
        1e-4,
    )


@race("to_html")
def to_html(large):
    depth = 1500 if large else 12
    result = eoc.diagnose(perceptron(depth), torch.randn(16, 48))

    def by_hand():
        picture = io.BytesIO()
        result.plot().figure.savefig(picture, dpi=180)
        return (
            base64.b64encode(picture.getvalue()),
            result.layers.to_html(),
            result.blocks.to_html(),
        )

    others = {"One plot, pandas' tables": by_hand}
    return Race(f"Diagnosis of {depth:,} layers", lambda: eoc.report.to_html(result), others)
