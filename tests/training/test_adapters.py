import importlib
import math
import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import eoc
from eoc.training import TrainingWarning, find_operators
from tests.training.models import Line, Logistic, noisy_classifier, same_weights

# The frameworks' own advice and deprecations are not under test.
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.filterwarnings("error::eoc.training.TrainingWarning"),
]


def scalars(folder):
    """What TensorBoard reads from a folder: tag -> step -> value."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(next(folder.rglob("events.*")).parent)).Reload()
    return {tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize(
    ("adapter", "needs", "extra"),
    [
        ("lightning", "lightning.pytorch", "lightning"),
        ("huggingface", "transformers.trainer_callback", "transformers"),
        ("tensorboard", "torch.utils.tensorboard", "tensorboard"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, adapter, needs, extra):
    monkeypatch.delitem(sys.modules, f"eoc.training.{adapter}", raising=False)
    monkeypatch.setitem(sys.modules, needs, None)
    with pytest.raises(eoc.EocError, match=rf"eoc\[{extra}\]"):
        importlib.import_module(f"eoc.training.{adapter}")


def test_tensorboard(tmp_path):
    from eoc.training.tensorboard import TensorBoard

    line, logistic, x = Line(2.0), Logistic(2.8), torch.rand(4, 4)
    monitor, board = eoc.Monitor(line, x, logistic), TensorBoard(tmp_path)
    control = eoc.EdgeControl(torch.optim.AdamW(line.parameters()), line, x)
    control.step()
    monitor.measure(5, loss=0.25)
    board.write(monitor, control)
    logistic.error = RuntimeError("broken")
    with pytest.warns(TrainingWarning):
        monitor.measure(6)
    board.write(monitor, control)
    board.close()
    read = scalars(tmp_path)
    assert read["eoc/stability/lyapunov"] == {5: pytest.approx(math.log(0.8), abs=0.01)}
    assert (read["eoc/loss"], read["eoc/failed"]) == ({5: 0.25}, {5: 0, 6: 1})
    assert read["eoc/control/weight_decay"] == {1: pytest.approx(control.weight_decay)}
    assert next(tmp_path.glob("events.*")).read_bytes().count(b"broken") == 1


def fit(folder, epochs, dropout=0.2, resume=None, **options):
    import lightning

    from eoc.training.lightning import EdgeCallback

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = noisy_classifier()
            self.net[3].p = dropout

        def forward(self, x):
            return self.net(x)

        def training_step(self, x):
            return nn.functional.cross_entropy(self(x), x[:, :3].argmax(1))

        def validation_step(self, x):
            self.log("val_loss", self.training_step(x))
            if options:
                self.in_inference_mode = eoc.Monitor(self, x, self.net[:5]).measure()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    model, x = Classifier(), torch.randn(64, 24)
    monitor = eoc.Monitor(model, x, model.net[:5])
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        accumulate_grad_batches=2,
        callbacks=[EdgeCallback(monitor, **options)] if options else [],
        logger=lightning.pytorch.loggers.TensorBoardLogger(folder),
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(model, DataLoader(x, 16), DataLoader(x, 64), ckpt_path=resume)
    return model, monitor, trainer


def test_lightning_logs_and_changes_nothing(tmp_path):
    model, monitor, trainer = fit(tmp_path / "on", 2, every=None)
    assert same_weights(model, fit(tmp_path / "off", 2)[0])
    assert [row["step"] for row in monitor.history] == [2, 4]
    assert monitor.history[-1]["val_loss"] == trainer.callback_metrics["val_loss"]
    exponents = {row["step"]: row["stability/lyapunov"] for row in monitor.history}
    read = scalars(tmp_path / "on")
    logged = dict(zip(read["val_loss"], exponents.values(), strict=True))
    assert read["eoc/stability/lyapunov"] == pytest.approx(logged)
    assert model.in_inference_mode["stability/lyapunov"] == exponents[4]


def test_lightning_steers_and_resumes(tmp_path):
    options = {"dropout": 0.0, "every": 3, "control": {"every": 2}}
    whole, _, trainer = fit(tmp_path, 3, **options)
    checkpoint = fit(tmp_path, 2, **options)[2].checkpoint_callback.best_model_path
    assert torch.load(checkpoint, weights_only=True)["global_step"] == 4
    resumed, resumed_monitor, _ = fit(tmp_path, 3, resume=checkpoint, **options)
    assert same_weights(whole, resumed)
    control = trainer.callbacks[0].control
    assert [row["step"] for row in control.history] == [1, 2, 4, 6]
    assert trainer.optimizers[0].param_groups[0]["weight_decay"] == control.weight_decay > 0.05
    assert [row["step"] for row in resumed_monitor.history] == [3, 6]


def train_gpt(folder, steps, resume=None, chaotic=False, **options):
    import transformers

    from eoc.training.huggingface import EdgeCallback

    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=20, n_positions=6, n_embd=16, n_layer=2, n_head=2, initializer_range=1.0
    )
    model, ids = transformers.GPT2LMHeadModel(config), torch.randint(20, (8, 6))
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=4,
        lr_scheduler_type="constant",
        learning_rate=1e-3,
        weight_decay=0.01,
        logging_steps=1,
        save_steps=2,
        report_to="tensorboard",
        use_cpu=True,
        disable_tqdm=True,
    )
    rows = [{"input_ids": row, "labels": row} for row in ids]
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    inputs = {"input_ids": ids[:2], "labels": ids[:2]}
    if not chaotic:
        stretch = find_operators(model, inputs)[0]
        monitor = eoc.Monitor(model, inputs, stretch, stability={"steps": 16, "burn_in": 0})
    else:
        logistic = Logistic(2.8)
        monitor = eoc.Monitor(model, inputs, logistic.forward, states=torch.rand(4, 5))
        monitor.measure(0)
        logistic.r = 3.9
    if options:
        trainer.add_callback(EdgeCallback(trainer, monitor, **options))
    trainer.train(resume)
    return model, monitor, trainer


def test_the_trainers_reporters_get_the_readings_and_still_get_the_loss(tmp_path):
    model, monitor, _ = train_gpt(tmp_path / "on", 2, every=1)
    assert same_weights(model, train_gpt(tmp_path / "off", 2)[0])
    read = scalars(tmp_path / "on")
    exponents = {row["step"]: row["stability/lyapunov"] for row in monitor.history}
    assert read["train/eoc/stability/lyapunov"] == pytest.approx(exponents)
    assert list(read["train/loss"]) == list(exponents) == [1, 2]
    assert {row["step"]: row["loss"] for row in monitor.history} == pytest.approx(
        read["train/loss"]
    )
    assert monitor.stability.derivatives == "exact derivatives"
    # A block takes a mask and a cache beside its state.
    assert eoc.Monitor(model, torch.randint(20, (2, 6)), "transformer.h.1").measure()["failed"] == 0


def test_the_trainer_is_steered_and_resumes(tmp_path):
    options = {"chaotic": True, "control": {"every": 3}}
    whole, monitor, trainer = train_gpt(tmp_path, 4, **options)
    resumed, resumed_monitor, _ = train_gpt(tmp_path, 4, str(tmp_path / "checkpoint-2"), **options)
    assert same_weights(whole, resumed)
    assert [row["step"] for row in monitor.history] == [0, 2, 4]
    assert resumed_monitor.history == monitor.history
    steered, exempt = (group["weight_decay"] for group in trainer.optimizer.param_groups)
    assert (steered > 0.02, exempt) == (True, 0)


def test_the_trainer_stops_at_the_crossing(tmp_path):
    _, monitor, trainer = train_gpt(tmp_path, 6, chaotic=True, stop=True)
    assert trainer.state.global_step == monitor.crossed_at == 2


@pytest.mark.parametrize(
    ("with_operator", "options", "message"),
    [
        (False, {"stop": True}, "need an operator"),
        (True, {"stop": True, "control": True}, "Choose control or stop"),
        (True, {"control": 0.1}, "control must be True"),
    ],
)
def test_bad_callback_arguments(mlp, x, with_operator, options, message):
    from eoc.training.lightning import EdgeCallback

    with pytest.raises(eoc.EocError, match=message):
        EdgeCallback(eoc.Monitor(mlp, x, mlp[:4] if with_operator else None), **options)
