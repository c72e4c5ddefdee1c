"""WAV audio, which SciPy reads. A recording is one sample, as an image is."""

import warnings

import numpy as np
from scipy.io import wavfile

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats.faults import decoding
from slca_sim.errors import FileContentError
from slca_sim.machine import require_memory
from slca_sim.packing import float_type

KIND = "a WAV file"
COPIES = 8  # of the file's size, since a byte becomes a float32 that is copied once


def read(request: Request) -> Contents:
    """(1, length), or (1, length, channels). Integers come in [-1, 1) by their bit depth, and floats as stored."""
    path = request.path
    with decoding(path, KIND), warnings.catch_warnings():
        require_memory(COPIES * path.stat().st_size, f"{path}: reading it", "Cut it into shorter recordings")
        # SciPy warns alike of a recorder's notes, which do no harm, and of a file that ends early.
        warnings.simplefilter("ignore", wavfile.WavFileWarning)
        warnings.filterwarnings("error", "Reached EOF", wavfile.WavFileWarning)
        try:
            _, levels = wavfile.read(path)
        except ValueError as error:
            if "Unknown wave file format" not in str(error):
                raise
            raise FileContentError(f"{path}: is compressed. Save it as PCM or as floats ({error})") from None
    return Contents(_full_scale(levels)[None])


def _full_scale(levels: np.ndarray) -> np.ndarray:
    """SciPy shifts 24 bits to the top of 32, so the type alone gives the scale. Only 8 bits are unsigned."""
    if levels.dtype.kind == "f":
        return levels
    half_range = 2.0 ** (8 * levels.itemsize - 1)
    values = levels.astype(float_type(levels.dtype))
    if levels.dtype.kind == "u":
        values -= half_range
    values /= half_range
    return values
