import sys

import pytest
import torch

import eoc as library

transformers = pytest.importorskip("transformers")

WORDS = ["<end>", "the", "cat", "sat", "on", "a", "mat"]


def save(model):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<end>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    # Like GPT-2's, it has no token for padding.
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.save_pretrained("tiny")
    model.save_pretrained("tiny")
    return model


@pytest.fixture
def gpt(folder):
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 8, "vocab_size": len(WORDS)}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False)
    return save(transformers.GPT2LMHeadModel(config))


def test_texts_are_padded_and_masked(eoc, gpt):
    ids = torch.tensor([[1, 2, 3], [5, 6, 0]])
    expected = library.diagnose(gpt.eval(), {"input_ids": ids, "attention_mask": (ids > 0).long()})
    found = eoc("diagnose hf:tiny --json", "--text", "the cat sat", "--text", "a mat").json
    assert found["samples"] == 2
    assert found["gain"]["value"] == pytest.approx(expected.gain.value, rel=1e-4)


def test_a_text_file_gives_its_lines(eoc, gpt, folder):
    (folder / "notes.txt").write_bytes("\ufeffthe cat sat\r\n\r\na mat\r\n".encode())
    expected = eoc("diagnose hf:tiny --json", "--text", "the cat sat", "--text", "a mat").json
    outcome = eoc("diagnose hf:tiny --json --text notes.txt")
    assert (outcome.json, "2 in all" in outcome.err) == (expected, True)
    (folder / "notes.txt").write_text("the cat\na mat\n" * 100)
    assert eoc("diagnose hf:tiny --json --text notes.txt").json["samples"] == 64
    (folder / "notes.txt").write_text("the cat", "utf-16")
    assert eoc("diagnose hf:tiny --text notes.txt").refused("UTF-8")
    assert eoc("diagnose hf:tiny --text ntoes.txt").refused("no file ntoes.txt")


def test_a_long_text_is_cut_to_the_limit(eoc, gpt):
    outcome = eoc("diagnose hf:tiny", "--text", "the cat " * 20)
    assert (outcome.status, "first 8 tokens" in outcome.err) == (0, True)


def test_an_untrained_model_of_another_depth_on_random_ids(eoc, gpt):
    found = eoc("diagnose hf:tiny --untrained --arg n_layer=3 --shape 4,6 --json").json
    assert "transformer.h.2" in [block["name"] for block in found["blocks"]]


def test_an_encoder_decoder(eoc):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(**sizes, vocab_size=len(WORDS), decoder_start_token_id=0)
    save(transformers.T5ForConditionalGeneration(config))
    found = eoc("diagnose hf:tiny --json", "--text", "the cat sat", "--text", "a mat").json
    assert "decoder.block.0" in [layer["name"] for layer in found["layers"]]


def test_refusals(eoc, gpt):
    assert eoc("diagnose hf:./gone --text cat").refused("no folder ./gone")
    assert eoc("diagnose hf:tiny --text", "").refused("empty")
    assert eoc("diagnose hf:tiny --text cat --arg n_layers=1").refused("no setting 'n_layers'")
    assert eoc("init hf:tiny --text cat --out tiny/model.safetensors").refused("an input")
    assert eoc("stability hf:tiny --text cat").refused("--operator")


def test_a_missing_extra_is_named(eoc, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert eoc("diagnose hf:tiny --text cat").refused("eoc[transformers]")
