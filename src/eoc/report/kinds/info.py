"""Amounts of information, in plain words."""

from eoc.core.estimate import format_estimate
from eoc.report.section import Picture, Section, Table, counted
lazy from eoc.info import Information, InformationPlane
lazy from eoc.info.plane.result import layer_title

_SYMBOLS = {"input": "I(X;M)", "label": "I(Y;M)"}
_MEANINGS = {
    "I(X;M)": "the bits that the layer keeps of the input, under an assumed noise",
    "I(Y;M)": "the bits that it keeps of the label",
    "trust": "which figures cannot be trusted, and why",
}
_KINDS = {
    "lower bound": "It is a lower bound: the truth may be higher.",
    "upper bound": "It is an upper bound: the truth may be lower.",
    "bracketed": "Only its bounds are guaranteed.",
    "not Shannon": "It is not Shannon's information, so compare it only with its own kind.",
}


def information(result: Information) -> Section:
    amount = (
        format_estimate(result.value, result.stderr) if result.stderr else f"{result.value:.4g}"
    )
    doubt = "" if result.reliable else f", but it cannot be trusted ({result.verdict})"
    limits = {"lower bound": result.lower, "upper bound": result.upper, "ceiling": result.ceiling}
    return Section(
        title="Mutual information",
        headline=f"{amount} bits{doubt}",
        phase=None if result.reliable else "undecided",
        findings=[f"Estimated by {result.method}. {_KINDS.get(result.kind, '')}".strip()],
        advice=[] if result.reliable else [result.reason],
        notes=[result.reason] if result.reliable and result.reason else [],
        facts={name: value for name, value in limits.items() if value is not None},
    )


def plane(result: InformationPlane) -> Section:
    layers = result.layers
    axes = [axis for axis in _SYMBOLS if axis in layers]
    names = list(map(layer_title, layers["name"], layers["call"], strict=True))
    brief = layers[["type", "units"]].assign(**{_SYMBOLS[a]: layers[a].round(3) for a in axes})
    brief.insert(0, "layer", names)
    brief["trust"] = [
        ", ".join(f"{_SYMBOLS[a]} {row[f'{a}_verdict']}" for a in axes if not row[f"{a}_reliable"])
        for row in layers.to_dict("records")
    ]
    axis, last = axes[-1], layers.iloc[-1]
    whole = "" if result.label_entropy is None else f"{result.label_entropy:.2f} in the "
    headline = f"The last layer measured keeps {last[axis]:.2f} bits of the {whole}{axis}"
    findings = [f"That layer is {names[-1]!r}. The first has {layers[axis].iloc[0]:.2f} bits."]
    advice = [
        f"{_SYMBOLS[a]} cannot be trusted at {counted(len(why), 'layer')}. {why.iloc[0]}"
        for a in axes
        if len(why := layers[f"{a}_reason"][~layers[f"{a}_reliable"]])
    ]
    if axis == "label" and len(trusted := layers["label"][layers["label_reliable"]]):
        best = int(trusted.index[int(trusted.argmax())])
        findings.append(f"The most that can be trusted is {trusted[best]:.2f}, at {names[best]!r}.")
        if last["label_reliable"] and last["label"] < trusted[best] / 2 and trusted[best] > 0.1:
            advice.append("Most of the label fades on the way. Run eoc.diagnose to see why.")
    picture = Picture(result.plot, "Each layer's information, in bits.", height=5)
    methods = {"I(X;M) by": result.input_method, "I(Y;M) by": result.label_method}
    return Section(
        title="Information plane",
        headline=headline + ("" if last[f"{axis}_reliable"] else ", but that cannot be trusted"),
        findings=findings,
        advice=advice,
        facts={"samples": result.samples, "mode": result.mode}
        | {name: method for name, method in methods.items() if method},
        notes=[f"Skipped {name}: {why}." for name, why in list(result.skipped.items())[:4]],
        pictures=[picture] if axis == "label" else [],
        tables=[
            Table("Layers", brief, meanings=_MEANINGS),
            Table("Errors, bounds and ceilings", layers, detail=True),
        ],
    )
