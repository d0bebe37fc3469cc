import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import eoc
from tests.models import Block, Tagger, Wrapped, sentences


def test_a_transformer():
    roles = eoc.diagnose(model := Tagger(1), sentences()).roles
    assert roles.keys() == dict(model.named_parameters()).keys()
    assert {name: role for name, role in roles.items() if role != "bias"} == {
        "tokens.weight": "embedding",
        "places.weight": "embedding",
        "blocks.0.self_attn.in_proj_weight": "matrix",
        "blocks.0.self_attn.out_proj.weight": "matrix",
        "blocks.0.norm1.weight": "norm",
        "blocks.0.linear1.weight": "matrix",
        "blocks.0.linear2.weight": "matrix",
        "blocks.0.norm2.weight": "norm",
        "head.weight": "head",
    }


def test_roles_come_from_use_and_not_from_names_or_shapes():
    def wiring(m, x):
        x = torch.cat([m.a.expand(len(x), 1, 8), x], 1) + m.b
        x = m.c * (x * x.square().mean(-1, True).add(1e-6).rsqrt()).to(x.dtype)
        x = x + m.d * m.slope(m.normed(x))
        return m.block(x + m.e) @ m.f

    shapes = {"a": (1, 1, 8), "b": (4, 8), "c": (8,), "d": (8,), "e": (8,), "f": (8, 1), "g": (8,)}
    weights = {name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()}
    normed = parametrizations.weight_norm(nn.Linear(8, 8, bias=False))
    model = Wrapped(wiring, **weights, slope=nn.PReLU(), normed=normed, block=Block(8))
    roles = eoc.diagnose(model, torch.randn(5, 3, 8)).roles
    assert [roles.get(name) for name in shapes] == [
        "embedding",
        "embedding",
        "norm",
        "gate",
        "bias",
        "head",
        None,
    ]
    assert [roles[f"normed.parametrizations.weight.original{n}"] for n in "01"] == [
        "norm",
        "matrix",
    ]
    assert (roles["slope.weight"], roles["block.up.weight"]) == ("other", "matrix")


@pytest.mark.filterwarnings("ignore")  # The libraries' own advice.
def test_a_llama_with_lora():
    import peft
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "vocab_size": 99}
    base = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **sizes))
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=4, lora_dropout=0.1, target_modules="all-linear")
    )
    result = eoc.diagnose(model.train(), {"input_ids": torch.randint(99, (4, 7))})
    kinds = {
        "lora_": "adapter",
        "norm": "norm",
        "embed": "embedding",
        "lm_head": "head",
        "": "matrix",
    }
    assert result.verdict == "healthy"
    assert result.roles == {
        name: next(role for word, role in kinds.items() if word in name)
        for name, _ in model.named_parameters()
    }
