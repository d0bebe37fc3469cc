"""A diagnosis and a new start, in plain words."""

from dataclasses import replace

import numpy as np
lazy import pandas as pd

from eoc.report.section import Picture, Section, Table, counted
lazy from eoc.depth import Diagnosis
lazy from eoc.depth.findings import Finding, quoted
lazy from eoc.initialize import Initialisation

_HEADLINES = {
    "healthy": "Healthy: signals pass through the whole depth",
    "ordered": "Ordered: the network forgets its input, and is unlikely to train",
    "chaotic": "Chaotic: the network scrambles its input, and is unlikely to train",
    "vanishing": "Vanishing: the signal or its gradient dies out on the way",
    "exploding": "Exploding: the signal grows out of scale on the way",
    "collapsed": "Collapsed: different inputs end up looking the same",
    "faulty": "Faulty: the network will not train as it is meant to",
    "nonfinite": "Nonfinite: the network produces NaN or infinity",
}
_MEANINGS = {
    "call": "0 for a module's first call, 1 for its second",
    "trunk": "whether the whole signal passes here, and not just a branch of it",
    "mean_square": "the size of the signal",
    "sample_min": "the least mean square among the samples; likewise the median and the greatest",
    "gain": "how much a small change of the input has grown by here, squared",
    "own_gain": "how much this block alone amplifies a small change, squared",
    "relative_gain": "how much a small change of the input has grown, relative to the signal",
    "gradient": "the mean square of a random gradient sent back from the output",
    "cosine": "how alike different inputs look; at 1 they cannot be told apart",
    "dead": "the share of units that no sample activates",
    "saturated": "the share of activations where the slope is flat",
}
_CAPTION = (
    "From the input, on the left, to the output. Top: the size of the signal. Middle: how much a "
    "small change of the input has grown. Both should end clear of the shaded bands. Bottom: how "
    "alike different inputs look, where 1 means that they cannot be told apart."
)
_MOST_NOTES = 4


def diagnosis(result: Diagnosis) -> Section:
    findings = [result.finding] * (result.verdict == "healthy") + [*map(_told, result.findings)]
    if result.culprit is not None:
        findings.append(f"The trouble starts in {_place(result)}.")
    if result.marginal:
        findings.append("This case is close to a threshold, so take the verdict as a hint.")
    gaps = [(name, f"gradient cut: {why}") for name, why in result.cuts.items()]
    gaps += [(name, f"not measured: {why}") for name, why in result.not_measured.items()]
    notes = [f"{name or 'the model'}, {what}." for name, what in gaps[:_MOST_NOTES]]
    layers, blocks = result.layers, result.blocks
    row = _first(layers["name"], result.culprit)
    block = result.culprit if row is None else layers["block"].iloc[row]
    tables = [
        Table(
            "Blocks",
            blocks.dropna(axis=1, how="all"),
            _first(blocks["name"], block),
            meanings=_MEANINGS,
        ),
        Table("Every module call", layers, row, detail=True, meanings=_MEANINGS),
    ]
    if len(gaps) > _MOST_NOTES:
        notes.append(f"And {len(gaps) - _MOST_NOTES:,} more.")
        frame = pd.DataFrame(gaps, columns=["name", "what"])
        tables.append(Table("Cuts, and what was not measured", frame, detail=True))
    return Section(
        title="Diagnosis",
        headline=_HEADLINES[result.verdict],
        phase=result.verdict,
        findings=findings,
        advice=[*dict.fromkeys([result.advice, *(finding.fix for finding in result.findings)])],
        facts={
            "mean square": result.mean_square,
            "relative gain": f"{result.gain.value:.3g} ± {result.gain.stderr:.2g}",
            "cosine": "not measured" if result.cosine is None else f"{result.cosine:.6g}",
            "module calls": len(layers),
            "samples": result.samples,
            "mode": result.mode,
        },
        notes=notes,
        pictures=[Picture(result.plot, _CAPTION, height=6.4)],
        tables=tables,
    )


def initialisation(result: Initialisation) -> Section:
    after = diagnosis(result.diagnosis)
    skipped = pd.DataFrame(list(result.skipped.items()), columns=["parameter", "reason"])
    changed = pd.DataFrame({"parameter": list(result.changed)})
    done = f"{counted(len(changed), 'parameter')} got new values, and {len(skipped):,} did not."
    return replace(
        after,
        title="Initialisation",
        findings=[done, *after.findings, *result.notes],
        tables=[
            Table("Left as they were", skipped),
            *after.tables,
            Table("Changed", changed, detail=True),
        ],
    )


def _told(finding: Finding) -> str:
    place = quoted(finding.where)
    return f"{finding.severity.capitalize()} [{finding.code}] at {place}: {finding.message}"


def _place(result: Diagnosis) -> str:
    if not result.culprit:
        return "the model's own forward"
    row = _first(result.layers["name"], result.culprit)
    if row is None:
        return repr(result.culprit)
    kind = result.layers["type"].iloc[row]
    return f"{result.culprit!r} ({kind}), module call {row + 1:,} of {len(result.layers):,}"


def _first(names: pd.Series, name: str | None) -> int | None:
    rows = np.flatnonzero(names == name)
    return int(rows[0]) if len(rows) else None
