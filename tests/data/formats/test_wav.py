"""WAV files, written by the standard library and by SciPy."""

import struct
import wave

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import wavfile

from slca_sim.data.loading import load_data
from slca_sim.errors import FileContentError

LEVELS = np.array([[-1, 0.5], [0, -0.25], [127 / 128, 1 / 128]])  # exact at every bit depth


def write_pcm(path, values, width=2):
    levels = (values.ravel() * 2 ** (8 * width - 1)).astype(int) + (128 if width == 1 else 0)
    with wave.open(str(path), "wb") as file:
        file.setparams((values[0].size, width, 8000, 0, "NONE", ""))
        file.writeframes(b"".join(level.to_bytes(width, "little", signed=width > 1) for level in levels.tolist()))


@pytest.mark.parametrize("values", [LEVELS[:, 0], LEVELS], ids=["mono", "stereo"])
@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_a_recording_is_one_sample_at_full_scale(tmp_path, values, width):
    write_pcm(tmp_path / "a.WAV", values, width)
    assert_array_equal(load_data(tmp_path / "a.WAV"), values[None].astype("f4" if width < 3 else "f8"), strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_are_not_scaled(tmp_path, dtype):
    wavfile.write(tmp_path / "a.wav", 8000, 3 * LEVELS.astype(dtype))
    assert_array_equal(load_data(tmp_path / "a.wav"), 3 * LEVELS[None].astype(dtype), strict=True)


@pytest.mark.filterwarnings("error")
def test_a_recorders_notes_are_passed_over(tmp_path):
    path = tmp_path / "a.wav"
    write_pcm(path, LEVELS)
    body = b"WAVEbext" + struct.pack("<I", 4) + b"take" + path.read_bytes()[12:]
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert_array_equal(load_data(path), LEVELS[None])


def test_a_file_cut_between_two_frames_is_refused(tmp_path):
    path = tmp_path / "a.wav"
    write_pcm(path, LEVELS)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(FileContentError, match="truncated"):
        load_data(path)


def test_compression_is_named(tmp_path):
    path = tmp_path / "a.wav"
    write_pcm(path, LEVELS, 1)
    content = bytearray(path.read_bytes())
    content[20] = 7  # the format's tag
    path.write_bytes(content)
    with pytest.raises(FileContentError, match="is compressed. Save it as PCM.*MULAW"):
        load_data(path)
