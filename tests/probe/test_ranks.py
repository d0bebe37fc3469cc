"""FSDP2 and DDP, on two real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path


def test_both_ranks_get_one_diagnosis_and_one_start_and_train_on(tmp_path):
    command = [sys.executable, "-m", "tests.probe.sharded"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    root = Path(__file__).parents[2]
    with (tmp_path / "log").open("a") as log:
        ranks = [
            subprocess.Popen(
                [*command, str(rank), tmp_path], cwd=root, env=environment, stdout=log, stderr=log
            )
            for rank in range(2)
        ]
    try:
        codes = [rank.wait(timeout=300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert codes == [0, 0], (tmp_path / "log").read_text()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second
    verdicts = {name: first[name]["verdict"] for name in ("mlp", "transformer", "mixed", "ddp")}
    assert verdicts == {
        "mlp": "ordered",
        "transformer": "healthy",
        "mixed": "ordered",
        "ddp": "exploding",
    }
