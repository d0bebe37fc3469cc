"""Tasks on a Dask cluster. Data and checkpoints travel with the tasks; workers write nothing."""

import pickle
import sys
import uuid
import warnings
from collections.abc import Mapping
from concurrent.futures import CancelledError
from typing import Any

from eoc.core.errors import EocError
from eoc.experiments.data import DataSet
from eoc.experiments.runs.executors import Executor
from eoc.experiments.runs.tasks import Outcome, Task, work_pickled

_CONNECT_SECONDS = 15


class Cluster(Executor):
    """The scheduler keeps each task's arguments, so it reruns a lost worker's task by itself."""

    def __init__(self, data: Mapping[str, DataSet], address: str) -> None:
        super().__init__(data)
        try:
            from distributed import Client
        except ImportError as error:
            raise EocError(
                "--scheduler needs Dask. Install the extra: pip install 'eoc[cluster]'."
            ) from error
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise EocError(
                f"No Dask scheduler answers at {address} ({error}). Start one with `dask "
                "scheduler`, and pass the address that it prints."
            ) from error
        self._address = address
        self._sent: dict[str | None, Any] = {}
        self._running: dict[str, Any] = {}
        if not self._threads():
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)

    def capacity(self) -> int:
        # One more than there are threads, so that a cluster that scales on demand sees demand.
        return self._threads() + 1

    def start(self, task: Task) -> None:
        name, rows, data = task.job.name, task.rows, self.data_for(task)
        key = data.name if data else None
        if key not in self._sent:
            self._sent[key] = self._submit("data", bytes, pickle.dumps(data))
        future = self._submit(name, work_pickled, pickle.dumps(task), self._sent[key])
        self._running[name] = future

        def collect() -> tuple[str, Outcome]:
            try:
                return name, self._running.pop(name).result()
            except CancelledError as error:
                raise self._lost() from error
            except Exception as error:
                if self._client.status != "running":
                    raise self._lost() from error
                text = " ".join(f"{type(error).__name__}: {error}".split())
                remedy = "Check the workers' logs, their memory, and that they have this eoc."
                return name, Outcome(rows, error=f"The cluster could not run it. {text} {remedy}")

        future.add_done_callback(lambda _: self.ended.put(collect))

    def close(self) -> None:
        self._client.close()

    def _submit(self, name: str, function: Any, *arguments: Any) -> Any:
        with warnings.catch_warnings():
            # Dask advises scattering large arguments, but scattered data die with their worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            try:
                return self._client.submit(function, *arguments, key=f"{name}-{uuid.uuid4().hex}")
            except Exception as error:
                raise self._lost() from error

    def _threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise self._lost() from error

    def _lost(self) -> EocError:
        return EocError(
            f"Lost the Dask scheduler at {self._address}. What was written is kept. Start it "
            "again, and the same command will resume."
        )
