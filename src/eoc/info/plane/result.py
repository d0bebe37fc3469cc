"""The result of `information_plane`."""

import html
import math
from typing import Any

lazy import pandas as pd
lazy from matplotlib.axes import Axes

from eoc.core.result import Result, record
from eoc.info.result import LayerInformation
lazy from eoc.info.plane.plots import plot_planes

_NUMBERS = ("stderr", "lower", "upper", "ceiling")
_WORDS = ("reliable", "verdict", "reason")
_MOST_SHOWN = 8


@record
class InformationPlane(Result):
    """What each layer of a model keeps of the input and of the label.

    Attributes:
        layers: A row per module call, in the order of running. `name`, `call` (0 for a module's
            first), `type`, `units` and `sketched` describe it. `input` and `label` are I(X;M) and
            I(Y;M) in bits; each comes with `_stderr`, `_lower`, `_upper`, `_ceiling`, `_reliable`,
            `_verdict` and `_reason`, as in `Information`. Without labels, those columns are absent.
        samples: How many were used, of the `available` (None if a loader does not tell).
        label_entropy: H(Y) in bits, for classes.
        mode: "eval", or "batch statistics".
        skipped: Why a chosen layer has no row, by name.
    """

    layers: "pd.DataFrame"
    samples: int
    available: int | None
    label_entropy: float | None
    input_method: str
    label_method: str | None
    mode: str
    skipped: dict[str, str]

    def summary(self) -> str:
        count = len(self.layers)
        shown = {round(i * (count - 1) / (_MOST_SHOWN - 1)) for i in range(_MOST_SHOWN)}
        table = self._brief().iloc[sorted(shown)].to_string(index=False)
        return "\n".join([*self._heading(), table, *self._notes()])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the layers in the plane. For several states of a model, see `plot_planes`."""
        return plot_planes([self], ax=ax)

    def _repr_html_(self) -> str:
        before, after = ("<br>".join(map(html.escape, x)) for x in (self._heading(), self._notes()))
        return f"<p>{before}</p>{self._brief().to_html(index=False, max_rows=40)}<p>{after}</p>"

    @property
    def _axes(self) -> dict[str, str]:
        return {"input": "I(X;M)"} | ({"label": "I(Y;M)"} if self.label_method else {})

    def _heading(self) -> list[str]:
        of = f" of {self.available:,}" if (self.available or 0) > self.samples else ""
        methods = f"I(X;M) by {self.input_method}"
        if self.label_method:
            methods += f"; I(Y;M) by {self.label_method}"
        if self.label_entropy is not None:
            methods += f", of H(Y) = {self.label_entropy:.2f}"
        size = f"{len(self.layers)} layers, {self.samples:,}{of} samples, {self.mode} mode"
        return [f"Information plane in bits: {size}", methods]

    def _brief(self) -> pd.DataFrame:
        table = self.layers
        brief = table[["type"]].copy()
        brief.insert(0, "layer", list(map(layer_title, table["name"], table["call"], strict=True)))
        for axis, title in self._axes.items():
            pairs = zip(table[axis], table[f"{axis}_reliable"], strict=True)
            brief[title] = [f"{bits:.2f}{' ' if reliable else '?'}" for bits, reliable in pairs]
        return brief

    def _notes(self) -> list[str]:
        notes = []
        for axis, title in self._axes.items():
            reasons = self.layers[f"{axis}_reason"][~self.layers[f"{axis}_reliable"]]
            if len(reasons):
                notes.append(f"? {title} is unreliable at {len(reasons)} layers. {reasons.iloc[0]}")
        if self.skipped:
            name, why = next(iter(self.skipped.items()))
            notes.append(f"Skipped {len(self.skipped)}, such as {name}: {why}.")
        return notes


def layer_title(name: str, call: int) -> str:
    """A layer's name for people: the model's own is empty, and a module may run twice."""
    return (name or "(output)") + (f" (call {call + 1})" if call else "")


def table_of(measured: list[tuple[dict[str, Any], LayerInformation]]) -> pd.DataFrame:
    """The table of `InformationPlane.layers`."""
    rows = []
    for about, both in measured:
        parts = {"input": both.input, "label": both.label}
        found = {axis: part for axis, part in parts.items() if part is not None}
        row = about | {axis: part.value for axis, part in found.items()}
        for axis, part in found.items():
            for name in (*_NUMBERS, *_WORDS):
                value = getattr(part, name)
                row[f"{axis}_{name}"] = math.nan if value is None else value
        rows.append(row)
    return pd.DataFrame(rows)
