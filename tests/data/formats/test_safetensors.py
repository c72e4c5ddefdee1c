"""safetensors files, written without PyTorch."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save, save_file

from slca_sim.data.loading import load_data
from slca_sim.errors import FileContentError
from tests.support.array_files import X


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_comes_as_float32(tmp_path, dtype):
    save_file({"encoder.weights": X.astype(dtype), "encoder.steps": np.array(7)}, tmp_path / "a.safetensors")
    for key in ("", ":encoder", ":encoder.weights"):
        assert_array_equal(load_data(f"{tmp_path}/a.safetensors{key}"), X.astype(np.float32), strict=True)


@pytest.mark.parametrize("length", [0x0280, 0x8B1F, 0x080000], ids=["pickle", "gzip", "idx"])
def test_a_header_whose_length_is_another_formats_magic(tmp_path, length):
    content = save({"x": X})
    header = content[8 : -X.nbytes].ljust(length)
    (tmp_path / "a.safetensors").write_bytes(length.to_bytes(8, "little") + header + X.tobytes())
    assert_array_equal(load_data(tmp_path / "a.safetensors"), X)


def test_a_type_that_is_not_read_is_named_and_hides_no_other_array(tmp_path):
    content = save({"x": X, "y": np.zeros(4, np.uint8)}).replace(b'"U8"', b'"F8_E5M2"')
    length = int.from_bytes(content[:8], "little") + len("F8_E5M2") - len("U8")
    (tmp_path / "a.safetensors").write_bytes(length.to_bytes(8, "little") + content[8:])
    assert_array_equal(load_data(f"{tmp_path}/a.safetensors:x"), X)
    with pytest.raises(FileContentError, match="F8_E5M2"):
        load_data(f"{tmp_path}/a.safetensors:y")
