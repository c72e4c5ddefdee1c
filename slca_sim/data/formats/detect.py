"""Tells a file's format from its first bytes and its name, and calls its reader."""

from pathlib import Path

from slca_sim.data.formats import idx, npy
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Contents
from slca_sim.errors import ArgumentError, FileContentError

NPY = "a .npy file"
NPZ = "a .npz or zip file"
HDF5 = "an HDF5 file"
MATLAB = "a MATLAB file"
IDX = "an IDX file"
IMAGE = "an image"
TABLE = "a text table"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".pbm", ".pgm", ".ppm", ".pnm", ".webp")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MAGIC = {
    NPY: (b"\x93NUMPY",),
    NPZ: (b"PK\x03\x04", b"PK\x05\x06"),
    HDF5: (b"\x89HDF\r\n\x1a\n",),
    MATLAB: (b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"),
    IMAGE: (b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", *TIFF_MAGIC),
    IDX: (idx.GZIP_MAGIC,),
}
_SUFFIXES = {
    ".npy": NPY,
    ".npz": NPZ,
    ".mat": MATLAB,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".nwb"), HDF5),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), TABLE),
    **dict.fromkeys(IMAGE_SUFFIXES, IMAGE),
}
# Programs do write these under each other's names.
_ALIKE = ({NPY, NPZ}, {HDF5, MATLAB})


def kind_of(path: Path) -> str:
    """The format of a file, as one of this module's constants."""
    if not path.is_file():
        raise FileContentError(f"{path}: is a pipe or a device; save the data to a file first")
    with decoding(path, "a file"), path.open("rb") as file:
        head = file.read(16)
    if not head:
        raise FileContentError(f"{path}: the file is empty")
    suffix = path.suffix.lower()
    named = _SUFFIXES.get(suffix)
    found = next((kind for kind, magic in _MAGIC.items() if head.startswith(magic)), IDX if idx.is_idx(head) else None)
    if found and named and found != named and {found, named} not in _ALIKE and suffix != ".dat":
        found = "gzipped data" if head.startswith(idx.GZIP_MAGIC) else found
        raise FileContentError(f"{path}: is named as {named} but is {found}; rename or convert it")
    if head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05" and named != MATLAB:
        raise FileContentError(f"{path}: is a pickle, and pickles are never opened; save the array with numpy.save")
    if found is None and named in (NPY, NPZ):
        raise FileContentError(f"{path}: does not start as {named} does; it is damaged or of another kind")
    kind = found or named
    if kind is None:
        raise FileContentError(
            f"{path}: is of no known kind. These are read: .npy, .npz, HDF5, .mat, IDX, images, and text tables "
            "named .csv, .tsv, .txt or .dat"
        )
    return kind


def read(path: Path, key: str | None, *, grey: bool) -> Contents:
    """A file's contents. Readers that need a large library are imported only here."""
    kind = kind_of(path)
    if kind == NPZ:
        return npy.read_archive(path, key)
    if kind == HDF5:
        from slca_sim.data.formats import hdf5

        return hdf5.read(path, key)
    if kind == MATLAB:
        from slca_sim.data.formats import matlab

        return matlab.read(path, key)
    if key is not None:
        raise ArgumentError(f"{path}: is {kind}, which has no named arrays; leave out ':{key}'")
    if kind == IMAGE:
        from slca_sim.data.formats import images

        return images.read(path, grey=grey)
    if kind == TABLE:
        from slca_sim.data.formats import table

        return table.read(path)
    return npy.read(path) if kind == NPY else idx.read(path)
