"""Results as flat floats, which any logger takes. A name is stored as its place in a tuple."""

import math
from collections.abc import Mapping

from eoc.dynamics.phases import PHASES
lazy from eoc.depth import Diagnosis
lazy from eoc.dynamics import Stability
lazy from eoc.info import InformationPlane

Row = dict[str, float]

# From order to chaos, like `PHASES`.
VERDICTS: tuple[str, ...] = (
    "vanishing",
    "ordered",
    "collapsed",
    "healthy",
    "chaotic",
    "exploding",
    "nonfinite",
)
VERDICTS += ("faulty",)  # Last, since stored readings hold the places of the others.


def is_reserved(key: str) -> bool:
    """Whether a key of a row is ours, and so no metric of the user's."""
    return key in ("step", "failed") or key.startswith(("depth/", "stability/", "information/"))


def of_diagnosis(diagnosis: Diagnosis) -> Row:
    return _floats(
        "depth",
        verdict=VERDICTS.index(diagnosis.verdict),
        healthy=diagnosis.verdict == "healthy",
        gain=diagnosis.gain.value,
        gain_stderr=diagnosis.gain.stderr,
        mean_square=diagnosis.mean_square,
        cosine=diagnosis.cosine,
    )


def of_stability(stability: Stability) -> Row:
    return _floats(
        "stability",
        phase=PHASES.index(stability.phase),
        share=stability.shares.get(stability.phase),
        reliable=stability.reliable,
        lyapunov=stability.lyapunov.value,
        lyapunov_stderr=stability.lyapunov.stderr,
        jacobian_norm=stability.jacobian_norm.value,
        jacobian_norm_stderr=stability.jacobian_norm.stderr,
    )


def of_plane(plane: InformationPlane) -> Row:
    columns = [axis + end for axis in ("input", "label") for end in ("", "_stderr", "_reliable")]
    row = {}
    for layer in plane.layers.to_dict("records"):
        name = (layer["name"] or "model") + f"_call{layer['call']}" * bool(layer["call"])
        row.update(_floats(f"information/{name}", **{key: layer.get(key) for key in columns}))
    return row


def side_of_edge(row: Mapping[str, float]) -> int:
    """-1 in order and 1 in chaos; 0 if the operator is too near the edge to tell, or unmeasured."""
    if "stability/phase" not in row:
        return 0
    phase = PHASES[int(row["stability/phase"])]
    if phase in ("chaotic", "divergent"):
        return 1
    exponent = row["stability/lyapunov"]
    clear = phase != "quasiperiodic" and abs(exponent) > 2 * row["stability/lyapunov_stderr"]
    return int(math.copysign(clear, exponent))


def _floats(prefix: str, **values: float | None) -> Row:
    """A quantity that was not measured has no key."""
    known = {key: float(value) for key, value in values.items() if value is not None}
    return {f"{prefix}/{key}": value for key, value in known.items() if not math.isnan(value)}
