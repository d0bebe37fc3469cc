"""`eoc stability`."""

from typing import Annotated, Any

import typer
lazy from torch import nn

from eoc.cli.options import Html, Json, Overwrite
from eoc.cli.reporting import deliver, plan_page
from eoc.cli.source import Source, taking_source
from eoc.core.errors import EocError, require_choice
lazy import eoc
lazy from eoc.cli.loading.batches import as_tensor, make_batch, read_batch
lazy from eoc.cli.loading.files import read_array
lazy from eoc.cli.loading.hub import is_hub_model
lazy from eoc.cli.loading.models import build_model
lazy from eoc.probe.nested import map_tensors
lazy from eoc.training.locating import locate


@taking_source
def stability(
    source: Source,
    operator: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Iterate this submodule, from what it receives."),
    ] = None,
    drive: Annotated[
        str | None,
        typer.Option(metavar="FILE[:KEY]", help="A cell's input at each step: (time, batch, ...)."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Steps to measure. Default: until precise.")
    ] = None,
    burn_in: Annotated[
        int | None, typer.Option(metavar="N", help="Steps to discard first.")
    ] = None,
    precision: Annotated[
        float, typer.Option(metavar="NATS", help="The exponent's standard error to stop at.")
    ] = 0.01,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Where to give up.")] = None,
    html: Html = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Is this map, looped block or recurrent cell ordered or chaotic?

    MODEL is applied to its own output again and again, and the inputs are its starts. It may also
    be a plain function of the state.

    Example: eoc stability model.py:make_block --shape 16,256
    """
    page = plan_page(html, overwrite, [*source.files(), drive])
    options = {"steps": steps, "burn_in": burn_in, "precision": precision, "max_steps": max_steps}
    if operator is None:
        result = _of_map(source, build_model(source, or_function=True), drive, options)
    elif drive is None:
        result = _of_part(source, build_model(source), operator, options)
    else:
        raise EocError("An --operator gets its drive from the model. Leave --drive out.")
    deliver(result, source.title, as_json, page)


def _of_map(source: Source, f: Any, drive: str | None, options: dict[str, Any]) -> Any:
    if source.text or is_hub_model(f):
        raise EocError(
            "This model's output cannot be its input. Name a block to iterate, as in "
            "--operator transformer.h.0; eoc diagnose lists the blocks."
        )
    states = read_batch(source, None, usual_rows=64, most_rows=1024).inputs
    signal = as_tensor(read_array(drive)).to(source.device) if drive else None
    takes_ids = isinstance(f, nn.Module) and any(isinstance(m, nn.Embedding) for m in f.modules())

    def as_floats(t: Any) -> Any:
        return (t if t.is_floating_point() or t.is_complex() else t.float()).to(source.device)

    states = map_tensors(as_floats, states)
    signal = signal if takes_ids else map_tensors(as_floats, signal)
    return eoc.stability(f, states, drive=signal, seed=source.seed, **options)


def _of_part(source: Source, model: Any, name: str, options: dict[str, Any]) -> Any:
    modules = {name: module for name, module in model.named_modules() if name}
    part = modules[require_choice("--operator", name, modules)]
    batch = make_batch(source, model, usual_rows=64, most_rows=1024)
    return locate(model, batch.inputs, part).stability(seed=source.seed, **options)
