"""Any result, from what all of them have: a summary, and perhaps a plot and tables."""

import re
import textwrap
from typing import Any

lazy import pandas as pd

from eoc.core.style import PHASE_COLOURS
from eoc.report.section import Picture, Section, Table, counted


def history(watcher: Any) -> Section:
    """A `Monitor` or an `EdgeControl`, as it stands."""
    return Section(
        title=type(watcher).__name__,
        headline=f"{counted(len(watcher.history), 'measurement')} during training",
        verbatim=repr(watcher),
        pictures=[Picture(watcher.plot, height=6)] if watcher.history else [],
        tables=[Table("History", pd.DataFrame(watcher.history), detail=True)],
    )


def general(result: Any) -> Section:
    headline, _, rest = result.summary().partition("\n")
    phase = getattr(result, "phase", None)
    fields = {name: value for name, value in vars(result).items() if not name.startswith("_")}
    return Section(
        title=re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(result).__name__).capitalize(),
        headline=headline,
        phase=phase if isinstance(phase, str) and phase in PHASE_COLOURS else None,
        verbatim=textwrap.dedent(rest),
        pictures=[Picture(result.plot, height=5.4)] if hasattr(result, "plot") else [],
        tables=[
            Table(name.replace("_", " ").capitalize(), value)
            for name, value in fields.items()
            if hasattr(value, "columns")
        ],
    )
