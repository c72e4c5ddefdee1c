"""A layer as kernels see it. `preparation` makes one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.threshold import ThresholdData
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.runtime.simd import whole_vectors
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Reals, unpacker
from slca_sim.model.link import Link, pooling_matrix
from slca_sim.model.operators import Operator


class Geometry(NamedTuple):
    """Where the atoms lie on the canvas: the input inside a border of zeros. A dense layer has one position.

    A signal is an image of one row. Under a boundary of zeros the image includes its margin, as `Population.given`
    supplies it, and there is no border: only a layer that is fed from below has to place its input, at `given_start`.
    Under a periodic boundary the border stands for the image's other side, and may be wider after it than before.
    """

    dense: bool
    periodic: bool
    dims: int  # axes of the grid: 1 for a signal
    rows: int  # of positions
    cols: int
    atoms: int  # in the basis: the neurons at one position
    taps: int  # numbers in an atom
    padded_taps: int
    atom_height: int
    atom_line: int  # numbers in one row of an atom
    image_height: int
    image_line: int  # numbers in one row of the input
    image_start: int  # where the input begins on the canvas
    has_border: bool
    given_height: int  # these three are those of the image, less any margin
    given_line: int
    given_start: int
    canvas_height: int
    canvas_line: int  # numbers in one row of the canvas
    canvas_size: int  # rounded up to whole vectors
    tap_offsets: Ints  # (taps,) on the canvas, from the start of a patch
    patch_starts: Ints  # (positions,) on the canvas
    first_neurons: Ints  # (positions,)

    @classmethod
    def of(cls, operator: Operator, dtype: DTypeLike) -> "Geometry":
        atoms, taps = operator.atoms.shape
        height, width, channels = operator.image
        canvas_line = operator.padded[1] * channels
        atom_line = operator.window[1] * channels
        down = np.arange(operator.rows) * operator.stride[0]
        across = np.arange(operator.cols) * operator.stride[1]
        return cls(
            dense=operator.dense,
            periodic=operator.periodic,
            dims=operator.dims,
            rows=operator.rows,
            cols=operator.cols,
            atoms=atoms,
            taps=taps,
            padded_taps=whole_vectors(taps, dtype),
            atom_height=operator.window[0],
            atom_line=atom_line,
            image_height=height,
            image_line=width * channels,
            image_start=operator.padding[0] * canvas_line + operator.padding[1] * channels,
            has_border=operator.padded != operator.image,
            given_height=operator.given_image[0],
            given_line=operator.given_image[1] * channels,
            given_start=operator.overhang[0] * canvas_line + operator.overhang[1] * channels,
            canvas_height=operator.padded[0],
            canvas_line=canvas_line,
            canvas_size=whole_vectors(operator.padded[0] * canvas_line, dtype),
            tap_offsets=np.add.outer(np.arange(operator.window[0]) * canvas_line, np.arange(atom_line)).ravel(),
            patch_starts=np.add.outer(down * canvas_line, across * channels).ravel(),
            first_neurons=np.arange(operator.rows * operator.cols) * atoms,
        )


class LinkData(NamedTuple):
    """A `model.link.Link` on one grid. Its pool, blur and stride are one sparse matrix along each axis.

    Row `r` of the grid adds to the rows that entries `first_entries[r]` to `first_entries[r + 1]` name. The grid's
    columns follow its rows in the same table.
    """

    first_entries: Ints  # (rows + cols + 1,)
    offsets: Ints  # of each entry's row or column, among the kept numbers
    weights: Doubles  # of each entry
    kept: int  # numbers that the stride leaves
    power: float
    normalize: bool
    soften: float
    has_projection: bool
    projection: Matrix  # transposed: a row for each kept number
    outputs: int
    feedback: float

    @classmethod
    def of(cls, link: Link, below: Operator, dtype: DTypeLike) -> "LinkData":
        down = pooling_matrix(link if below.dims == 2 else Link(), below.rows).tocsc()
        across = pooling_matrix(link, below.cols).tocsc()
        kept_line = across.shape[0] * below.kernels
        kept = down.shape[0] * kept_line
        offsets = [down.indices.astype(np.int64) * kept_line, across.indices.astype(np.int64) * below.kernels]
        return cls(
            first_entries=np.concatenate([down.indptr, across.indptr[1:] + down.nnz], dtype=np.int64),
            offsets=np.concatenate(offsets),
            weights=np.concatenate([down.data, across.data]),
            kept=kept,
            power=link.power,
            normalize=link.normalize,
            soften=link.soften,
            has_projection=link.projection is not None,
            projection=ABSENT if link.projection is None else Matrix.of(link.projection.T, dtype),
            outputs=kept if link.projection is None else len(link.projection),
            feedback=link.feedback,
        )


NO_LINK = LinkData(
    first_entries=None,
    offsets=None,
    weights=None,
    kept=0,
    power=1.0,
    normalize=False,
    soften=0.0,
    has_projection=False,
    projection=ABSENT,
    outputs=0,
    feedback=0.0,
)


class LayerData(NamedTuple):
    """Matrices that are always subtracted are stored negated, since the product only adds."""

    neurons: int
    padded: int  # neurons, rounded up to whole vectors
    start: int  # where the layer begins in the padded state of its network
    members: int
    threshold: ThresholdData
    group_lam: Reals  # (padded,) one a neuron, and infinite in the padding
    rates: Reals  # (padded,) 1/τ
    current: Reals  # (padded,)
    real: Reals  # (padded,) 1, but 0 for the padding of smaller groups
    masked: bool  # each sample brings a mask
    group_norms: Reals  # (padded,) a bound on ‖Φ_i‖₂ of each neuron's group
    minus_atoms: Matrix  # −Φ
    transposed_atoms: Matrix  # Φᵀ
    has_weights: bool
    minus_weights: Matrix  # −Wᵀ
    every_column: Ints  # 0, 1, 2, ..., for a product that skips none
    geometry: Geometry
    link: LinkData  # from the layer below


unpack_layer = unpacker(LayerData)
