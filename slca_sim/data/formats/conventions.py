"""Reading an array as its attributes describe it."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from slca_sim.data.contents import Contents
from slca_sim.data.rows import Rows
from slca_sim.packing import Packing, missing_marks, packing_of


def decoded(
    place: str, stored: np.ndarray | Rows, attributes: Mapping[str, object], gains: np.ndarray | None = None
) -> Contents:
    """The values that `stored` stands for.

    `attributes` are those of `packing.ATTRIBUTES` that it has. `gains` are as in `packing_of`.
    """
    is_described = bool(attributes) or gains is not None
    if not is_described or stored.dtype.kind not in "biuf" or not stored.ndim:
        return Contents(stored)
    packing = packing_of(place, stored.dtype, attributes, gains)
    rows = Rows(place, stored.shape, packing.value_type, partial(_read_unpacked, stored, packing))
    return Contents(rows, missing_marks=missing_marks(attributes))


def _read_unpacked(stored: np.ndarray | Rows, packing: Packing, rows: np.ndarray) -> np.ndarray:
    return packing.unpack(stored[rows])
