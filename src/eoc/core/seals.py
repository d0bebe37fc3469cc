"""A checksum inside a file, which shows that eoc wrote it and that nothing has changed it since.

A writer puts `blank(kind)` where its format has room for a comment, and `fill` completes it.
"""

import hashlib
import mmap
import struct
import zlib
from pathlib import Path

type Content = bytes | bytearray | mmap.mmap

_DIGITS = 32
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def blank(kind: str) -> str:
    """The seal of a "page", "picture", "checkpoint" or the like, before it is filled."""
    return _label(kind).decode() + "0" * _DIGITS


def fill(content: bytearray | mmap.mmap, kind: str) -> None:
    """Write the checksum of all the other bytes into the seal."""
    start = content.find(_label(kind)) + len(_label(kind))
    content[start : start + _DIGITS] = _checksum(content, start, start + _DIGITS)


def fill_file(path: Path, kind: str) -> None:
    """Like `fill`, without reading the file into memory."""
    with path.open("rb+") as file, mmap.mmap(file.fileno(), 0) as content:
        fill(content, kind)
        content.flush()


def sealed_png(picture: bytes) -> bytes:
    """A PNG's chunks have checksums of their own, so its seal is a new chunk and needs no blank."""
    body = picture.removesuffix(_PNG_END)
    text = b"Comment\0" + _label("picture")
    content = body + struct.pack(">I", len(text) + _DIGITS) + b"tEXt" + text
    digits = _checksum(content + _PNG_END, len(content), len(content))
    return content + digits + struct.pack(">I", zlib.crc32(b"tEXt" + text + digits)) + _PNG_END


def is_intact(content: Content, kind: str) -> bool:
    """Whether it has a seal of this kind, and is as it was when sealed."""
    found = content.find(_label(kind))
    if found < 0:
        return False
    start = found + len(_label(kind))
    end = start + _DIGITS + 4 * (content[:4] == b"\x89PNG")
    return content[start : start + _DIGITS] == _checksum(content, start, end)


def _label(kind: str) -> bytes:
    return f"eoc {kind} checksum ".encode()


def _checksum(content: Content, skip_from: int, skip_to: int) -> bytes:
    with memoryview(content) as view:
        checksum = hashlib.sha256(view[:skip_from])
        checksum.update(view[skip_to:])
    return checksum.hexdigest()[:_DIGITS].encode()
