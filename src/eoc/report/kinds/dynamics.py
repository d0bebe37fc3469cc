"""The phase of a map, in plain words."""

from eoc.report.section import Picture, Section
lazy from eoc.dynamics import Stability

_MORE_GAIN = "To move toward the edge, raise the gain, as by larger weights."
_LESS_GAIN = "To move toward the edge, lower the gain, as by smaller weights or more weight decay."
_WORDS = {
    "fixed_point": ("Fixed point: the state comes to rest", _MORE_GAIN),
    "synchronised": ("Synchronised: the state follows the drive and forgets its start", _MORE_GAIN),
    "periodic": ("Periodic: the state repeats itself", "Nothing, unless it should come to rest."),
    "quasiperiodic": (
        "Quasiperiodic: the state circles without repeating",
        "Nothing: small differences neither grow nor fade, so this is the edge.",
    ),
    "chaotic": ("Chaotic: nearby states drift apart", _LESS_GAIN),
    "divergent": (
        "Divergent: the state grows without bound",
        "Check that the starts lie where the map is meant to run. If they do, bound the state, as "
        "by a normalisation, or lower the gain.",
    ),
    "undecided": ("Undecided: the run does not settle the phase", ""),
}


def stability(result: Stability) -> Section:
    headline, advice = _WORDS[result.phase]
    findings = [
        f"The Lyapunov exponent is {result.lyapunov} nats per step. Small differences grow above "
        "zero, fade below it, and zero is the edge of chaos."
    ]
    if len(result.shares) > 1:
        shares = ", ".join(f"{share:.0%} {phase}" for phase, share in result.shares.items())
        findings.append(f"The phase depends on the start: {shares}.")
    facts = {
        **({"period": result.period} if result.phase == "periodic" else {}),
        "Jacobian norm": result.jacobian_norm,
        f"separation after {result.separation_steps:,} steps": result.separation,
        "orbits": result.orbits,
        "steps": f"{result.steps:,}, after {result.burn_in:,} of burn-in",
        "computed": f"{result.path} path, {result.dtype}",
    }
    caption = (
        "Each state against the next, along one direction. One dot is a fixed point, a few are a "
        "cycle, a closed loop is quasiperiodic, and a cloud or a folded curve is chaos."
    )
    return Section(
        title="Stability",
        headline=headline + ("" if result.reliable or not advice else " (not yet certain)"),
        phase=result.phase,
        findings=findings,
        advice=[result.reason or advice],
        facts=facts,
        pictures=[Picture(result.plot, caption, height=5)],
    )
