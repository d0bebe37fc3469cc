"""`eoc init`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from eoc.cli.options import Html, Json, Overwrite, writable
from eoc.cli.output import remark
from eoc.cli.reporting import deliver, plan_output, plan_page
from eoc.cli.source import Source, taking_source
from eoc.core.errors import EocError, require_choice
lazy import eoc
lazy from eoc.cli.loading.batches import make_batch
lazy from eoc.cli.loading.models import build_model
lazy from eoc.cli.loading.weights import require_safetensors_name, save_weights
lazy from eoc.report import describe


@taking_source
def init(
    source: Source,
    out: Annotated[
        Path, typer.Option(metavar="FILE", callback=writable, help="The safetensors file to write.")
    ],
    start: Annotated[
        str, typer.Option(metavar="KIND", help="auto, orthogonal or gaussian weights.")
    ] = "auto",
    q_star: Annotated[
        float | None, typer.Option(metavar="Q", help="The variance of the pre-activations.")
    ] = None,
    html: Html = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write starting weights with which the network trains.

    Example: eoc init model.py:make_model --shape 64,3,32,32 --out start.safetensors
    """
    require_choice("--start", start, ("auto", "orthogonal", "gaussian"))
    require_safetensors_name(out)
    if html is not None and html.resolve() == out.resolve():
        raise EocError("--out and --html name the same file. Give each its own.")
    weights = plan_output("--out", out, "weights", overwrite, source.files())
    page = plan_page(html, overwrite, source.files())
    model = build_model(source)
    batch = make_batch(source, model, usual_rows=256, most_rows=1024)
    result = eoc.init_(model, batch.inputs, weights=start, q_star=q_star, seed=source.seed)
    save_weights(model, weights)
    section = describe(result)
    loading = f"Load it with model.load_state_dict(safetensors.torch.load_file({str(out)!r}))."
    deliver(
        result, source.title, as_json, page, replace(section, advice=[loading, *section.advice])
    )
    remark(f"Wrote {out}")
