"""Dense and convolutional layers: a basis with its threshold and time constant.

The classes are public. The functions below them bind a layer to an input, for the rest of the package.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape
from slca_sim.model.geometry import ConvGeometry, DenseGeometry, Geometry, listed
from slca_sim.model.network import Network
from slca_sim.model.population import Population
from slca_sim.model.preprocessing import Preprocessing
from slca_sim.model.threshold import THRESHOLDS

MOST_SPACING = 2**20  # of a stride or a padding


@dataclass(frozen=True, eq=False, repr=False)
class BaseLayer:
    """What both kinds of layer share. A layer is immutable: `dataclasses.replace(layer, lam=0.5)` makes a variant."""

    basis: np.ndarray
    lam: float
    _: KW_ONLY
    tau: float = 1.0
    threshold: str = "soft"
    preprocessing: Preprocessing | None = None
    info: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        basis = checks.real_array("basis", self.basis)
        self._check_basis(basis.shape)
        if basis.size == 0:
            raise ArgumentError(f"basis is empty: its shape is {basis.shape}")
        single = basis.dtype.kind == "f" and basis.dtype.itemsize <= 4
        checks.set_fields(
            self,
            basis=checks.frozen_array("basis", basis, np.float32 if single else np.float64, item="group"),
            lam=checks.number("lam", self.lam, at_least=0),
            tau=checks.number("tau", self.tau, above=0),
            info=dict(self.info),
        )
        checks.choice("threshold", self.threshold, THRESHOLDS)
        if not isinstance(self.preprocessing, Preprocessing | None):
            raise ArgumentError(f"preprocessing must be a Preprocessing, not {type(self.preprocessing).__name__}")

    @property
    def groups(self) -> int:
        return self.basis.shape[0]

    @property
    def members(self) -> int:
        return self.basis.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.basis.dtype

    @property
    def layers(self) -> tuple[Self]:
        """This layer alone, so that code can treat it like a hierarchy."""
        return (self,)

    def decode(self, a: ArrayLike, *, shape: Shape | None = None, like: ArrayLike | None = None) -> np.ndarray:
        """The reconstruction `Φᵀa` in the units of `x`, for codes with any leading axes.

        `like` is the input that was encoded. It gives back what a code does not hold: each sample's own mean under
        `remove_dc`, and the size of a `ConvLayer`'s images, since strides map several sizes to one grid.
        `shape` gives that size alone. Without either, it is the size that the layer was trained on if that fits,
        and otherwise the smallest that does.
        """
        if like is not None and shape is not None:
            raise ArgumentError("like and shape both give the size of a sample; pass one")
        originals = None if like is None else as_samples(self, like, "like")
        codes = as_states(self, "a", a, shape if originals is None else originals.shape[1:])
        x = population_of(self, codes.input_shape, codes.flat.dtype).operator.synthesise(codes.flat)
        if self.preprocessing:
            x = self.preprocessing.invert(x)
        x = x.reshape(*codes.leading, -1)
        if originals is not None:
            x += self._removed_means(originals, codes.leading[-1])
        return x.reshape(*codes.leading, *codes.input_shape)

    def rhs(self, u: ArrayLike, x: ArrayLike) -> np.ndarray:
        """`du/dt = (Φx − W a − u) / τ`, shaped like `u`. `x` has one sample, or one for each of `u`."""
        samples = as_samples(self, x)
        flat, leading, shape = as_states(self, "u", u, samples.shape[1:])
        if len(samples) not in (1, leading[-1]):
            raise ArgumentError(f"x has {len(samples)} samples, but u has {leading[-1]}")
        seen = preprocessed(self, checks.finite_copy("x", samples, flat.dtype, item="sample"))
        seen = np.broadcast_to(seen, (*leading, seen.shape[1])).reshape(len(flat), -1)
        population = population_of(self, shape, flat.dtype)
        slope, _ = Network((population,)).evaluate(flat, seen)
        return slope.reshape(*leading, *population.operator.state_shape)

    def jacobian(self, u: ArrayLike, *, shape: Shape | None = None) -> np.ndarray:
        """`∂(du/dt)/∂u = −(I + W J) / τ` as (samples, neurons, neurons). `shape` is as in `decode`."""
        states = as_states(self, "u", u, shape)
        network = Network((population_of(self, states.input_shape, states.flat.dtype),))
        require_memory(
            8 * network.size**2 * (len(states.flat) + 3),
            f"u: the Jacobian of {network.size:,} neurons",
            "Use fewer samples or a smaller image.",
        )
        matrices = np.array([network.jacobian(row) for row in states.flat], states.flat.dtype)
        return matrices.reshape(*states.leading, network.size, network.size)

    def _check_basis(self, shape: Shape) -> None:
        raise NotImplementedError

    def _removed_means(self, originals: np.ndarray, samples: int) -> np.ndarray | float:
        if len(originals) not in (1, samples):
            raise ArgumentError(f"like has {len(originals)} samples, but a has {samples}")
        if not (self.preprocessing and self.preprocessing.remove_dc):
            return 0.0
        flat = checks.finite_copy("like", originals.reshape(len(originals), -1), np.float64, item="sample")
        return flat.mean(axis=1, keepdims=True)

    def _describe(self, geometry: str) -> str:
        extra = f", {self.preprocessing}" if self.preprocessing else ""
        return (
            f"{type(self).__name__}({self.groups} groups of {self.members}, {geometry}, lam={self.lam:g}, "
            f"tau={self.tau:g}, {self.threshold}, {self.dtype}{extra})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Layer(BaseLayer):
    """A dense SLCA layer: `τ du/dt = Φx − W a − u`, with `W = ΦΦᵀ − I` and `a` the thresholded `u`.

    Args:
        basis: (groups, members, *input_shape). It is copied, and its atoms may have any length.
        lam: The threshold, and the weight of the sparsity penalty.
        tau: The time constant.
        threshold: "soft", "nonnegative" or "hard".
        preprocessing: What is done to `x` before the neurons see it.
        info: Notes that are saved with the model; they must be JSON-serialisable.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preprocessing:
            self.preprocessing.check(math.prod(self.input_shape))

    @property
    def input_shape(self) -> Shape:
        return self.basis.shape[2:]

    def _check_basis(self, shape: Shape) -> None:
        if len(shape) < 3:
            raise ArgumentError(
                f"basis has shape {shape}, but it needs (groups, members, *input_shape). "
                "With one atom a row, use basis.reshape(-1, members, basis.shape[-1])."
            )

    def __repr__(self) -> str:
        return self._describe(f"input {'×'.join(map(str, self.input_shape))}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConvLayer(BaseLayer):
    """A layer whose groups repeat across an image of any size, as one ODE in which overlapping neighbours compete.

    The basis is (groups, members, height, width, channels), the input (samples, H, W[, channels]) and the state
    (samples, rows, cols, groups, members), with `rows = (H + 2·padding − height) // stride + 1`. `stride` and
    `padding` are numbers or (vertical, horizontal) pairs. Atoms that overhang the border are cropped there.
    The other arguments are those of `Layer`.
    """

    stride: int | tuple[int, int] = 1
    padding: int | tuple[int, int] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_fields(
            self,
            stride=_checked_spacing("stride", self.stride, at_least=1),
            padding=_checked_spacing("padding", self.padding, at_least=0),
        )

    def _check_basis(self, shape: Shape) -> None:
        if len(shape) != 5:
            fix = " For grey images, use basis[..., None]." if len(shape) == 4 else ""
            raise ArgumentError(
                f"basis has shape {shape}, but it needs (groups, members, height, width, channels).{fix}"
            )

    def __repr__(self) -> str:
        kernel = "×".join(map(str, self.basis.shape[2:]))
        return self._describe(f"kernel {kernel}, stride={self.stride}, padding={self.padding}")


def _checked_spacing(name: str, value: int | tuple[int, int], at_least: int) -> int | tuple[int, int]:
    """One number if both directions agree, and otherwise a pair."""
    down, across = (checks.integer(name, size, at_least=at_least, at_most=MOST_SPACING) for size in _pair(value))
    return down if down == across else (down, across)


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    given = np.array(value, object)
    down, across = given if given.shape == (2,) else [value, value]
    return cast(int, down), cast(int, across)


class FlatStates(NamedTuple):
    """A user's states or codes, and what is needed to give a result their shape."""

    flat: np.ndarray  # (rows, neurons)
    leading: Shape  # the axes that were merged into rows
    input_shape: Shape  # of the sample that a row belongs to


def geometry_of(layer: BaseLayer) -> Geometry:
    if isinstance(layer, ConvLayer):
        trained_shape = tuple(layer.info.get("input_shape", ()))
        return ConvGeometry(layer.basis, _pair(layer.stride), _pair(layer.padding), trained_shape)
    return DenseGeometry(layer.basis)


def population_of(layer: BaseLayer, shape: Shape, dtype: DTypeLike) -> Population:
    """The layer's ideal neurons, for samples of this shape."""
    operator = geometry_of(layer).operator(shape, dtype)
    require_memory(
        (2 * operator.neurons + math.prod(operator.padded)) * np.dtype(dtype).itemsize,
        f"x: one sample of shape {shape}, which gives {operator.neurons:,} neurons,",
        "Use smaller images, less padding or a longer stride.",
    )
    group_lam = np.full(operator.groups, layer.lam, dtype)
    rates = np.full(operator.neurons, 1 / layer.tau, dtype)
    return Population(operator, THRESHOLDS[layer.threshold], layer.lam, layer.tau, group_lam, rates)


def as_samples(layer: BaseLayer, x: object, name: str = "x") -> np.ndarray:
    """`x` as (samples, *input_shape), not yet converted or checked for NaN."""
    array = checks.real_array(name, x)
    if array.size == 0:
        raise ArgumentError(f"{name} is empty: its shape is {array.shape}")
    axes = list(getattr(x, "dims", ()))
    if "sample" in axes[1:]:
        raise ArgumentError(f"{name} has its samples on axis {axes.index('sample')} of {axes}; move that axis first")
    return geometry_of(layer).batched(array, name)


def preprocessed(layer: BaseLayer, samples: np.ndarray) -> np.ndarray:
    """Samples as the neurons see them: flat, and after the layer's preprocessing."""
    flat = samples.reshape(len(samples), -1)
    return layer.preprocessing.apply(flat) if layer.preprocessing else flat


def as_states(layer: BaseLayer, name: str, value: object, shape: Shape | None) -> FlatStates:
    """States or codes with any leading axes. `shape` is that of a sample, if it is known."""
    array = checks.real_array(name, value)
    geometry = geometry_of(layer)
    if shape is None:
        input_shape = geometry.input_shape(array.shape)
    else:
        input_shape = geometry.sample_shape(
            tuple(checks.integer("shape", size, at_most=2**31) for size in np.ravel(shape))
        )
    expected = geometry.operator(input_shape, layer.dtype).state_shape
    if array.shape[-len(expected) :] != expected or array.size == 0:
        raise ArgumentError(f"{name} has shape {array.shape}, but this layer needs (samples, {listed(expected)})")
    single = layer.dtype == np.float32 and array.dtype == np.float32
    rows = array.reshape(-1, math.prod(expected))
    flat = checks.finite_copy(name, rows, np.float32 if single else np.float64, item="sample")
    return FlatStates(flat, array.shape[: -len(expected)] or (1,), input_shape)
