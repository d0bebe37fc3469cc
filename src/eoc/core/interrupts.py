"""Keep Ctrl-C from cutting short the code that sets global state, or puts it back."""

import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_RETRY_SECONDS, _MOST_RETRIES = 0.001, 1000


@contextmanager
def tidy_interrupts() -> Iterator[None]:
    """Within it, Ctrl-C waits while any context is being entered or left, up to a second."""
    handler = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or not callable(handler) or isinstance(handler, _Patient):
        yield
        return
    patient = _Patient(handler)
    try:
        signal.signal(signal.SIGINT, patient)
        yield
    finally:
        patient.close()


class _Patient:
    """A signal handler that tries again a moment later."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler = handler
        self._timer: threading.Timer | None = None
        self._retries, self._closing = 0, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        names = [each.f_code.co_name for each, _ in traceback.walk_stack(frame)]
        # Python drops an exception that is raised while it closes a generator expression.
        delicate = "__enter__" in names or "__exit__" in names or "<genexpr>" in names
        if self._closing:
            self._retries += 1
        elif delicate and self._retries < _MOST_RETRIES:
            self._retries += 1
            self._timer = threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number])
            self._timer.start()
        else:
            self._retries = 0
            self._handler(number, frame)

    def close(self) -> None:
        """Give the handler back, and with it any signal that still waits."""
        self._closing = True
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()
        signal.signal(signal.SIGINT, self._handler)
        if self._retries:
            self._handler(signal.SIGINT, None)
