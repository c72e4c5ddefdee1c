"""The tagged elements of which version 5 of the .mat format is made, and the arrays that they spell.

SciPy's reader trusts the tags, so that a damaged one can crash the interpreter. Nor can it list a file that holds an
object. Damage raises ValueError here, which `faults.decoding` turns into an error that names the file.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from slca_sim.data.formats.matlab import classes
from slca_sim.model.arrays import Shape

TAG_BYTES = 8
MATRIX = 14
COMPRESSED = 15
_NUMBER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_UTF_8 = 16
_WIDE_TEXT_TYPES = {17: "u2", 18: "u4"}
_CLASSES = dict(enumerate(["cell", "struct", "object", "char", "sparse", "double", "single", *classes.INTEGERS], 1))
_CLASSES[16] = "function_handle"
_OPAQUE_CLASS = 17  # a string, a table or any other object of today's kind
_CLASS_BITS = 0xFF
_LOGICAL_FLAG = 0x200
_COMPLEX_FLAG = 0x800


@dataclass(frozen=True, eq=False)
class Element:
    data_type: int
    data: memoryview
    byte_order: str

    def numbers(self) -> np.ndarray:
        if self.data_type not in _NUMBER_TYPES:
            raise ValueError(f"numbers have the unknown type {self.data_type}")
        return np.frombuffer(self.data, self.byte_order + _NUMBER_TYPES[self.data_type])

    def character_codes(self) -> np.ndarray:
        if self.data_type == _UTF_8:
            return np.array([ord(letter) for letter in str(self.data, "utf-8", "replace")], np.uint32)
        if self.data_type in _WIDE_TEXT_TYPES:
            return np.frombuffer(self.data, self.byte_order + _WIDE_TEXT_TYPES[self.data_type])
        return self.numbers()

    def parts(self) -> Iterator["Element"]:
        if self.data_type != MATRIX:
            raise ValueError(f"a field has the unknown type {self.data_type}")
        return split(self.data, self.byte_order)

    def text(self) -> str:
        return str(self.data, "latin-1")


def split(data: memoryview, byte_order: str) -> Iterator[Element]:
    """The elements that fill `data`. Each is checked only when it is reached."""
    start = 0
    while start < len(data):
        data_type, length = struct.unpack_from(byte_order + "II", data, start)
        if data_type >> 16:  # up to four bytes are packed into the tag, with their length beside their type
            length = data_type >> 16
            content = data[start + 4 : start + TAG_BYTES][:length]
            start += TAG_BYTES
        else:
            content = data[start + TAG_BYTES :][:length]
            start += TAG_BYTES + length + -length % TAG_BYTES
        if len(content) < length:
            raise ValueError("a part of a variable ends early")
        yield Element(data_type & 0xFFFF, content, byte_order)


@dataclass(frozen=True)
class Heading:
    """What the first parts of a variable say of it."""

    name: str
    matlab_class: str
    shape: Shape = ()
    is_logical: bool = False
    is_complex: bool = False

    @property
    def is_one_struct(self) -> bool:
        return self.matlab_class == "struct" and math.prod(self.shape) == 1


def read_heading(parts: Iterator[Element]) -> Heading:
    """This leaves `parts` at the variable's values."""
    first = next(parts, None)
    if first is None:  # how an empty field is stored
        return Heading("", "double", (0, 0))
    flags = int(first.numbers()[0])
    if flags & _CLASS_BITS == _OPAQUE_CLASS:
        name, _, class_name = (part.text() for part in islice(parts, 3))  # between them stands "MCOS" or "java"
        return Heading(name, class_name)
    matlab_class = _CLASSES.get(flags & _CLASS_BITS, "variable of an unknown class")
    shape = tuple(int(size) for size in next(parts).numbers())
    if min(shape) < 0:
        raise ValueError(f"a variable has the shape {shape}")
    name = next(parts).text()
    return Heading(name, matlab_class, shape, bool(flags & _LOGICAL_FLAG), bool(flags & _COMPLEX_FLAG))


def read_fields(parts: Iterator[Element]) -> dict[str, Element]:
    """The fields of one struct, whose heading has been read."""
    width = int(next(parts).numbers()[0])
    padded = next(parts).text()
    names = [padded[start : start + width].partition("\0")[0] for start in range(0, len(padded), max(1, width))]
    return dict(zip(names, parts, strict=True))


def read_array(place: str, parts: Iterator[Element]) -> np.ndarray:
    """The real numbers or the strings of a variable. `place` names it in messages."""
    heading = read_heading(parts)
    if 0 in heading.shape:
        return np.empty(heading.shape)
    if heading.matlab_class == "sparse":
        return _read_sparse(place, heading, *parts)
    (values,) = parts
    if heading.matlab_class == "char":
        return classes.strings(values.character_codes().reshape(heading.shape, order="F"))
    # MATLAB stores a double whose values are whole in a narrower type.
    dtype = "uint8" if heading.is_logical else heading.matlab_class
    return values.numbers().reshape(heading.shape, order="F").astype(dtype, copy=False)


def _read_sparse(place: str, heading: Heading, rows: Element, column_starts: Element, values: Element) -> np.ndarray:
    starts = column_starts.numbers()
    # A logical one has a byte for each value, whatever its tag says.
    is_in_bytes = heading.is_logical and len(values.data) == starts[-1]
    stored = np.frombuffer(values.data, np.uint8) if is_in_bytes else values.numbers()
    numbers = stored.astype(np.uint8 if heading.is_logical else np.float64)
    return classes.dense(place, heading.shape, numbers, rows.numbers(), starts)
