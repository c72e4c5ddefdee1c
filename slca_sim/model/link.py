"""How one layer's amplitudes become the next layer's input."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Array, Shape, batches
from slca_sim.model.geometry import crossed
from slca_sim.model.link_stages import Normalize, Power, Project, Smooth, Stage

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_POOL = 255
MOST_BLUR = 40
MOST_STRIDE = 2**20
BLUR_REACH = 3  # standard deviations
CACHED_NUMBERS = 2**16
LATER_FIELDS = ("blur", "stride", "projection")  # they are written and printed only once they leave their defaults


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Link:
    """What a layer passes up: plain `σ` by default, and otherwise these stages, in this order.

    Args:
        pool: The mean over a neighbourhood of so many positions (odd) along each axis of the grid, which keeps its
            size. Beyond the border lie zeros, or the other side if the layer below is periodic.
        blur: The same with Gaussian weights of this standard deviation, in positions. They reach `ceil(3·blur)`
            positions to each side, and add up to 1.
        stride: Only the positions 0, `stride`, `2·stride`, ... are kept along each axis.
        power: `(s + soften)^power − soften^power`.
        normalize: Division by `√(‖s‖² + soften²)`, for each sample. It is done once more after a projection.
        projection: A matrix (outputs, inputs) that acts on each flattened sample. The layer above must be dense.
        soften: It keeps `power` and `normalize` smooth at zero, where the ODE starts.
        feedback: With `feedback=k`, the residual of the layer above acts back on the layer below, and the two descend
            the joint energy `E_below + k·E_above`.
    """

    pool: int = 1
    blur: float = 0.0
    stride: int = 1
    power: float = 1.0
    normalize: bool = False
    projection: np.ndarray | None = None
    soften: float = 0.01
    feedback: float = 0.0

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            pool=checks.integer("pool", self.pool, at_most=MOST_POOL),
            blur=checks.number("blur", self.blur, at_least=0),
            stride=checks.integer("stride", self.stride, at_most=MOST_STRIDE),
            power=checks.number("power", self.power, above=0),
            normalize=bool(self.normalize),
            projection=None if self.projection is None else _checked_projection(self.projection),
            soften=checks.number("soften", self.soften, above=0),
            feedback=checks.number("feedback", self.feedback, at_least=0),
        )
        if self.pool % 2 == 0:
            raise ArgumentError(f"pool must be odd, so that a neighbourhood has a centre, not {self.pool}")
        if self.blur > MOST_BLUR:
            raise ArgumentError(f"blur must be at most {MOST_BLUR} positions, not {self.blur:g}")

    def apply(self, sigma: Array) -> Array:
        """The next layer's input from amplitudes (samples, [rows, cols,] groups).

        It has the same axes, or after a projection (samples, outputs).
        """
        output_shape(self, sigma.shape[1:])  # refuses a projection that does not fit
        return _through(stages_of(self), sigma)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(np.array_equal(value, getattr(other, name)) for name, value in vars(self).items())

    def __hash__(self) -> int:
        return hash(tuple(link_as_json(self).items()))

    def __repr__(self) -> str:
        shown = vars(self) | {"projection": None if self.projection is None else crossed(self.projection.shape)}
        parts = [f"{name}={value}" for name, value in shown.items() if not _is_unused(name, value)]
        return f"{type(self).__name__}({', '.join(parts)})"


class WrappingLink(Link):
    """A link as it acts on a periodic layer's amplitudes: its pooling and its blur wrap round the grid."""


def _checked_projection(value: object) -> np.ndarray:
    matrix = checks.frozen_floats("projection", value, item="row")
    if matrix.ndim != 2 or matrix.size == 0:
        raise ArgumentError(f"projection must be a matrix of (outputs, inputs), not an array of shape {matrix.shape}")
    return matrix


def _is_unused(name: str, value: object) -> bool:
    return name in LATER_FIELDS and value == getattr(Link, name)


def acting_link(link: Link, boundary: str) -> Link:
    """The link as it acts on the amplitudes of a layer with this boundary."""
    return WrappingLink(**vars(link)) if boundary == "periodic" else link


def mapped_link(link: Link, convert: Callable[[Array], Array]) -> Link:
    """The same link with its projection converted: to another dtype, or to the GPU."""
    if link.projection is None:
        return link
    other = copy.copy(link)
    checks.set_fields(other, projection=convert(link.projection))
    return other


def link_as_json(link: Link) -> dict[str, object]:
    """All but the projection. What an older release lacks is left out unless it is used."""
    settings = vars(link) | {"projection": None}
    if not link.feedback:
        del settings["feedback"]
    return {name: value for name, value in settings.items() if not _is_unused(name, value)}


def uses_grid(link: Link) -> bool:
    return link.pool > 1 or link.blur > 0 or link.stride > 1


def kept_shape(link: Link, shape: Shape) -> Shape:
    """What the stride leaves of one sample's amplitudes."""
    return *(math.ceil(size / link.stride) for size in shape[:-1]), *shape[-1:]


def output_shape(link: Link, shape: Shape) -> Shape:
    """That of the next layer's input, for one sample's amplitudes of this shape."""
    kept = kept_shape(link, shape)
    if link.projection is None:
        return kept
    outputs, inputs = link.projection.shape
    if inputs != math.prod(kept):
        raise ArgumentError(f"projection takes {inputs} inputs, but is given {math.prod(kept)}, of shape {kept}")
    return (outputs,)


def blur_weights(blur: float) -> tuple[float, ...]:
    reach = math.ceil(BLUR_REACH * blur)
    if reach == 0:
        return (1.0,)
    distances = [offset / blur for offset in range(-reach, reach + 1)]
    weights = [math.exp(-distance * distance / 2) for distance in distances]
    return tuple(weight / math.fsum(weights) for weight in weights)


def stages_of(link: Link) -> list[Stage]:
    return [*_local_stages(link), *_projecting_stages(link)]


def _smoothing_stages(link: Link) -> list[Smooth]:
    wraps = isinstance(link, WrappingLink)
    stages = []
    if link.pool > 1:
        stages.append(Smooth((1 / link.pool,) * link.pool, stride=1, wraps=wraps))
    if link.blur > 0 or link.stride > 1:
        stages.append(Smooth(blur_weights(link.blur), link.stride, wraps))
    return stages


def _local_stages(link: Link) -> list[Stage]:
    """Those before any projection."""
    stages: list[Stage] = [*_smoothing_stages(link)]
    if link.power != 1:
        stages.append(Power(link.power, link.soften))
    if link.normalize:
        stages.append(Normalize(link.soften))
    return stages


def _projecting_stages(link: Link) -> list[Stage]:
    if link.projection is None:
        return []
    return [Project(link.projection), Normalize(link.soften)] if link.normalize else [Project(link.projection)]


def _through(stages: Iterable[Stage], values: Array) -> Array:
    for stage in stages:
        values = stage.apply(values)
    return values


def _inputs_of(stages: Sequence[Stage], sigma: Array) -> list[Array]:
    """What each stage is given."""
    inputs = [sigma]
    for stage in stages[:-1]:
        inputs.append(stage.apply(inputs[-1]))
    return inputs[: len(stages)]


def pooled(link: Link, sigma: Array) -> Array:
    """The amplitudes after the pool, the blur and the stride."""
    return _through(_smoothing_stages(link), sigma)


def unprojected(link: Link, sigma: np.ndarray) -> np.ndarray:
    """The amplitudes after all stages before the projection. These make many passes, so a few samples go at a time."""
    stages = _local_stages(link)
    parts = batches(len(sigma), sigma[0].size, CACHED_NUMBERS)
    return np.concatenate([_through(stages, sigma[part]) for part in parts])


def projected_rows(link: Link, rows: np.ndarray) -> np.ndarray:
    """The rest of the link, for what `unprojected` gives, as flat rows. A projection is one matrix product for all."""
    return _through(_projecting_stages(link), rows).reshape(len(rows), -1)


def linked_rows(link: Link, sigma: np.ndarray) -> np.ndarray:
    """`link.apply` for a large batch on the host, as flat rows."""
    return projected_rows(link, unprojected(link, sigma))


def pooling_matrix(link: Link, size: int) -> "csr_array":
    """What `pooled` does along one axis of this size, as (kept positions, positions)."""
    from scipy import sparse

    result = sparse.eye_array(size, format="csr")
    for stage in _smoothing_stages(link):
        width = len(stage.weights)
        centres = np.arange(0, size, stage.stride)
        near = centres[:, None] + np.arange(width) - width // 2
        if stage.wraps:
            near %= size
        rows, taps = np.nonzero((near >= 0) & (near < size))
        weights = np.array(stage.weights)[taps]
        result = sparse.csr_array((weights, (rows, near[rows, taps])), shape=(len(centres), size)) @ result
    return result


def link_derivative(link: Link, sigma: Array, changes: Array) -> Array:
    """The link's derivative at each sample, or at one (1, ...) for all, applied to each of `changes`."""
    stages = stages_of(link)
    for stage, values in zip(stages, _inputs_of(stages, sigma), strict=True):
        changes = stage.derivative(values, changes)
    return changes


def link_transposed(link: Link, sigma: Array, by_output: Array) -> Array:
    """The gradient of `Σ by_output · link.apply(sigma)` with respect to `sigma`. `by_output` may be flat rows."""
    stages = stages_of(link)
    gradient = by_output.reshape(len(by_output), *output_shape(link, sigma.shape[1:]))
    for stage, values in zip(stages[::-1], _inputs_of(stages, sigma)[::-1], strict=True):
        gradient = stage.transposed(values, gradient)
    return gradient


def link_curvature(link: Link, sigma: Array, by_output: Array, changes: Array) -> Array:
    """How `link_transposed` changes with `sigma` while `by_output` is held: a Hessian, applied to each of `changes`."""
    stages = stages_of(link)
    way_up = []
    for stage, values in zip(stages, _inputs_of(stages, sigma), strict=True):
        way_up.append((stage, values, changes))
        changes = stage.derivative(values, changes)
    gradient = by_output
    gradient_changes = 0 * changes
    for stage, values, value_changes in reversed(way_up):
        bending = stage.curvature(values, gradient, value_changes)
        gradient_changes = stage.transposed(values, gradient_changes) + bending
        gradient = stage.transposed(values, gradient)
    return gradient_changes
