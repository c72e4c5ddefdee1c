"""Array formats, written by their own libraries or by hand from their specifications."""

import gzip
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from slca_sim.data.loading import load_data, open_data
from slca_sim.errors import ArgumentError, FileContentError, ResourceError, SlcaWarning
from tests.support.array_files import CONTAINERS, WRITERS, X, idx_bytes, write_v73

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=15)
Y = np.array([3, 1, 4, 1])
ARRAYS = arrays.arrays(
    st.sampled_from(["u1", "i1", "i2", "i4", "f4", "f8"]),
    arrays.array_shapes(min_dims=2, max_dims=4, max_side=4),
    elements={"allow_nan": False, "allow_infinity": False},
)


@pytest.mark.parametrize("name", WRITERS)
@SEEDED
@given(x=ARRAYS, picks=st.lists(st.integers(0, 99), max_size=6))
def test_round_trip_whole_and_by_rows(tmp_path_factory, name, x, picks):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path, x)
    expected = x.astype(np.float64 if x.dtype in (np.int32, np.float64) else np.float32)
    if "idx" in name and x.dtype == np.uint8:
        expected /= 255
    loaded = load_data(path)
    np.testing.assert_array_equal(loaded, expected, strict=True)
    assert type(loaded) is np.ndarray and loaded.flags.writeable and loaded.flags.c_contiguous
    picks = np.array(picks, int) % (2 * len(x)) - len(x)
    np.testing.assert_array_equal(open_data(path)[picks], expected[picks], strict=True)


@pytest.mark.parametrize("name", CONTAINERS)
def test_keys_and_labels(tmp_path, name):
    path = tmp_path / name
    CONTAINERS[name](path, images=X, Labels=Y)
    x, labels = load_data(path, labels=True)
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(labels, Y, strict=True)

    CONTAINERS[name](path, x_train=X, y_train=Y, x_test=X[:2], y_test=Y[2:])
    assert load_data(f"{path}:x_test", labels=True)[1].tolist() == [4, 1]
    with pytest.raises(FileContentError, match=r"several arrays.*x_train \(4, 3, 2\).*Pick one"):
        load_data(path)
    with pytest.raises(ArgumentError, match="no array called 'z'.*x_test"):
        load_data(f"{path}:z")


@pytest.mark.parametrize("name", CONTAINERS)
def test_labels_of_another_length_are_not_passed_on(tmp_path, name):
    CONTAINERS[name](tmp_path / name, x=X, labels=Y[:3])
    assert load_data(tmp_path / name).shape == X.shape
    with pytest.warns(SlcaWarning, match="4 samples but labels of shape"):
        assert load_data(tmp_path / name, labels=True)[1] is None


@pytest.mark.parametrize("name", [name for name in WRITERS if "idx" not in name])
def test_complex_numbers_are_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, X + 1j)
    with pytest.raises(FileContentError, match="complex"):
        load_data(tmp_path / name)


@pytest.mark.parametrize("name", WRITERS)
def test_empty_and_non_finite_data_are_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, X[:0])
    with pytest.raises(FileContentError, match="holds no data"):
        load_data(tmp_path / name)
    WRITERS[name](tmp_path / name, np.where(X[2, 1, 1] == X, np.nan, X))
    with pytest.raises(FileContentError, match=r"\(nan\) in sample 2"):
        load_data(tmp_path / name)


def test_hdf5_groups_links_scales_and_text_labels(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("day:1/frames", data=X, compression="gzip")
        file["day:1/label"] = ["cat", "dog", "cat", "émeu"]
        file["sample"] = np.arange(4)
        file["sample"].make_scale()
        file["latest"] = h5py.SoftLink("/day:1/frames")
    for key in ("", ":day:1/frames", ":/day:1/frames"):
        x, labels = load_data(f"{path}{key}", labels=True)
        np.testing.assert_array_equal(x, X)
        assert labels.tolist() == ["cat", "dog", "cat", "émeu"]
    np.testing.assert_array_equal(load_data(f"{path}:latest"), X)


def test_hdf5_that_claims_too_much(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("unwritten", (10, 10), "f4")
        file.create_dataset("vast", (10**12, 100), "f4", chunks=(1, 100))[7] = 2
    with pytest.raises(FileContentError, match="no data was ever written"):
        load_data(f"{path}:unwritten")
    with pytest.raises(ResourceError, match="400 TB"):
        load_data(f"{path}:vast")
    assert open_data(f"{path}:vast")[[7]].sum() == 200


def test_matlab_sparse_logical_and_version_4(tmp_path):
    matrix = np.array([[1.0, 0, 3], [0, 2, 0]])
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"s": scipy.sparse.csc_matrix(matrix), "b": matrix > 0, "c": np.array([1, "a"], object)})
    np.testing.assert_array_equal(load_data(f"{path}:s"), matrix)
    np.testing.assert_array_equal(load_data(f"{path}:b"), matrix > 0)
    with pytest.raises(FileContentError, match="a MATLAB cell"):
        load_data(f"{path}:c")
    scipy.io.savemat(path, {"m": matrix}, format="4")
    np.testing.assert_array_equal(load_data(path), matrix)
    write_v73(path)
    with h5py.File(path, "r+") as file:
        file["s/data"] = [1.0, 2, 3]
        file["s/ir"] = np.uint64([0, 1, 0])
        file["s/jc"] = np.uint64([0, 1, 2, 3])
        file["s"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(2))
    np.testing.assert_array_equal(load_data(path), matrix)


def test_a_matlab_double_stored_in_bytes_is_still_a_double(tmp_path):
    path = tmp_path / "a.mat"
    scipy.io.savemat(path, {"x": np.uint8([[1, 3], [4, 2]])})
    data = bytearray(path.read_bytes())
    data[144] = 6  # the class in the array's flags
    path.write_bytes(data)
    np.testing.assert_array_equal(load_data(path), np.float64([[1, 3], [4, 2]]), strict=True)


@pytest.mark.parametrize(
    "label_file", ["t10k-labels-idx1-ubyte", "t10k-labels.idx1-ubyte", "t10k-labels-idx1-ubyte.gz"]
)
def test_idx_labels_come_from_the_sibling_file(tmp_path, label_file):
    path = tmp_path / "t10k-images-idx3-ubyte"
    path.write_bytes(idx_bytes(np.full((4, 2, 2), 51, np.uint8)))
    assert load_data(path, labels=True)[1] is None
    pack = gzip.compress if label_file.endswith(".gz") else bytes
    (tmp_path / label_file).write_bytes(pack(idx_bytes(Y.astype(np.uint8))))
    for source in (path, f"{tmp_path}:test"):
        x, labels = load_data(source, labels=True)
        assert (x == np.float32(0.2)).all() and labels.tolist() == [3, 1, 4, 1]
    (tmp_path / label_file).write_bytes(pack(idx_bytes(np.uint8([1, 2]))))
    with pytest.raises(FileContentError, match="needs 4 labels"):
        load_data(path, labels=True)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a-idx", "a-idx.gz"])
@SEEDED
@given(rows=st.integers(5, 2**32 - 1))
def test_a_header_that_claims_more_than_there_is(tmp_path_factory, name, rows):
    path = tmp_path_factory.getbasetemp() / name
    if "idx" in name:
        data = bytearray(idx_bytes(X))
        data[4:8] = rows.to_bytes(4, "big")
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    else:
        with open(path, "wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (rows, 3, 2)})
            file.write(X.tobytes())
        if name == "a.npz":
            data = path.read_bytes()
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("x.npy", data)
    with pytest.raises(FileContentError, match=f"claims {rows * 48:,} bytes of data, but it has 192"):
        load_data(path)


def test_a_newer_npy_version(tmp_path):
    np.save(tmp_path / "a.npy", X)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes().replace(b"NUMPY\1", b"NUMPY\4"))
    with pytest.raises(FileContentError, match="version 4.0"):
        load_data(tmp_path / "a.npy")


class Witness:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Witness(tmp_path / "unpickled")])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=objects)
    np.savez(tmp_path / "b.npz", x=X[:1], labels=objects)
    (tmp_path / "b.npy").write_bytes(pickle.dumps(objects))
    for name in ("a.npy", "a.npz", "b.npy"):
        with pytest.raises(FileContentError, match="pickle"):
            load_data(tmp_path / name)
    with pytest.warns(SlcaWarning, match="never unpickled"):
        load_data(tmp_path / "b.npz", labels=True)
    assert not (tmp_path / "unpickled").exists()
