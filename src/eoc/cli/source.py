"""The options that name a model and its inputs, declared once for every command that takes them."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from eoc.cli.options import Data, Device, Seed
from eoc.core.errors import EocError


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


@dataclasses.dataclass(frozen=True)
class Source:
    """Where a command's model and inputs come from."""

    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="FILE.py:FACTORY, PACKAGE.MODULE:FACTORY or hf:NAME."),
    ]
    arguments: Annotated[
        list[str] | None, _option("--arg", "NAME=VALUE", "An argument for the factory. Repeatable.")
    ] = None
    weights: Annotated[
        str | None,
        _option("--weights", "FILE[:KEY]", "A checkpoint, or a folder from save_pretrained."),
    ] = None
    untrained: Annotated[
        bool, typer.Option("--untrained", help="Build an hf: model with fresh weights.")
    ] = False
    inputs: Annotated[
        list[str] | None,
        _option("--inputs", "FILE[:KEY]", ".npy, .npz, .safetensors or .pt. One per argument."),
    ] = None
    text: Annotated[
        list[str] | None,
        _option("--text", "TEXT", "A text, or a file with one on each line. Repeatable."),
    ] = None
    tokenizer: Annotated[
        str | None, _option("--tokenizer", "NAME", "For --text, if not the model's own.")
    ] = None
    dataset: Annotated[
        str | None, _option("--dataset", "NAME", "digits, mnist, fashion-mnist or cifar-10.")
    ] = None
    data: Data = None
    shape: Annotated[
        list[str] | None,
        _option("--shape", "N,...", "Random inputs, batch size first. One per argument."),
    ] = None
    samples: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many rows of the inputs to use."),
    ] = None
    device: Device = "cpu"
    seed: Seed = 0

    def require_one_input(self) -> None:
        """Check that the inputs come from exactly one place."""
        given = [f"--{n}" for n in ("inputs", "text", "dataset", "shape") if getattr(self, n)]
        if len(given) > 1:
            raise EocError(f"{' and '.join(given)} each give the inputs. Pass only one of them.")
        if not given:
            raise EocError(
                "The model needs inputs. Pass --inputs FILE, --text TEXT, --dataset NAME, "
                "or --shape 64,3,32,32 for random ones."
            )

    @property
    def title(self) -> str:
        """A heading for the page."""
        settings = f" ({', '.join(self.arguments)})" if self.arguments else ""
        weights = f" with {Path(self.weights).name}" if self.weights else ""
        shapes = self.shape and f"random inputs of shape {' and '.join(self.shape)}"
        files = self.inputs and " and ".join(Path(spec).name for spec in self.inputs)
        inputs = shapes or files or self.dataset or "text"
        return f"{self.model}{settings}{', untrained' * self.untrained}{weights}, on {inputs}"

    def files(self) -> list[str]:
        """The files and folders that are read, each perhaps followed by `:KEY`."""
        named = [self.model, *filter(None, [self.weights]), *(self.inputs or ())]
        named += filter(os.path.isfile, self.text or ())
        if self.model.startswith("hf:"):
            named.append(self.model.removeprefix("hf:"))
        return named


def taking_source(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `Source` in the place of a command's first parameter."""
    shared = list(inspect.signature(Source).parameters.values())
    own = list(inspect.signature(command).parameters.values())[1:]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*shared, *own)]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        source = Source(**{parameter.name: arguments.pop(parameter.name) for parameter in shared})
        source.require_one_input()
        command(source, **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
