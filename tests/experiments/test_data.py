import dataclasses
import gzip
import hashlib
import shutil
import socket
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pooch
import pytest

from eoc import EocError
from eoc.experiments import load_dataset
from eoc.experiments.data.sources import CIFAR_ARCHIVE, IDX_FILES, SOURCES


@pytest.fixture
def own(data_folder, tmp_path):
    return shutil.copytree(data_folder, tmp_path / "own")


@pytest.mark.parametrize(
    ("name", "shape"), [("fashion-mnist", (160, 1, 28, 28)), ("cifar-10", (100, 3, 32, 32))]
)
def test_images_keep_their_labels_and_their_axes(name, shape):
    data = load_dataset(name)
    images, labels = data.tensors("train")
    assert images.shape == shape
    brightest_row = images.mean(dim=(1, 3)).argmax(dim=1)
    assert (brightest_row == 2 + 2 * labels).all()
    assert images.max() == 1
    assert not data.published


def test_torchvisions_layout_and_the_sets_own_folder(own):
    expected = load_dataset("mnist").fingerprint
    assert load_dataset("mnist", own / "mnist").fingerprint == expected
    (own / "MNIST/raw").mkdir(parents=True)
    for file in (own / "mnist").iterdir():
        (own / "MNIST/raw" / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    shutil.rmtree(own / "mnist")
    assert load_dataset("mnist", own).fingerprint == expected


@pytest.mark.parametrize(
    ("name", "file", "damage"),
    [
        ("mnist", f"mnist/{IDX_FILES[0]}", lambda content: content[:-100]),
        ("mnist", f"mnist/{IDX_FILES[2]}", lambda content: gzip.decompress(content)[:-784]),
        ("mnist", f"mnist/{IDX_FILES[1]}", lambda content: b"<html>Not found</html>"),
        ("mnist", f"mnist/{IDX_FILES[3]}", None),
        ("cifar-10", "cifar-10-batches-bin/data_batch_3.bin", lambda content: content[:-1]),
        ("cifar-10", "cifar-10-batches-bin/test_batch.bin", lambda content: content[:-3073]),
        (
            "cifar-10",
            "cifar-10-batches-bin/data_batch_1.bin",
            lambda content: b"\x63" + content[1:],
        ),
    ],
)
def test_a_bad_file_is_named_with_where_it_goes(own, name, file, damage):
    path = own / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(EocError) as caught:
        load_dataset(name, own)
    for part in (str(path), SOURCES[name].url, f"put it in {path.parent}"):
        assert part in str(caught.value)


def test_one_mnist_is_not_taken_for_the_other(data_folder, monkeypatch):
    known = dataclasses.replace(SOURCES["mnist"], fingerprint=load_dataset("mnist").fingerprint)
    monkeypatch.setitem(SOURCES, "mnist", known)
    with pytest.raises(EocError, match="holds MNIST, not Fashion-MNIST"):
        load_dataset("fashion-mnist", data_folder / "mnist")


@pytest.fixture
def served(own, tmp_path, monkeypatch):
    """Every source points at a server on loopback. Yields the paths that it was asked for."""
    with tarfile.open(own / "cifar-10-batches-bin" / CIFAR_ARCHIVE, "w:gz") as archive:
        for file in (own / "cifar-10-batches-bin").glob("*.bin"):
            archive.add(file, f"cifar-10-batches-bin/{file.name}")
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=own)) as server:
        for name, source in SOURCES.items():
            folder = own / source.folders[0]
            sums = {f: hashlib.md5((folder / f).read_bytes()).hexdigest() for f in source.downloads}
            url = f"http://127.0.0.1:{server.server_port}/{folder.name}/"
            content = load_dataset(name).fingerprint
            local = dataclasses.replace(source, url=url, downloads=sums, fingerprint=content)
            monkeypatch.setitem(SOURCES, name, local)
        monkeypatch.delenv("EOC_DATA")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield asked
        server.shutdown()


@pytest.mark.parametrize("name", ["mnist", "cifar-10"])
def test_a_download_happens_once(served, data_folder, name):
    data = load_dataset(name)
    assert np.array_equal(data.test_images, load_dataset(name, data_folder).test_images)
    assert load_dataset(name).published
    assert len(served) == len(SOURCES[name].downloads)


def test_a_damaged_cached_file_is_fetched_again(served, tmp_path):
    load_dataset("mnist")
    (tmp_path / "cache/mnist" / IDX_FILES[2]).write_bytes(b"cut")
    assert load_dataset("mnist").published
    assert served[4:] == [f"/mnist/{IDX_FILES[2]}"]
    assert (tmp_path / f"cache/mnist/{IDX_FILES[2]}.damaged-1").read_bytes() == b"cut"


def test_a_cache_that_cannot_be_written(served, tmp_path):
    (tmp_path / "cache").touch()
    assert load_dataset("mnist").published


def test_a_cut_short_download_is_not_kept(served, own, tmp_path):
    file = own / "mnist" / IDX_FILES[0]
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(EocError, match=f"checksum is wrong.*{IDX_FILES[0]}.*cache"):
        load_dataset("mnist")
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_offline_the_error_says_which_file_to_put_where(served, tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        monkeypatch.setitem(SOURCES, "mnist", dataclasses.replace(SOURCES["mnist"], url=url))
        with pytest.raises(EocError) as caught:
            load_dataset("mnist")
    assert f"{url}{IDX_FILES[0]}, and put it in {tmp_path / 'cache/mnist'}" in str(caught.value)
