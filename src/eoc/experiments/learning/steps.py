"""Optimiser steps. A step reads all that varies from tensors, so a CUDA graph can replay it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eoc.core.errors import EocError
from eoc.core.seeds import numpy_generator
from eoc.experiments.learning.dense import fast_dense_layers
from eoc.experiments.learning.images import Images, draw_warps
from eoc.experiments.learning.models import logits
from eoc.experiments.learning.settings import Recipe
lazy from eoc.experiments.learning.batch_norm import fused_batch_norms

OPTIMIZER_PREFIX = "optimizer/"

# A dead unit's moments decay into subnormal numbers, on which many processors crawl. From this
# size that takes over 170 steps, and below it they move no weight.
_NEGLIGIBLE = 1e-30
_STEPS_BETWEEN_FLUSHES = 128


class Stepper:
    """Trains `model` an epoch at a time. An epoch depends only on the state, seed and number.

    Only `ours`, the built-in architectures, take the fast paths: a graph would freeze whatever a
    user's forward pass decides in Python.
    """

    def __init__(
        self, model: nn.Module, images: Images, recipe: Recipe, seed: int, *, ours: bool
    ) -> None:
        self._ours = ours
        self.model, self.images, self.recipe, self.seed = model, images, recipe, seed
        self.device = device = images.train.labels.device
        self.steps = len(images.train) // recipe.batch_size
        self._halved = recipe.precision == "bfloat16" and computes_in_bfloat16(device)
        self._rate = torch.tensor(recipe.learning_rate, device=device)
        self.optimizer = _optimizer(model, recipe, self._rate)
        self._position = torch.zeros(1, dtype=torch.long, device=device)
        self._totals = torch.zeros(2, device=device)
        self._plan = [part.to(device) for part in self._draw_plan(1)]
        self._run: Callable[[], None] = self._step

    def prepare(self, saved: dict[str, Tensor]) -> None:
        """Load the optimiser's part of `saved`, and on a GPU record a step for replay."""
        weights = {name: value.clone() for name, value in _tensors(self.model).items()}
        # Trial steps make the optimiser allocate its state. All that they change is put back.
        for parameter in self.model.parameters():
            parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
        self.optimizer.step()
        if self._ours and self.device.type == "cuda":
            self.model.train()
            self._record()
        self.model.load_state_dict(weights, strict=False)
        for name, value in self._moments().items():
            value.copy_(saved[name]) if name in saved else value.zero_()

    def state(self, *, resumable: bool) -> dict[str, Tensor]:
        """The model's state dict, and if `resumable` the optimiser's tensors."""
        return _tensors(self.model) | (self._moments() if resumable else {})

    def epoch(self, number: int) -> dict[str, float]:
        """Train epoch `number`, counted from 1, and return its running loss and accuracy."""
        for held, drawn in zip(self._plan, self._draw_plan(number), strict=True):
            held.copy_(drawn)
        self._position.zero_()
        self._totals.zero_()
        self.model.train()
        with self._fast_layers():
            for step in range(self.steps):
                if self.device.type == "cpu" and step % _STEPS_BETWEEN_FLUSHES == 0:
                    for value in self._moments().values():
                        torch.hardshrink(value, _NEGLIGIBLE, out=value)
                self._run()
        loss, right = self._totals.tolist()
        seen = self.steps * self.recipe.batch_size
        row = {"train_loss": loss / self.steps, "train_accuracy": 100 * right / seen}
        return row | ({"bfloat16": self._halved} if self.recipe.precision == "bfloat16" else {})

    def _fast_layers(self) -> AbstractContextManager[None]:
        if not self._ours or self.device.type != "cpu":
            return nullcontext()
        return (fused_batch_norms if self._halved else fast_dense_layers)(self.model)

    def _draw_plan(self, epoch: int) -> list[Tensor]:
        """Each step's rate, images and warps. The images that fill no batch sit the epoch out."""
        recipe, train = self.recipe, self.images.train
        random = numpy_generator(self.seed, f"epoch {epoch}")
        shape = self.steps, recipe.batch_size
        order = torch.from_numpy(random.permutation(len(train))[: shape[0] * shape[1]])
        done = (epoch - 1 + (np.arange(self.steps) + 0.5) / self.steps) / recipe.epochs
        plan = [torch.tensor(rates(recipe, done), dtype=torch.float32), order.view(shape)]
        warps = draw_warps(recipe, len(order), train.images.shape[-1], random)
        return plan if warps is None else [*plan, warps.view(*shape, 2, 3)]

    def _step(self) -> None:
        rate, batch, *warps = (part.index_select(0, self._position)[0] for part in self._plan)
        train = self.images.train
        inputs = self.images.inputs(train.images.index_select(0, batch), *warps)
        labels = train.labels.index_select(0, batch)
        self.optimizer.zero_grad()
        # A CUDA graph cannot hold autocast's cache of weights.
        with torch.autocast(self.device.type, torch.bfloat16, self._halved, cache_enabled=False):
            scores = logits(self.model(inputs))
        scores = scores.float() if self._halved else scores
        loss = functional.cross_entropy(scores, labels)
        loss.backward()
        self._rate.copy_(rate)
        self.optimizer.step()
        self._totals += torch.stack([loss.detach(), (scores.argmax(1) == labels).sum().to(loss)])
        self._position += 1

    def _record(self) -> None:
        with torch.cuda.device(self.device):
            stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(2):
                    self._step()
                    self._position.zero_()
            torch.cuda.current_stream().wait_stream(stream)
            for group in self.optimizer.param_groups:
                group["capturable"] = True
            self.optimizer.zero_grad()
            with torch.cuda.graph(graph, stream=stream):
                self._step()
        self._run = graph.replay

    def _moments(self) -> dict[str, Tensor]:
        return {
            f"{OPTIMIZER_PREFIX}{name}/{kind}": value
            for name, parameter in self.model.named_parameters()
            for kind, value in self.optimizer.state.get(parameter, {}).items()
            if isinstance(value, Tensor)
        }


def computes_in_bfloat16(device: torch.device) -> bool:
    """Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(has.get(name) for name in ("avx512_bf16", "amx_bf16"))


def rates(recipe: Recipe, done: np.ndarray) -> np.ndarray:
    """The learning rate once the share `done` of training has passed.

    >>> rates(Recipe(learning_rate=1.0, warmup=0.1, cooldown=0.5), np.array([0.05, 0.3, 0.75]))
    array([0.5, 1. , 0.5])
    """
    factor = np.ones_like(done)
    for share, distance in ((recipe.warmup, done), (recipe.cooldown, 1 - done)):
        if share:
            factor = np.minimum(factor, np.minimum(distance, share) / share)
    return recipe.learning_rate * factor


def _tensors(model: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in model.state_dict().items() if isinstance(value, Tensor)}


def _decayed(model: nn.Module, patterns: list[str] | None) -> set[nn.Parameter]:
    weights = {name: p for name, p in model.named_parameters() if p.ndim > 1}
    if patterns is None:
        return set(weights.values())
    decayed = set()
    for pattern in patterns:
        matched = {p for name, p in weights.items() if fnmatchcase(name, pattern)}
        if not matched:
            raise EocError(
                f"{pattern!r} in decayed matches no weight. Their names are such as "
                f"{', '.join(list(weights)[:3])}."
            )
        decayed |= matched
    return decayed


def _optimizer(model: nn.Module, recipe: Recipe, rate: Tensor) -> torch.optim.Optimizer:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not trained:
        raise EocError("The model has no parameter that requires a gradient. Unfreeze some.")
    groups: list[dict[str, Any]] = [{"params": trained, "weight_decay": 0.0}]
    if recipe.weight_decay:
        decayed = _decayed(model, recipe.decayed)
        groups = [
            {"params": [p for p in trained if p in decayed], "weight_decay": recipe.weight_decay},
            {"params": [p for p in trained if p not in decayed], "weight_decay": 0.0},
        ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, rate, momentum=recipe.momentum, fused=True)
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, rate, (recipe.momentum, 0.999), recipe.epsilon, fused=True)
