"""MATLAB's .mat files. Every version gives an array the shape and order of axes that MATLAB shows."""

import h5py

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import hdf5
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.matlab import version_4, version_5, version_73
from slca_sim.data.formats.matlab.classes import KIND
from slca_sim.errors import FileContentError


def read(request: Request) -> Contents:
    """One variable."""
    path = request.path
    with decoding(path, KIND):
        with path.open("rb") as file:
            head = file.read(version_5.HEADER_BYTES)
        if head.startswith(b"MATLAB 7.3"):
            return version_73.read(request)
        if h5py.is_hdf5(path):  # Octave's -hdf5, or plain HDF5 under this name
            return hdf5.read(request)
        if head.startswith(b"#"):
            raise FileContentError(f"{path}: is in Octave's text format; write it with save -v7")
        if 0 in head[:4]:  # later versions start with text
            return version_4.read(request)
        if head[-2:] not in version_5.BYTE_ORDERS or len(head) < version_5.HEADER_BYTES:
            raise FileContentError(f"{path}: does not start as a MATLAB file does; it is truncated or of another kind")
        return version_5.read(request, version_5.BYTE_ORDERS[head[-2:]])
