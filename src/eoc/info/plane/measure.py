"""The information plane of a model."""

from typing import Any

import numpy as np
import torch
from torch import nn

from eoc.core.errors import EocError, require_int
from eoc.core.progress import progress
from eoc.core.seeds import DEFAULT_SEED, numpy_generator
from eoc.info.estimator import Estimator
from eoc.info.estimators.kde import KDE
from eoc.info.estimators.mixture import MixtureEstimator, varies_within
from eoc.info.estimators.probe import Probe
from eoc.info.measure import between, of_layer, require_estimator
from eoc.info.plane.batches import labels_of, read
from eoc.info.plane.collect import Activations, Collector
from eoc.info.plane.result import InformationPlane, layer_title, table_of
from eoc.info.plane.selection import selector
from eoc.info.result import LayerInformation
from eoc.info.variables import Classes, Values, Variable, as_labels, as_values
from eoc.probe.isolation import isolated, require_module


def information_plane(
    model: nn.Module,
    inputs: Any,
    labels: Any = None,
    *,
    layers: Any = None,
    estimator: Estimator | tuple[Estimator, Estimator] | None = None,
    max_samples: int | None = None,
    max_units: int = 2048,
    noisy_passes: int | None = None,
    seed: int = DEFAULT_SEED,
) -> InformationPlane:
    """How much each layer keeps of the input, I(X;M), and of the label, I(Y;M), in bits.

    The model is left as it was. Dropout is off, and a BatchNorm in train mode uses batch
    statistics. Sequences that are tokens, padded or of varying length are averaged over their real
    places; other outputs are flattened.

    Args:
        inputs: A tensor, a tuple of arguments or a mapping of them. Or a `DataLoader`, `Dataset`
            or iterable of batches, each of them (arguments..., labels) or a mapping with "labels".
        labels: One for each sample, unless the inputs bring them. Without any, only I(X;M).
        layers: Names, patterns such as "blocks.*.mlp", modules or module classes. By default,
            every call of a module that calls no other, and the model's output.
        estimator: One for both axes, or a pair for (input, label). The default is
            `(KDE(), Probe())`, and neither depends on the scale of the activations.
        max_samples: Use a random choice of so many. By default 10,000, or 2 GB of inputs.
        max_units: Wider layers are sketched to this many columns, which keeps their distances.
        noisy_passes: Really add the input estimator's `noise_var` after every chosen layer, and
            run each sample this many times, as Goldfeld and others do.

    >>> x = torch.randn(600, 8, generator=torch.Generator().manual_seed(0))
    >>> plane = information_plane(nn.Sequential(nn.Linear(8, 32), nn.Tanh()), x, x[:, 0] > 0)
    >>> plane.layers["type"].tolist(), bool(plane.layers["label"].min() > 0.7)
    (['Linear', 'Tanh'], True)
    """
    model = require_module(model)
    for_input, for_label = _estimators(estimator)
    most = None if max_samples is None else require_int("max_samples", max_samples, 2)
    max_units = require_int("max_units", max_units)
    passes, noise_var = _noise(noisy_passes, for_input)
    random = numpy_generator(seed, "samples")
    with isolated(model, "batch", seed=seed) as sandbox:
        chosen = selector(model, layers, with_output=not noise_var)
        # A loader that shuffles is to draw from our seed too.
        batches, available = sandbox.run(read, inputs, labels, most, sandbox, random)
        collector = Collector(sandbox, batches, chosen, max_units, seed)
        del batches
        collector.cut(random)
        source = as_values("The batch", collector.input_rows())
        meter = _Meter(for_input, for_label, source, _targets(collector), passes, seed)
        with progress("Measuring layers", collector.expected) as advance:

            def deliver(layer: Activations) -> None:
                meter.add(layer, drop_if_repeated=layers is None and not layer.name)
                advance()

            collector.collect(deliver, passes, noise_var)
        mode = sandbox.mode
    skipped = {layer_title(*key): why for key, why in (collector.skipped | meter.skipped).items()}
    if not meter.measured:
        why = "; ".join(f"{name}: {why}" for name, why in list(skipped.items())[:3])
        raise EocError(
            f"No layer could be measured ({why or 'none of those chosen was called'}). "
            "Choose other layers, or run eoc.diagnose on the model."
        )
    return InformationPlane(
        layers=table_of(meter.measured),
        samples=len(source),
        available=available,
        label_entropy=meter.labels.entropy if isinstance(meter.labels, Classes) else None,
        input_method=str(for_input),
        label_method=None if meter.labels is None else str(for_label),
        mode=mode,
        skipped=skipped,
    )


class _Meter:
    """Estimates both quantities for each layer that it is handed."""

    def __init__(
        self,
        for_input: Estimator,
        for_label: Estimator,
        inputs: Values,
        labels: Variable | None,
        passes: int,
        seed: int,
    ) -> None:
        self.for_input, self.for_label, self.seed = for_input, for_label, seed
        self.inputs, self.labels = inputs, labels
        self.all_passes = inputs if passes == 1 else Values(np.tile(inputs.array, (passes, 1)))
        self.measured: list[tuple[dict[str, Any], LayerInformation]] = []
        self.skipped: dict[tuple[str, int], str] = {}
        self._previous: torch.Tensor | None = None

    def add(self, layer: Activations, drop_if_repeated: bool) -> None:
        # Dropout, Flatten and the like repeat the layer before them.
        repeats = self._previous is not None and layer.rows.equal(self._previous)
        if repeats and drop_if_repeated:
            return
        try:
            array = as_values("its output", layer.rows).array
        except EocError:
            self.skipped[layer.name, layer.call] = "its output is not finite, or too extreme"
            return
        device = str(layer.device) if layer.device.type == "cuda" else "cpu"
        both = self.measured[-1][1] if repeats else self._estimate(Values(array, device))
        self._previous = layer.rows
        about = {"name": layer.name, "call": layer.call, "type": layer.type, "units": layer.units}
        self.measured.append(({**about, "sketched": array.shape[1] < layer.units}, both))

    def _estimate(self, passes: Values) -> LayerInformation:
        is_repeated = len(passes) > len(self.inputs)
        hidden = passes.take(slice(len(self.inputs))) if is_repeated else passes
        if is_repeated and varies_within(passes, self.all_passes.symbols):
            about_input = of_layer(self.for_input, passes, None, self.all_passes, self.seed).input
        elif self.for_input == self.for_label:
            return self._checked(
                of_layer(self.for_input, hidden, self.labels, self.inputs, self.seed)
            )
        else:
            about_input = of_layer(self.for_input, hidden, None, self.inputs, self.seed).input
        label = (
            None if self.labels is None else between(self.for_label, hidden, self.labels, self.seed)
        )
        return self._checked(LayerInformation(about_input, label))

    def _checked(self, both: LayerInformation) -> LayerInformation:
        if both.input is None:
            raise EocError(
                f"{self.for_input} does not define I(X;M). Pair it with one that does: "
                f"estimator=(KDE(), {self.for_label})."
            )
        if both.label is None and self.labels is not None:
            raise EocError(
                f"{self.for_label} does not define I(Y;M) for these labels. Give each sample one "
                "class, binning numeric targets, or pass estimator=(KDE(), KSG())."
            )
        return both


def _estimators(estimator: Any) -> tuple[Estimator, Estimator]:
    if estimator is None:
        return KDE(), Probe()
    is_pair = isinstance(estimator, tuple | list) and len(estimator) == 2
    for_input, for_label = estimator if is_pair else (estimator, estimator)
    require_estimator("estimator", for_input)
    require_estimator("estimator", for_label)
    return for_input, for_label


def _noise(noisy_passes: int | None, estimator: Estimator) -> tuple[int, float]:
    if noisy_passes is None:
        return 1, 0.0
    if not isinstance(estimator, MixtureEstimator) or estimator.noise_var is None:
        raise EocError(
            "noisy_passes needs a fixed noise to add. Pass estimator=NoisyChannel(noise_var=...)."
        )
    return require_int("noisy_passes", noisy_passes, 2, 10_000), estimator.noise_var


def _targets(collector: Collector) -> Variable | None:
    labels = labels_of(collector.chunks)
    return None if labels is None else as_labels("labels", labels)
