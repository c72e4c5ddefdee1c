"""Named data sets. Every download goes to a server that the test starts on loopback."""

import gzip
import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pooch
import pytest

from slca_sim.data import datasets
from slca_sim.data.loading import load_data, load_images
from slca_sim.errors import ArgumentError, FileContentError, FileError
from tests.support.array_files import idx_bytes

ARRAYS = {
    "train-images-idx3-ubyte.gz": np.full((3, 2, 2), 255, np.uint8),
    "train-labels-idx1-ubyte.gz": np.uint8([5, 0, 4]),
    "t10k-images-idx3-ubyte.gz": np.full((2, 2, 2), 51, np.uint8),
    "t10k-labels-idx1-ubyte.gz": np.uint8([7, 2]),
}
FILES = {name: gzip.compress(idx_bytes(array)) for name, array in ARRAYS.items()}
CHECKSUMS = {
    name: (f"md5:{hashlib.md5(FILES[name]).hexdigest()}", hashlib.sha256(array.tobytes()).hexdigest()[:16])
    for name, array in ARRAYS.items()
}


def publish_at(monkeypatch, port):
    for name in datasets.REMOTES:
        monkeypatch.setitem(datasets.REMOTES, name, datasets.Remote(f"http://127.0.0.1:{port}/", CHECKSUMS))


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        publish_at(monkeypatch, closed.getsockname()[1])
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("SLCA_DATA", raising=False)
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def server(offline, monkeypatch):
    state = SimpleNamespace(files=dict(FILES), requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path[1:]
            state.requests.append(name)
            if name not in state.files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(FILES[name])))
            self.end_headers()
            self.wfile.write(state.files[name])

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        publish_at(monkeypatch, http.server_port)
        yield state
        http.shutdown()


def fill(folder, *, unpacked=False):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in FILES.items():
        (folder / (name[:-3] if unpacked else name)).write_bytes(gzip.decompress(data) if unpacked else data)


def test_digits():
    x, labels = load_data("digits", labels=True)
    assert (x.shape, x.dtype, x.min(), x.max()) == ((5000, 28, 28), np.float32, 0, 1)
    assert np.bincount(labels).tolist() == [500] * 10 and len(set(labels[:100])) == 10
    assert x.mean() == pytest.approx(0.1307, abs=0.002)  # MNIST's well-known mean
    means = np.stack([x[labels == digit].mean(axis=0) for digit in range(10)])
    nearest = ((x[:300, None] - means) ** 2).sum(axis=(2, 3)).argmin(axis=1)
    assert (nearest == labels[:300]).mean() > 0.7  # the labels were shuffled with their images


def test_photos():
    whole = load_images("photos")
    crops = load_data("photos")
    assert crops.shape == (8, 300, 451) and whole[0].shape == (512, 512)
    np.testing.assert_array_equal(crops[0], whole[0][106:406, 30:481])
    credits = (datasets.SHIPPED / "README.md").read_text(encoding="utf-8")
    assert all(f"`{path.name}`" in credits for path in datasets.PHOTOS.iterdir())


def test_every_listed_name_loads(server):
    assert [len(load_data(name)) for name in datasets.list_datasets()] == [5000, 8, 3, 3]


def test_only_the_part_is_downloaded_and_only_once(server, tmp_path):
    for _ in range(2):
        x, labels = load_data("mnist:test", labels=True)
        assert (x == np.float32(0.2)).all() and labels.tolist() == [7, 2]
    assert server.requests == list(datasets.PARTS["test"])
    assert (tmp_path / "cache" / "mnist" / "t10k-images-idx3-ubyte.gz").exists()


@pytest.mark.parametrize(("fault", "cause"), [("absent", "404"), ("altered", "checksum"), ("cut", "broke|checksum")])
def test_a_bad_download_leaves_nothing_behind(server, tmp_path, fault, cause):
    name = "train-images-idx3-ubyte.gz"
    good = server.files.pop(name)
    if fault != "absent":
        server.files[name] = good[::-1] if fault == "altered" else good[:9]
    with pytest.raises(FileError, match=cause):
        load_data("mnist")
    assert list((tmp_path / "cache" / "mnist").iterdir()) == []
    server.files[name] = good
    assert len(load_data("mnist")) == 3


def test_offline_the_message_says_which_files_to_put_where(tmp_path):
    with pytest.raises(FileError, match="can't be reached") as caught:
        load_data("fashion-mnist:test")
    home = tmp_path / "cache" / "fashion-mnist"
    assert all(str(part) in str(caught.value) for part in (home, *datasets.PARTS["test"]))
    fill(home)
    assert len(load_data("fashion-mnist:test")) == 2


def test_a_folder_that_cannot_be_made(server, tmp_path):
    (tmp_path / "file").write_text("in the way")
    with pytest.raises(FileError, match="can't be written"):
        load_data("mnist", folder=tmp_path / "file")


@pytest.mark.parametrize("layout", [".", "mnist", "MNIST/raw"])
@pytest.mark.parametrize("unpacked", [False, True])
def test_from_a_folder(tmp_path, monkeypatch, layout, unpacked):
    fill(tmp_path / "data" / layout, unpacked=unpacked)
    assert load_data("mnist:train", folder="data", labels=True)[1].tolist() == [5, 0, 4]
    assert len(load_data(f"data/{layout}:test")) == 2
    monkeypatch.setenv("SLCA_DATA", str(tmp_path / "data"))
    assert len(load_data("mnist")) == 3


def test_another_data_set_under_the_same_file_names_is_not_taken_for_it(tmp_path):
    fill(tmp_path / "data")
    (tmp_path / "data" / "train-images-idx3-ubyte.gz").write_bytes(FILES["t10k-images-idx3-ubyte.gz"])
    with pytest.raises(FileContentError, match="is not the file that mnist publishes"):
        load_data("mnist", folder="data")


@pytest.mark.parametrize(("source", "advice"), [("mnist:tset", "Did you mean 'test'"), ("digits:test", "no parts")])
def test_unknown_parts(source, advice):
    with pytest.raises(ArgumentError, match=advice):
        load_data(source)
