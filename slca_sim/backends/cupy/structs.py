"""The structs that the kernels of the array path take by value.

Each dtype mirrors the struct of its name under cuda/, where its fields are explained. The tests compare the two.
"""

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.cupy import layout
from slca_sim.model.operators import Operator
from slca_sim.model.thresholds.activation import Activation, Tabulated

SPREAD_THREADS = 256  # a block
RESIDENT_BLOCKS = 4  # on one multiprocessor at once, which leaves each thread 64 registers
MEASURE = 1  # the duties of `array_stage`, as bits
CONCLUDE = 2

# The kernels know these by the same names.
INTEGERS = {
    "SPREAD_THREADS": SPREAD_THREADS,
    "RESIDENT_BLOCKS": RESIDENT_BLOCKS,
    "MEASURE": MEASURE,
    "CONCLUDE": CONCLUDE,
}


def _integers(*names: str) -> dict[str, DTypeLike]:
    return dict.fromkeys(names, np.int32)


GEOMETRY = layout.c_struct(
    **_integers("height", "width", "channels", "rows", "cols", "atoms", "window_height", "window_width"),
    **_integers("stride_down", "stride_across", "padding_top", "padding_left", "margin_top", "margin_left", "periodic"),
)
TILE = layout.c_struct(**_integers("height", "width", "rows", "cols"))
INPUT = layout.c_struct(
    gain=np.float64, soften=np.float64, **_integers("rows", "length", "masked", "squares", "projected")
)
POOLING = layout.c_struct(**_integers("rows", "cols", "channels", "source_rows", "source_cols", "row_taps", "col_taps"))
GROUPS = layout.c_struct(
    **_integers("count", "members", "lam_step", "first_neuron", "network_neurons"),
    threshold=layout.THRESHOLD,
)
PENALTY = layout.c_struct(most_shrinkage=np.float64, **_integers("kind", "pieces", "terms"))
STRUCTS = {"Geometry": GEOMETRY, "Tile": TILE, "Input": INPUT, "Pooling": POOLING, "Groups": GROUPS, "Penalty": PENALTY}


def packed(struct: np.dtype, **values: object) -> np.ndarray:
    """A struct to pass by value, which CuPy takes as an array of one element. No field may be left out."""
    return np.array([tuple(values[name] for name in struct.names or ())], struct)


def geometry(operator: Operator) -> np.ndarray:
    return packed(
        GEOMETRY,
        height=operator.image[0],
        width=operator.image[1],
        channels=operator.image[2],
        rows=operator.rows,
        cols=operator.cols,
        atoms=len(operator.atoms),
        window_height=operator.window[0],
        window_width=operator.window[1],
        stride_down=operator.stride[0],
        stride_across=operator.stride[1],
        padding_top=operator.padding[0],
        padding_left=operator.padding[1],
        margin_top=operator.margin[0],
        margin_left=operator.margin[1],
        periodic=operator.periodic,
    )


def penalty(threshold: Activation) -> tuple[np.ndarray, np.ndarray]:
    """The struct, and the table that goes with it. A closed form has an empty one."""
    kind = layout.THRESHOLD_KINDS[type(threshold)]
    if not isinstance(threshold, Tabulated):
        return packed(PENALTY, most_shrinkage=1.0, kind=kind, pieces=0, terms=0), np.empty(0)
    curve = threshold.curve
    pieces, terms = curve.amplitudes.shape
    table = np.column_stack([curve.amplitudes, curve.shrinkages, curve.costs])
    return packed(PENALTY, most_shrinkage=curve.most_shrinkage, kind=kind, pieces=pieces, terms=terms), table
