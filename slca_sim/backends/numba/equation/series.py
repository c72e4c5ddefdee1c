"""A bundle at each of many times, which Python packs at once and a kernel goes through.

A field that changes is given as a `Table`, of numbers or of the arrays that it points to.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.runtime.jit import inlined, intrinsic
from slca_sim.backends.numba.runtime.llvm import I64, Definition, Typing
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Packed, Words, aligned
from slca_sim.model.course import Table

Field: TypeAlias = Any  # of a bundle: a number, an array, another bundle, or a table of numbers or arrays

WORD_BYTES = np.dtype(np.int64).itemsize


class _OwningWords(np.ndarray):
    """Words that keep the arrays that they point to alive."""

    bundles: Sequence[NamedTuple]


class Series(NamedTuple):
    words: Ints  # (times, bundles, fields)
    bundles: int
    fields: int

    @classmethod
    def of(cls, dtype: DTypeLike, bundles: Sequence[NamedTuple], times: slice) -> "Series":
        """For these of the tables' times."""
        first = Packed(dtype, *map(_example, bundles)).words
        words = np.tile(first, (times.stop - times.start, 1, 1)).view(_OwningWords)
        words.bundles = bundles
        for row, bundle in enumerate(bundles):
            for column, field in enumerate(_flattened(bundle)):
                if isinstance(field, Table):
                    words[:, row, column] = _as_words(field.values)[field.index[times]]
        return cls(words, *first.shape)


NO_SERIES = Series(words=None, bundles=0, fields=0)


def varying(values: np.ndarray, index: np.ndarray | None = None) -> Field:
    """A field that is `values[index[k]]` at time k, or without an index `values[k]`."""
    return Table(np.ascontiguousarray(values), np.arange(len(values)) if index is None else index)


def by_neuron(layer: LayerData, values: np.ndarray, dtype: DTypeLike, padding: float) -> np.ndarray:
    """(rows, padded neurons), from rows with one value a neuron, one a group, or one for all."""
    result = aligned((len(values), layer.padded), dtype, zeroed=False)
    result[:, layer.neurons :] = padding
    if values.shape[1] in (1, layer.neurons):
        result[:, : layer.neurons] = values
        return result
    for member in range(layer.members):  # several times as fast as `numpy.repeat`
        result[:, member : layer.neurons : layer.members] = values
    return result


def _example(field: Field) -> Field:
    """With each table's first value in its place."""
    if isinstance(field, Table):
        return field.values[0]
    return type(field)(*map(_example, field)) if isinstance(field, tuple) else field


def _flattened(field: Field) -> Iterator[Field]:
    """One field for each word."""
    if isinstance(field, tuple):
        for inner in field:
            yield from _flattened(inner)
    else:
        yield field


def _as_words(values: np.ndarray) -> np.ndarray:
    """The address of each row, or else each number as `Packed` writes it."""
    if values.ndim > 1:
        return values.ctypes.data + np.arange(len(values)) * values.strides[0]
    return values.astype(np.float64).view(np.int64) if values.dtype.kind == "f" else values.astype(np.int64)


@intrinsic
def _words_from(typing: Typing, pointer: types.CPointer, rows: types.Integer, columns: types.Integer) -> Definition:
    result = types.Array(types.int64, 2, "C")

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        data, *shape = arguments
        word = I64(WORD_BYTES)
        array = context.make_array(result)(context, builder)
        populate_array(array, data, shape, strides=[builder.mul(shape[1], word), word], itemsize=word, meminfo=None)
        return array._getvalue()  # noqa: SLF001 (Numba's only way to read a structure)

    return result(pointer, types.int64, types.int64), generate


@inlined
def words_at(series: Series, time: int) -> Words:
    """What `Packed` would make of the bundles at one time."""
    return _words_from(at(series.words, time * series.bundles * series.fields), series.bundles, series.fields)
