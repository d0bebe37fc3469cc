"""Weights in folders, in shards, and in torch's format before zip."""

import argparse
import json
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn

from eoc import EocError
from eoc.cli.loading.files import read_file
from eoc.cli.loading.weights import load_weights

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def mixtral():
    """Its experts are one tensor in memory, and many on disk."""
    config = transformers.MixtralConfig(
        **SIZES, vocab_size=9, num_key_value_heads=2, num_local_experts=2
    )
    return transformers.MixtralForCausalLM(config)


def vit():
    return transformers.ViTModel(transformers.ViTConfig(**SIZES, image_size=4, patch_size=2))


def gpt():
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, n_positions=4, vocab_size=9)
    return transformers.GPT2LMHeadModel(config)


@pytest.mark.parametrize("build", [mixtral, vit, gpt])
@pytest.mark.parametrize("form", ["folder", "sharded folder", "index", "one shard", "wrapped"])
def test_what_save_pretrained_wrote(folder, build, form):
    saved, fresh = build(), build()
    saved.save_pretrained("saved", max_shard_size="1GB" if form == "folder" else "1KB")
    pattern = {"index": "*.index.json", "one shard": "*00002-of-*"}.get(form)
    spec = str(next(Path("saved").glob(pattern))) if pattern else "saved"
    load_weights(nn.ModuleDict({"net": fresh}) if form == "wrapped" else fresh, spec)
    torch.testing.assert_close(fresh.state_dict(), saved.state_dict())


def test_a_folder_that_does_not_fit_or_is_not_whole(folder):
    mixtral().save_pretrained("saved", max_shard_size="1KB")
    wider = mixtral().config
    wider.intermediate_size = 16
    for model in (vit(), transformers.MixtralForCausalLM(wider)):
        with pytest.raises(EocError, match="does not fit"):
            load_weights(model, "saved")
    next(Path("saved").glob("*00002-of-*")).unlink()
    with pytest.raises(EocError, match=r"00002-of.*is missing"):
        load_weights(mixtral(), "saved")
    Path("saved/model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "../x"}}))
    with pytest.raises(EocError, match="does not list the shards"):
        load_weights(mixtral(), "saved")
    with pytest.raises(EocError, match="is a folder"):
        load_weights(mixtral(), ".")


def save_before_zip(value):
    torch.save(value, "old.pth", _use_new_zipfile_serialization=False)
    return Path("old.pth")


def test_the_format_before_zip(folder):
    base = torch.randn(6, 5)
    types = (torch.half, torch.bfloat16, torch.double, torch.bool, torch.uint8, torch.cfloat)
    tensors = {
        **nn.Sequential(*(nn.BatchNorm1d(3) for _ in range(60))).state_dict(),
        **{str(dtype): (9 * base.abs()).to(dtype) for dtype in types},
        "base": nn.Parameter(base),
        "view": base[2:].T,
        "empty": torch.zeros(0),
    }
    found = read_file(save_before_zip({"args": argparse.Namespace(a=None), "model": tensors}))
    torch.testing.assert_close(found["model"], tensors, rtol=0, atol=0)


@pytest.mark.parametrize("kept", [20, 200, -1])
def test_the_format_before_zip_cut_short(folder, kept):
    file = save_before_zip(nn.Linear(4, 4).state_dict())
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(EocError, match="cut short"):
        read_file(file)


class MakesAFile:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("value", [nn.Linear(2, 2), {"w": torch.ones(2), "x": MakesAFile()}])
def test_the_format_before_zip_runs_no_code(folder, value):
    with pytest.raises(EocError, match="could run code"):
        read_file(save_before_zip(value))
    assert not Path("ran").exists()


def test_another_pickle_protocol_is_named(folder):
    torch.save(torch.ones(2), "new.pt", pickle_protocol=4)
    with pytest.raises(EocError, match="pickle_protocol"):
        read_file(Path("new.pt"))
