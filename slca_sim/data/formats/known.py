"""The table of file formats."""

import re
from dataclasses import dataclass

from slca_sim.data.formats import idx


@dataclass(frozen=True)
class Format:
    """How to recognise a format, and which module reads it."""

    name: str  # as it stands in a sentence
    reader: str  # a module of this package with `read(request: Request) -> Contents`; imported when it is needed
    magic: tuple[bytes, ...] = ()
    suffixes: tuple[str, ...] = ()
    always_has_magic: bool = False
    has_keys: bool = False
    has_columns: bool = False
    signature: bytes = b""  # a pattern for the first bytes, where a prefix does not tell; it outranks any `magic`

    def is_signed(self, head: bytes) -> bool:
        return bool(self.signature and re.match(self.signature, head, re.DOTALL))


PNG_MAGIC = b"\x89PNG"
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

NPY = Format("a .npy file", "npy", (b"\x93NUMPY",), (".npy",), always_has_magic=True)
NPZ = Format(
    "a .npz or zip file", "npz", (b"PK\x03\x04", b"PK\x05\x06"), (".npz",), always_has_magic=True, has_keys=True
)
HDF5 = Format("an HDF5 file", "hdf5", (b"\x89HDF\r\n\x1a\n",), (".h5", ".hdf5", ".hdf", ".nwb"), has_keys=True)
NETCDF = Format("a netCDF file", "netcdf", (b"CDF\x01", b"CDF\x02"), has_keys=True)
MATLAB = Format(
    "a MATLAB file", "matlab", (b"MATLAB 5.0 MAT", b"MATLAB 7.0 MAT", b"MATLAB 7.3 MAT"), (".mat",), has_keys=True
)
IDX = Format("an IDX file", "idx", (idx.GZIP_MAGIC, *idx.MAGIC))
IMAGE = Format(
    "an image",
    "images",
    (PNG_MAGIC, b"\xff\xd8\xff", b"GIF87a", b"GIF89a", *TIFF_MAGIC),
    (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".pbm", ".pgm", ".ppm", ".pnm", ".webp"),
)
# A zip archive that begins with its pickle, or else the older format: a pickle of PyTorch's magic number.
PYTORCH = Format(
    "a PyTorch file",
    "pytorch",
    suffixes=(".pt", ".pth", ".ckpt"),
    always_has_magic=True,
    has_keys=True,
    signature=rb"PK\x03\x04.{26}[^/]*/data\.pkl|\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19",
)
# It begins with the length of its header, which may be any other format's magic.
SAFETENSORS = Format(
    "a safetensors file",
    "safetensors",
    suffixes=(".safetensors",),
    always_has_magic=True,
    has_keys=True,
    signature=rb'.{4}\0{4}\{\s*["}]',
)
WAV = Format("a WAV file", "wav", suffixes=(".wav",), always_has_magic=True, signature=rb"(RIFF|RIFX|RF64).{4}WAVE")
TABLE = Format("a text table", "tables", suffixes=(".csv", ".tsv", ".txt", ".dat"), has_columns=True)

FORMATS = (NPY, NPZ, HDF5, NETCDF, MATLAB, IDX, IMAGE, PYTORCH, SAFETENSORS, WAV, TABLE)
# Programs do write these under each other's names.
ALIKE = ({NPY, NPZ}, {HDF5, MATLAB})
