"""Make the batch that the input options describe."""

import inspect
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
lazy from sklearn.datasets import load_digits

from eoc.cli.loading import hub
from eoc.cli.loading.files import read_arrays, several_arrays
from eoc.cli.loading.fitting import fit_types, takes
from eoc.cli.loading.texts import read_texts
from eoc.cli.output import remark
from eoc.cli.source import Source
from eoc.core.errors import EocError, require_choice
from eoc.core.factories import blaming_user
from eoc.core.seeds import numpy_generator, torch_generator
from eoc.core.signatures import signature
from eoc.probe.inputs import from_numpy
from eoc.probe.nested import map_tensors, tensors_in
lazy from eoc.experiments import DATASETS, load_dataset

_MOST_RANDOM_VALUES = 2**30


@dataclass(frozen=True)
class Batch:
    """A model's inputs, and their labels if any came with them."""

    inputs: Any
    labels: Any = None


def make_batch(
    source: Source, model: Any, usual_rows: int, most_rows: int, labels: Any = None
) -> Batch:
    """Inputs in the form and the types that `model` takes.

    Without `--samples`, a data set or lines of text give `usual_rows`, and arrays `most_rows`.
    """
    if source.text:
        texts = np.array(read_texts(source.text), object)
        most = max(usual_rows, len(source.text))
        rows = _choose_rows(source, texts, labels, source.samples or most)
        encoded = hub.encode(model, texts[rows].tolist(), source.tokenizer)
        return Batch(hub.complete(model, encoded), None if labels is None else labels[rows])
    batch = read_batch(source, model, usual_rows, most_rows, labels)
    inputs = hub.complete(model, batch.inputs)
    _require_every_argument(model, inputs)
    _give_shapes(model, inputs)
    if source.dataset:
        forms = (inputs, *(map_tensors(shaped, inputs) for shaped in _OTHER_FORMS))
        inputs = next((form for form in forms if takes(model, form)), inputs)
    else:
        inputs = fit_types(model, inputs, source.seed if source.shape else None)
    return Batch(inputs, batch.labels)


def read_batch(
    source: Source, model: Any, usual_rows: int, most_rows: int, labels: Any = None
) -> Batch:
    """Like `make_batch`, but as the options give it, and without running the model."""
    if source.shape:
        generator = torch_generator(source.seed, "random inputs")
        tensors = [torch.randn(parse_shape(text), generator=generator) for text in source.shape]
        return Batch(_together(tensors), labels)
    if source.dataset:
        arrays, labels = _dataset(source, labels)
        most_rows = usual_rows
    else:
        arrays = _arguments(source.inputs or [], model)
    rows = _choose_rows(source, arrays, labels, source.samples or most_rows)
    inputs = map_tensors(lambda array: as_tensor(array[rows]), arrays, np.ndarray | Tensor)
    if source.dataset:
        inputs = inputs / float(arrays.max())
    return Batch(inputs, None if labels is None else labels[rows])


def parse_shape(text: str) -> tuple[int, ...]:
    """Sizes from "64,3,32,32", "64x3x32x32" or "(64, 3, 32, 32)"."""
    parts = re.split(r"\s*[,x×]\s*|\s+", text.strip(" ()[],"))
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise EocError(
            f"--shape takes sizes above zero, batch first, as in 64,3,32,32, not {text!r}."
        )
    shape = tuple(map(int, parts))
    if math.prod(shape) > _MOST_RANDOM_VALUES:
        raise EocError(
            f"--shape {text} is over {_MOST_RANDOM_VALUES:,} values. Use a smaller batch."
        )
    return shape


def as_tensor(array: Any) -> Tensor:
    """A dense, C-ordered tensor of bool, int64, float32, float64 or a complex type."""
    tensor = (
        array.detach().to_dense().contiguous() if isinstance(array, Tensor) else from_numpy(array)
    )
    if tensor.is_floating_point():
        return tensor.float() if tensor.itemsize < 4 else tensor
    return tensor if tensor.dtype == torch.bool or tensor.is_complex() else tensor.long()


def _together(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _parameters(model: Any) -> Mapping[str, inspect.Parameter]:
    return signature(model.forward).parameters if isinstance(model, nn.Module) else {}


def _require_every_argument(model: Any, inputs: Any) -> None:
    needed = [
        name
        for name, parameter in _parameters(model).items()
        if parameter.default is parameter.empty
        and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    if not isinstance(inputs, dict) and len(tensors_in(inputs)) < len(needed):
        raise EocError(
            f"The model takes {len(needed)} arguments ({', '.join(needed)}). "
            "Repeat --shape or --inputs, once for each."
        )


def _arguments(specs: list[str], model: Any) -> Any:
    """Arrays named after the model's parameters go by name, and numbered ones by position."""
    parameters = _parameters(model)
    is_open = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    positional: list[Any] = []
    for spec in specs:
        arrays = read_arrays(spec)
        names = list(arrays)
        known = [name in parameters for name in names]
        if len(specs) == 1 and (all(known) or (is_open and any(known))):
            return arrays
        if len(names) == 1:
            positional += arrays.values()
        elif all(re.fullmatch(r"(arr_)?\d+", name) for name in names):
            positional += [arrays[n] for n in sorted(names, key=lambda n: (len(n), n))]
        else:
            taken = f", or name them after the model's arguments ({', '.join(parameters)})"
            raise several_arrays(spec, names, taken if parameters else "")
    return _together(positional)


def _dataset(source: Source, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    if labels is not None:
        raise EocError("A data set has its own labels. Leave --labels out.")
    name = str(source.dataset).lower().replace("_", "-").replace("cifar10", "cifar-10")
    if require_choice("--dataset", name, ("digits", *DATASETS)) == "digits":
        digits = load_digits()
        return digits.images[:, None].astype(np.uint8), digits.target
    data = load_dataset(name, source.data)
    return data.train_images, data.train_labels


def _choose_rows(source: Source, arrays: Any, labels: Any, most: int) -> Any:
    """All rows, or a random choice of `most`, since a file may be sorted by class."""
    shapes: list[Any] = []
    map_tensors(lambda array: shapes.append(tuple(array.shape[:1])), arrays, np.ndarray | Tensor)
    if labels is not None and tuple(labels.shape[:1]) != shapes[0]:
        return ...  # The library knows which axis holds the samples, and reports a mismatch.
    if len(set(shapes)) > 1 or not shapes[0]:
        if source.samples:
            raise EocError("The inputs differ in their number of rows. Leave --samples out.")
        return ...
    (count,) = shapes[0]
    if count <= most:
        return ...
    if not source.samples and not source.dataset:
        remark(f"Using {most:,} of the {count:,} rows, drawn at random. --samples changes that.")
    return np.sort(numpy_generator(source.seed, "rows").choice(count, most, replace=False))


def _give_shapes(model: nn.Module, inputs: Any) -> None:
    """Run a model with lazy layers once, which is how they learn their sizes."""
    tensors = list(chain(model.parameters(), model.buffers()))
    if not any(map(nn.parameter.is_lazy, tensors)):
        return
    inputs = map_tensors(lambda t: t.to(tensors[0].device, copy=True), inputs)
    modes = {module: module.training for module in model.modules()}
    with blaming_user("Running the model to size its lazy layers"), torch.no_grad():
        model.eval()(**inputs) if isinstance(inputs, dict) else model.eval()(*tensors_in(inputs))
    for module, mode in modes.items():
        module.training = mode


# Images for a model that takes vectors, rows in sequence, or three channels.
_OTHER_FORMS = (
    lambda images: images.flatten(1),
    lambda images: images.squeeze(1),
    lambda images: images.expand(-1, 3, -1, -1),
)
