"""Repack a file in torch's format before zip, which `torch.load(weights_only=True)` refuses.

That format is five pickles and then each storage's bytes. The pickles are only scanned here, never
run: the fourth goes into a zip, and torch unpickles it with `weights_only` like any other.
"""

import io
import pickletools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, BinaryIO, NamedTuple

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")

_ITEM_BYTES = {
    **dict.fromkeys(("Untyped", "Bool", "Byte", "Char"), 1),
    **dict.fromkeys(("Half", "BFloat16", "Short"), 2),
    **dict.fromkeys(("Float", "Int"), 4),
    **dict.fromkeys(("Double", "Long", "ComplexFloat"), 8),
    "ComplexDouble": 16,
}


class _Instruction(NamedTuple):
    name: str
    value: Any
    position: int | None


def as_zip(path: Path) -> io.BytesIO:
    """The same checkpoint in today's format."""
    repacked = io.BytesIO()
    with path.open("rb") as file, zipfile.ZipFile(repacked, "w") as archive:
        for _ in range(3):  # The magic number, a version, and facts about the machine.
            list(_instructions(file))
        pickled, item_bytes = _contents(file)
        keys = [each.value for each in _instructions(file) if isinstance(each.value, str)]
        archive.writestr("archive/version", "3\n")
        archive.writestr("archive/byteorder", "little")
        archive.writestr("archive/data.pkl", pickled)
        for key in keys:
            size = int.from_bytes(file.read(8), "little") * item_bytes[key]
            if file.tell() + size > path.stat().st_size:
                raise ValueError("a tensor's values are missing")
            archive.writestr(f"archive/data/{key}", file.read(size))
    repacked.seek(0)
    return repacked


def _contents(file: BinaryIO) -> tuple[bytes, dict[str, int]]:
    """The main pickle in the zip's form, and the size of an item in each storage, by its key."""
    start = file.tell()
    instructions = list(_instructions(file))
    end = file.tell()
    item_bytes, cuts = {}, []
    for number, instruction in enumerate(instructions):
        if instruction.name != "BINPERSID":
            continue
        # ("storage", type, key, device, size, None). The zip's form lacks the last.
        tag, kind, key, _, _, view, _ = instructions[max(0, number - 7) : number]
        if tag.value != "storage" or view.name != "NONE":
            raise UnpicklingError("It holds a module, or a view of a storage.")
        name = kind.value.rpartition(" ")[2].removesuffix("Storage")
        if name not in _ITEM_BYTES:
            raise UnpicklingError(f"GLOBAL {kind.value.replace(' ', '.')}")
        item_bytes[key.value] = _ITEM_BYTES[name]
        cuts.append(view.position or 0)
    pieces = []
    for stop in (*cuts, end):
        file.seek(start)
        pieces.append(file.read(stop - start))
        start = stop + 1
    return b"".join(pieces), item_bytes


def _instructions(file: BinaryIO) -> Iterator[_Instruction]:
    """Those of the next pickle, with a repeated value in the place of each reference to it."""
    memo: dict[Any, Any] = {}
    last = None
    for opcode, value, position in pickletools.genops(file):
        if opcode.name.endswith("PUT"):
            memo[value] = last
        elif opcode.name == "MEMOIZE":
            memo[len(memo)] = last
        elif opcode.name != "FRAME":
            last = memo.get(value) if opcode.name.endswith("GET") else value
            yield _Instruction(opcode.name, last, position)
