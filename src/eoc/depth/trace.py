"""The record of one pass, which is all that a check sees."""

import math
from dataclasses import dataclass, field

from eoc.depth.limits import Excursion
from eoc.depth.meter import Reading
from eoc.depth.profile import Profile
from eoc.probe.graph import Node
from eoc.probe.hooks import Call
from eoc.probe.roles import Roles


@dataclass(eq=False, slots=True)
class ModuleRecord:
    """One module call. `start` and `end` are the nodes of its main input and output.

    `gradient` is the mean square of the gradient at its output, if one `reached` it.
    """

    call: Call
    start: Node | None
    end: Node | None = None
    reading: Reading = field(default_factory=Reading)
    reached: bool = False
    gradient: float = math.nan


@dataclass(frozen=True)
class Trace:
    """Statistics of one forward and one backward pass. It holds no activation.

    Attributes:
        nodes: the operations on the signal, in the order of running.
        layers: the module calls, in the order in which they returned.
        readings: for the nodes that were measured, which include each layer's ends.
        ends: the outputs by which the model is judged.
        profiles: for each of them, scale, gain and cosine along the way there.
        excursions: by verdict, the profile that leans furthest toward it.
        roles: what each parameter is for.
        estimated: the nodes whose gain is only an average over directions.
        no_backward: why the model could be run only without gradients, if so.
    """

    nodes: list[Node]
    layers: list[ModuleRecord]
    readings: dict[Node, Reading]
    ends: list[Node]
    profiles: list[Profile]
    excursions: dict[str, Excursion]
    roles: Roles
    estimated: list[Node]
    no_backward: str = ""
