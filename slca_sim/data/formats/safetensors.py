"""The safetensors format: named arrays behind a header in JSON. It needs no PyTorch."""

from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import safe_open

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import keys
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import require_room

KIND = "a safetensors file"
_READABLE = {"BOOL", "U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64", "F16", "BF16", "F32", "F64"}


def read(request: Request) -> Contents:
    """One array. Of the others, only the header is read."""
    path = request.path
    entries = {}
    with decoding(path, KIND), safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            stored = file.get_slice(name)
            entries[name] = keys.Entry(tuple(stored.get_shape()), _other(stored.get_dtype()))
    return keys.choose(request, entries, partial(_array, path), separator=".")


def _other(kind: str) -> str | None:
    """As `keys.Entry.other`."""
    if kind in _READABLE:
        return None
    return "complex numbers" if kind.startswith("C") else f"the type {kind}, which must be saved again as float32"


def _array(path: Path, name: str) -> Contents:
    with decoding(path, KIND), safe_open(path, "numpy") as file:
        require_room(f"{path}:{name}", tuple(file.get_slice(name).get_shape()), np.float64)
        values = file.get_tensor(name)
    # Importing ml_dtypes is what teaches NumPy this type.
    return Contents(values.astype(np.float32) if values.dtype == ml_dtypes.bfloat16 else values)
