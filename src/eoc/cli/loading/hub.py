"""Models and tokenizers from Hugging Face: `hf:NAME`, or `hf:FOLDER`."""

import copy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from eoc.cli.output import remark
from eoc.core.errors import EocError

_DECODED_TOKENS = 16


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise EocError(
            "Hugging Face models need the extra 'transformers': pip install 'eoc[transformers]'"
        ) from error
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    return transformers


@contextmanager
def _fetching(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except EocError, MemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if "trust_remote_code" in str(error):
            cause, remedy = "it comes with its own code", "If you trust it, load it in a factory."
        raise EocError(f"Cannot load {what}: {cause}. {remedy}") from error


def load_model(name: str, settings: dict[str, Any], untrained: bool) -> nn.Module:
    """The model with the head that it was saved with. `settings` override its configuration."""
    library = _transformers()
    name = str(Path(name).expanduser()) if name.startswith("~") else name
    if (name.startswith(".") or Path(name).is_absolute()) and not Path(name).is_dir():
        raise EocError(f"There is no folder {name}. Name one that save_pretrained wrote.")
    with _fetching(f"hf:{name}", "Check the name and the connection, or give a local folder."):
        config, unknown = library.AutoConfig.from_pretrained(
            name, trust_remote_code=False, return_unused_kwargs=True, **settings
        )
        if unused := [key for key in settings if key in unknown]:
            raise EocError(f"hf:{name} has no setting {unused[0]!r}. See its config.json.")
        if hasattr(config, "use_cache"):
            config.use_cache = False
        classes = (getattr(library, saved, None) for saved in config.architectures or ())
        saved_as = next(filter(None, classes), None)
        if untrained:
            return saved_as(config) if saved_as else library.AutoModel.from_config(config)
        model, report = (saved_as or library.AutoModel).from_pretrained(
            name, config=config, weights_only=True, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        remark(f"{len(missing)} weights are not in hf:{name}, and start at random: {missing[0]}, …")
    return model


def is_hub_model(model: Any) -> bool:
    """Whether `model` is from transformers, by `hf:` or by a user's factory."""
    library = sys.modules.get("transformers.modeling_utils")
    return library is not None and isinstance(model, library.PreTrainedModel)


def converted(model: nn.Module, saved: dict[str, Any]) -> dict[str, Tensor] | None:
    """What `save_pretrained` wrote, under the names in `model`. None unless all of it fits."""
    parts: Iterator[tuple[str, Any]] = model.named_modules()
    name, part = next(((name, part) for name, part in parts if is_hub_model(part)), ("", None))
    if part is None or not all(isinstance(value, Tensor) for value in saved.values()):
        return None
    _transformers()
    try:
        twin, report = type(part).from_pretrained(
            None, config=copy.deepcopy(part.config), state_dict=saved, output_loading_info=True
        )
    except RuntimeError, ValueError, TypeError:  # Shapes differ, or it is built in another way.
        return None
    if any(report.values()):
        return None
    return twin.state_dict(prefix=f"{name}." if name else "")


def encode(model: Any, texts: list[str], tokenizer_name: str | None) -> Any:
    """A padded batch of token ids: with its mask for a model of transformers, else alone."""
    from_hub = is_hub_model(model)
    name = tokenizer_name or (model.name_or_path if from_hub else None)
    if not name:
        raise EocError("--text needs a tokenizer. Add --tokenizer NAME, or pass ids with --inputs.")
    if from_hub and model.main_input_name != "input_ids":
        raise EocError(
            f"This model takes {model.main_input_name}, not text. Pass --inputs or --shape."
        )
    library = _transformers()
    with _fetching(f"a tokenizer from {name}", "Add --tokenizer NAME, or pass ids with --inputs."):
        tokenizer = library.AutoTokenizer.from_pretrained(
            name.removeprefix("hf:"), trust_remote_code=False, padding_side="right"
        )
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("it has no vocabulary")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    longest = tokenizer.model_max_length
    if from_hub:
        longest = min(longest, getattr(model.config, "max_position_embeddings", None) or longest)
        if getattr(model.config, "pad_token_id", 0) is None:
            model.config.pad_token_id = tokenizer.pad_token_id
    lengths = [len(ids) for ids in tokenizer(texts)["input_ids"]]
    if min(lengths) == 0 or not all(text.strip() for text in texts):
        raise EocError("One --text is empty. Give each a few words.")
    cut = {"truncation": True, "max_length": longest} if max(lengths) > longest else {}
    if cut:
        remark(f"Using the first {longest:,} tokens of each text, which is the model's limit.")
    # Single texts need no segment ids, which some tokenizers give to models that misread them.
    batch = dict(
        tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False, **cut)
    )
    return batch if from_hub else batch["input_ids"]


def complete(model: Any, inputs: Any) -> Any:
    """For a model of transformers, name a lone tensor, and give a decoder something to decode."""
    if not is_hub_model(model):
        return inputs
    if isinstance(inputs, Tensor):
        inputs = {model.main_input_name: inputs}
    if not isinstance(inputs, Mapping) or not getattr(model.config, "is_encoder_decoder", False):
        return inputs
    start = getattr(model.config, "decoder_start_token_id", None)
    if start is None or inputs.keys() & {"decoder_input_ids", "decoder_inputs_embeds", "labels"}:
        return inputs
    if "input_ids" in inputs:
        ids, mask = inputs["input_ids"], inputs.get("attention_mask")
    else:
        rows = len(next(iter(inputs.values())))
        size = model.config.get_text_config(decoder=True).vocab_size
        ids, mask = torch.randint(size, (rows, _DECODED_TOKENS)), None
    decoded = {"decoder_input_ids": torch.cat([torch.full_like(ids[:, :1], start), ids[:, :-1]], 1)}
    if mask is not None:
        decoded["decoder_attention_mask"] = mask
    return {**inputs, **decoded}
