"""What a file says of its own numbers and axes is honoured or refused."""

import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import tifffile

from slca_sim.data.loading import load_data, load_images, open_data
from slca_sim.errors import ArgumentError, FileContentError, SlcaWarning
from tests.support.array_files import X

PACKED = np.int16([[-75, -250, 200], [0, 100, -999]])


def write_netcdf(path, stored, attributes, kind, axes=("sample", "feature")):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for axis, size in zip(axes, stored.shape, strict=True):
            file.createDimension(axis, size)
            file.createVariable(axis, "i4", (axis,))[:] = np.arange(size)
        variable = file.createVariable("x", stored.dtype, axes, fill_value=attributes.get("_FillValue"))
        variable.setncatts({name: value for name, value in attributes.items() if name != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[:] = stored


@pytest.fixture(params=["HDF5", "NETCDF4", "NETCDF3_CLASSIC"])
def write(request, tmp_path):
    def write(stored, axes=("sample", "feature"), **attributes):
        path = tmp_path / "a.nc"
        if request.param != "HDF5":
            write_netcdf(path, stored, attributes, request.param, axes)
            return path
        with h5py.File(path, "w") as file:
            file["x"] = stored
            file["x"].attrs.update(attributes)
            for axis, name in zip(file["x"].dims, axes, strict=True):
                axis.label = name
        return path

    return write


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_packed_numbers_are_unpacked(write, dtype):
    path = write(PACKED, scale_factor=dtype(0.01), add_offset=dtype(1), _FillValue=np.int16(-1))
    x = load_data(path)
    assert x.dtype == dtype
    np.testing.assert_allclose(x, [[0.25, -1.5, 3], [1, 2, -8.99]], rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(load_data(path, sample_axis=1), x.T)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(open_data(path)))[[1]], x[[1]])


def test_bytes_that_are_declared_unsigned(write):
    stored = np.int8([[-56, 1], [-1, 2]])
    assert load_data(write(stored, _Unsigned="true")).tolist() == [[200, 1], [255, 2]]
    with pytest.raises(FileContentError, match=r"missing value in sample 1, at \[0\]"):
        load_data(write(stored, _Unsigned="true", _FillValue=np.int8(-1)))


@pytest.mark.parametrize(
    "marks",
    [
        {"_FillValue": np.int16(-999)},
        {"missing_value": np.int16([-998, -999])},
        {"missing_value": "-999"},
        {"valid_min": np.int16(-250)},
        {"valid_range": np.int16([-250, 200])},
        {"valid_range": np.float64([-2, 4])},  # in the unit of the values
    ],
)
def test_a_missing_value_is_refused_where_it_is_read(write, marks):
    path = write(PACKED, scale_factor=0.01, add_offset=1.0, **marks)
    with pytest.raises(
        FileContentError, match=rf"missing value in sample 1, at \[2\], marked by .*{next(iter(marks))}"
    ):
        load_data(path)
    np.testing.assert_allclose(open_data(path)[0], [0.25, -1.5, 3])


def test_a_marker_is_rounded_as_the_values_were(write):
    with pytest.raises(FileContentError, match=r"missing value in sample 0, at \[1\]"):
        load_data(write(np.float32([[1, 1e20]]), missing_value=1e20))


@pytest.mark.parametrize(
    "attribute", [{"scale_factor": "large"}, {"scale_factor": 0.0}, {"add_offset": [1.0, 2.0]}, {"valid_range": 3}]
)
def test_a_description_that_makes_no_sense(write, attribute):
    with pytest.raises(FileContentError, match=next(iter(attribute))):
        load_data(write(PACKED, **attribute))


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_what_netcdf_never_wrote_is_missing(tmp_path, kind):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=kind) as file:
        file.createDimension("sample", 3)
        file.createDimension("feature", 2)
        file.createVariable("x", "f4", ("sample", "feature"))[:2] = 1
        file.createVariable("label", "i2", ("sample",), fill_value=-1)[1:] = 7
    with pytest.warns(SlcaWarning, match="label of sample 0 is missing"):
        rows, labels = open_data(tmp_path / "a.nc", labels=True)
    np.testing.assert_array_equal(labels, [np.nan, 7, 7])
    with pytest.raises(FileContentError, match="missing value in sample 2"):
        rows[:]


def test_nwb_gives_volts(tmp_path):
    with h5py.File(tmp_path / "a.nwb", "w") as file:
        file["acquisition/probe/data"] = np.int16([[2, 4], [6, 8]])
        file["acquisition/probe/data"].attrs.update(conversion=0.25, offset=-1.0, unit="volts")
        file["acquisition/probe/channel_conversion"] = [1.0, 10.0]
        file["other"] = [1, 2]
        file["other"].attrs["offset"] = 512
    assert load_data(f"{tmp_path}/a.nwb:acquisition/probe/data").tolist() == [[-0.5, 9], [0.5, 19]]
    assert load_data(f"{tmp_path}/a.nwb:other").tolist() == [1, 2]


def test_a_tiff_that_marks_missing_pixels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PACKED, extratags=[("GDAL_NODATA", "s", 0, "-999")])
    for load, source in ((load_data, tmp_path / "a.tif"), (load_images, tmp_path)):
        with pytest.raises(FileContentError, match=r"missing value in sample 0, at \[1, 2\].*GDAL_NODATA"):
            load(source)


@pytest.mark.parametrize("axes", [("y", "x_", "time"), ("channel", "time", "Trials")])
def test_samples_on_a_later_axis(write, axes):
    path = write(X, axes)
    with pytest.raises(ArgumentError, match="--sample-axis 2 .* or -3"):
        load_data(path)
    np.testing.assert_array_equal(load_data(path, sample_axis=2), np.moveaxis(X, 2, 0))
    np.testing.assert_array_equal(load_data(path, sample_axis=-3), X)


@pytest.mark.parametrize("axes", [("time", "lat", "lon"), ("trial", "channel", "sample"), ("cell", "time", "part")])
def test_samples_on_the_first_axis(write, axes):
    np.testing.assert_array_equal(load_data(write(X, axes)), X)
