"""Where tasks run on this machine: in this process, or in several beside it."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

lazy from joblib import cpu_count

from eoc.experiments.data import DataSet
from eoc.experiments.runs.tasks import Outcome, Task, run_task

_BYTES_PER_WORKER = 2 * 2**30


class Executor:
    """Runs tasks one by one in this process. Subclasses run them elsewhere.

    Each task that ends puts a function on `ended`, which returns its job's name and its outcome.
    """

    def __init__(self, data: Mapping[str, DataSet]) -> None:
        self.data = data
        self.ended: SimpleQueue[Callable[[], tuple[str, Outcome]]] = SimpleQueue()

    def capacity(self) -> int:
        """How many tasks to have under way."""
        return 1

    def start(self, task: Task) -> None:
        outcome = run_task(task, self.data_for(task))
        self.ended.put(lambda: (task.job.name, outcome))

    def data_for(self, task: Task) -> DataSet | None:
        return self.data.get(task.job.settings.get("data", ""))

    def close(self) -> None:
        """Stop whatever still runs."""


class Processes(Executor):
    """Each worker is a pool of its own, so that one which crashes takes no other's job along."""

    def __init__(self, data: Mapping[str, DataSet], workers: int) -> None:
        super().__init__(data)
        self._workers = workers
        self._pools: list[ProcessPoolExecutor] = []
        self._idle: list[ProcessPoolExecutor] = []
        self._context = multiprocessing.get_context("spawn")
        # Workers exit when the writing end closes, which it also does if we are killed.
        self._lifeline, self._held_end = self._context.Pipe(duplex=False)

    def capacity(self) -> int:
        return self._workers

    def start(self, task: Task) -> None:
        pool = self._idle.pop() if self._idle else self._new_pool()
        try:
            future = pool.submit(run_task, task, self.data_for(task))
        except BrokenProcessPool:
            return self.start(task)
        name, rows = task.job.name, task.rows

        def collect(done: Future[Outcome]) -> tuple[str, Outcome]:
            try:
                outcome = done.result()
            except BrokenProcessPool:
                return name, Outcome(rows, error=_DIED)
            self._idle.append(pool)
            return name, outcome

        return future.add_done_callback(lambda done: self.ended.put(lambda: collect(done)))

    def close(self) -> None:
        self._held_end.close()
        for pool in self._pools:
            pool.shutdown(cancel_futures=True)
        self._lifeline.close()

    def _new_pool(self) -> ProcessPoolExecutor:
        self._pools.append(ProcessPoolExecutor(1, self._context, _serve, (self._lifeline,)))
        return self._pools[-1]


_DIED = (
    "Its process died, as when memory runs out. Pass fewer --workers. A script that calls eoc "
    'with workers must do so under `if __name__ == "__main__":`.'
)


def _serve(lifeline: Connection) -> None:
    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(0)

    # The terminal belongs to the parent's progress bar.
    sys.stderr.isatty = lambda: False  # type: ignore[method-assign]
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def default_workers(device: str, threads: int) -> int:
    """As many as the cores and the memory allow. Processes on one GPU would only take turns."""
    if device != "cpu":
        return 1
    workers = cpu_count() // threads
    with suppress(AttributeError, ValueError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        workers = min(workers, memory // _BYTES_PER_WORKER)
    return max(1, workers)
