"""The base of every result: a short summary, a notebook view and strict JSON."""

import dataclasses
import functools
import html
import math
from collections.abc import Mapping
from typing import Any, dataclass_transform

from eoc.core.text import printable


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record[T](cls: type[T]) -> type[T]:
    """Make a frozen dataclass that keeps `Result`'s printing and comparison."""
    return dataclasses.dataclass(frozen=True, repr=False, eq=False)(cls)


class Result:
    """Subclass it, decorate with `record`, and define `summary`.

    Fields whose names start with an underscore stay out of `to_dict` and of comparisons.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (own := vars(cls).get("summary")) is not None:
            # A summary quotes the user's names, and goes to a terminal.
            cls.summary = functools.wraps(own)(lambda self: printable(own(self)))  # type: ignore[method-assign]

    def summary(self) -> str:
        """A few readable lines."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON. Infinities are "inf" and "-inf"; no value is None."""
        names = (field.name for field in dataclasses.fields(self))  # type: ignore[arg-type]
        return {name: to_json(getattr(self, name)) for name in names if not name.startswith("_")}

    def __repr__(self) -> str:
        return self.summary()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.to_dict() == other.to_dict()

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self.summary())}</pre>'


def to_json(value: Any) -> Any:
    """Turn results, tables, arrays, tensors and numbers into strict JSON values."""
    if isinstance(value, Result):
        return value.to_dict()
    if hasattr(value, "columns"):
        return to_json(value.to_dict("records"))
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, complex):
        return {"real": to_json(value.real), "imag": to_json(value.imag)}
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
