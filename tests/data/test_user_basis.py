"""A user's own basis, however it is laid out."""

import numpy as np
import pytest

from slca_sim.data.user_basis import load_basis
from slca_sim.errors import ArgumentError
from tests.support.array_files import WRITERS

BASIS = np.random.default_rng(0).integers(0, 256, (4, 2, 3, 5)).astype(np.uint8)
ATOMS = BASIS.reshape(8, 3, 5)
FLAT = BASIS.reshape(8, 15)


def load(folder, array, **options):
    np.save(folder / "basis.npy", array)
    return load_basis(folder / "basis.npy", **{"group_size": 2, **options})


@pytest.mark.parametrize("name", [*WRITERS, "a.csv"])
def test_every_format_keeps_its_values(tmp_path, name):
    WRITERS.get(name, np.savetxt)(tmp_path / name, FLAT.T)
    np.testing.assert_array_equal(load_basis(tmp_path / name, group_size=2, input_shape=(3, 5)), BASIS)


@pytest.mark.parametrize("array", [BASIS, BASIS.reshape(4, 2, 15), ATOMS, np.moveaxis(ATOMS, 0, -1), FLAT, FLAT.T])
@pytest.mark.parametrize("shape", [(3, 5), (15,), (3, 5, 1)])
def test_the_data_settles_the_layout(tmp_path, array, shape):
    np.testing.assert_array_equal(load(tmp_path, array, input_shape=shape), BASIS.reshape(4, 2, *shape))


@pytest.mark.parametrize(("array", "shape"), [(FLAT[:, :8], (8,)), (FLAT, None)])
def test_a_flag_settles_the_rest(tmp_path, array, shape):
    with pytest.raises(ArgumentError, match=r"--atoms rows\|columns"):
        load(tmp_path, array, input_shape=shape)
    np.testing.assert_array_equal(load(tmp_path, array, input_shape=shape, atoms="rows")[1, 0], array[2])
    np.testing.assert_array_equal(load(tmp_path, array.T, input_shape=shape, atoms="columns")[1, 0], array[2])


def test_a_symmetric_basis_needs_no_flag(tmp_path):
    np.testing.assert_array_equal(load(tmp_path, np.eye(4), input_shape=(4,)), np.eye(4).reshape(2, 2, 4))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (FLAT, {"input_shape": (4, 7)}, r"shape \(8, 15\).*shape \(4, 7\).*crop or resize"),
        (FLAT, {"input_shape": (15,), "atoms": "columns"}, "use --atoms rows"),
        (FLAT, {"input_shape": (3, 5, 3)}, "use --grey"),
        (FLAT, {"input_shape": (16,)}, "name its column label"),
        (FLAT, {"input_shape": (14,)}, "index column"),
        (ATOMS, {"input_shape": (5, 3)}, "transpose"),
        (BASIS, {"input_shape": (3, 5), "group_size": 4}, "use --group-size 2"),
        (FLAT, {"input_shape": (15,), "group_size": 3}, "8 atoms .* may be 1, 2, 4, 8"),
        (FLAT, {"group_size": 0}, "^group_size"),
        (FLAT, {"atoms": "cols"}, "Did you mean 'columns'"),
    ],
)
def test_a_misfit_gives_the_likely_fix(tmp_path, array, options, message):
    with pytest.raises(ArgumentError, match=message):
        load(tmp_path, array, **options)
