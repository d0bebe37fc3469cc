"""Tell where a PyTorch network stands between order and chaos, and put it on the edge."""

lazy import eoc.depth as depth
lazy import eoc.dynamics as dynamics
lazy import eoc.experiments as experiments
lazy import eoc.info as info
lazy import eoc.initialize as initialize
lazy import eoc.meanfield as meanfield
lazy import eoc.report as report
lazy import eoc.training as training
lazy from eoc.core.errors import EocError
lazy from eoc.core.estimate import Estimate
lazy from eoc.depth import diagnose
lazy from eoc.dynamics import bifurcation, lyapunov_spectrum, stability
lazy from eoc.info import information_plane
lazy from eoc.initialize import init_
lazy from eoc.training import EdgeControl, Monitor

__version__ = "0.1.0"

__all__ = [
    "EdgeControl",
    "EocError",
    "Estimate",
    "Monitor",
    "bifurcation",
    "depth",
    "diagnose",
    "dynamics",
    "experiments",
    "info",
    "information_plane",
    "init_",
    "initialize",
    "lyapunov_spectrum",
    "meanfield",
    "report",
    "stability",
    "training",
]
