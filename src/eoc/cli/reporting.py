"""Hand a result over: to the terminal or as JSON, and as a page."""

from collections.abc import Iterable
from pathlib import Path

from eoc.cli.output import remark, show_json
from eoc.core.errors import EocError
from eoc.core.files import writing
lazy from eoc.cli.loading.files import split_key
lazy from eoc.cli.terminal import print_section
lazy from eoc.core.result import Result
lazy from eoc.report import Section, describe, to_html


def deliver(
    result: Result, title: str, as_json: bool, html: Path | None, section: Section | None = None
) -> None:
    """Print `result`, and write its page if asked. `section` replaces its usual description."""
    if as_json:
        show_json(result)
    else:
        print_section(section or describe(result))
    if html is not None:
        page = to_html(section or result, title=title)
        with writing(html) as scratch:
            scratch.write_text(page, "utf-8")
        remark(f"Wrote {html}")


def protect(read: Iterable[str | None], **outputs: Path | None) -> None:
    """Refuse outputs that would replace a file that is read, by whatever name, or each other."""
    sources = [path for spec in read if spec and (path := split_key(spec)[0]).is_file()]
    given = {option: path for option, path in outputs.items() if path is not None}
    for option, path in given.items():
        if path.exists() and any(map(path.samefile, sources)):
            raise EocError(f"--{option} {path} would overwrite an input. Choose another name.")
    if len({path.resolve() for path in given.values()}) < len(given):
        raise EocError(f"--{' and --'.join(given)} name the same file. Give each its own.")
