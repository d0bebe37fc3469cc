"""Information between arrays."""

from typing import Any

from eoc.core.errors import EocError
from eoc.core.seeds import DEFAULT_SEED, numpy_generator
from eoc.info.estimator import Estimator
from eoc.info.estimators.ksg import KSG
from eoc.info.estimators.probe import Probe
from eoc.info.ordering import canonical_pair, in_canonical_order
from eoc.info.result import Information, LayerInformation
from eoc.info.variables import (
    Classes,
    Values,
    Variable,
    as_labels,
    as_values,
    as_variable,
    require_paired,
)


def mutual_information(
    x: Any, y: Any, estimator: Estimator | None = None, *, seed: int = DEFAULT_SEED
) -> Information:
    """I(X;Y) in bits, with a verdict on whether to trust it.

    Args:
        x, y: Arrays, tensors, lists or pandas objects, with a row per sample. A one-dimensional
            `y` of integers, booleans, text or categories means classes.
        estimator: By default `Probe()` if `y` is classes, and `KSG()` otherwise.

    >>> import numpy as np
    >>> x, noise = np.random.default_rng(0).normal(size=(2, 5000))
    >>> i = mutual_information(x, x + noise, KSG())  # The truth is half a bit.
    >>> round(i.value, 1), i.reliable
    (0.5, True)
    """
    first, second = as_values("x", x), as_variable("y", y)
    require_paired(x=first, y=second)
    is_classes = isinstance(second, Classes)
    if estimator is None:
        estimator = Probe() if is_classes else KSG()
    require_estimator("estimator", estimator)
    result = between(estimator, first, second, seed)
    if result is None:
        kind = "classes" if is_classes else "a numeric y"
        raise EocError(
            f"{type(estimator).__name__} does not define information about {kind}. Use KSG, EDGE "
            "or Binning. Classes go in as a one-dimensional integer y; for a layer's information "
            "about its input, call layer_information."
        )
    return result


def layer_information(
    hidden: Any, labels: Any, estimator: Estimator, *, inputs: Any = None, seed: int = DEFAULT_SEED
) -> LayerInformation:
    """What a layer M keeps of the network's input, I(X;M), and of the label, I(Y;M), in bits.

    Args:
        hidden: The layer's activations, a row per sample.
        labels: Classes (also as one-hot rows), numeric targets, or None.
        inputs: X, for the estimators that need it. Equal rows mark passes of one input through a
            noisy network. Without it, the layer is taken to be a function of the input.

    >>> from eoc.info import KDE
    >>> both = layer_information([-0.3, -0.3, 0.3, 0.3], [0, 0, 1, 1], KDE(noise_var=0.1))
    >>> round(both.input.lower, 4), round(both.input.upper, 4)
    (0.2884, 0.7793)
    """
    require_estimator("estimator", estimator)
    layer = as_values("hidden", hidden)
    targets = None if labels is None else as_labels("labels", labels)
    source = None if inputs is None else as_values("inputs", inputs)
    require_paired(hidden=layer, labels=targets, inputs=source)
    return of_layer(estimator, layer, targets, source, seed)


def between(estimator: Estimator, x: Values, y: Variable, seed: int) -> Information | None:
    """`mutual_information`, for variables that are already checked."""
    if estimator.draws_rows:
        x, y = canonical_pair(x, y) if estimator.symmetric else in_canonical_order(x, y)
    return estimator.about(x, y, numpy_generator(seed, "information"))


def of_layer(
    estimator: Estimator, hidden: Values, labels: Variable | None, inputs: Values | None, seed: int
) -> LayerInformation:
    """`layer_information`, likewise."""
    if estimator.draws_rows:
        hidden, labels, inputs = in_canonical_order(hidden, labels, inputs)
    return estimator.layer(hidden, labels, inputs, numpy_generator(seed, "information"))


def require_estimator(name: str, value: Any) -> None:
    """Check that `value` is an estimator."""
    if isinstance(value, type) and issubclass(value, Estimator):
        raise EocError(
            f"{name} is the class {value.__name__}. Pass an instance: {value.__name__}()."
        )
    if not isinstance(value, Estimator):
        raise EocError(f"{name} must be an estimator such as eoc.info.KSG(), not {value!r:.60}.")
