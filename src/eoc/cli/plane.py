"""`eoc plane`."""

from typing import Annotated

import typer

from eoc.cli.estimators import EstimatorName, EstimatorSettings, make_estimator
from eoc.cli.options import Html, Json, Overwrite
from eoc.cli.reporting import deliver, plan_page
from eoc.cli.source import Source, taking_source
lazy import eoc
lazy from eoc.cli.loading.batches import make_batch
lazy from eoc.cli.loading.models import build_model
lazy from eoc.cli.loading.variables import read_labels


@taking_source
def plane(
    source: Source,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE[:KEY]", help="One for each sample of the inputs.")
    ] = None,
    layers: Annotated[
        list[str] | None,
        typer.Option("--layer", metavar="NAME", help="A name, or a pattern such as 'blocks.*'."),
    ] = None,
    estimator: EstimatorName = None,
    settings: EstimatorSettings = None,
    html: Html = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """How much does each layer keep of the input and of the label?

    Example: eoc plane model.py:make_model --inputs data.npz:x --labels data.npz:y
    """
    page = plan_page(html, overwrite, [*source.files(), labels])
    method = make_estimator(estimator, settings)
    targets = read_labels(labels) if labels else None
    model = build_model(source)
    batch = make_batch(source, model, usual_rows=2000, most_rows=10_000, labels=targets)
    result = eoc.information_plane(
        model,
        batch.inputs,
        batch.labels,
        layers=layers or None,
        estimator=method,
        max_samples=source.samples,
        seed=source.seed,
    )
    deliver(result, source.title, as_json, page)
