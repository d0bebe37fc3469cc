"""A cache of compiled code that is damaged, or cannot be written, changes no result."""

import errno
import runpy

import numba
import pytest

from eoc.core.compiling import cfunc, jit


@pytest.fixture
def triple(tmp_path, monkeypatch):
    """Compile it anew, as another process would; return the result and whether it was cached."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kernel.py").write_text("def triple(x):\n    return 3 * x\n")
    function = runpy.run_path(str(tmp_path / "kernel.py"), run_name="__main__")["triple"]

    def run(kind):
        if kind == "cfunc":
            compiled = cfunc(function, "int64(int64)")
            return compiled.ctypes(5), bool(compiled.cache_hits)
        compiled = jit()(function)
        return compiled(5), bool(compiled.stats.cache_hits)

    return run


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("kind", ["jit", "cfunc"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_compiled_again_and_mended(triple, tmp_path, kind, suffix):
    assert [triple(kind), triple(kind)] == [(15, False), (15, True)]
    for damage in (flipped, lambda content: content[:50], lambda _: b""):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(damage(file.read_bytes()))
        assert [triple(kind), triple(kind)] == [(15, False), (15, True)]


@pytest.mark.parametrize("kind", ["jit", "cfunc"])
def test_no_folder_can_be_written(triple, tmp_path, monkeypatch, kind):
    # Files in the folders' places, since permissions do not bind root.
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert [triple(kind), triple(kind)] == [(15, False)] * 2


@pytest.mark.parametrize("kind", ["jit", "cfunc"])
def test_a_full_disk(triple, monkeypatch, kind):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.replace", refuse)
    assert triple(kind) == (15, False)
