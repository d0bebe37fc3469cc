"""Read labelled samples from a batch or a loader, once, into batches that can be run again."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler

from eoc.core.errors import EocError
from eoc.core.progress import progress
from eoc.info.variables import as_array
from eoc.probe.inputs import Inputs, from_numpy
from eoc.probe.isolation import Sandbox
from eoc.probe.nested import map_tensors, tensors_in

_USUAL_SAMPLES = 10_000
_USUAL_INPUT_BYTES = 2**31
_LABEL_KEYS = ("labels", "label", "targets", "target", "y")


@dataclass(frozen=True)
class Batch:
    """A model's arguments for `size` samples, and their labels if there are any."""

    inputs: Any
    labels: np.ndarray | None
    size: int

    @property
    def by_row(self) -> bool:
        """Whether every tensor plainly has a row per sample, so that it can be cut and joined."""
        first, *others = tensors_in(self.inputs)
        square = any(tensor.shape == (self.size, self.size) != first.shape[:2] for tensor in others)
        return not square and all(t.shape[:1] == (self.size,) for t in (first, *others))

    def take(self, rows: np.ndarray) -> Batch:
        """Some samples of a batch that is `by_row`."""
        index = torch.from_numpy(rows)
        inputs = map_tensors(lambda tensor: tensor.detach()[index], self.inputs)
        return Batch(inputs, None if self.labels is None else self.labels[rows], len(rows))


def read(
    inputs: Any, labels: Any, most: int | None, sandbox: Sandbox, random: Generator
) -> tuple[list[Batch], int | None]:
    """Up to `most` samples, a random choice of them, and how many there were, if that is known."""
    if isinstance(inputs, Dataset):
        inputs = DataLoader(inputs, batch_size=256)
    given = None if labels is None else as_array("labels", labels)[0]
    with ExitStack() as stack:
        if isinstance(inputs, DataLoader) and inputs.generator is not None:
            stack.callback(inputs.generator.set_state, inputs.generator.get_state())
        if _is_loader(inputs, labels):
            batches, total = _batches_of(inputs, given, sandbox), _count(inputs, given)
            if isinstance(inputs, list):
                total = sum(batch.size for batch in _batches_of(inputs, given, sandbox))
        else:
            inputs, found = _split_mapping(inputs)
            whole = _batch(inputs, found if given is None else given, sandbox)
            batches, total = iter([whole]), whole.size
        first = next(batches, None)
        if first is None:
            raise EocError("The loader is empty. Pass one with data, not a spent iterator.")
        if most is None:
            size = sum(tensor.nbytes for tensor in tensors_in(first.inputs)) / first.size
            most = max(2, min(_USUAL_SAMPLES, int(_USUAL_INPUT_BYTES / size)))
        # Data are often sorted by class, so the first samples would not do.
        chosen = (
            np.sort(random.choice(total, most, replace=False)) if total and total > most else None
        )
        return _joined(_keep(chain([first], batches), chosen, most)), total


def _is_loader(inputs: Any, labels: Any) -> bool:
    if isinstance(inputs, list) and labels is None:
        return all(isinstance(item, tuple | list | Mapping) for item in inputs)
    plain = (Tensor, np.ndarray, Mapping, tuple, list, str)
    return isinstance(inputs, Iterable) and not (
        isinstance(inputs, plain) or hasattr(inputs, "iloc")
    )


def _count(loader: Any, labels: np.ndarray | None) -> int | None:
    if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        sampler = getattr(loader.batch_sampler, "sampler", None)
        if sampler is not None and hasattr(sampler, "__len__"):
            return len(sampler)
    return None if labels is None else len(labels)


def _batches_of(loader: Any, labels: np.ndarray | None, sandbox: Sandbox) -> Iterator[Batch]:
    shuffles = isinstance(getattr(loader, "sampler", None), RandomSampler)
    done = 0
    for item in loader:
        inputs, found = _split_mapping(item)
        if isinstance(item, tuple | list) and not isinstance(item, PackedSequence):
            arguments = item if len(item) == 1 else item[:-1]
            inputs = arguments[0] if len(arguments) == 1 else tuple(arguments)
            found = None if len(item) == 1 else item[-1]
        if found is not None and labels is not None:
            raise EocError("The loader's batches end with their own labels. Leave out `labels`.")
        if labels is not None and shuffles:
            raise EocError("A shuffling loader loses the order of `labels`. Put them in its data.")
        batch = _batch(inputs, found, sandbox)
        if labels is not None:
            batch = Batch(batch.inputs, labels[done : done + batch.size], batch.size)
        done += batch.size
        if labels is not None and done > len(labels):
            break
        yield batch
    if labels is not None and done != len(labels):
        raise EocError(f"The loader does not hold {len(labels):,} samples. Give one label to each.")


def _split_mapping(inputs: Any) -> tuple[Any, Any]:
    key = next((k for k in _LABEL_KEYS if isinstance(inputs, Mapping) and k in inputs), None)
    if key is None:
        return inputs, None
    return {name: value for name, value in inputs.items() if name != key}, inputs[key]


def _batch(inputs: Any, labels: Any, sandbox: Sandbox) -> Batch:
    inputs = inputs.to_numpy() if hasattr(inputs, "iloc") else inputs
    inputs = map_tensors(from_numpy, inputs, np.ndarray)
    labels = None if labels is None else as_array("labels", labels, least=0)[0]
    tensors = tensors_in(inputs)
    plain = tensors and tensors[0].numel() and not isinstance(inputs, PackedSequence)
    if plain and labels is not None and tensors[0].shape[:1] == labels.shape[:1]:
        return Batch(inputs, labels, len(labels))
    parsed = Inputs.viewed(inputs, sandbox)
    size = int(inputs.batch_sizes[0]) if isinstance(inputs, PackedSequence) else parsed.samples
    if labels is None or size == len(labels):
        return Batch(inputs, labels, size)
    time_first = any(getattr(m, "batch_first", True) is False for m in sandbox.model.modules())
    if time_first and parsed.data[0].shape[1:2] == labels.shape[:1]:
        return Batch(inputs, labels, len(labels))
    raise EocError(
        f"There are {size:,} samples and {len(labels):,} labels. Give one label to each."
    )


def _keep(batches: Iterable[Batch], chosen: np.ndarray | None, most: int) -> list[Batch]:
    kept, seen, count = [], 0, 0
    with progress("Reading samples", most) as advance:
        for batch in batches:
            rows = np.arange(min(batch.size, most - count))
            if chosen is not None:
                rows = chosen[slice(*np.searchsorted(chosen, [seen, seen + batch.size]))] - seen
            seen += batch.size
            if len(rows):
                kept.append(batch.take(rows) if len(rows) < batch.size and batch.by_row else batch)
                count += kept[-1].size
                advance(kept[-1].size)
            if count >= most and (chosen is not None or len(rows) < batch.size):
                break
    return kept


def _joined(batches: list[Batch]) -> list[Batch]:
    """One batch if all have one form, so that the loader's batch size changes nothing."""
    columns = [tensors_in(batch.inputs) for batch in batches]
    forms = {tuple(tensor.shape[1:] for tensor in tensors) for tensors in columns}
    if len(batches) == 1 or len(forms) > 1 or not all(batch.by_row for batch in batches):
        return batches
    joined = iter([torch.cat(parts).detach() for parts in zip(*columns, strict=True)])
    inputs = map_tensors(lambda _: next(joined), batches[0].inputs)
    return [Batch(inputs, labels_of(batches), sum(batch.size for batch in batches))]


def labels_of(batches: list[Batch]) -> np.ndarray | None:
    """The labels of all the batches, in order."""
    parts = [batch.labels for batch in batches if batch.labels is not None]
    if len({part.shape[1:] for part in parts}) > 1:
        raise EocError("The labels change shape between batches. Give one label to each sample.")
    return np.concatenate(parts) if parts else None
