"""Decide, from a model's structure, what each layer's output should be like."""

import math
from itertools import accumulate

from eoc.initialize.activations import Activation
from eoc.initialize.goals import Goal, Options, Plan
from eoc.initialize.structure import RESHAPES, SPATIAL, Structure, units
from eoc.probe.graph import Node
from eoc.probe.operations import DENSE, NORMS, RECURRENCES
from eoc.probe.paths import ancestors
from eoc.probe.roles import Role

Goals = dict[Node, Goal]

_PASSIVE = SPATIAL | RESHAPES
# An activation after each sum wears the stream down, so there the branches must top it up.
_TOP_UP = 4
_SCORE_STEPS = RESHAPES | {"add", "masked_fill", "where"}


def make_plan(structure: Structure, options: Options) -> Plan:
    """A goal for every weight layer and normalisation."""
    goals: Goals = {}
    for node in structure.recording.nodes:
        if node.weighted or node.op in NORMS:
            before, after = structure.before[node], structure.after[node]
            goals[node] = Goal(depth=max(1, before + after), first=before <= 1)
    # A cell that is unrolled through time is still one layer of the stack.
    cells = [node for node in goals if node.op in RECURRENCES and node.parameters]
    stacked = len({id(node.parameters[0]) for node in cells})
    for node in cells:
        goals[node].depth = stacked
    notes = [note for node in goals for note in _serve_activation(structure, node, goals, options)]
    _scale_branches(structure, goals)
    _temper_attention(structure, goals)
    _follow_pairs(structure, goals)

    # A layer that runs in a loop is set again on its second use, where its input is typical.
    uses: dict[int, list[Node]] = {}
    for node in goals:
        if node.parameters:
            earlier = uses.setdefault(id(node.parameters[0]), [node])
            if len(earlier) == 1 and earlier[0] is not node and earlier[0].op == node.op:
                earlier.append(node)
    dense = (p for node in goals if node.op in DENSE for p in node.parameters)
    return Plan(
        options,
        goals={key: [goals[node] for node in nodes] for key, nodes in uses.items()},
        kept={id(parameter) for node in structure.inside for parameter in node.parameters},
        tied=any(Role.EMBEDDING in structure.roles.uses(parameter) for parameter in dense),
        has_skips=bool(structure.residuals),
        notes=list(dict.fromkeys(notes)),
    )


def _serve_activation(
    structure: Structure, node: Node, goals: Goals, options: Options
) -> list[str]:
    """Give the activation after `node` the inputs that it does best with. Returns any notes."""
    found = structure.activation_after(node, _PASSIVE | NORMS)
    if found is None:
        if goals[node].deep and any(
            user.op == "glu" for user in structure.recording.children[node]
        ):
            goals[node].mean_square = 1 / goals[node].depth  # Its gates are then nearly constant.
        return []
    formula, terms = found
    goal, activation = goals[node], formula.activation
    notes: list[str] = []
    if activation.offset and not structure.after[node]:
        return []  # A sigmoid that turns the model's output into a probability.
    users = structure.layers_after(formula.end, _PASSIVE)
    biased = all(Role.BIAS in structure.roles.within(user) for user in users)
    if options.weights == "auto":
        # A bias cannot cancel the offset at a convolution's padded border.
        cancellable = biased and all(user.op in DENSE for user in users)
        symmetric = activation.is_odd and (cancellable or not activation.offset)
        linearised = (goal.deep or activation.is_odd) and activation.can_mirror
        if linearised and not symmetric and structure.can_pair(node):
            readers = structure.layers_after(formula.end, SPATIAL | NORMS | {"cat"})
            goal.mirrored = any(map(structure.can_pair, readers))
        variance = options.q_star or (activation.best_variance(goal.depth) if linearised else 1.0)
        for user in users:
            goals[user].offset = activation.offset
    else:
        variance, notes = _put_on_edge(
            activation, goal, {user: goals[user] for user in users}, biased, options
        )
    if structure.activation_after(node, _PASSIVE):  # Otherwise a normalisation sets the scale.
        goal.mean_square = variance / terms
    return notes


def _put_on_edge(
    activation: Activation, feeder: Goal, users: Goals, biased: bool, options: Options
) -> tuple[float, list[str]]:
    """The paper's start. Returns q*, and notes on where the theory does not serve."""
    edge = activation.edge(options.q_star, None if options.q_star else feeder.depth)
    feeder.edge = feeder.edge or edge
    for goal in users.values():
        goal.edge, goal.follows_activation = edge, True
    notes = []
    if not edge.stable:
        notes.append(
            f"The variance fixed point at q* = {edge.q_star:.3g} is unstable, so the scale drifts "
            'from it with depth. weights="auto" does not rely on it.'
        )
    if edge.bias_var > 0.001 * edge.q_star and not biased:
        notes.append(
            f"The edge at q* = {edge.q_star:.3g} needs biases, so layers with no bias are off it. "
            "A smaller q_star brings them closer."
        )
    return float(edge.q_star), notes


def _scale_branches(structure: Structure, goals: Goals) -> None:
    """Together the branches should add about as much as the stream already holds."""
    count = len(structure.residuals)
    squashes = structure.stream_activations()
    for total, residual in structure.residuals.items():
        share, relative = 1 / count, not residual.projected
        last = structure.formulas.get(residual.branch)
        if last is not None and (last.activation.offset or not last.activation.is_odd):
            share /= count  # Branches with a common mean add up in step.
        if total in squashes and not squashes[total].is_idempotent:
            share, relative = min(1, _TOP_UP * share), False
        for node in residual.closers:
            goal = goals[node]
            goal.mean_square, goal.follows_activation, goal.edge = share, False, None
            goal.relative_to = residual.fork.index if relative else None


def _temper_attention(structure: Structure, goals: Goals) -> None:
    """Where scores are not divided by the root of the head size, shrink queries and keys."""
    for node in structure.recording.nodes:
        if node.op == "scaled_dot_product_attention" and len(node.parents) >= 2:
            scale = structure.recording.operations[node].kwargs.get("scale")
            factors = node.parents[:2] if scale else []
        elif node.op == "softmax":
            steps = ancestors(node.parents, stop=lambda step: step.op not in _SCORE_STEPS)
            products = [s for s in steps if s.op in ("matmul", "bmm") and len(s.parents) == 2]
            scale, factors = 1.0, products[-1].parents if products else []
        else:
            continue
        makers = [ancestors([f], stop=lambda step: step.op not in RESHAPES)[0] for f in factors]
        if scale and all(maker in goals for maker in makers):
            for maker in makers:
                goals[maker].mean_square = min(1, 1 / (scale * math.sqrt(factors[0].shape[-1])))


def _follow_pairs(structure: Structure, goals: Goals) -> None:
    """Tell each layer which of its inputs are mirrored, so that it can take their difference."""
    pairs: dict[Node, list[int]] = {}
    for node in structure.recording.nodes:
        given = next((parent for parent in node.parents if parent in pairs), None)
        if node.weighted and not structure.is_depthwise(node):
            if given and structure.can_pair(node) and given.feature_axis == node.feature_axis:
                goals[node].pairs = pairs[given]
            if goals[node].mirrored:
                pairs[node] = list(range(0, units(node) - 1, 2))
        elif given is None:
            continue
        elif node.op == "cat":
            sizes = [units(parent) for parent in node.parents]
            if sum(sizes) == units(node):
                starts = zip(node.parents, accumulate([0, *sizes]), strict=False)
                pairs[node] = [at + unit for part, at in starts for unit in pairs.get(part, ())]
        elif units(node) == units(given) and (
            node in structure.inside
            or node.weighted
            or node.op in SPATIAL | NORMS
            or (node.op in ("view", "reshape", "flatten") and node.shape == given.shape)
        ):
            pairs[node] = pairs[given]
