"""Training as a job: a row for the start, then a row for each epoch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from eoc.core.errors import EocError
from eoc.core.result import to_json
from eoc.experiments.learning.images import Images, Split
from eoc.experiments.learning.measures import MEASURES, Measure, Subject
from eoc.experiments.learning.models import build, logits, reseed, start_
from eoc.experiments.learning.settings import Training
from eoc.experiments.learning.steps import OPTIMIZER_PREFIX, Stepper
from eoc.experiments.learning.user_code import UserCode
from eoc.experiments.networks import ARCHITECTURES
from eoc.experiments.runs.jobs import Job, Row, State, Supplies

_EVALUATION_BATCH = {"cpu": 128, "cuda": 1000}


def training_job(
    name: str,
    training: Training,
    *,
    code: UserCode | None = None,
    measures: Mapping[str, Measure] = MEASURES,
) -> Job:
    """`code` supplies a user's factory, and `measures` the functions that `training` names."""
    work = partial(_train, code=code, measures={name: measures[name] for name in training.measure})
    return Job(name, work, to_json(training.model_dump()), training.recipe.epochs + 1)


def _train(
    settings: dict[str, Any],
    state: State,
    supplies: Supplies,
    code: UserCode | None,
    measures: Mapping[str, Measure],
) -> Iterator[State]:
    training = Training(**{key: settings[key] for key in Training.model_fields})
    rows = list(state.rows)
    recipe, seed = training.recipe, training.seed
    assert supplies.data is not None
    images = Images(supplies.data, recipe, torch.device(supplies.device))
    with code.loaded() if code else nullcontext(ARCHITECTURES[training.architecture]) as factory:
        model = _model(factory, training, images, state, ours=code is None)
        stepper = Stepper(model, images, recipe, seed, ours=code is None) if recipe.epochs else None
        if stepper:
            stepper.prepare(state.tensors)
        for epoch in range(len(rows), recipe.epochs + 1):
            reseed(seed, f"dropout {epoch}")
            row: Row = {"epoch": epoch} | (stepper.epoch(epoch) if stepper and epoch else {})
            for name, split in images.held_out.items():
                count = recipe.interim_test if name == "test" and epoch < recipe.epochs else None
                scores = evaluate(model, images, split.first(count))
                row[f"{name}_loss"], row[f"{name}_accuracy"] = scores
            # A run that has diverged is a result, and has nothing left to measure.
            finite = all(parameter.isfinite().all() for parameter in model.parameters())
            for name, options in training.measure.items() if finite else ():
                try:
                    row |= measures[name](Subject(model, images, seed, [*rows, row]), **options)
                except EocError as error:
                    # At the start the settings are to blame. Later, training should go on.
                    if epoch == 0:
                        raise
                    row[f"{name}_not_measured"] = str(error)
            rows.append(to_json(row))
            tensors = stepper.state(resumable=epoch < recipe.epochs) if stepper else None
            yield State(rows, tensors or model.state_dict())


def _model(
    factory: Callable[..., Any], training: Training, images: Images, state: State, ours: bool
) -> nn.Module:
    model = build(factory, training, images)
    if state.rows:
        saved = {k: v for k, v in state.tensors.items() if not k.startswith(OPTIMIZER_PREFIX)}
        model.load_state_dict(model.state_dict() | saved)
    else:
        start_(model, training.init, images, training.seed)
    if ours:
        # Faster convolutions, but a user's `.view` could fail on these strides.
        model.to(memory_format=torch.channels_last)
    return model


def evaluate(model: nn.Module, images: Images, split: Split) -> tuple[float, float]:
    """The mean loss, and the accuracy in percent."""
    size = _EVALUATION_BATCH.get(split.labels.device.type, 128)
    model.eval()
    with torch.no_grad():
        batches = split.images.split(size)
        scores = torch.cat([logits(model(images.inputs(batch))) for batch in batches])
        right = (scores.argmax(1) == split.labels) & ~scores.isnan().any(1)
        loss = functional.cross_entropy(scores, split.labels)
        return loss.item(), 100 * int(right.sum()) / len(split)
