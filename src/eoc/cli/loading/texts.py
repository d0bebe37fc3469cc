"""What each `--text` stands for: itself, or the lines of the file that it names."""

import os
import re
from pathlib import Path

from eoc.cli.output import remark
from eoc.core.errors import EocError


def read_texts(given: list[str]) -> list[str]:
    """One sample for each text, and for each line of a file that is not blank."""
    texts = []
    for text in given:
        path = os.path.expanduser(text)
        if os.path.exists(path) and not os.path.isdir(path):
            texts += _lines(Path(path))
        elif re.fullmatch(r"\S+\.txt", text, re.IGNORECASE):
            raise EocError(f"There is no file {text}. The current folder is {Path.cwd()}.")
        else:
            texts.append(text)
    return texts


def _lines(path: Path) -> list[str]:
    try:
        content = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EocError(f"--text {path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in content:
        raise EocError(f"--text {path} holds zero bytes, as UTF-16 does. Save it as UTF-8 text.")
    lines = [line.strip() for line in content.split("\n") if line.strip()]
    if not lines:
        raise EocError(f"--text {path} is an empty file. Put one text on each line.")
    remark(f"Reading each line of the file {path} as a text: {len(lines):,} in all.")
    return lines
