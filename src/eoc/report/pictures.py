"""Draw a picture into the page itself."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

lazy from matplotlib import style
lazy from matplotlib.figure import Figure

from eoc.report.section import Picture

# Inches and dots per inch. A phone gets a drawing of its own, so that its labels stay legible.
_WIDE = (8.0, 180)
_NARROW = (4.4, 200)


def embed(picture: Picture) -> tuple[str, str | None]:
    """Data URLs of the picture for a wide screen and, if it can be redrawn, for a narrow one."""
    if isinstance(picture.source, bytes):
        return _url(picture.source), None
    wide = _draw(picture.source, picture.height, *_WIDE)
    return _url(wide), _url(_draw(picture.source, 0.9 * picture.height, *_NARROW))


def _draw(draw: Callable[[Any], Any], height: float, width: float, dpi: int) -> bytes:
    # Not through pyplot, which would keep the figure and show it in the caller's notebook.
    file = io.BytesIO()
    with style.context("default"), warnings.catch_warnings():
        # A layer's name may be in any script, or too long to fit. The page has it as text too.
        warnings.filterwarnings("ignore", "Glyph|constrained_layout|Matplotlib currently does not")
        figure = Figure((width, height), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(file, format="png", dpi=dpi, metadata={"Software": None})
    return file.getvalue()


def _url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
