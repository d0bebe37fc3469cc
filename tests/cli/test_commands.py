import importlib.util
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import eoc as library
from eoc.cli import COMMANDS
from eoc.core.factories import load_factory


def test_help_loads_nothing_heavy():
    code = (
        "import sys\nfrom eoc.cli import main\ntry: main(['--help'])\n"
        "finally: print({'torch', 'numpy', 'pandas', 'matplotlib', 'rich'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")
    assert all(f"  {command} " in done.stdout for command in COMMANDS)


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere torch has another OpenMP.")
@pytest.mark.parametrize(
    ("own", "spins"),
    [({}, 300), ({"GOMP_SPINCOUNT": "77"}, 77), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
def test_threads_spin_briefly_unless_the_user_chose(own, spins):
    settings = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    line = [sys.executable, "-m", "eoc", "critical", "torch:tanh"]
    shown = settings | own | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run(line, env=shown, capture_output=True, text=True, check=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr


def test_a_command_that_loaded_triton_exits_in_silence(tmp_path):
    if importlib.util.find_spec("triton") is None:
        pytest.skip("Torch brings Triton only on Linux.")
    (tmp_path / "act.py").write_text("import triton\ndef double(x):\n  return 2 * x")
    line = [sys.executable, "-m", "eoc", "critical", "act.py:double", "--json"]
    assert subprocess.run(line, cwd=tmp_path, capture_output=True, check=True).stderr == b""


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(eoc, command):
    outcome = eoc(f"{command} --help")
    assert (outcome.status, "--json" in outcome.out) == (0, True)


def test_diagnose_gives_what_the_library_gives(eoc):
    x = torch.randn(32, 8)
    np.save("x.npy", x)
    torch.manual_seed(3)
    expected = library.diagnose(load_factory("m.py:deep")(), x, seed=3).to_dict()
    assert eoc("diagnose m.py:deep --inputs x.npy --seed 3 --json").json == expected


def test_the_seed_fixes_weights_and_inputs(eoc):
    a, b, c = (eoc(f"diagnose m.py:mlp --shape 8,8 --json --seed {s}").json for s in (1, 1, 2))
    assert a == b != c


def test_check_sets_the_status_and_still_reports(eoc, folder):
    assert eoc("diagnose m.py:mlp --shape 32,8 --check").status == 0
    assert eoc("diagnose m.py:deep --shape 32,8").status == 0
    outcome = eoc("diagnose m.py:deep --shape 32,8 --check --html out.html")
    assert (outcome.status, outcome.out[:8]) == (1, "Ordered:")
    assert "`eoc init`" in outcome.out
    assert "\x1b" not in outcome.out
    assert "Ordered:" in (folder / "out.html").read_text()


def test_json_is_alone_on_standard_output(eoc, folder):
    noisy = "import os, m\nprint('one')\ndef make():\n  os.write(1, b'two')\n  return m.mlp()"
    (folder / "noisy.py").write_text(noisy)
    outcome = eoc("diagnose noisy.py:make --shape 8,8 --json")
    assert outcome.json["verdict"] == "healthy"
    assert outcome.err == "one\ntwo"


def test_init_writes_weights_that_load_and_are_healthy(eoc, folder):
    for _ in range(2):  # Its own earlier output may be replaced.
        assert eoc("init m.py:deep --shape 64,8 --out w.safetensors").status == 0
    load_factory("m.py:deep")().load_state_dict(load_file("w.safetensors"))
    assert eoc("diagnose m.py:deep --weights w.safetensors --shape 64,8 --check").status == 0
    assert os.stat("w.safetensors").st_mode == os.stat("m.py").st_mode


def test_init_writes_tied_weights_under_both_names(eoc):
    assert eoc("init m.py:Tokens --shape 16,5 --out w.safetensors --json").json["changed"]
    saved = load_file("w.safetensors")
    assert saved["embed.weight"].equal(saved["head.weight"])


@pytest.mark.parametrize("module", ["eoc.cli.loading.weights.save_file", "os.fsync"])
def test_ctrl_c_leaves_no_partial_file(eoc, folder, monkeypatch, module):
    def interrupt(*_):
        raise KeyboardInterrupt

    (folder / "w.safetensors").write_text("earlier")
    monkeypatch.setattr(module, interrupt)
    outcome = eoc("init m.py:mlp --shape 8,8 --out w.safetensors --overwrite")
    assert (outcome.status, outcome.err) == (130, "Interrupted.\n")
    assert sorted(os.listdir()) == ["m.py", "w.safetensors"]
    assert (folder / "w.safetensors").read_text() == "earlier"


def test_a_fault_of_ours_is_not_read_as_a_finding(eoc, monkeypatch):
    monkeypatch.setattr("eoc.diagnose", lambda *_, **__: 1 / 0)
    assert eoc("diagnose m.py:mlp --shape 8,8 --check").status == 3


def test_stability_of_a_plain_function(eoc):
    np.save("x.npy", [0.3, 0.6])
    found = eoc("stability m.py:logistic --inputs x.npy --json").json
    assert (found["phase"], found["period"]) == ("periodic", 2)
    assert found["lyapunov"]["value"] == pytest.approx(math.log(0.16) / 2, abs=0.02)
    assert eoc("stability m.py:logistic --inputs x.npy").out.startswith("Periodic:")


def test_a_drive_of_token_ids_stays_one(eoc):
    np.save("ids.npy", np.arange(400).reshape(100, 4) % 9)
    cell = "m.py:Reader --arg num_embeddings=9 --arg embedding_dim=6 --shape 4,6"
    found = eoc(f"stability {cell} --drive ids.npy --json").json
    assert found["lyapunov"]["value"] == pytest.approx(math.log(0.5))


def test_stability_of_a_driven_cell_and_of_a_submodule(eoc):
    np.save("u.npy", np.random.default_rng(0).normal(size=(200, 4, 3)))
    cell = "torch.nn:LSTMCell --arg input_size=3 --arg hidden_size=6 --shape 4,6 --shape 4,6"
    assert eoc(f"stability {cell} --drive u.npy --json").json["phase"] == "synchronised"
    torch.manual_seed(0)
    radius = torch.linalg.eigvals(load_factory("m.py:mlp")()[2].weight).abs().max().item()
    found = eoc("stability m.py:mlp --shape 4,8 --operator 2 --json").json
    assert found["lyapunov"]["value"] == pytest.approx(math.log(radius), abs=0.03)


def test_plane_keeps_labels_with_their_rows(eoc):
    x = np.random.default_rng(0).normal(size=(900, 8))
    np.savez("d.npz", x=x, y=x[:, 0] > 0)
    line = "plane m.py:mlp --inputs d.npz:x --labels d.npz:y --samples 400 --layer 0 --layer 1"
    found = eoc(f"{line} --json").json
    assert (found["samples"], len(found["layers"])) == (400, 2)
    assert found["layers"][0]["label"] > 0.7
    assert "of the 1.00 in the label" in eoc(line).out


def test_a_data_set_is_flattened_for_a_model_that_needs_it(eoc):
    line = "torch.nn:Linear --arg in_features=64 --arg out_features=4 --dataset digits"
    assert eoc(f"diagnose {line} --json").json["samples"] == 64


def test_random_inputs_are_ids_only_where_they_reach_an_embedding(eoc):
    found = eoc("diagnose m.py:Tokens --shape 16,5 --shape 16,1,8 --json").json
    assert found["layers"][0]["cosine"] < 0.5


def test_critical(eoc, folder):
    assert eoc("critical relu --json").json["weight_var"] == pytest.approx(2)
    assert "standard deviation 1.41421 / sqrt(fan_in)" in eoc("critical torch.nn:ReLU").out
    (folder / "act.py").write_text("def double(x):\n  return 2 * x")
    assert eoc("critical act.py:double --json").json["weight_var"] == pytest.approx(0.25)


def test_mi(eoc):
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    np.savez("d.npz", x=x, y=x + noise, sign=np.where(x > 0, "up", "down"))
    found = eoc("mi d.npz:x d.npz:y --estimator KSG --set k=5 --json").json
    assert (found["value"], found["method"]) == (pytest.approx(0.5, abs=0.06), "KSG(k=5)")
    assert float(eoc("mi d.npz:x d.npz:sign").out.split()[0]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("diagnose m.py:mlp", "--shape"),
        ("diagnose m.py:mlp --shape 4,8 --dataset digits", "only one"),
        ("diagnose m.py:mlp --shape 4,9", "(4, 9)"),
        ("diagnose m.py:mlp --shape 4,-8", "above zero"),
        ("diagnose m.py:mlp --shape 99999,99999", "smaller batch"),
        ("diagnose m.py:mlp --shape 4,8 --device tpu", "Use cpu"),
        ("diagnose m.py:mlp --shape 4,8 --html gone/a.html", "no folder"),
        ("diagnose m.py:mlp --shape 4,8 --html m.py", "overwrite an input"),
        ("diagnose m.py:mlp --shape 4,8 --arg dept=3", "dept"),
        ("diagnose m.py:mlp --dataset mnits", "Did you mean 'mnist'"),
        ("diagnose torch.nn:CosineSimilarity --shape 4,8", "(x1, x2). Repeat --shape"),
        ("diagnose m.py:mlp --text hello", "--tokenizer"),
        ("diagnose m.py:logistic --shape 4,8", "--arg x=VALUE"),
        ("diagnose os:getcwd --shape 4,8", "returned str"),
        ("diagnose model.pt --shape 4,8", "--weights model.pt"),
        ("diagnose some/name --shape 4,8", "hf:some/name"),
        ("init m.py:mlp --shape 4,8 --out w.pt", "w.safetensors"),
        ("init m.py:mlp --shape 4,8 --out w --html w", "same file"),
        ("stability m.py:mlp --shape 4,8", "shape"),
        ("critical tahn", "'tanh'"),
        ("mi gone.npy gone.npy", "no file gone.npy"),
        ("mi a b --estimator kde --set noise=1", "Did you mean 'noise_var'"),
        ("report .", "not a run folder"),
        ("demo --out demo.xyz", ".png"),
    ],
)
def test_bad_input_gets_one_plain_message(eoc, line, words):
    assert eoc(line).refused(words)


@pytest.mark.gpu
@pytest.mark.parametrize("command", ["diagnose", "init --out w.safetensors", "plane"])
def test_on_a_gpu(eoc, command):
    assert eoc(f"{command} m.py:Tokens --shape 64,5 --device cuda --json").json
