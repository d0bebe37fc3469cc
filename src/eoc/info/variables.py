"""Samples of a random variable, checked and put in one form."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from eoc.core.arrays import in_native_order
from eoc.core.errors import EocError
lazy from eoc.info.numerics.hashing import cells

# Squared distances must stay finite in float64.
_LARGEST = 1e100
_CHUNK_ELEMENTS = 2**18


@dataclass(frozen=True)
class Classes:
    """A discrete variable: `codes` numbers each row's class from 0, with no gaps."""

    codes: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, *, sort: bool = False) -> Classes:
        """Group equal keys, in time linear in their number. Missing keys get the code -1.

        With `sort`, the codes follow the keys, whatever the order of the rows.
        """
        if keys.dtype.kind in "biu" and keys.min() >= 0 and keys.max() <= 4 * len(keys):
            keys = keys.astype(np.intp, copy=False)
            return cls((np.cumsum(np.bincount(keys) > 0) - 1)[keys])
        return cls(pd.factorize(keys, sort=sort)[0])

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def counts(self) -> np.ndarray:
        """The rows in each class."""
        return np.bincount(self.codes)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The size of each row's class."""
        return self.counts[self.codes]

    @cached_property
    def entropy(self) -> float:
        """In bits."""
        return float(self.counts @ np.log2(len(self) / self.counts) / len(self))

    def members(self) -> list[np.ndarray]:
        """The rows of each class."""
        return np.split(np.argsort(self.codes, kind="stable"), np.cumsum(self.counts)[:-1])

    def crossed(self, other: Classes) -> Classes:
        """The classes of the pair."""
        for part in (self, other):
            if len(part.counts) == len(part):
                return part
        return Classes.of(self.codes * len(other.counts) + other.codes)

    def take(self, rows: Any) -> Classes:
        """Some of the rows."""
        return Classes.of(self.codes[rows])


@dataclass(frozen=True)
class Values:
    """A numeric variable: `array` is (rows, columns), finite, C-ordered, float32 or float64.

    It may be the caller's own memory, so never write to it. Dense algebra runs on `device`.
    """

    array: np.ndarray
    device: str = "cpu"

    def __len__(self) -> int:
        return len(self.array)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.array.shape[1]

    @cached_property
    def symbols(self) -> Classes:
        """Equal rows, as classes."""
        return cells(self, lambda rows: rows)

    @cached_property
    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's least and greatest value, in float64."""
        # NumPy reduces short rows slowly, so lay many of them side by side first.
        abreast = min(max(1024 // self.width, 1), len(self))
        body = self.array[: len(self) // abreast * abreast].reshape(-1, abreast * self.width)
        ends = np.vstack([body.min(0), body.max(0), self.array[-abreast:].ravel()])
        ends = ends.reshape(-1, self.width).astype(float)
        return ends.min(0), ends.max(0)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and variance, in float64. A constant column's variance is 0."""
        origin = np.median(self.sample(15), axis=0).astype(float)
        first, second = np.zeros((2, self.width))
        for rows in self.chunks():
            shifted = self.array[rows] - origin
            first += np.einsum("ij->j", shifted) / len(self)
            second += np.einsum("ij,ij->j", shifted, shifted) / len(self)
        return origin + first, np.maximum(second - first**2, 0)

    @cached_property
    def tied(self) -> np.ndarray:
        """For each column, about what share of its values repeat another."""
        ordered = np.sort(self.sample(2048), axis=0)
        return (ordered[1:] == ordered[:-1]).mean(0)

    def sample(self, most: int) -> np.ndarray:
        """Up to `most` rows, spread over the data in a way that no period lines up with."""
        if len(self) <= most:
            return self.array
        edges = np.arange(most + 1) * len(self) // most
        golden = np.arange(most) * 0.6180339887498949 % 1
        return self.array[edges[:-1] + (golden * np.diff(edges)).astype(int)]

    def chunks(self) -> list[slice]:
        """Runs of rows that fit in the cache."""
        step = max(1, _CHUNK_ELEMENTS // max(self.width, 1))
        return [slice(start, start + step) for start in range(0, len(self), step)]

    def take(self, rows: Any) -> Values:
        """Some of the rows."""
        # NumPy gathers short rows several times faster by `take`.
        numbered = isinstance(rows, np.ndarray) and rows.dtype != bool
        return Values(self.array.take(rows, 0) if numbered else self.array[rows], self.device)


Variable = Values | Classes


def as_values(name: str, data: Any) -> Values:
    """Read a row per sample. Further axes are flattened."""
    array, device = as_array(name, data)
    return _numeric(name, array, device)


def as_variable(name: str, data: Any) -> Variable:
    """Read a vector of integers, booleans, text or categories as classes, the rest as values."""
    array, device = as_array(name, data)
    is_category = str(getattr(data, "dtype", "")) == "category"
    if array.ndim == 1 and (is_category or _names_classes(array)):
        return _classes(name, array)
    return _numeric(name, array, device)


def as_labels(name: str, data: Any) -> Variable:
    """Like `as_variable`, and also take a column, whole floats and one-hot rows as classes."""
    array, _ = as_array(name, data)
    if array.size == len(array) and _names_classes(array.ravel()):
        return _classes(name, array.ravel())
    variable = as_variable(name, data)
    if isinstance(variable, Values) and (variable.array == variable.array.round()).all():
        if variable.width == 1:
            return Classes.of(variable.array.ravel(), sort=True)
        if variable.array.min() == 0 and (variable.array.sum(1) == 1).all():
            return Classes.of(variable.array.argmax(1))
    return variable


def require_paired(**variables: Variable | None) -> None:
    """Check that the variables have one number of rows."""
    rows = {name: len(variable) for name, variable in variables.items() if variable is not None}
    if len(set(rows.values())) > 1:
        found = ", ".join(f"{name} has {count:,}" for name, count in rows.items())
        raise EocError(f"The numbers of rows differ: {found}. Give each one row per sample.")


def as_array(name: str, data: Any, least: int = 2) -> tuple[np.ndarray, str]:
    """`data` as an array of at least `least` rows, and the device to compute on."""
    device = "cpu"
    torch = sys.modules.get("torch")
    if torch and isinstance(data, torch.Tensor):
        if data.is_meta:
            raise EocError(f"{name} is on the meta device and has no values. Pass real ones.")
        device = str(data.device) if data.is_cuda else "cpu"
        data = data.detach().to_dense()
        if data.is_quantized:
            data = data.dequantize()
        data = data.float() if data.is_floating_point() and data.itemsize < 4 else data
        data = data.numpy(force=True)
    elif torch and isinstance(data, list | tuple) and data and isinstance(data[0], torch.Tensor):
        data = [as_array(name, torch.as_tensor(row, device="cpu")[None], 0)[0][0] for row in data]
    elif hasattr(data, "toarray"):
        data = data.toarray()
    if np.ma.is_masked(data):
        raise EocError(f"{name} has masked values. Drop those rows, or fill them in.")
    try:
        array = np.asarray(data)
    except (TypeError, ValueError) as error:
        raise EocError(f"{name} is not an array ({error}). Give rows of one length.") from error
    if array.ndim == 0:
        raise EocError(f"{name} must be an array with a row per sample, not {data!r:.60}.")
    if least and (len(array) < least or array.size == 0):
        raise EocError(
            f"{name} has shape {array.shape}, which is empty or a single sample. "
            "Pass two or more rows, one per sample."
        )
    return in_native_order(array), device


def _names_classes(vector: np.ndarray) -> bool:
    if vector.dtype == object:
        return not all(isinstance(item, float) for item in vector)
    return vector.dtype.kind in "biuUST"


def _classes(name: str, vector: np.ndarray) -> Classes:
    try:
        classes = Classes.of(vector, sort=True)
    except TypeError as error:
        raise EocError(f"{name} cannot be read as classes ({error}). Pass integers.") from error
    if classes.codes.min() < 0:
        raise EocError(f"{name} has missing values. Drop those rows, or give them a class.")
    return classes


def _numeric(name: str, array: np.ndarray, device: str) -> Values:
    if array.dtype.kind not in "biufO":
        raise EocError(
            f"{name} holds {array.dtype} values. Pass real numbers; for complex ones, stack the "
            "real and imaginary parts."
        )
    fits_float32 = array.itemsize <= (4 if array.dtype.kind == "f" else 2)
    try:
        array = np.ascontiguousarray(array, np.float32 if fits_float32 else np.float64)
    except (TypeError, ValueError) as error:
        raise EocError(f"{name} holds values that are not numbers ({error}).") from error
    array = array.reshape(len(array), -1)
    low, high = float(array.min()), float(array.max())
    if not (np.isfinite(low) and np.isfinite(high)):
        kind = "NaN" if np.isnan(low) else "infinite"
        rows = int((~np.isfinite(array)).any(1).sum())
        raise EocError(f"{name} has {kind} values, in {rows:,} rows. Drop or repair those rows.")
    largest = max(-low, high)
    if largest > _LARGEST or 0 < largest < 1 / _LARGEST:
        raise EocError(f"{name} reaches {largest:.3g}, too extreme to square. Rescale it.")
    return Values(array, device)
