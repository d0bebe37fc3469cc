"""`eoc critical`."""

from typing import Annotated, Any

import typer

from eoc.cli.options import Html, Json, Overwrite
from eoc.cli.reporting import deliver, plan_page
from eoc.core.factories import blaming_user, load_factory
lazy from eoc.meanfield import critical_point


def critical(
    activation: Annotated[
        str,
        typer.Argument(metavar="ACTIVATION", help="A name such as tanh, or FILE.py:FUNCTION."),
    ],
    q_star: Annotated[
        float | None, typer.Option(metavar="Q", help="The variance of the pre-activations.")
    ] = None,
    bias_var: Annotated[float | None, typer.Option(metavar="V", help="The bias variance.")] = None,
    depth: Annotated[
        int | None, typer.Option(metavar="N", help="Choose the point for so many layers.")
    ] = None,
    html: Html = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """The weight and bias variances that put an activation on the edge.

    Give at most one of --q-star, --bias-var and --depth.

    Example: eoc critical tanh --depth 200
    """
    page = plan_page(html, overwrite, [activation])
    function: Any = load_factory(activation) if ":" in activation else activation
    if isinstance(function, type):
        with blaming_user(f"Calling {activation}"):
            function = function()
    point = critical_point(function, q_star, bias_var=bias_var, depth=depth)
    deliver(point, f"The edge of chaos of {activation}", as_json, page)
