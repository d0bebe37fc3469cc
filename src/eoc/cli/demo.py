"""`eoc demo`."""

from pathlib import Path
from typing import Annotated

import typer
lazy from matplotlib import use

from eoc.cli.options import Device, Json, Seed, writable
from eoc.cli.output import remark, show
from eoc.core.errors import EocError, require_device
from eoc.core.files import writing
lazy from eoc.experiments.demo import run_demo


def demo(
    out: Annotated[
        Path, typer.Option(metavar="FILE", callback=writable, help="Where the picture goes.")
    ] = Path("eoc-demo.png"),
    as_json: Json = False,
    device: Device = "cpu",
    seed: Seed = 0,
) -> None:
    """Watch a deep network fail to train, and then train from the edge."""
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise EocError(f"The picture can be .png, .svg or .pdf. Name it {out.stem}.png.")
    result = run_demo(seed=seed, device=require_device(device))
    show(result, as_json)
    use("agg")  # No window, whatever the user's settings.
    with writing(out) as scratch:
        result.plot().figure.savefig(scratch, dpi=150)  # type: ignore[union-attr]
    remark(f"Wrote {out}")
