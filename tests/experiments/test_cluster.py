import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from eoc import EocError
from eoc.experiments import Resources, sweep
from eoc.experiments.runs import cluster

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def dask(tmp_path):
    """Starts `dask` commands that know of no data folder, and ends them afterwards."""
    pytest.importorskip("distributed")
    started = []

    def start(*arguments, **variables):
        environment = os.environ | {"EOC_DATA": str(tmp_path / "nowhere")} | variables
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **quiet))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_a_sweep_outlives_a_worker_and_equals_a_local_one(
    dask, sweep_file, tmp_path, saving_every_row
):
    from distributed import Client

    entries = '["model.py:make", { name = "model.py:make", fail = true }]'
    sweep_file.write_text(sweep_file.read_text().replace('"model.py:make"', entries))
    about = tmp_path / "scheduler.json"
    dask("scheduler", "--port", 0, "--scheduler-file", about)
    worker = "worker", "--scheduler-file", about, "--nthreads", 1, "--no-nanny"
    # Dask chooses who trains first. That worker kills itself, with a task in hand.
    workers = [dask(*worker, DOOMED=str(tmp_path / "claimed")) for _ in range(2)]
    local = sweep(sweep_file, tmp_path / "local")
    deadline = time.monotonic() + 300
    while not (about.exists() and about.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.1)
    address = json.loads(about.read_text())["address"]
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=300)

    remote = sweep(sweep_file, tmp_path / "remote", Resources(scheduler=address))

    assert {process.poll() for process in workers} == {-signal.SIGKILL, None}
    assert (remote.results, remote.metrics) == (local.results, local.metrics)
    assert [job["status"] for job in remote.results["jobs"]] == ["finished"] * 2 + ["failed"] * 2
    weights = [tmp_path / run / "jobs/001/checkpoint.safetensors" for run in ("local", "remote")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_no_scheduler_is_a_plain_error(sweep_file, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(EocError, match="No Dask scheduler answers"):
            sweep(sweep_file, tmp_path / "run", Resources(scheduler=address))


def test_without_dask_the_extra_is_named(sweep_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(EocError, match=r"eoc\[cluster\]"):
        sweep(sweep_file, tmp_path / "run", Resources(scheduler="tcp://127.0.0.1:1"))
