"""`to_html`."""

from functools import cache
from importlib.resources import files
from typing import Any

lazy import jinja2

from eoc import __version__
from eoc.core import seals
from eoc.core.errors import EocError
from eoc.core.style import PHASE_COLOURS
from eoc.report.describing import describe
from eoc.report.pictures import embed
from eoc.report.section import as_text

# A table opens with an excerpt of this many rows. Browsers crawl beyond the second number.
_EXCERPT_ROWS = 24
_MOST_ROWS = 10_000
_NO_PHASE = "#DDDDDD"


def to_html(*results: Any, title: str = "eoc report") -> str:
    """One self-contained page: for each result its verdict, then its plots, then its tables.

    The page has no script and fetches nothing. It is pure ASCII, so any encoding writes it rightly.

    Args:
        results: any results of eoc, or `Section`s of your own.
        title: the page's heading, such as the name of the model.

    >>> from eoc.info import Information
    >>> "0.5 bits" in to_html(Information(0.5, "a count"), title="Two coins")
    True
    """
    if not results:
        raise EocError("There is nothing to report. Pass a result, such as that of eoc.diagnose.")
    page = _template().render(title=title, sections=[describe(result) for result in results])
    content = bytearray(page, "ascii", "xmlcharrefreplace")
    seals.fill(content, "page")
    return content.decode()


@cache
def _template() -> Any:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(text=as_text, embed=embed)
    folder = files("eoc.report")
    shared = {
        "seal": seals.blank("page"),
        "version": __version__,
        "css": (folder / "page.css").read_text("utf-8"),
        "colour": lambda phase: PHASE_COLOURS.get(phase, _NO_PHASE),
        "excerpt_rows": _EXCERPT_ROWS,
        "most_rows": _MOST_ROWS,
    }
    return environment.from_string((folder / "page.html").read_text("utf-8"), shared)
