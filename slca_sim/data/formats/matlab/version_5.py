"""Version 5 of the .mat format, which `save -v6` and `save -v7` write: a header, then variables, compressed or not."""

import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from slca_sim.data.contents import Contents, Request
from slca_sim.data.formats import keys
from slca_sim.data.formats.faults import decoding, require_bytes
from slca_sim.data.formats.matlab import classes, elements
from slca_sim.data.formats.matlab.elements import TAG_BYTES, Element, Heading
from slca_sim.data.rows import require_room

HEADER_BYTES = 128
BYTE_ORDERS = {b"IM": "<", b"MI": ">"}  # by the header's last two bytes
_HEADING_BYTES = 4096  # enough for a variable's flags, shape and name

Parts: TypeAlias = Callable[[], Iterator[Element]]


@dataclass(frozen=True)
class Variable:
    """Where a variable lies in its file."""

    path: Path
    byte_order: str
    start: int
    length: int

    def heading(self) -> Heading:
        """This reads only the variable's start."""
        data = self._stored(min(self.length, _HEADING_BYTES))
        if self._is_compressed(data):
            data = zlib.decompressobj().decompress(data[TAG_BYTES:], _HEADING_BYTES)
        return elements.read_heading(elements.split(memoryview(data)[TAG_BYTES:], self.byte_order))

    def parts(self) -> Iterator[Element]:
        require_room(self.path, (self.length,), np.uint8)
        data = self._stored(self.length)
        if self._is_compressed(data):
            data = self._unpacked(memoryview(data)[TAG_BYTES:])
        return elements.split(memoryview(data)[TAG_BYTES:], self.byte_order)

    def _stored(self, length: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(length)

    def _is_compressed(self, data: bytes) -> bool:
        (data_type,) = struct.unpack_from(self.byte_order + "I", data)
        if data_type not in (elements.MATRIX, elements.COMPRESSED):
            raise ValueError(f"a variable has the unknown type {data_type}")
        return data_type == elements.COMPRESSED

    def _unpacked(self, packed: memoryview) -> bytes:
        tag = zlib.decompressobj().decompress(packed[:_HEADING_BYTES], TAG_BYTES)
        _, claimed = struct.unpack(self.byte_order + "II", tag)
        require_room(self.path, (2 * claimed,), np.uint8)  # zlib gathers pieces, and then joins them
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(packed, claimed + 2 * TAG_BYTES)
        if not unpacker.eof:
            raise ValueError("a compressed variable is not as long as it claims")
        return data


def read(request: Request, byte_order: str) -> Contents:
    path = request.path
    arrays: dict[str, tuple[Heading, Parts]] = {}
    for variable in _variables(path, byte_order):
        heading = variable.heading()
        if heading.is_one_struct and classes.may_lie_in(heading.name, request.key):
            arrays.update(_arrays_in(heading.name, variable.parts))
        elif heading.name:  # the one without a name holds the insides of objects
            arrays[heading.name] = (heading, variable.parts)

    def fetch(name: str) -> Contents:
        _, parts = arrays[name]
        with decoding(path, classes.KIND):
            return Contents(elements.read_array(f"{path}:{name}", parts()))

    entries = {name: _entry(heading) for name, (heading, _) in arrays.items()}
    return keys.choose(request, entries, fetch, classes.SEPARATOR)


def _arrays_in(name: str, read_parts: Parts) -> dict[str, tuple[Heading, Parts]]:
    """A variable or field by its name or, if it is a struct, all that it holds at any depth."""
    parts = read_parts()
    heading = elements.read_heading(parts)
    if not heading.is_one_struct:
        return {name: (heading, read_parts)}
    arrays = {}
    for field, element in elements.read_fields(parts).items():
        arrays.update(_arrays_in(name + classes.SEPARATOR + field, element.parts))
    return arrays


def _variables(path: Path, byte_order: str) -> list[Variable]:
    """They must fill the file exactly."""
    variables = []
    start = HEADER_BYTES
    size = path.stat().st_size
    with path.open("rb") as file:
        while start + TAG_BYTES <= size:
            file.seek(start)
            _, length = struct.unpack(byte_order + "II", file.read(TAG_BYTES))
            variables.append(Variable(path, byte_order, start, TAG_BYTES + length))
            start += TAG_BYTES + length
    require_bytes(path, start, size)
    return variables


def _entry(heading: Heading) -> keys.Entry:
    if heading.is_complex:
        return keys.Entry(heading.shape, "complex numbers")
    if heading.matlab_class == "struct" and not heading.is_one_struct:
        return classes.entry("struct array", heading.shape)
    return classes.entry(heading.matlab_class, heading.shape)
