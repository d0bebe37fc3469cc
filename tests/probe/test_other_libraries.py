"""Models that use other libraries, or the less usual parts of torch, through public calls only."""

import copy
import subprocess
import sys
from typing import TYPE_CHECKING

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import eoc
from tests.models import Wrapped, mlp, untouched

if TYPE_CHECKING:
    from nowhere import Features


class Annotated(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp(nn.Tanh, 30, 8)

    def forward(self, x: Features, shift: Features) -> Features:
        return self.body(x + shift)


def test_annotations_that_only_a_type_checker_can_read():
    model, inputs = Annotated(), (torch.randn(64, 8), torch.randn(64, 8))
    assert eoc.diagnose(model, inputs).verdict == "ordered"
    assert eoc.init_(model, inputs).diagnosis.verdict == "healthy"
    assert len(eoc.information_plane(model, inputs, layers="body.1").layers) == 1


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bound):
        ctx.save_for_backward(x.abs() < bound)
        return x.clamp(-bound, bound)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0], None


class ClipWithContext(Clip):
    @staticmethod
    def forward(x, bound):
        return x.clamp(-bound, bound)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0].abs() < inputs[1])


class Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, as_view):
        return x.view_as(x) if as_view else x

    @staticmethod
    def backward(ctx, gradient):
        return gradient, None


clip, clip_with_context, identity = Clip.apply, ClipWithContext.apply, Identity.apply


def stack(activation):
    torch.manual_seed(0)
    model = mlp(lambda: Wrapped(lambda _, x: activation(x)), 30, 16)
    return model, torch.randn(32, 16)


@pytest.mark.parametrize(
    "activation",
    [
        pytest.param(lambda x: clip(x, 1.0), id="bound at import"),
        pytest.param(lambda x: Clip.apply(x, 1.0), id="bound in forward"),
        pytest.param(lambda x: clip_with_context(x, 1.0), id="with setup_context"),
        pytest.param(lambda x: identity(x, True).clamp(-1, 1), id="returning a view"),
        pytest.param(lambda x: identity(x, False).clamp(-1, 1), id="returning its input"),
    ],
)
def test_a_custom_function_is_like_the_builtin(activation):
    wanted = eoc.diagnose(*stack(nn.functional.hardtanh))
    model, x = stack(activation)
    with untouched(model):
        found = eoc.diagnose(model, x)
    assert found.verdict == wanted.verdict == "ordered"
    for column in ("gain", "gradient"):
        np.testing.assert_allclose(found.layers[column], wanted.layers[column], rtol=1e-3)
    assert eoc.init_(model, x).diagnosis.verdict == "healthy"


def test_cudnn_flags_inside_forward():
    def wiring(model, x):
        with torch.backends.cudnn.flags(enabled=False):
            return model.body(x)

    body, x = mlp(nn.Tanh, 30, 8), torch.randn(32, 8)
    model = Wrapped(wiring, body=body)
    with untouched(model):
        assert eoc.diagnose(model, x).verdict == "ordered"
    assert eoc.init_(model, x).diagnosis.verdict == "healthy"


# In a process of its own, since torch has no public way to put all of these back.
PRECISIONS = """
import torch, eoc
from torch import backends

NEW = ["", ".cuda.matmul", ".cudnn", ".cudnn.conv", ".cudnn.rnn", ".mkldnn", ".mkldnn.matmul"]
OLD = ["torch.get_float32_matmul_precision()", "backends.cudnn.allow_tf32"]
OLD.append("backends.cuda.matmul.allow_tf32")

def read(getter):
    try:
        return eval(getter)
    except RuntimeError:
        return "refused"

def settings():
    return {getter: read(getter) for getter in OLD + [f"backends{n}.fp32_precision" for n in NEW]}

for setter in (
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'none'",
    "backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cudnn.allow_tf32 = False",
    "backends.cudnn.conv.fp32_precision = 'tf32'",
    "backends.cuda.matmul.fp32_precision = 'ieee'",
):
    exec(setter)
    before = settings()
    eoc.diagnose(torch.nn.Linear(4, 4), torch.randn(8, 4))
    assert settings() == before, (setter, before, settings())
"""


def test_the_callers_tf32_settings_read_as_before():
    done = subprocess.run([sys.executable, "-c", PRECISIONS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore")  # The libraries' own advice is not under test.
def test_a_model_under_accelerates_autocast():
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    plain, x = mlp(nn.Tanh, 20, 32, weight_var=1.1), torch.randn(32, 32)
    try:
        model = Accelerator(mixed_precision="bf16", cpu=True).prepare(copy.deepcopy(plain))
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    output = model(x)
    found, wanted = eoc.diagnose(model, x), eoc.diagnose(plain, x)
    assert found.verdict == wanted.verdict == "healthy"
    assert found.gain.value == pytest.approx(wanted.gain.value, rel=0.05)
    # bfloat16 would round this contraction's orbits together.
    exponents = [eoc.stability(m, x, steps=20, burn_in=5).lyapunov.value for m in (model, plain)]
    assert exponents[0] == pytest.approx(exponents[1], abs=0.01)
    assert model(x).equal(output)
    assert not output.equal(plain(x))


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(4, 8, batch_first=True)

    def forward(self, x, lengths):
        return self.rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))[1][0]


@pytest.mark.gpu
def test_vectors_of_ids_go_to_the_models_device_and_lengths_stay():
    lookup = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 8)).cuda()
    assert eoc.diagnose(lookup, torch.arange(32)).verdict == "healthy"
    x, lengths = torch.randn(6, 5, 4), torch.tensor([5, 4, 3, 5, 2, 1])
    model = Packing().cuda()
    on_host, placed = (eoc.diagnose(model, (batch, lengths)) for batch in (x, x.cuda()))
    assert on_host.gain.value == pytest.approx(placed.gain.value)


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="It needs an Apple GPU.")
def test_no_float64_is_asked_of_mps():
    model, x = stack(lambda x: clip(x, 1.0))
    model.to("mps")
    assert eoc.diagnose(model, x).verdict == "ordered"
    assert eoc.init_(model, x).diagnosis.verdict == "healthy"
    assert eoc.stability(model[:2], x).phase == "fixed point"


def fit_two_networks(folder, batches, resume=None):
    """Two optimisers, one of which steps every other batch, and a callback for each network."""
    import lightning

    from eoc.training.lightning import EdgeCallback

    class Pair(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.nets = nn.ModuleList(mlp(nn.Tanh, depth, 4) for depth in (1, 2))

        def training_step(self, x, index):
            for net, optimizer in [*zip(self.nets, self.optimizers(), strict=True)][index % 2 :]:
                optimizer.zero_grad()
                self.manual_backward(loss := net(x).square().mean())
                optimizer.step()
            self.log("loss", loss)

        def configure_optimizers(self):
            return [torch.optim.SGD(net.parameters(), 0.1) for net in self.nets]

    model, x = Pair(), torch.randn(16, 4)
    monitors = [eoc.Monitor(net, x) for net in model.nets]
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=batches // 2,
        callbacks=[EdgeCallback(monitor, every=1) for monitor in monitors],
        logger=lightning.pytorch.loggers.CSVLogger(folder),
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, torch.utils.data.DataLoader(x, 8), ckpt_path=resume)
    return trainer, monitors


@pytest.mark.filterwarnings("ignore")
def test_two_lightning_callbacks_log_at_lightnings_step_and_resume(tmp_path):
    import pandas as pd

    begun, first_monitors = fit_two_networks(tmp_path, 2)
    checkpoint = begun.checkpoint_callback.best_model_path
    # Earlier versions saved under this key.
    assert "EdgeCallback" in torch.load(checkpoint, weights_only=True)["callbacks"]
    trainer, monitors = fit_two_networks(tmp_path, 4, checkpoint)
    for before, after in zip(first_monitors, monitors, strict=True):
        assert len(after.history) == 4
        assert after.history[:2] == before.history
    table = pd.read_csv(f"{trainer.logger.log_dir}/metrics.csv")
    for key in ("loss", "eoc/failed", "eoc2/failed"):
        assert table.step[table[key].notna()].tolist() == [2, 3]


@pytest.mark.filterwarnings("ignore")
def test_two_trainer_callbacks_keep_their_own_logs_and_states(tmp_path):
    import transformers

    from eoc.training.huggingface import EdgeCallback

    def train(resume=None):
        model = Wrapped(lambda m, x: {"loss": m.net(x).square().mean()}, net=mlp(nn.Tanh, 2, 4))
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=4, save_steps=2, use_cpu=True, remove_unused_columns=False
        )
        x = torch.randn(16, 4)
        trainer = transformers.Trainer(model, arguments, train_dataset=[{"x": row} for row in x])
        monitors = [eoc.Monitor(model.net, x) for _ in range(2)]
        for every, monitor in enumerate(monitors, 1):
            trainer.add_callback(EdgeCallback(trainer, monitor, every=every))
        trainer.train(resume)
        return trainer.state.log_history, monitors

    train()
    logs, monitors = train(str(tmp_path / "checkpoint-2"))
    for name, monitor, steps in zip(("eoc", "eoc2"), monitors, ([1, 2, 3, 4], [2, 4]), strict=True):
        assert [row["step"] for row in monitor.history] == steps
        assert [row["step"] for row in logs if f"{name}/failed" in row] == steps
