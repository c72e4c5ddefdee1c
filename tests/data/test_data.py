"""Sources, options and reading on demand."""

import pickle
import sys
import tracemalloc
from importlib import import_module

import numpy as np
import pytest

from slca_sim.data.formats.known import FORMATS
from slca_sim.data.loading import load_data, load_images, open_data
from slca_sim.data.sources import split_source
from slca_sim.errors import ArgumentError, BackendError, FileContentError, MissingFileError, SlcaWarning
from tests.support.array_files import WRITERS, X
from tests.support.image_files import random_levels, save, save_stack


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "stimuli.npy", X)
    return tmp_path / "stimuli.npy"


@pytest.mark.parametrize(
    "index", [2, -1, slice(None), slice(3, 0, -2), slice(9, 12), [], [3, 3, 0], [[0, 1], [3, 2]], X[:, 0, 0] > 1]
)
def test_rows_are_indexed_as_an_array_is(path, index):
    rows = open_data(path)
    assert (len(rows), rows.shape) == (4, X.shape)
    np.testing.assert_array_equal(rows[index], X[index], strict=True)


@pytest.mark.parametrize("index", [4, [-5], 0.5, (0, 1)])
def test_bad_indices(path, index):
    with pytest.raises(IndexError):
        open_data(path)[index]


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a-idx"])
def test_only_the_chosen_rows_are_read(tmp_path, name):
    x = np.arange(2_000_000, dtype=np.float32).reshape(2000, 1000)
    WRITERS[name](tmp_path / name, x)
    open_data(tmp_path / name)  # imports its reader
    tracemalloc.start()
    batch = open_data(tmp_path / name)[[1999, 3, 4]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(batch, x[[1999, 3, 4]])
    assert peak < x.nbytes / 10


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.npz"])
def test_rows_can_be_sent_to_a_worker_with_another_working_folder(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name, X)
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(open_data(name))
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(pickle.loads(sent), X)


def test_a_file_that_shrinks_after_it_was_opened(path):
    rows = open_data(path)
    np.save(path, X[:1])
    with pytest.raises(FileContentError, match="truncated"):
        rows[3]


def test_options(tmp_path):
    path = tmp_path / "a.npy"
    levels = random_levels((2, 4, 5, 3))
    np.save(path, levels)
    np.testing.assert_array_equal(load_data(path), levels.astype(np.float32), strict=True)
    np.testing.assert_allclose(load_data(path, divide_by=255), levels / 255, rtol=1e-6)
    luma = 0.299 * levels[..., 0] + 0.587 * levels[..., 1] + 0.114 * levels[..., 2]
    np.testing.assert_allclose(load_data(path, grey=True), luma, rtol=1e-6)
    np.testing.assert_array_equal(load_data(path, sample_axis=-1)[2], levels[..., 2])
    assert [picture.shape for picture in load_images(path, grey=True)] == [(4, 5), (4, 5)]


@pytest.mark.parametrize(
    "option", [{"divide_by": 0}, {"sample_axis": 3}, {"sample_axis": 0.5}, {"frame_time": -1}, {"frame_time": "1"}]
)
def test_bad_options(path, option):
    with pytest.raises(ArgumentError, match=f"^{next(iter(option))}"):
        load_data(path, **option)


def test_frames(tmp_path):
    stack = random_levels((3, 4, 5))
    save_stack(tmp_path / "a.gif", stack)
    frames, labels = load_data(tmp_path / "a.gif", frame_time=2.5, labels=True)
    np.testing.assert_allclose(frames.frames, stack[:, None] / 255, rtol=1e-6)
    assert list(frames.times) == [0, 2.5, 5] and labels is None


@pytest.mark.parametrize(
    ("source", "start"),
    [
        (r"C:\data\a.npz:x", r"C:\\data\\a.npz: no such"),
        ("C:/data/a.npz", "C:.data.a.npz: no such"),
        ("digit", "digit: .*Did you mean digits"),
        ("Stimuli.npy", "Did you mean stimuli.npy"),
    ],
)
def test_missing_sources(path, monkeypatch, source, start):
    monkeypatch.chdir(path.parent)
    (path.parent / "C").write_text("not a drive")
    with pytest.raises(MissingFileError, match=start):
        load_data(source)


@pytest.mark.parametrize("source", ["", None, X, b"a.npy"])
def test_a_source_must_be_a_name(source):
    with pytest.raises(ArgumentError, match="^source"):
        load_data(source)


@pytest.mark.parametrize("kind", FORMATS, ids=lambda kind: kind.reader)
def test_every_format_can_be_recognised_and_has_a_reader(kind):
    assert kind.magic or kind.suffixes
    assert callable(import_module(f"slca_sim.data.formats.{kind.reader}").read)


def test_a_missing_decoder_is_not_taken_for_damage(tmp_path, monkeypatch):
    save(tmp_path / "a.png", random_levels((2, 2)))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(BackendError, match="a.png: .* needs a package .*imagecodecs"):
        load_data(tmp_path / "a.png")


def test_a_key_needs_a_file_with_keys(path):
    with pytest.raises(ArgumentError, match="no named arrays"):
        load_data(f"{path}:x")


def test_a_name_that_contradicts_the_contents(path):
    with pytest.raises(FileContentError, match="named as a text table but is a .npy file"):
        load_data(path.rename(path.with_suffix(".csv")))


def test_a_folder_with_a_data_sets_name_is_not_passed_over_in_silence(tmp_path, monkeypatch):
    save(tmp_path / "photos" / "a.png", random_levels((2, 2)))
    monkeypatch.chdir(tmp_path)
    assert len(load_data("./photos")) == 1
    with pytest.warns(SlcaWarning, match=r"write \./photos"):
        assert len(load_images("photos")) == 8


@pytest.mark.parametrize("load", [load_data, open_data, load_images])
@pytest.mark.parametrize("option", [{"columns": [0]}, {"label_column": 0}])
def test_columns_are_only_for_tables(path, load, option):
    for source in (path, "photos"):
        with pytest.raises(ArgumentError, match="are for text tables"):
            load(source, **option)


def test_a_path_and_its_key_may_both_hold_colons(tmp_path):
    path = tmp_path / "12:30.npz"
    np.savez(path, **{"G:8x8x32": X, "other": X + 1})
    assert split_source(f"{path}:G:8x8x32") == (path, "G:8x8x32")
    assert split_source(str(path)) == (path, None)
    np.testing.assert_array_equal(load_data(f"{path}:G:8x8x32"), X)
