"""What the benchmarks share: the data sets, a timer and a memory meter."""

import os
import statistics
import subprocess
import sys
import time

import eoc


def load(name, split):
    """Images (n, channels, height, width) in [0, 1] and labels, from the folder `EOC_DATA`.

    `name` is "mnist", "fashion-mnist" or "cifar-10"; `split` is "train" or "test".
    """
    if "EOC_DATA" not in os.environ:
        sys.exit("Set EOC_DATA to the folder of data sets; docs/experiments.md gives its layout.")
    return eoc.experiments.load_dataset(name).tensors(split)


def seconds(work, repeats=5):
    """The median wall time of `work()`. Call it once beforehand for a warm figure."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_megabytes(setup, work):
    """How far `work` raises resident memory above `setup`, both Python source, in a new process.

    Linux only: it resets and reads the kernel's high-water mark.
    """
    script = f"""
{setup}
def _kilobytes(key):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key))
with open("/proc/self/clear_refs", "w") as _file:
    _file.write("5")
_before = _kilobytes("VmRSS")
{work}
print((_kilobytes("VmHWM") - _before) / 1024)
"""
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    return float(done.stdout.split()[-1])
