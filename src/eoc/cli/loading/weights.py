"""Put a checkpoint's weights into a model, and save a model's."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn

from eoc.cli.loading import hub
from eoc.cli.loading.files import listed, read_arrays
from eoc.cli.output import remark
from eoc.core import seals
from eoc.core.errors import EocError
from eoc.core.files import Destination

_WRAPPERS = frozenset({"module", "_orig_mod"})
# Where a checkpoint has several sets of weights, these parts of a name mark the one in training.
_USUAL = _WRAPPERS | {"state_dict", "model_state_dict", "model", "net", "network"}
_OTHER_FORMATS = (".pt", ".pth", ".ckpt", ".bin", ".npy", ".npz", ".py")
_METADATA = {"format": "pt", "written_by": "eoc init", "seal": seals.blank("weights")}


def load_weights(model: nn.Module, spec: str) -> None:
    """Load every weight of `model` from `FILE` or `FILE:KEY`, or raise.

    They may lie at any depth of the file and behind any prefix, so this reads a Lightning
    checkpoint, a dictionary with an optimizer in it, and a wrapped or compiled model's state.
    FILE may also be a folder or shards, as `save_pretrained` writes them.
    """
    if not _tensors_of(model):
        raise EocError("The model has no weights to load. Leave --weights out.")
    found = read_arrays(spec)
    try:
        _load_by_name(model, spec, found)
    except EocError:
        # transformers saves many models under older names, and some with tensors split up.
        converted = hub.converted(model, found)
        if converted is None:
            raise
        _load_by_name(model, spec, converted)


def _load_by_name(model: nn.Module, spec: str, found: dict[str, Any]) -> None:
    state = _tensors_of(model)
    ignored = _WRAPPERS if len({_bare(n, _WRAPPERS) for n in state}) == len(state) else frozenset()
    wanted = {_bare(name, ignored): name for name in state}
    prefix = _choose_prefix(spec, list(found), wanted, ignored)
    given = {
        wanted.get(bare := _bare(name.removeprefix(prefix), ignored), bare): value
        for name, value in found.items()
        if name.startswith(prefix)
    }
    _require_fit(spec, state, given)
    tensors = {n: v if isinstance(v, Tensor) else torch.tensor(v) for n, v in given.items()}
    model.load_state_dict(tensors, strict=False)


def _tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return {n: v for n, v in model.state_dict(keep_vars=True).items() if isinstance(v, Tensor)}


def _bare(name: str, ignored: frozenset[str]) -> str:
    return ".".join(part for part in name.split(".") if part not in ignored)


def _choose_prefix(
    spec: str, names: list[str], wanted: dict[str, str], ignored: frozenset[str]
) -> str:
    """The prefix behind which most of the model's names appear."""
    votes: Counter[str] = Counter()
    for name in names:
        parts = name.split(".")
        for cut, part in enumerate(parts):
            wrapped = cut > 0 and parts[cut - 1] in ignored
            if not wrapped and _bare(".".join([part, *parts[cut + 1 :]]), ignored) in wanted:
                votes["".join(f"{outer}." for outer in parts[:cut])] += 1
    most = max(votes.values(), default=0)
    best = [prefix for prefix, count in votes.items() if count == most]
    if len(best) <= 1:
        return best[0] if best else ""
    usual = [prefix for prefix in best if _USUAL.issuperset(prefix.split(".")[:-1])]
    places = listed([prefix[:-1] for prefix in best])
    if len(usual) != 1:
        raise EocError(
            f"{spec} holds several sets of weights that fit, under {places}. "
            f"Choose one, as in --weights {spec}:{best[0][:-1]}."
        )
    remark(f"Of the weights under {places}, using {usual[0][:-1]!r}.")
    return usual[0]


def _require_fit(spec: str, state: dict[str, Tensor], given: dict[str, Any]) -> None:
    # Tied weights are often saved once, and old checkpoints count no batches.
    covered = {id(state[name]) for name in given if name in state}
    missing = [
        name
        for name, tensor in state.items()
        if id(tensor) not in covered and not name.endswith("num_batches_tracked")
    ]
    extra = [name for name in given if name not in state]
    faults = [f"it lacks {listed(missing)}"] * bool(missing)
    faults += [f"the model has no {listed(extra)}"] * bool(extra)
    faults += [
        f"{name!r} has shape {tuple(value.shape)} in the file and {tuple(state[name].shape)} "
        "in the model"
        for name, value in given.items()
        if name in state
        and not nn.parameter.is_lazy(state[name])
        and tuple(value.shape) != state[name].shape
    ][:1]
    if faults:
        raise EocError(
            f"{spec} does not fit the model: {'; '.join(faults)}. "
            "Build the model with the settings that it was saved with."
        )


def require_safetensors_name(path: Path) -> None:
    """Refuse a name under which another program would misread the file."""
    if path.suffix.lower() in _OTHER_FORMATS:
        raise EocError(f"The weights are written as safetensors. Name it {path.stem}.safetensors.")


def save_weights(model: nn.Module, destination: Destination) -> None:
    """Write every tensor of the state dict, tied ones under each of their names."""
    tensors, storages = {}, set()
    for name, tensor in _tensors_of(model).items():
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.detach().to("cpu", copy=storage in storages).contiguous()
        storages.add(storage)
    with destination.writing() as scratch:
        try:
            save_file(tensors, scratch, _METADATA)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        seals.fill_file(scratch, "weights")
