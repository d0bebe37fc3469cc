"""The whole job in under a minute, on the digits that scikit-learn ships (Alpaydin and Kaynak)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional
lazy from matplotlib.axes import Axes
lazy from sklearn.datasets import load_digits

from eoc.core.progress import progress
from eoc.core.result import Result, record
from eoc.core.seeds import DEFAULT_SEED, derive_seed, torch_generator
from eoc.depth import Diagnosis, diagnose
from eoc.dynamics import stability
from eoc.initialize import init_
lazy from eoc.experiments.demo_plot import plot_demo

DEPTH = 100
_PIXELS, _CLASSES, _WIDTH, _BATCH, _TEST_IMAGES = 64, 10, 128, 64, 360
_DEEP_EPOCHS, _DEEP_RATE = 15, 1e-4
_MOST_SMALL_EPOCHS, _SMALL_RATE, _EPOCHS_PAST_THE_EDGE = 60, 2e-4, 4


class _Digits(NamedTuple):
    images: Tensor
    labels: Tensor
    test_images: Tensor
    test_labels: Tensor


@record
class Demo(Result):
    """What the demo measured.

    Attributes:
        before, after: the deep network's diagnosis, with PyTorch's start and with `init_`'s.
        accuracy: its test accuracy in per cent, by epoch, from each of them.
        crossing: the small network's phase, exponent and test accuracy, by epoch.
    """

    before: Diagnosis
    after: Diagnosis
    accuracy: pd.DataFrame
    crossing: pd.DataFrame

    def summary(self) -> str:
        final = self.accuracy.iloc[-1]
        trained = f"Test accuracy after {final.epoch:.0f} epochs"
        lines = [
            f"1. {DEPTH} ReLU layers, as PyTorch starts them. {trained}: {final.before:.1f}%",
            self.before.summary(),
            "",
            f"2. The same network after eoc.init_. {trained}: {final.after:.1f}%",
            self.after.summary(),
            "",
            "3. A small network's hidden layers, iterated as a map while it trains.",
            f"  {'epochs':9}{'phase':15}{'exponent':19}test accuracy",
        ]
        phases = self.crossing.phase
        for _, run in self.crossing.groupby((phases != phases.shift()).cumsum()):
            first, last = run.iloc[0], run.iloc[-1]
            epochs = f"{first.epoch}-{last.epoch}" if len(run) > 1 else f"{first.epoch}"
            exponents = f"{first.lyapunov:+.3f}" + f" to {last.lyapunov:+.3f}" * (len(run) > 1)
            lines.append(f"  {epochs:9}{first.phase:15}{exponents:19}{last.accuracy:.1f}%")
        error = self.crossing.stderr.max()
        return "\n".join(
            [*lines, f"  Exponents are in nats per step, with errors up to {error:.2g}."]
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """The gain through depth, the training curves, and the crossing of the edge."""
        return plot_demo(self, ax)


def run_demo(*, seed: int = DEFAULT_SEED, device: str | torch.device = "cpu") -> Demo:
    """Train a deep network before and after `init_`, then follow a small one across the edge."""
    place = torch.device(device)
    with (
        torch.random.fork_rng([place] * (place.type == "cuda")),
        progress("Training", 2 * _DEEP_EPOCHS + _MOST_SMALL_EPOCHS) as advance,
    ):
        torch.manual_seed(derive_seed(seed, "demo"))
        digits = _load_digits(seed, place)
        deep, batch = _network([_WIDTH] * DEPTH).to(place), digits.images[:_BATCH]
        untrained = {name: value.clone() for name, value in deep.state_dict().items()}
        before = diagnose(deep, batch, seed=seed)
        failing = list(_train(deep, digits, _DEEP_EPOCHS, _DEEP_RATE, advance, decay=True))
        deep.load_state_dict(untrained)
        after = init_(deep, batch, seed=seed).diagnosis
        learning = list(_train(deep, digits, _DEEP_EPOCHS, _DEEP_RATE, advance, decay=True))
        crossing = _cross_the_edge(digits, seed, advance)
    accuracy = pd.DataFrame({"epoch": range(len(failing)), "before": failing, "after": learning})
    return Demo(before, after, accuracy, crossing)


def _cross_the_edge(digits: _Digits, seed: int, advance: Callable[[], None]) -> pd.DataFrame:
    model = _network([100, _PIXELS]).to(digits.images.device)
    rows = []
    for epoch, accuracy in enumerate(
        _train(model, digits, _MOST_SMALL_EPOCHS, _SMALL_RATE, advance)
    ):
        found = stability(model[:4], digits.test_images[:32], seed=seed)
        rows.append((epoch, found.phase, found.lyapunov.value, found.lyapunov.stderr, accuracy))
        if sum(row[1] in ("chaotic", "divergent") for row in rows) == _EPOCHS_PAST_THE_EDGE:
            break
    return pd.DataFrame(rows, columns=["epoch", "phase", "lyapunov", "stderr", "accuracy"])


def _load_digits(seed: int, device: torch.device) -> _Digits:
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(labels), generator=torch_generator(seed, "split"))
    images, labels = (images[order].float() / 16).to(device), labels[order].to(device)
    cut = -_TEST_IMAGES
    return _Digits(images[:cut], labels[:cut], images[cut:], labels[cut:])


def _network(widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in zip([_PIXELS, *widths], widths, strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], _CLASSES))


def _train(
    model: nn.Module,
    digits: _Digits,
    epochs: int,
    rate: float,
    advance: Callable[[], None],
    decay: bool = False,
) -> Iterator[float]:
    """Yield the test accuracy in per cent, at the start and after each epoch."""
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    for epoch in range(epochs + 1):
        with torch.no_grad():
            right = model(digits.test_images).argmax(1) == digits.test_labels
        yield 100 * right.float().mean().item()
        if epoch == epochs:
            return
        optimizer.param_groups[0]["lr"] = rate * (1 - epoch / epochs if decay else 1)
        for rows in torch.randperm(len(digits.labels)).split(_BATCH):
            optimizer.zero_grad()
            scores = model(digits.images[rows])
            functional.cross_entropy(scores, digits.labels[rows], label_smoothing=0.1).backward()
            optimizer.step()
        advance()
