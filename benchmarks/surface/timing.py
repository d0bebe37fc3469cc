"""Time one side of a race in a process of its own. Linux only, since memory comes from /proc."""

import ctypes
import gc
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import seconds
from benchmarks.surface.race import RACES

OURS = "eoc"

_WARM_SECONDS, _MOST_REPEATS = 0.3, 15


@dataclass(frozen=True)
class Timing:
    first: float
    warm: float
    megabytes: float
    numbers: np.ndarray | None


def describe(name, large):
    """A race's job, the names of its other sides, and its tolerance."""
    return apart(_describe, name, large)


def measure(name, large, side):
    return apart(_measure, name, large, side)


def apart(function, *args):
    """Call it in a fork of this process, which has loaded torch and NumPy but no peer."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_in_a_scratch_folder, function, *args).result()


def _in_a_scratch_folder(function, *args):
    torch.manual_seed(0)
    warnings.simplefilter("ignore")  # The peers have many.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
        os.chdir(folder)
        return function(*args)


def _describe(name, large):
    race = RACES[name](large)
    return race.job, list(race.others), race.tolerance


def _measure(name, large, side):
    race = RACES[name](large)
    work = race.ours if side == OURS else race.others[side]
    if isinstance(work, list):
        taken, megabytes = _run(work)
        return Timing(taken, taken, megabytes, None)
    start = time.perf_counter()
    numbers = work()
    first = time.perf_counter() - start
    taken, megabytes = watched(work)
    times = [taken]
    while sum(times) < _WARM_SECONDS and len(times) < _MOST_REPEATS:
        times.append(seconds(work, 1))
    numbers = None if race.tolerance is None else np.asarray(numbers, float).ravel()
    return Timing(first, statistics.median(times), megabytes, numbers)


def watched(work):
    """The seconds that `work()` takes, and the megabytes by which it raises resident memory."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = _kilobytes("VmRSS")
    return seconds(work, 1), (_kilobytes("VmHWM") - before) / 1024


def _kilobytes(key, process="self"):
    with open(f"/proc/{process}/status") as file:
        return next((int(line.split()[1]) for line in file if line.startswith(key)), 0)


def _run(command):
    """Seconds and peak megabytes. The kernel's own count would include this process's."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak = max(peak, _kilobytes("VmHWM", child.pid))
            time.sleep(0.01)
    if child.returncode:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, peak / 1024
