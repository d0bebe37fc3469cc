"""`eoc mi`."""

from pathlib import Path
from typing import Annotated, Any

import typer
lazy import torch

from eoc.cli.estimators import EstimatorName, EstimatorSettings, make_estimator
from eoc.cli.options import Device, Html, Json, Overwrite, Seed
from eoc.cli.reporting import deliver, plan_page
from eoc.core.errors import require_device
lazy from eoc.cli.loading.variables import read_targets, read_values
lazy from eoc.info import mutual_information


def mi(
    x: Annotated[str, typer.Argument(metavar="X", help="FILE or FILE:KEY, a row per sample.")],
    y: Annotated[str, typer.Argument(metavar="Y", help="Likewise: numbers or classes.")],
    estimator: EstimatorName = None,
    settings: EstimatorSettings = None,
    classes: Annotated[
        bool | None,
        typer.Option("--classes/--numeric", help="How to read Y. Default: by its values."),
    ] = None,
    html: Html = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    device: Device = "cpu",
    seed: Seed = 0,
) -> None:
    """The mutual information between two arrays, in bits.

    Example: eoc mi hidden.npy labels.npy
    """
    page = plan_page(html, overwrite, [x, y])
    method = make_estimator(estimator, settings)
    values: Any = read_values(x)
    if device != "cpu" and values.dtype.kind == "f":
        values = torch.tensor(values, device=require_device(device))
    result = mutual_information(values, read_targets(y, classes), method, seed=seed)
    deliver(result, f"{Path(x).name} and {Path(y).name}", as_json, page)
