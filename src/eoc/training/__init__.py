"""Watch a network's place between order and chaos while it trains, and hold it at the edge.

The adapters are in `eoc.training.lightning`, `.huggingface` and `.tensorboard`.
"""

from eoc.dynamics.phases import PHASES
from eoc.training.control import EdgeControl
from eoc.training.failures import TrainingWarning
from eoc.training.monitor import Monitor
from eoc.training.ranks import on_any_rank
from eoc.training.readings import VERDICTS
from eoc.training.stretches import Operators, Stretch, find_operators
from eoc.training.tail import ImageTail

__all__ = [
    "PHASES",
    "VERDICTS",
    "EdgeControl",
    "ImageTail",
    "Monitor",
    "Operators",
    "Stretch",
    "TrainingWarning",
    "find_operators",
    "on_any_rank",
]
