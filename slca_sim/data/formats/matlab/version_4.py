"""Version 4 of the .mat format, which holds only matrices. SciPy reads it."""

from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import keys
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.matlab import classes
from slca_sim.data.rows import require_room
from slca_sim.errors import FileContentError


def read(request: Request) -> Contents:
    listed = scipy.io.whosmat(str(request.path), chars_as_strings=False)
    entries = {name: classes.entry(matlab_class, shape) for name, shape, matlab_class in listed}
    return keys.choose(request, entries, partial(_variable, request.path))


def _variable(path: Path, name: str) -> Contents:
    with decoding(path, classes.KIND):
        value = scipy.io.loadmat(str(path), variable_names=[name])[name]
        if scipy.sparse.issparse(value):
            require_room(f"{path}:{name}", value.shape, value.dtype)
            value = value.toarray()
    if value.dtype.kind == "c":
        raise FileContentError(f"{path}:{name} holds complex numbers; real numbers are needed")
    return Contents(np.char.rstrip(value) if value.dtype.kind == "U" else value.astype(np.float64, copy=False))
