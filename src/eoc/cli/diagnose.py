"""`eoc diagnose`."""

from dataclasses import replace
from typing import Annotated

import typer

from eoc.cli.failures import TROUBLE_FOUND
from eoc.cli.options import Html, Json, Overwrite
from eoc.cli.reporting import deliver, plan_page
from eoc.cli.source import Source, taking_source
lazy import eoc
lazy from eoc.cli.loading.batches import make_batch
lazy from eoc.cli.loading.models import build_model
lazy from eoc.report import describe


@taking_source
def diagnose(
    source: Source,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if a finding is an error.")
    ] = False,
    html: Html = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Will this network train, and if not, which layer is to blame?

    Example: eoc diagnose model.py:make_model --shape 64,3,32,32 --html report.html
    """
    page = plan_page(html, overwrite, source.files())
    model = build_model(source)
    batch = make_batch(source, model, usual_rows=64, most_rows=1024)
    result = eoc.diagnose(model, batch.inputs, seed=source.seed)
    section = describe(result)
    if any("eoc.init_" in advice for advice in section.advice):
        hint = "On the command line, eoc.init_ is `eoc init`, with this model and these inputs."
        section = replace(section, advice=[*section.advice, hint])
    deliver(result, source.title, as_json, page, section)
    if check and result.verdict != "healthy":
        raise typer.Exit(TROUBLE_FOUND)
