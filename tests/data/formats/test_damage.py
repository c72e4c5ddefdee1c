"""A damaged file gives one error that names it: never another exception, and never other values where it can tell."""

import warnings

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import wavfile

from slca_sim.data.loading import load_data
from slca_sim.errors import FileContentError, SlcaError
from tests.support import array_files as arrays
from tests.support import image_files as images

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=25)
STACK = images.random_levels((3, 6, 7))
WRITERS = {
    **{name: lambda path, write=write: write(path, arrays.X) for name, write in arrays.WRITERS.items()},
    "deep.png": lambda path: path.write_bytes(images.png_bytes(images.random_levels((5, 4, 3), 16), 16, 2)),
    "a.gif": lambda path: images.save_stack(path, STACK),
    "a.tif": lambda path: tifffile.imwrite(path, STACK, photometric="minisblack"),
    "lzw.tif": lambda path: images.save_stack(path, STACK, compression="tiff_lzw"),
    **{name: lambda path: images.save(path, STACK[0]) for name in ("a.png", "a.jpg", "a.bmp", "a.pgm", "a.webp")},
    "a.wav": lambda path: wavfile.write(path, 8000, STACK[0, :, :2].astype(np.int16)),
    "a.csv": lambda path: path.write_text("a,b,label\n0.5,1.5,7\n2.5,3.5,2\n"),
}
CHECKSUMMED = ("a.npz", "packed.npz", "fortran.npz", "a-idx.gz", "v7.mat", "a.png", "deep.png")


@pytest.fixture(scope="module", params=WRITERS)
def sound(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / request.param
    WRITERS[request.param](path)
    return path, path.read_bytes(), load_data(path)


def outcome(path, data):
    """The array, or None if the file is refused properly."""
    path.write_bytes(data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return load_data(path)
        except SlcaError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            return None


@SEEDED
@given(data=st.data())
def test_truncation(sound, data):
    path, content, expected = sound
    loaded = outcome(path, content[: data.draw(st.integers(0, len(content) - 1))])
    if loaded is not None:  # only padding was cut, or whole lines of a table
        np.testing.assert_array_equal(loaded, expected[: len(loaded)] if path.suffix == ".csv" else expected)


@SEEDED
@given(data=st.data())
def test_corrupted_headers(sound, data):
    path, content, expected = sound
    places = st.integers(0, min(len(content), 700) - 1)
    damaged = bytearray(content)
    for place, flip in data.draw(st.lists(st.tuples(places, st.integers(1, 255)), min_size=1, max_size=3)):
        damaged[place] ^= flip
    loaded = outcome(path, damaged)
    if loaded is not None:
        assert np.isfinite(loaded).all() and loaded.size
        assert path.name not in CHECKSUMMED or np.array_equal(loaded, expected)


@pytest.mark.parametrize("content", [b"", b"<html>404 Not Found</html>", bytes(range(3, 256)) * 3])
def test_a_file_of_the_wrong_kind(sound, content):
    path = sound[0]
    path.write_bytes(content)
    with pytest.raises(FileContentError, match=path.name):
        load_data(path)


@pytest.mark.parametrize("tag", [0, 8, 14, 200, 60000])
def test_a_matlab_type_tag_that_would_crash_scipy(tmp_path, tag):
    path = tmp_path / "v6.mat"
    WRITERS[path.name](path)
    content = bytearray(path.read_bytes())
    place = len(content) - arrays.X.nbytes - 8
    assert content[place] == 9  # the tag of doubles
    content[place : place + 2] = tag.to_bytes(2, "little")
    assert outcome(path, content) is None
