"""A sample's own weights under its mask, `−W = I − Φ M Φᵀ`, for the working set.

All of them would cost more than the run. So a row is spelt out only when its neuron is first active, and only from
the inputs that the mask lets through, or where fewer, from the unmasked row and the inputs that it holds back.
With `M ≤ 1`, every bound that holds for `ΦΦᵀ` holds for them too.
"""

from typing import NamedTuple

from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix, row
from slca_sim.backends.numba.linalg.product import product
from slca_sim.backends.numba.linalg.vectors import clear, copy, count_nonzero, list_nonzero, weigh
from slca_sim.backends.numba.runtime.jit import routine, section
from slca_sim.backends.numba.runtime.structs import STAGGER, Ints, Reals, aligned, integers

MOST_MASKED_BYTES = 2**27  # of one thread's rows, should it come to need them all
ROWS_AT_ONCE = 64
NO_ROW = -1


class Masking(NamedTuple):
    """One thread's memory for the sample at hand."""

    mask: Reals
    has_unmasked: bool
    unmasked_weights: Matrix  # −W
    from_unmasked: Ints  # one flag: a row starts as the unmasked one, and not as the identity's
    factors: Reals  # the mask, less 1 in that case
    term_taps: Ints  # where they are not 0
    term_rows: Ints  # their offsets in `transposed_atoms`
    terms: Ints  # one counter
    minus_weights: Matrix  # the thread's layer has these as its own; a row may be NO_ROW
    filled: Ints  # one counter, of rows
    new_rows: Ints  # the offsets of those that are being made
    masked_atoms: Matrix  # their rows of −Φ, times the factors

    @classmethod
    def fitting(cls, layer: LayerData, unmasked_weights: Matrix, dtype: DTypeLike) -> "Masking":
        taps = layer.geometry.padded_taps if layer.masked else 0
        minus_weights = ABSENT
        if layer.masked and layer.has_weights:
            values = aligned(layer.neurons * (layer.padded + STAGGER), dtype, zeroed=False)
            minus_weights = Matrix(values, integers(layer.neurons))
        return cls(
            mask=aligned(taps, dtype),
            has_unmasked=unmasked_weights is not ABSENT,
            unmasked_weights=unmasked_weights,
            from_unmasked=integers(1),
            factors=aligned(taps, dtype),
            term_taps=integers(taps),
            term_rows=integers(taps),
            terms=integers(1),
            minus_weights=minus_weights,
            filled=integers(1),
            new_rows=integers(ROWS_AT_ONCE),
            masked_atoms=Matrix.zeros(ROWS_AT_ONCE, taps, dtype),
        )


@routine
def take_mask(layer: LayerData, masking: Masking, mask: Reals) -> None:
    """Begin a sample, with no rows."""
    copy(masking.mask, mask, layer.geometry.taps)
    if not layer.has_weights:
        return
    taps = layer.geometry.taps
    held_back = 0
    for tap in range(taps):
        held_back += mask[tap] != 1
    seen = count_nonzero(masking.mask, layer.geometry.padded_taps)
    masking.from_unmasked[0] = masking.has_unmasked and held_back < seen
    for tap in range(taps):
        masking.factors[tap] = mask[tap] - masking.from_unmasked[0]
    masking.terms[0] = list_nonzero(masking.term_taps, masking.factors, taps)
    for index in range(masking.terms[0]):
        masking.term_rows[index] = layer.transposed_atoms.rows[masking.term_taps[index]]
    masking.filled[0] = 0
    for neuron in range(layer.neurons):
        masking.minus_weights.rows[neuron] = NO_ROW


@section
def fill_rows(layer: LayerData, masking: Masking, neurons: Ints, count: int) -> None:
    """Make the rows that any of these neurons lack."""
    minus_weights = masking.minus_weights
    term_atoms = Matrix(layer.transposed_atoms.values, masking.term_rows)
    index = 0
    while index < count:
        new = 0
        while index < count and new < ROWS_AT_ONCE:
            if minus_weights.rows[neurons[index]] == NO_ROW:
                _begin_row(layer, masking, neurons[index], new)
                new += 1
            index += 1
        out = Matrix(minus_weights.values, masking.new_rows)
        product(out, masking.masked_atoms, masking.term_taps, term_atoms, new, masking.terms[0], layer.padded)


@routine
def _begin_row(layer: LayerData, masking: Masking, neuron: int, place: int) -> None:
    """Give the neuron the start of its row, and put it in this place of the next product."""
    offset = masking.filled[0] * (layer.padded + STAGGER)
    masking.filled[0] += 1
    masking.minus_weights.rows[neuron] = offset
    masking.new_rows[place] = offset
    if masking.from_unmasked[0]:
        copy(row(masking.minus_weights, neuron), row(masking.unmasked_weights, neuron), layer.padded)
    else:
        clear(row(masking.minus_weights, neuron), layer.padded)
        row(masking.minus_weights, neuron)[neuron] = 1
    weigh(row(masking.masked_atoms, place), row(layer.minus_atoms, neuron), masking.factors, layer.geometry.padded_taps)
