"""What a command's failure prints, and the status that it exits with."""

import functools
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

import typer

from eoc.cli.output import remark, reserved_stdout
from eoc.core.errors import EocError

TROUBLE_FOUND = 1
BAD_INPUT = 2
OUR_FAULT = 3
INTERRUPTED = 130


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command plain errors, and under `as_json` a standard output that holds only JSON."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with reserved_stdout() if arguments.get("as_json") else nullcontext():
                command(**arguments)
        except typer.Exit, typer.BadParameter, BrokenPipeError:
            raise
        except KeyboardInterrupt:
            _stop("Interrupted.", INTERRUPTED)
        except EocError as error:
            _stop(f"Error: {error}", BAD_INPUT)
        except OSError as error:
            cause = f"{error.strerror}: {error.filename}." if error.filename else error
            _stop(f"Error: {cause}", BAD_INPUT)
        except Exception as error:
            if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
                _stop("Error: Out of memory. Use a smaller batch or another device.", BAD_INPUT)
            # Python's own status for this is 1, which would read as a finding of --check.
            remark(traceback.format_exc().rstrip())
            _stop("This is a fault in eoc. Please report it, with the lines above.", OUR_FAULT)

    return run


def _stop(message: str, status: int) -> NoReturn:
    remark(message)
    raise typer.Exit(status)
