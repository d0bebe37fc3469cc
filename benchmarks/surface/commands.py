"""Each command, from start to exit, beside a script that does the same job with the peer."""

import numpy as np

from benchmarks.surface import experiments, information
from benchmarks.surface.models import model_and_batch
from benchmarks.surface.race import Race, race

MODELS = "benchmarks.surface.models"


def command(line):
    return ["-m", "eoc", *line.split()]


def script(*lines):
    return ["-W", "ignore", "-c", "\n".join(lines)]


def on_model(name, other, work, more=""):
    @race(f"eoc {name}")
    def build(large):
        job, _, x = model_and_batch(large)
        np.save("x.npy", x)
        factory = "mixer" if large else "perceptron"
        start = f"import numpy, torch, {MODELS} as m; model = m.{factory}()"
        theirs = script(start, "x = torch.from_numpy(numpy.load('x.npy'))", work)
        return Race(
            job, command(f"{name} {MODELS}:{factory} --inputs x.npy {more}"), {other: theirs}
        )


on_model(
    "diagnose",
    "Hooks and forward mode",
    "from benchmarks.surface.depth import hooked_diagnosis; hooked_diagnosis(model, x)",
)
on_model(
    "init",
    "lsuv",
    "import lsuv; lsuv.lsuv_with_singlebatch(model, x); torch.save(model.state_dict(), 'w.pt')",
    "--out start.safetensors",
)


@race("eoc stability")
def stability(large):
    width, steps = (768, 1000) if large else (96, 200)
    theirs = script(
        f"import torch, {MODELS} as m; from benchmarks.surface.training import carried",
        f"carried(m.chaotic_layer({width}), torch.randn(8, {width}), 100, {steps})",
    )
    line = f"stability {MODELS}:chaotic_layer --arg width={width} --shape 8,{width} --steps {steps}"
    return Race(f"{width} tanh units, {steps:,} steps", command(line), {"A loop of `jvp`": theirs})


@race("eoc plane")
def plane(large):
    job, model, x, labels = information.plane_inputs(large)
    np.savez("data.npz", x=x, y=labels)
    depth, width = len(model) // 2, x.shape[1]
    theirs = script(
        f"import numpy, torch, {MODELS} as m; d = numpy.load('data.npz')",
        "from benchmarks.surface.information import hooked_plane",
        f"hooked_plane(m.perceptron({depth}, {width}), torch.from_numpy(d['x']), d['y'])",
    )
    line = f"plane {MODELS}:perceptron --arg depth={depth} --arg width={width}"
    ours = command(f"{line} --inputs data.npz:x --labels data.npz:y")
    return Race(job, ours, {"NumPy and scikit-learn": theirs})


@race("eoc mi")
def mi(large):
    rows = 400_000 if large else 800
    x, y = information.bent_pairs(rows, 1)
    np.savez("data.npz", x=x, y=y[:, 0])
    theirs = script(
        "import numpy; from sklearn.feature_selection import mutual_info_regression",
        "d = numpy.load('data.npz'); print(mutual_info_regression(d['x'], d['y']))",
    )
    return Race(f"{rows:,} × 1+1", command("mi data.npz:x data.npz:y"), {"scikit-learn": theirs})


@race("eoc critical")
def critical(large):
    theirs = script(
        "from math import *; from scipy.integrate import quad",
        "mean = lambda f: quad(lambda z: f(z) ** 2 * exp(-z * z / 2) / sqrt(2 * pi), -8, 8)[0]",
        "gain = mean(lambda x: cos(x)); print(1 / gain, 1 - mean(sin) / gain)",
    )
    if large:
        return Race("sin, with a page", command("critical sin --q-star 1 --html page.html"))
    return Race("sin", command("critical sin --q-star 1"), {"SciPy": theirs})


@race("eoc sweep")
def sweep(large):
    job = experiments.write_sweep(large)
    theirs = script(f"from benchmarks.surface.experiments import usual_loop; usual_loop({large})")
    return Race(job, command("sweep grid.toml --data ."), {"The usual loop": theirs})


@race("eoc reproduce")
def reproduce(large):
    name, budget = ("three-neurons", "short") if large else ("phase-diagram", "smoke")
    return Race(f"`{name}` at `{budget}`", command(f"reproduce {name} --budget {budget}"))


@race("eoc report")
def report(large):
    return Race(experiments.write_run(large), command("report run"))


@race("eoc demo")
def demo(large):
    return Race("The demo", command("demo")) if large else Race("`--help`", command("demo --help"))
