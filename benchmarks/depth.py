"""The cost of `diagnose` and `init_`, in training steps on the same batch.

A step is a forward pass, a backward pass and plain SGD: the cheapest in both time and memory.
Name some cases as arguments to run only those. `large` gives the peak memory of a large model, the
weights included, as a multiple of its weights.
"""

import sys

import numpy as np
import torch
from torch import nn

import eoc
from benchmarks.common import peak_megabytes, seconds

CASES = ("mlp-32", "mlp-128", "mlp-1024", "resnet-50", "distilgpt2")


def build(case):
    """A model and its inputs. The MLPs have 100 layers, of the width in their name."""
    if case.startswith("mlp"):
        width = int(case.removeprefix("mlp-"))
        model = nn.Sequential(
            *[m for _ in range(100) for m in (nn.Linear(width, width), nn.ReLU())]
        )
        for layer in model[::2]:
            nn.init.kaiming_normal_(layer.weight)
        return model, {"input": torch.randn(min(width, 64), width)}
    from benchmarks.pretrained import load

    model = load(case)[0].train()
    if case == "resnet-50":
        return model, {"pixel_values": torch.randn(8, 3, 224, 224)}
    return model, {"input_ids": torch.randint(50_000, (4, 128))}


def training_step(model, inputs):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-12)

    def step():
        optimizer.zero_grad()
        output = model(**inputs)
        logits = getattr(output, "logits", output).flatten(0, -2)
        nn.functional.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long)).backward()
        optimizer.step()

    return step


def measure(case):
    model, inputs = build(case)
    step, repeats = training_step(model, inputs), 15 if case in CASES[:2] else 5
    step()
    first = seconds(lambda: eoc.diagnose(model, inputs), 1)
    # In turns, so that a change in the machine's speed reaches both.
    works = step, lambda: eoc.diagnose(model, inputs)
    unit, warm = np.median([[seconds(work, 1) for work in works] for _ in range(repeats)], axis=0)
    start = seconds(lambda: eoc.init_(model, inputs), 1)
    cells = [f"{unit:.3g}", f"{first:.2g}", f"{warm / unit:.1f}", f"{start:.2g}"]
    if case in CASES[:2]:  # Too small for the kernel's figures to show.
        return [*cells, ""]
    setup = (
        "import eoc.depth\nfrom benchmarks.depth import build, training_step\n"
        f"model, inputs = build({case!r})\nstep = training_step(model, inputs)\n"
        "sum(parameter.sum() for parameter in model.state_dict().values())"  # Reads mapped weights.
    )
    ours, theirs = (
        peak_megabytes(setup, work) for work in ("eoc.diagnose(model, inputs)", "step()")
    )
    return [*cells, f"{ours / theirs:.2f} ({ours:.0f} MB)"]


def large_model():
    """A Llama of 0.43 billion bfloat16 weights."""
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
    config = transformers.LlamaConfig(num_hidden_layers=22, vocab_size=32_000, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def memory_of_a_large_model():
    print("| Tokens | `diagnose` | A step of SGD |\n|---|---|---|")
    weights = sum(weight.nbytes for weight in large_model().parameters()) / 2**20
    for shape in ((2, 16), (4, 32)):
        setup = (
            "import torch, eoc.depth\nfrom benchmarks.depth import large_model, training_step\n"
            f"model, inputs = large_model(), {{'input_ids': torch.randint(32_000, {shape})}}\n"
            "step = training_step(model, inputs)"
        )
        peaks = (peak_megabytes(setup, work) for work in ("eoc.diagnose(model, inputs)", "step()"))
        print(
            "",
            "{} by {}".format(*shape),
            *(f"{1 + peak / weights:.2f}" for peak in peaks),
            "",
            sep=" | ",
        )


def main():
    if sys.argv[1:] == ["large"]:
        memory_of_a_large_model()
        return
    print(
        "| Model | Step, s | First `diagnose`, s | Warm, in steps | `init_`, s | Memory, in steps |"
    )
    print("|---|---|---|---|---|---|")
    for case in sys.argv[1:] or CASES:
        print("", case, *measure(case), "", sep=" | ")


if __name__ == "__main__":
    main()
