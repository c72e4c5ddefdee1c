"""How one layer's amplitudes become the next layer's input."""

from dataclasses import asdict, dataclass

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Array, namespace

MOST_POOL = 255


@dataclass(frozen=True, kw_only=True)
class Link:
    """Plain `σ` by default. Otherwise, in this order:

    1. `pool`: the mean over a neighbourhood of `pool` positions (odd) along each axis of the grid, which keeps its
       size. Beyond the border lie zeros, or the other side if the layer below is periodic.
    2. `power`: `(s + soften)^power − soften^power`.
    3. `normalize`: division by `√(‖s‖² + soften²)`, for each sample.

    `soften` keeps the last two smooth at zero, where the ODE starts.

    With `feedback=k`, the residual of the layer above acts back on the layer below, and the two descend the joint
    energy `E_below + k·E_above`.
    """

    pool: int = 1
    power: float = 1.0
    normalize: bool = False
    soften: float = 0.01
    feedback: float = 0.0

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            pool=checks.integer("pool", self.pool, at_most=MOST_POOL),
            power=checks.number("power", self.power, above=0),
            soften=checks.number("soften", self.soften, above=0),
            normalize=bool(self.normalize),
            feedback=checks.number("feedback", self.feedback, at_least=0),
        )
        if self.pool % 2 == 0:
            raise ArgumentError(f"pool must be odd, so that a neighbourhood has a centre, not {self.pool}")

    def apply(self, sigma: Array) -> Array:
        """The next layer's input, shaped like `sigma`: (samples, [rows, cols,] groups)."""
        result = _raised(self, pooled(self, sigma))
        if self.normalize:
            result = result / namespace(sigma).sqrt(_sample_sums(result * result) + self.soften**2)
        return result


class WrappingLink(Link):
    """A link as it acts on a periodic layer's amplitudes: its pooling wraps round the grid."""


def acting_link(link: Link, boundary: str) -> Link:
    """The link as it acts on the amplitudes of a layer with this boundary."""
    return WrappingLink(**asdict(link)) if boundary == "periodic" else link


def link_as_json(link: Link) -> dict[str, object]:
    """A feedback of 0 is left out, so that a release which has none can read it."""
    return {name: value for name, value in asdict(link).items() if name != "feedback" or value}


def pooled(link: Link, sigma: Array) -> Array:
    """The link's first stage, along each axis of the grid. It is its own transpose."""
    if link.pool == 1:
        return sigma
    grid_axes = range(1, sigma.ndim - 1)
    for axis in grid_axes:
        sigma = _neighbour_sums(sigma, axis, link.pool // 2, wraps=isinstance(link, WrappingLink))
    return sigma / link.pool ** len(grid_axes)


def pooling_matrix(link: Link, size: int) -> np.ndarray:
    """The link's pooling along one axis of this size, which is quicker to apply many times."""
    return pooled(link, np.eye(size)[None])[0]


def _neighbour_sums(values: Array, axis: int, reach: int, wraps: bool) -> Array:
    size = values.shape[axis]
    earlier_axes = (slice(None),) * axis
    total = namespace(values).zeros(values.shape, values.dtype)
    for offset in range(-reach, reach + 1):
        # Going round, a neighbour lies so far ahead for the first positions, and so far behind for the rest.
        for shift in (offset % size, offset % size - size) if wraps else (offset,):
            first = max(0, -shift)
            end = min(size, size - shift)
            if first < end:
                total[*earlier_axes, first:end] += values[*earlier_axes, first + shift : end + shift]
    return total


def link_derivative(link: Link, sigma: Array, changes: Array) -> Array:
    """The link's derivative at each sample, or at one (1, ...) for all, applied to each of `changes`."""
    smooth = pooled(link, sigma)
    result = pooled(link, changes) * link.power * (smooth + link.soften) ** (link.power - 1)
    if link.normalize:
        value = _raised(link, smooth)
        square = _sample_sums(value * value) + link.soften**2
        result = (result - value * _sample_sums(result * value) / square) / namespace(sigma).sqrt(square)
    return result


def link_transposed(link: Link, sigma: Array, by_output: Array) -> Array:
    """The gradient of `Σ by_output · link.apply(sigma)` with respect to `sigma`. Pooling is its own transpose."""
    smooth = pooled(link, sigma)
    result = by_output
    if link.normalize:
        value = _raised(link, smooth)
        square = _sample_sums(value * value) + link.soften**2
        result = (result - value * _sample_sums(result * value) / square) / namespace(sigma).sqrt(square)
    if link.power != 1:
        result = result * link.power * (smooth + link.soften) ** (link.power - 1)
    return pooled(link, result)


def link_curvature(link: Link, sigma: Array, by_output: Array, changes: Array) -> Array:
    """How `link_transposed` changes with `sigma` while `by_output` is held: a Hessian, applied to each of `changes`."""
    smooth = pooled(link, sigma)
    smooth_changes = pooled(link, changes)
    steepness = link.power * (smooth + link.soften) ** (link.power - 1)
    bend = steepness * (link.power - 1) / (smooth + link.soften)
    if not link.normalize:
        return pooled(link, by_output * bend * smooth_changes)
    value = _raised(link, smooth)
    value_changes = steepness * smooth_changes
    square = _sample_sums(value * value) + link.soften**2
    overlap = _sample_sums(by_output * value) / square
    growth = _sample_sums(value_changes * value) / square
    crossing = _sample_sums(value_changes * by_output) / square
    by_value = by_output - value * overlap
    by_value_changes = value * (3 * overlap * growth - crossing) - by_output * growth - value_changes * overlap
    result = by_value * bend * smooth_changes + by_value_changes * steepness
    return pooled(link, result / namespace(sigma).sqrt(square))


def _raised(link: Link, values: Array) -> Array:
    if link.power == 1:
        return values
    # In this form, silence maps to exactly zero.
    return link.soften**link.power * ((1 + values / link.soften) ** link.power - 1)


def _sample_sums(values: Array) -> Array:
    return values.sum(axis=tuple(range(1, values.ndim)), keepdims=True)
