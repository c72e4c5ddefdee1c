"""NumPy's .npz: a zip archive of .npy files."""

import zipfile
from functools import partial
from pathlib import Path

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import keys, npy, raw
from slca_sim.data.formats.faults import decoding
from slca_sim.errors import FileContentError

KIND = "a .npz file"


def read(request: Request) -> Contents:
    """One array. Of the others, only the headers are read."""
    path = request.path
    entries = {}
    with decoding(path, KIND), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy") and not name.startswith("__MACOSX/"):
                with archive.open(name) as member:
                    header = npy.read_header(path, member)
                entries[name.removesuffix(".npy")] = keys.Entry(header.shape, keys.describe(header.dtype))
    if not entries:
        raise FileContentError(
            f"{path}: is a zip archive with no NumPy arrays. Unpack a folder of images, or save a spreadsheet as CSV"
        )
    return keys.choose(request, entries, partial(_member, path))


def _member(path: Path, name: str) -> Contents:
    with decoding(path, KIND), zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        return Contents(raw.streamed(f"{path}:{name}", member, npy.read_header(path, member)))
