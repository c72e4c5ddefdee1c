"""Missing values as a mask, and arrays that are passed without the readers that would decode them."""

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim import checks
from slca_sim.data.loading import open_data
from slca_sim.errors import SlcaError
from slca_sim.packing import DEFAULT_FILLS
from tests.support.problems import close, p_layer

WITH_HOLES = [[3, 4, None, 1], [None, 4, 2, None], [5, 6, 7, None]]


@pytest.mark.parametrize(
    "text",
    [
        "3,4,,1\n,4,2,\n5,6,7,\n",
        "3;4;NA;1\n#N/A;4;2;-\n5;6;7;nan\n",
        "label,a,b,c,d\nx,3,4,,1\ny,,4,2,\nz,5,6,7,\n",
        "3 4 nan 1\nnan 4 2 nan\n5 6 7 nan\n",
    ],
)
def test_a_tables_empty_cells(tmp_path, text):
    path = tmp_path / "a.csv"
    path.write_text(text)
    assert slca.load_data(path, missing="mask").tolist() == WITH_HOLES
    with pytest.raises(SlcaError):
        slca.load_data(path)


@pytest.mark.parametrize("text", ["1,2\n3,inf\n", "1,2\n3,4\n5\n", "1,2\n3,4\n5,six\n"])
def test_other_faults_of_a_table_are_not_masked(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(SlcaError, match="line [23]"):
        slca.load_data(tmp_path / "a.csv", missing="mask")


def test_a_fill_value_becomes_the_mask_that_encode_heeds(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["x"] = np.array([[30, 40, -999, 4], [-999, 40, 3, 4]], np.int16)
        file["x"].attrs.update({"_FillValue": -999, "scale_factor": 0.1})
    with pytest.raises(SlcaError, match='missing="mask"'):
        slca.load_data(path)
    code = slca.encode(p_layer(), slca.load_data(path, missing="mask"), tol=1e-10, backend="numpy")
    close(code.sigma, [[4, 0], [3, 0]], 1e-5)
    assert open_data(path, missing="mask")[[1, 0, 1]].mask[:, 0].tolist() == [True, False, True]
    assert slca.load_data(path, missing="mask", frame_time=1).frames.mask.sum() == 2


def test_infinity_is_not_missing(tmp_path):
    np.save(tmp_path / "a.npy", [[np.nan, np.inf]])
    with pytest.raises(SlcaError, match=r"\(inf\) in sample 0, at \[1\]"):
        slca.load_data(tmp_path / "a.npy", missing="mask")


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"conversion": 0.5}, "'conversion'"),
        ({"conversion": 1.0, "offset": 2.0}, "'offset'"),
        ({"_Unsigned": "true"}, "'_Unsigned'"),
        ({"valid_min": 0}, "holds -3, .* valid_min"),
        ({"valid_range": [-5, 3]}, "holds 4, .* valid_range"),
        ({"offset": 2.0}, None),
        ({"conversion": 1.0, "offset": 0.0, "valid_max": 4}, None),
    ],
)
def test_a_dataset_is_refused_just_where_the_reader_would_change_it(tmp_path, attributes, cause):
    stored = np.array([[-3, 4]], np.int16)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = stored
        file["x"].attrs.update(attributes)
        if cause:
            with pytest.raises(SlcaError, match=cause):
                checks.real_array("x", file["x"])
        else:
            close(checks.real_array("x", file["x"]), stored, 0)
    assert (slca.load_data(tmp_path / "a.h5", missing="mask").tolist() == stored.tolist()) == (cause is None)


def test_gains_and_unwritten_values_are_noticed_too(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["series/data"] = np.ones((3, 2))
        file["series/channel_conversion"] = [1.0, 2.0]
        unwritten = file.create_dataset("x", (3, 2), "i2", fillvalue=DEFAULT_FILLS["i2"])
        with pytest.raises(SlcaError, match="channel_conversion"):
            checks.real_array("x", file["series/data"])
        with pytest.raises(SlcaError, match="its _FillValue"):
            checks.real_array("x", unwritten)
