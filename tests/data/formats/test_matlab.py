"""MATLAB's structs, objects and versions."""

import struct
import zlib

import h5py
import numpy as np
import pytest
import scipy.io

from slca_sim.data.loading import load_data
from slca_sim.errors import ArgumentError, FileContentError, SlcaWarning
from tests.support.array_files import CONTAINERS, X, write_v73

VERSIONS = ["v6.mat", "v7.mat", "v73.mat"]
MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize("name", VERSIONS)
def test_a_field_of_a_struct(tmp_path, name):
    path = tmp_path / name
    CONTAINERS[name](path, data={"X": X, "labels": np.arange(4), "inner": {"X": MATRIX}}, other=X + 1)
    x, labels = load_data(f"{path}:data.X", labels=True)
    np.testing.assert_array_equal(x, X)
    assert labels.tolist() == [0, 1, 2, 3]
    for key in ("data.inner.X", "data.inner"):
        np.testing.assert_array_equal(load_data(f"{path}:{key}"), MATRIX)
    np.testing.assert_array_equal(load_data(f"{path}:other"), X + 1)
    with pytest.raises(FileContentError, match=r"several arrays: data.X \(4, 3, 2\)"):
        load_data(f"{path}:data")
    with pytest.raises(ArgumentError, match="no array called 'data.Y'.*data.X"):
        load_data(f"{path}:data.Y")


@pytest.mark.parametrize("name", VERSIONS)
@pytest.mark.parametrize("key", ["", ":data"])
def test_a_struct_with_one_array_needs_no_key(tmp_path, name, key):
    CONTAINERS[name](tmp_path / name, data={"note": "day 2", "rate": np.float64(30), "X": X})
    np.testing.assert_array_equal(load_data(f"{tmp_path / name}{key}"), X)


def test_a_struct_array_is_not_taken_for_its_first_element(tmp_path):
    scipy.io.savemat(tmp_path / "v6.mat", {"s": np.array([(X,), (X + 1,)], [("X", object)])})
    write_v73(tmp_path / "v73.mat", s={}, first=X)
    with h5py.File(tmp_path / "v73.mat", "r+") as file:
        file.move("first", "#refs#/a")
        file["s"].create_dataset("X", data=[[file["#refs#/a"].ref]] * 2, dtype=h5py.ref_dtype)
    for name in ("v6.mat", "v73.mat"):
        with pytest.raises(FileContentError, match="a MATLAB struct array"):
            load_data(tmp_path / name)


def element(data_type, data):
    return struct.pack("<II", data_type, len(data)) + data + bytes(-len(data) % 8)


def opaque_variable(name, class_name):
    """An object has a name and a class, but no shape."""
    flags = element(6, struct.pack("<II", 17, 0))
    return element(14, flags + element(1, name) + element(1, b"MCOS") + element(1, class_name) + element(14, b""))


@pytest.mark.parametrize("compressed", [False, True])
def test_arrays_beside_objects(tmp_path, compressed):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"x": X})

    def append(variable):
        packed = zlib.compress(variable)
        path.write_bytes(path.read_bytes() + (struct.pack("<II", 15, len(packed)) + packed if compressed else variable))

    append(opaque_variable(b"note", b"string"))
    np.testing.assert_array_equal(load_data(path), X)
    append(opaque_variable(b"labels", b"string"))
    with pytest.warns(SlcaWarning, match="labels holds a MATLAB string"):
        assert load_data(path, labels=True)[1] is None
    append(opaque_variable(b"trials", b"table"))
    np.testing.assert_array_equal(load_data(f"{path}:x"), X)
    with pytest.raises(FileContentError, match=r"trials \(a MATLAB table\)"):
        load_data(path)


@pytest.mark.parametrize("version", ["4", "5"])
def test_labels_in_a_matrix_of_characters(tmp_path, version):
    scipy.io.savemat(tmp_path / "a.mat", {"x": MATRIX, "labels": np.array(["cat ", "émeu"])}, format=version)
    assert load_data(tmp_path / "a.mat", labels=True)[1].tolist() == ["cat", "émeu"]


@pytest.mark.parametrize("title", [b"MATLAB 7.0 MAT-file", b"Written by another program"])
@pytest.mark.parametrize("name", ["a.mat", "a.h5"])
def test_the_headers_text_does_not_decide_the_axes(tmp_path, title, name):
    write_v73(tmp_path / name, title, x=MATRIX)
    np.testing.assert_array_equal(load_data(tmp_path / name), MATRIX)


@pytest.mark.parametrize("column_starts", [[0, 2**30, 0], [0, 1, 3], [1, 1, 2]])
def test_sparse_indices_that_would_crash_scipy(tmp_path, column_starts):
    write_v73(tmp_path / "a.mat")
    with h5py.File(tmp_path / "a.mat", "r+") as file:
        file["s/data"] = [1.0, 2.0]
        file["s/ir"] = np.uint64([0, 1])
        file["s/jc"] = np.uint64(column_starts)
        file["s"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(2))
    with pytest.raises(FileContentError, match="indices of its sparse matrix"):
        load_data(tmp_path / "a.mat")


def test_a_newer_version_word(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"x": MATRIX})
    path.write_bytes(path.read_bytes().replace(b"\0\1IM", b"\0\3IM"))
    with pytest.raises(FileContentError, match="format version 3"):
        load_data(path)


def test_octaves_hdf5_has_the_axes_that_octave_shows(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file["x/type"] = np.bytes_("matrix")
        file["x/value"] = MATRIX.T
        file["x"].attrs["OCTAVE_NEW_FORMAT"] = np.uint8(1)
    np.testing.assert_array_equal(load_data(tmp_path / "a.mat"), MATRIX)
