"""Tells a file's format from its first bytes and its name, and calls its reader."""

from importlib import import_module
from pathlib import Path

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import idx
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.known import ALIKE, FORMATS, MATLAB, NPZ, PYTORCH, TABLE, Format
from slca_sim.errors import ArgumentError, FileContentError

_HEAD_BYTES = 512  # enough for the name of a zip archive's first member
_PICKLE_MAGIC = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_ANYTHING_SUFFIX = ".dat"


def read(request: Request) -> Contents:
    """A file's contents."""
    kind = format_of(request.path)
    if request.key is not None and not kind.has_keys:
        raise ArgumentError(f"{request.path}: is {kind.name}, which has no named arrays; leave out ':{request.key}'")
    if not kind.has_columns:
        request.options.require_no_columns(request.path, kind.name)
    return import_module(f"{__package__}.{kind.reader}").read(request)


def format_of(path: Path) -> Format:
    """The format that the first bytes show, or else the one that the name claims."""
    head = _head(path)
    suffix = path.suffix.lower()
    named = next((kind for kind in FORMATS if suffix in kind.suffixes), None)
    signed = [kind for kind in FORMATS if kind.is_signed(head)]
    found = next(iter(signed or [kind for kind in FORMATS if head.startswith(kind.magic)]), None)
    if (found, named) == (NPZ, PYTORCH):  # TorchScript orders its members otherwise, and the reader has advice for it
        return PYTORCH
    if found is not None:
        if named and named != found and {found, named} not in ALIKE and suffix != _ANYTHING_SUFFIX:
            actual = "gzipped data" if head.startswith(idx.GZIP_MAGIC) else found.name
            raise FileContentError(f"{path}: is named as {named.name} but is {actual}; rename or convert it")
        return found
    if head.startswith(_PICKLE_MAGIC) and named != MATLAB:
        raise FileContentError(f"{path}: is a pickle, and pickles are never opened; save the array with numpy.save")
    if named is None:
        names = ", ".join(kind.name for kind in FORMATS if kind != TABLE)
        raise FileContentError(
            f"{path}: is of no known kind. It may be {names}, or {TABLE.name} named {', '.join(TABLE.suffixes)}"
        )
    if named.always_has_magic:
        raise FileContentError(f"{path}: does not start as {named.name} does; it is damaged or of another kind")
    return named


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise FileContentError(f"{path}: is a pipe or a device; save the data to a file first")
    with decoding(path, "a file"), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise FileContentError(f"{path}: the file is empty")
    return head
