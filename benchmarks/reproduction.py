"""Print the tables of docs/reproduction.md: `RUN...`.

A run that is still training is judged on its epochs so far, and drawn into `RUN/figures`.
"""

import sys
from importlib import import_module
from pathlib import Path

from eoc.experiments import read_run
from eoc.experiments.claims import NOT_REPRODUCED, REPRODUCED
from eoc.experiments.drawing import save_figures

OUR_VERDICTS = {REPRODUCED: "holds", NOT_REPRODUCED: "does not hold"}


def claims(folder):
    run = read_run(folder)
    if run.results:
        return run.results["claims"]
    if run.name not in ("resnet", "densenet") or run.settings["budget"] != "long":
        sys.exit(f"{folder} has not ended. Only resnet and densenet at long can be judged early.")
    experiment = import_module(f"eoc.experiments.papers.{run.name}")
    save_figures(Path(folder), experiment.draw(run.metrics))
    return [claim.to_dict() for claim in experiment.conclude(run.metrics, "long").claims]


def table(claims, ours):
    """A line for each claim, but those about networks that the budget left out."""
    lines = [f"| {'Our own claim' if ours else 'Claim'} | Published | Ours | Verdict |"]
    lines.append("|---|---|---|---|")
    for claim in claims:
        if claim.get("ours", False) == ours and not claim["found"].startswith("not trained"):
            verdict = OUR_VERDICTS.get(claim["verdict"]) if ours else None
            verdict = verdict or claim["verdict"]
            verdict += f". {claim['cause']}" if claim.get("cause") else ""
            cells = claim["statement"], claim["published"], claim["found"], verdict
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) if len(lines) > 2 else None


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        judged = claims(folder)
        print(folder, *filter(None, (table(judged, ours) for ours in (False, True))), sep="\n\n")
