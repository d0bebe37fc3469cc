import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load
from torch import nn

from eoc import EocError
from eoc.experiments import ARCHITECTURES, load_dataset
from eoc.experiments.learning import steps
from eoc.experiments.learning.batch_norm import fused_batch_norms
from eoc.experiments.learning.dense import fast_dense_layers
from eoc.experiments.learning.images import Images, draw_warps
from eoc.experiments.learning.loop import training_job
from eoc.experiments.learning.settings import Recipe, Training
from eoc.experiments.learning.steps import Stepper, rates
from eoc.experiments.papers import densenet
from eoc.experiments.runs.tasks import Task, run_task

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CPU = torch.device("cpu")


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if name != "deep-mlp"])
def test_an_operator_returns_the_shape_that_it_takes(name):
    model = ARCHITECTURES[name]().eval()
    x = torch.rand(1, 784) if name.startswith("mlp") else torch.rand(1, 3, 32, 32)
    assert model(x).shape == (1, 10)
    assert name.endswith("-plain") or model.operator(x).shape == x.shape


@pytest.mark.parametrize("name", ["cnn3", "cnn7", "resnet20-plain", "densenet16-plain"])
def test_the_name_counts_the_layers(name):
    modules = dict(ARCHITECTURES[name]().named_modules())
    kinds = nn.Conv2d if name.startswith("cnn") else nn.Conv2d | nn.Linear
    count = sum(isinstance(m, kinds) and "shortcut" not in key for key, m in modules.items())
    assert str(count) == "".join(filter(str.isdigit, name))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd"])
def test_steps_equal_a_plain_pytorch_loop(optimizer, device):
    recipe = Recipe(
        epochs=2,
        batch_size=160,
        optimizer=optimizer,
        learning_rate=0.01,
        weight_decay=0.1,
        cooldown=1,
    )
    data = load_dataset("mnist")
    ours, theirs = (nn.Sequential(nn.Flatten(), nn.Linear(784, 10)).to(device) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    stepper = Stepper(ours, Images(data, recipe, torch.device(device)), recipe, seed=0, ours=True)
    stepper.prepare({})
    groups = [{"params": [theirs[1].weight], "weight_decay": 0.1}, {"params": [theirs[1].bias]}]
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[optimizer]
    plain = kind(
        groups, weight_decay=0, **{"momentum": 0.9} if optimizer == "sgd" else {"eps": 1e-7}
    )
    images, labels = (part.to(device) for part in data.tensors("train"))
    for epoch, rate in ((1, 0.0075), (2, 0.0025)):
        for group in plain.param_groups:
            group["lr"] = rate
        plain.zero_grad()
        loss = nn.functional.cross_entropy(theirs(images), labels)
        loss.backward()
        plain.step()
        assert stepper.epoch(epoch)["train_loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert (ours[1].weight - theirs[1].weight).abs().mean() < 1e-6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("own", [{}, {"optimizer": "sgd"}, {"precision": "bfloat16"}], ids=str)
def test_stopping_after_every_epoch_changes_no_bit(own, device):
    recipe = Recipe(epochs=2, batch_size=4, limit=8, rotation=9, flip=True, **own)
    arguments = {"dropout": 0.2}
    training = Training(
        data="cifar-10", architecture="densenet16", arguments=arguments, recipe=recipe
    )
    job, data = training_job("job", training), load_dataset("cifar-10")
    whole = run_task(Task(job, [], None, device, 1, 1e9), data)
    rows, checkpoint = [], None
    for _ in range(job.length):
        part = run_task(Task(job, rows, checkpoint, device, 1, -1e9), data)
        rows, checkpoint = part.rows, part.checkpoint
    assert whole.error is None
    assert rows == whole.rows
    torch.testing.assert_close(load(checkpoint), load(whole.checkpoint), rtol=0, atol=0)
    ARCHITECTURES["densenet16"](**arguments).load_state_dict(load(checkpoint))


def test_fast_dense_layers_give_pytorchs_gradients():
    model, x = ARCHITECTURES["mlp2-784"](), torch.rand(5, 784)
    expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    with fast_dense_layers(model):
        assert "Dense" in type(model.operator[0](x).grad_fn).__name__
        found = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert "forward" not in vars(model.operator[0])


@pytest.mark.parametrize("rectified", [False, True])
def test_fused_batch_norms_are_pytorchs_to_within_rounding(rectified):
    random = torch.Generator().manual_seed(0)
    exact = nn.Sequential(nn.BatchNorm2d(5, eps=0.01, momentum=0.3), *[nn.ReLU()] * rectified)
    for parameter in exact.parameters():
        nn.init.normal_(parameter, generator=random)
    fused = copy.deepcopy(exact)
    x, pull = torch.randn(2, 3, 5, 4, 8, generator=random).bfloat16()
    x[:, 1], x[:, 2] = 7, x[:, 2] + 100

    def outcome(model, x):
        y = model(x.requires_grad_())
        return [
            each.float() for each in (y, *torch.autograd.grad(y, [x, *model.parameters()], pull))
        ]

    with fused_batch_norms(fused):
        found = outcome(fused, x.clone())
    torch.testing.assert_close(found, outcome(exact, x.float()), rtol=2**-8, atol=1e-3)
    torch.testing.assert_close(fused.state_dict(), exact.state_dict())
    assert not any("forward" in vars(layer) for layer in fused)


@pytest.mark.parametrize("able", [False, True])
def test_bfloat16_is_used_only_where_the_processor_has_it(able, monkeypatch):
    monkeypatch.setattr(steps, "computes_in_bfloat16", lambda device: able)
    recipe, seen = Recipe(precision="bfloat16", limit=32), []
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
    model.register_forward_hook(lambda module, args, output: seen.append(output.dtype))
    stepper = Stepper(model, Images(load_dataset("mnist"), recipe, CPU), recipe, 0, ours=False)
    assert stepper.epoch(1)["bfloat16"] is able
    assert seen == [torch.bfloat16 if able else torch.float32]
    assert model[1].weight.dtype == torch.float32


def test_only_the_last_epoch_sees_every_test_image():
    def losses(**own):
        recipe = Recipe(epochs=2, **own)
        job = training_job("job", Training(data="mnist", architecture="mlp2-100", recipe=recipe))
        rows = run_task(Task(job, [], None, "cpu", 1, 1e9), load_dataset("mnist")).rows
        return np.array([row["test_loss"] for row in rows])

    assert (losses(interim_test=7) == losses()).tolist() == [False, False, True]


def test_the_papers_densenet_decays_only_its_stem_and_transitions():
    job = next(job for job in densenet.jobs("paper", 0) if "dropout" in job.name)
    training = Training(**job.settings)
    model = ARCHITECTURES[training.architecture](**training.arguments)
    images = Images(load_dataset("cifar-10"), training.recipe, CPU)
    decayed, spared = Stepper(model, images, training.recipe, 0, ours=True).optimizer.param_groups
    assert (decayed["weight_decay"], spared["weight_decay"]) == (2e-4, 0)
    shapes = [tuple(weight.shape) for weight in decayed["params"]]
    assert shapes == [(16, 3, 3, 3), (160, 160, 1, 1), (304, 304, 1, 1)]
    assert {m.eps for m in model.modules() if isinstance(m, nn.BatchNorm2d)} == {1.1e-5}
    with pytest.raises(EocError, match="'stem' in decayed matches no weight"):
        Stepper(model, images, Recipe(weight_decay=0.1, decayed=["stem"]), 0, ours=True)


def test_earlier_folders_keep_their_settings_and_their_densenet():
    assert not {"decayed", "precision", "interim_test"} & set(Recipe().model_dump())
    modules = ARCHITECTURES["densenet16"]().modules()
    assert {m.eps for m in modules if isinstance(m, nn.BatchNorm2d)} == {1e-3}


def test_warps_shift_by_pixels_and_mirror():
    images = Images(load_dataset("mnist"), Recipe(), CPU)
    dot = torch.zeros(500, 1, 28, 28, dtype=torch.uint8)
    dot[:, :, 14, 7] = 255
    warps = draw_warps(Recipe(shift=3, flip=True), 500, 28, np.random.default_rng(0))
    moved = images.inputs(dot, warps)[:, 0]
    down, right = ((moved.sum(axis) * torch.arange(28)).sum(1) for axis in (2, 1))
    assert 2.9 < (down - 14).abs().max() <= 3.001
    assert 0.4 < (right > 14).float().mean() < 0.6
    assert torch.minimum((right - 7).abs(), (right - 20).abs()).max() <= 3.001


def test_validation_images_are_kept_from_training_and_from_its_statistics():
    data = load_dataset("cifar-10")
    images = Images(data, Recipe(validation=30, pixels="standardised"), CPU)
    parts = [images.train.images, images.held_out["validation"].images]
    assert [len(part) for part in parts] == [70, 30]
    assert np.array_equal(torch.cat(parts), data.train_images)
    deviation, mean = torch.std_mean(images.inputs(parts[0]), dim=(0, 2, 3))
    torch.testing.assert_close(
        (deviation, mean), (torch.ones(3), torch.zeros(3)), rtol=0, atol=1e-4
    )


@given(st.floats(0, 1), st.floats(0, 1))
def test_the_rate_is_positive_and_never_above_the_recipes(warmup, cooldown):
    recipe = Recipe(warmup=warmup, cooldown=cooldown)
    values = rates(recipe, (np.arange(100) + 0.5) / 100)
    assert 0 < values.min() <= values.max() <= recipe.learning_rate
