"""One task, a stretch of work on a job: a checkpoint comes in, and a later one goes out.

Both travel as bytes, so a worker needs no disk in common with the run folder.
"""

import json
import pickle
import platform
import random
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy import torch
lazy from safetensors.torch import load, save
lazy from threadpoolctl import threadpool_limits

from eoc import __version__
from eoc.core.errors import EocError
from eoc.experiments.data import DataSet
from eoc.experiments.runs.jobs import Job, Row, State, Supplies

# A large checkpoint earns a longer task, so that saving stays a small share of the time.
_SECONDS_PER_BYTE = 1e-7

# Thread counts and random states belong to the process, so its jobs take turns.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Task:
    """Go on with `job` from `rows` and `checkpoint`, up to the first row after `seconds`."""

    job: Job
    rows: list[Row]
    checkpoint: bytes | None
    device: str
    threads: int
    seconds: float


@dataclass(frozen=True)
class Outcome:
    """The rows and checkpoint that a task reached, if any, and the error that ended it, if any."""

    rows: list[Row]
    checkpoint: bytes | None = None
    environment: dict[str, Any] | None = None
    error: str | None = None


def run_task(task: Task, data: DataSet | None) -> Outcome:
    """Do the work. A job's failure is part of the outcome."""
    try:
        with _ONE_AT_A_TIME, _settled(task.threads):
            environment = _environment(task)
            state = _advance(task, data)
            return Outcome(state.rows, _pack(state), environment)
    except (Exception, SystemExit) as error:
        text = str(error) if isinstance(error, EocError) else f"{type(error).__name__}: {error}"
        return Outcome(task.rows, error=f"{' '.join(text.split())}\n\n{traceback.format_exc()}")


def work_pickled(task: bytes, data: bytes) -> Outcome:
    """`run_task` for a Dask worker. The scheduler in between handles only bytes."""
    return run_task(pickle.loads(task), pickle.loads(data))


def _advance(task: Task, data: DataSet | None) -> State:
    began = time.monotonic()
    start = State(task.rows, load(task.checkpoint) if task.checkpoint else {})
    job = task.job
    for state in job.work(job.settings, start, Supplies(task.device, data)):
        size = sum(tensor.nbytes for tensor in state.tensors.values())
        due = began + task.seconds + _SECONDS_PER_BYTE * size
        if len(state.rows) >= job.length or time.monotonic() >= due:
            return state
    raise EocError(f"The job ended before its {job.length} rows. Give it the right length.")


def _pack(state: State) -> bytes:
    # Copies, because safetensors refuses tied weights and channels-last strides.
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in state.tensors.items()
    }
    return save(tensors, {"rows": json.dumps(state.rows, allow_nan=False)})


@contextmanager
def _settled(threads: int) -> Iterator[None]:
    """Fix what changes the last digits, and afterwards put back the process's own settings."""
    cudnn: Any = torch.backends.cudnn
    flags, own_threads = (cudnn.deterministic, cudnn.benchmark), torch.get_num_threads()
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with threadpool_limits(threads), torch.random.fork_rng(gpus), torch.inference_mode(False):
            torch.set_num_threads(threads)
            cudnn.deterministic, cudnn.benchmark = True, False
            yield
    finally:
        torch.set_num_threads(own_threads)
        cudnn.deterministic, cudnn.benchmark = flags
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _environment(task: Task) -> dict[str, Any]:
    on_gpu = torch.device(task.device).type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise EocError("The worker has no CUDA device. Start it on a GPU, or pass --device cpu.")
    return {
        "eoc": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "numpy", "scipy", "numba")},
        "processor": _processor(),
        "device": torch.cuda.get_device_name(task.device) if on_gpu else task.device,
        "threads": task.threads,
    }


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
