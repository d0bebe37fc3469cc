"""Hand a result over: to the terminal or as JSON, and as a page."""

import os
from collections.abc import Iterable
from pathlib import Path

from eoc.cli.output import remark, show_json
from eoc.core.errors import EocError
from eoc.core.files import Destination
lazy from eoc.cli.loading.files import split_key
lazy from eoc.cli.terminal import print_section
lazy from eoc.core.result import Result
lazy from eoc.report import Section, describe, to_html


def deliver(
    result: Result,
    title: str,
    as_json: bool,
    page: Destination | None,
    section: Section | None = None,
) -> None:
    """Print `result`, and write its page if asked. `section` replaces its usual description."""
    if as_json:
        show_json(result)
    else:
        print_section(section or describe(result))
    if page is not None:
        page.write(to_html(section or result, title=title).encode())
        remark(f"Wrote {page.path}")


def plan_page(html: Path | None, overwrite: bool, read: Iterable[str | None]) -> Destination | None:
    """Where `--html` goes, if it was given."""
    return None if html is None else plan_output("--html", html, "page", overwrite, read)


def plan_output(
    option: str, path: Path, kind: str, overwrite: bool, read: Iterable[str | None] = ()
) -> Destination:
    """Check an output before the work. Not even `overwrite` replaces a file that is `read`."""
    named = [split_key(spec)[0] for spec in read if spec]
    sources = [file for one in named for file in (one, *one.glob("*")) if os.path.isfile(file)]
    if path.exists() and any(map(path.samefile, sources)):
        raise EocError(f"{option} {path} would overwrite an input. Choose another name.")
    destination = Destination.of_kind(path, kind, overwrite)
    destination.check()
    return destination
