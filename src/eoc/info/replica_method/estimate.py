"""The `replica` call: its arguments, and the verdict on its result."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eoc.core.errors import EocError, require_choice, require_int, require_positive
from eoc.core.progress import progress
from eoc.core.result import record
from eoc.info.replica_method.spectra import Weights, given_weights, random_weights
from eoc.info.result import Information, Verdict
lazy from eoc.info.replica_method.iteration import Solution, iterate
lazy from eoc.info.replica_method.network import Network
lazy from eoc.meanfield import as_activation
lazy from eoc.meanfield.activation import ActivationLike

_LARGEST_DEPTH = 1000
_STARTS = (1e-6, 1e6)
_FIRST_ORDER, *_FINER_ORDERS = 8, 12, 20, 32
_ACCURACY_BITS = 1e-4


@record
class ReplicaInformation(Information):
    """I(X; T) in bits per input unit, for the last layer T of an infinitely wide network.

    Attributes:
        entropy: H(T) in bits per input unit. It is differential, so it may be negative, and each
            flat part of the activation counts as one atom. None where float64 rounds the
            activation's slope to zero, which does not affect `value`.
        converged: Whether both starts of the iteration settled, and two quadrature rules agree.
        sweeps: How many sweeps the starts took together.
    """

    entropy: float | None = None
    converged: bool = True
    sweeps: int = 0

    def summary(self) -> str:
        entropy = "not computed" if self.entropy is None else f"{self.entropy:.4g} bits"
        return f"{super().summary()}\n  Per input unit. Entropy: {entropy}."


def replica(
    activation: ActivationLike | Sequence[ActivationLike],
    depth: int | None = None,
    weight_var: float | None = None,
    noise_var: float = 1e-5,
    *,
    weights: str | Sequence[Any] = "gaussian",
    widths: Sequence[float] | None = None,
    noise: str = "before",
    input_var: float = 1.0,
) -> ReplicaInformation:
    """What the last layer of a wide random network keeps of independent Gaussian inputs.

    The formula is from Gabrié et al., "Entropy and mutual information in models of deep neural
    networks" (2018). The network has no biases, and noise in its last layer only.

    Args:
        activation: A name, a torch function or a module; or a list with one for each layer.
        depth: The number of weight matrices, unless a list already gives it.
        weight_var: Entries have variance `weight_var / fan_in`. The default is 1.
        noise_var: The variance of the noise. Without noise the information is infinite.
        weights: "gaussian", "orthogonal", or a list of (outputs, inputs) matrices. Only their
            singular values are used, so the result holds for random singular vectors.
        widths: The widths of the input and of each layer; only their ratios matter.
        noise: Whether the noise comes "before" or "after" the last activation.
        input_var: The variance of each input.

    >>> result = replica("relu", depth=2, weight_var=1.0, noise_var=1e-5)
    >>> round(result.value, 3), result.converged
    (3.583, True)
    """
    if require_positive("noise_var", noise_var, or_zero=True) == 0:
        raise EocError("Without noise the information is infinite. Set noise_var above zero.")
    noise_var, input_var = float(noise_var), require_positive("input_var", input_var)
    require_choice("noise", noise, ("before", "after"))
    listed = list(activation) if isinstance(activation, list | tuple) else None
    matrices = _weights(weights, weight_var, widths, depth, listed)
    activations = [as_activation(each) for each in listed or [activation]]
    network = Network(
        activations if listed else activations * len(matrices),
        matrices,
        input_var,
        noise_var,
        noise,
    )
    random = isinstance(weights, str)
    method = (
        f"replica({'/'.join(dict.fromkeys(phi.name for phi in activations))}, "
        f"depth={len(matrices)}, {weights if random else 'given'} weights, "
        f"noise_var={noise_var:g} {noise} the last activation)"
    )
    remark = "It holds for random singular vectors, which trained weights do not have."
    return _solve(network, method, "" if random else remark)


def _weights(
    weights: Any, weight_var: Any, widths: Any, depth: Any, activations: list[Any] | None
) -> list[Weights]:
    if isinstance(weights, str):
        kind = require_choice("weights", weights, ("gaussian", "orthogonal"))
        variance = 1.0 if weight_var is None else require_positive("weight_var", weight_var)
        if widths is None:
            return random_weights(kind, variance, [1.0] * (_depth(depth, activations) + 1))
        widths = [require_positive("each of widths", width) for width in _listed("widths", widths)]
        _depth(depth, activations, widths=len(widths) - 1)
        return random_weights(kind, variance, widths)
    if weight_var is not None or widths is not None:
        raise EocError("Given weights fix weight_var and widths. Leave those two out.")
    matrices = [weights] if getattr(weights, "ndim", 0) == 2 else _listed("weights", weights)
    _depth(depth, activations, weights=len(matrices))
    return given_weights(matrices)


def _listed(name: str, items: Any) -> list[Any]:
    try:
        return list(items)
    except TypeError:
        raise EocError(f"{name} must be a list, not {type(items).__name__}.") from None


def _depth(depth: Any, activations: list[Any] | None, **implied: int) -> int:
    if activations is not None:
        implied["activation"] = len(activations)
    if depth is not None or not implied:
        implied["depth"] = require_int("depth", depth)
    if len(set(implied.values())) > 1:
        counts = ", ".join(f"{count} from {name}" for name, count in implied.items())
        raise EocError(
            f"The numbers of layers disagree: {counts}. Give one entry for each layer, "
            "and in widths one more for the input."
        )
    return require_int("depth", implied.popitem()[1], maximum=_LARGEST_DEPTH)


def _solve(network: Network, method: str, remark: str) -> ReplicaInformation:
    solutions: list[Solution] = []
    with progress("Replica sweeps", None) as advance:
        for knowledge in _STARTS:
            solutions.append(iterate(network, network.start(knowledge), solutions, advance))
    settled = [solution for solution in solutions if solution.converged]
    # Of several stationary points, the one with the least potential is the true one.
    states = {id(each.state): each.state for each in settled or solutions}.values()
    nats, best = min(
        ((network.information(state, _FIRST_ORDER), state) for state in states),
        key=lambda pair: pair[0],
    )
    for order in _FINER_ORDERS:
        rough, nats = nats, network.information(best, order)
        bits, doubt = nats / math.log(2), abs(nats - rough) / math.log(2)
        if doubt <= _ACCURACY_BITS:
            break
    noise_entropy = network.noise_entropy(order)

    verdict: Verdict = "reliable"
    reason = remark
    if len(settled) < len(solutions):
        verdict, reason = "unconverged", "The iteration did not settle. Try a larger noise_var."
    elif not doubt <= _ACCURACY_BITS:
        verdict = "unconverged"
        reason = f"Two quadrature rules differ by {doubt:.2g} bits. Try a larger noise_var."
    elif bits < -_ACCURACY_BITS:
        verdict, reason = "impossible", "The formula gave a negative value, shown as 0."
    elif bits < 0:
        reason = f"Zero to within {_ACCURACY_BITS:g} bits, and clipped to 0. {remark}".strip()
    return ReplicaInformation(
        value=float(np.fmax(bits, 0)),
        method=method,
        verdict=verdict,
        reason=reason,
        unclipped=bits if bits < 0 else None,
        entropy=None if noise_entropy is None else bits + noise_entropy / math.log(2),
        converged=verdict != "unconverged",
        sweeps=sum(solution.sweeps for solution in solutions),
    )
