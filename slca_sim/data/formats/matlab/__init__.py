"""MATLAB's .mat files. Every version gives an array the shape and order of axes that MATLAB shows."""

import struct

import h5py

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import hdf5
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.matlab import version_4, version_5, version_73
from slca_sim.data.formats.matlab.classes import KIND
from slca_sim.errors import FileContentError

_VERSION_WORD = slice(124, 126)
_BYTE_ORDER_MARK = slice(126, 128)
_TAGGED_VERSION = 1
_HDF5_VERSION = 2


def read(request: Request) -> Contents:
    """One variable, or one field of a struct."""
    path = request.path
    with decoding(path, KIND):
        with path.open("rb") as file:
            head = file.read(version_5.HEADER_BYTES)
        byte_order = version_5.BYTE_ORDERS.get(head[_BYTE_ORDER_MARK])
        # The header's text is free, and early releases wrote "MATLAB 7.0" above HDF5. The version word decides.
        version = struct.unpack(byte_order + "H", head[_VERSION_WORD])[0] >> 8 if byte_order else None
        if h5py.is_hdf5(path):
            is_matlabs = version == _HDF5_VERSION or head.startswith(b"MATLAB")
            return version_73.read(request) if is_matlabs else hdf5.read(request)
        if head.startswith(b"#"):
            raise FileContentError(f"{path}: is in Octave's text format; write it with save -v7")
        if 0 in head[:4]:  # later versions start with text
            return version_4.read(request)
        if byte_order is None:
            raise FileContentError(f"{path}: does not start as a MATLAB file does; it is truncated or of another kind")
        if version != _TAGGED_VERSION:
            cause = "but no HDF5 follows: it is damaged" if version == _HDF5_VERSION else "which can't be read"
            raise FileContentError(f"{path}: its header gives the format version {version}, {cause}")
        return version_5.read(request, byte_order)
