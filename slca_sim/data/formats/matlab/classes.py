"""MATLAB's classes of arrays, which every version of its files shares."""

import numpy as np
import scipy.sparse

from slca_sim.data.rows import require_room

KIND = "a MATLAB file"
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_NUMERIC = ("double", "single", "logical", "sparse", *INTEGERS)


def describe(matlab_class: str) -> str | None:
    """`keys.Entry.other` for a class."""
    if matlab_class in _NUMERIC:
        return None
    return "text" if matlab_class == "char" else f"a MATLAB {matlab_class}"


def dense(name: str, matrix: scipy.sparse.csc_matrix) -> np.ndarray:
    require_room(name, matrix.shape, matrix.dtype)
    matrix.check_format()  # an index out of range would write outside the array
    return matrix.toarray()


def strings(codes: np.ndarray) -> np.ndarray:
    """The rows of a matrix of character codes, without their padding."""
    return np.array(["".join(map(chr, row)).rstrip() for row in codes.tolist()])
