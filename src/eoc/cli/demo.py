"""`eoc demo`."""

import io
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from matplotlib import use

from eoc.cli.options import Device, Json, Overwrite, Seed, writable
from eoc.cli.output import say, show
from eoc.cli.reporting import plan_output
from eoc.core import seals
from eoc.core.errors import EocError, require_device
from eoc.core.text import printable
lazy from eoc.experiments.demo import run_demo


def demo(
    out: Annotated[
        Path, typer.Option(metavar="FILE", callback=writable, help="Where the picture goes.")
    ] = Path("eoc-demo.png"),
    overwrite: Overwrite = False,
    as_json: Json = False,
    device: Device = "cpu",
    seed: Seed = 0,
) -> None:
    """Watch a deep network fail to train, and then train from the edge."""
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise EocError(f"The picture can be .png, .svg or .pdf. Name it {out.stem}.png.")
    picture = plan_output("--out", out, "picture", overwrite)
    result = run_demo(seed=seed, device=require_device(device))
    show(result, as_json)
    use("agg")  # No window, whatever the user's settings.
    picture.write(_rendered(result.plot().figure, out.suffix.lower().removeprefix(".")))
    say(printable(f"Wrote {out}"))


def _rendered(figure: Any, form: str) -> bytes:
    file = io.BytesIO()
    if form == "png":
        figure.savefig(file, format=form, dpi=150)
        return seals.sealed_png(file.getvalue())
    figure.savefig(file, format=form, dpi=150, metadata={"Creator": seals.blank("picture")})
    content = bytearray(file.getvalue())
    seals.fill(content, "picture")
    return bytes(content)
