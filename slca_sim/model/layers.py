"""Dense and convolutional layers: a basis with its threshold and time constant."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.machine import require_memory
from slca_sim.model import neurons
from slca_sim.model.arrays import Shape
from slca_sim.model.filtering import check_filter_fits
from slca_sim.model.geometry import ConvGeometry, DenseGeometry, Geometry, crossed
from slca_sim.model.inputs import Samples, as_samples, as_states, checked_shape, masked_samples, preprocessed
from slca_sim.model.layouts import basis_of_kernels, shape_advice
from slca_sim.model.masks import known_mean
from slca_sim.model.network import Network
from slca_sim.model.operators import BOUNDARIES, Operator
from slca_sim.model.population import Population
from slca_sim.model.preprocessing import Preprocessing
from slca_sim.model.thresholds.threshold import Threshold, activation_of, as_threshold, plain_if_possible

MOST_SPACING = 2**20  # of a stride or a padding


@dataclass(frozen=True, eq=False, repr=False)
class BaseLayer:
    """What both kinds of layer share. A layer is immutable: `dataclasses.replace(layer, lam=0.5)` makes a variant."""

    basis: np.ndarray
    lam: float | np.ndarray
    _: KW_ONLY
    tau: float | np.ndarray = 1.0
    threshold: str | Threshold = "soft"
    lateral: np.ndarray | None = None
    group_sizes: np.ndarray | None = None
    preprocessing: Preprocessing | None = None
    info: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        basis = checks.real_array("basis", self.basis)
        self._check_basis(basis.shape)
        if basis.size == 0:
            raise ArgumentError(f"basis is empty: its shape is {basis.shape}")
        checks.set_fields(
            self,
            basis=checks.frozen_floats("basis", basis, item="group"),
            threshold=plain_if_possible(as_threshold(self.threshold)),
            info=dict(self.info),
        )
        self._check_neurons()
        if not isinstance(self.preprocessing, Preprocessing | None):
            raise ArgumentError(f"preprocessing must be a Preprocessing, not {type(self.preprocessing).__name__}")

    @classmethod
    def from_atoms(cls, atoms: ArrayLike, lam: ArrayLike, *, groups: ArrayLike, **options: object) -> Self:
        """A layer whose groups may differ in size. The other options are those of the class.

        `atoms` is (atoms, *input_shape), and `groups` has a label for each. The groups follow the sorted labels.
        Smaller ones are padded with atoms of zeros, whose neurons stay exactly 0. `sizes` has the true sizes.
        """
        basis, sizes = neurons.grouped_atoms(atoms, groups)
        return cls(basis, lam, group_sizes=sizes if np.ptp(sizes) else None, **options)  # type: ignore[arg-type]

    @property
    def groups(self) -> int:
        return self.basis.shape[0]

    @property
    def members(self) -> int:
        return self.basis.shape[1]

    @property
    def sizes(self) -> np.ndarray:
        """Each group's atoms, apart from padding."""
        return np.full(self.groups, self.members) if self.group_sizes is None else self.group_sizes

    @property
    def dtype(self) -> np.dtype:
        return self.basis.dtype

    @property
    def geometry(self) -> Geometry:
        """How the basis fits its inputs. It is for the rest of the package."""
        raise NotImplementedError

    @property
    def layers(self) -> tuple[Self]:
        """This layer alone, so that code can treat it like a hierarchy."""
        return (self,)

    def decode(self, a: ArrayLike, *, shape: Shape | None = None, like: ArrayLike | None = None) -> np.ndarray:
        """The reconstruction `Φᵀa` in the units of `x`, for codes with any leading axes.

        `like` is the input that was encoded. It gives back what a code does not hold: each sample's own mean under
        `remove_dc`, and the size of a `ConvLayer`'s images, since strides map several sizes to one grid.
        `shape` gives that size alone. Without either, it is the size that the layer was trained on if that fits,
        and otherwise the smallest that does. If the input had a mask, pass `like` as a masked array.
        """
        if like is not None and shape is not None:
            raise ArgumentError("like and shape both give the size of a sample; pass one")
        originals = None if like is None else masked_samples(self, like, name="like")
        codes = as_states(self, "a", a, shape if originals is None else originals.values.shape[1:])
        operator = population_of(self, codes.input_shape, codes.flat.dtype).operator
        x = operator.trim(operator.synthesise(codes.flat))
        if self.preprocessing:
            x = self.preprocessing.invert(x, shape=codes.input_shape, boundary=self.geometry.boundary)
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

    def weights(self, *, shape: Shape | None = None) -> np.ndarray:
        """The lateral weights in force, (neurons, neurons) in float64: `lateral`, or else `ΦΦᵀ − I`.

        `W[i, j]` acts from `j` on `i`. A `ConvLayer` needs the `shape` of an image, unless it knows its trained one.
        """
        geometry = self.geometry
        if shape is None:
            shape = self.basis.shape[2:] if isinstance(self, Layer) else tuple(self.info.get("input_shape", ()))
        if not shape:
            raise ArgumentError("shape is needed, since a ConvLayer's weights depend on the size of the image")
        population = population_of(self, geometry.sample_shape(checked_shape(shape)), np.float64)
        operator = population.operator
        needed = 8 * (2 * operator.neurons**2 + (0 if operator.dense else operator.inputs * operator.footprint))
        require_memory(needed, f"shape: the weights of {operator.neurons:,} neurons", "Use a smaller image.")
        return population.lateral

    def _check_neurons(self) -> None:
        by_group: dict[Shape, str] = {(self.groups,): "one a group"}
        by_neuron = by_group | {(self.groups, self.members): "one a neuron"}
        checks.set_fields(
            self,
            lam=neurons.checked_values("lam", self.lam, by_group, positive=False),
            tau=neurons.checked_values("tau", self.tau, by_neuron, positive=True),
        )
        if self.group_sizes is not None:
            checks.set_fields(self, group_sizes=neurons.checked_sizes(self.group_sizes, self.basis))
        if self.lateral is not None:
            real = neurons.is_real(self.sizes, self.members).ravel()
            checks.set_fields(self, lateral=neurons.checked_lateral(self.lateral, real))

    def _check_basis(self, shape: Shape) -> None:
        raise NotImplementedError

    def _removed_means(self, originals: Samples, samples: int) -> np.ndarray | float:
        count = len(originals.values)
        if count not in (1, samples):
            raise ArgumentError(f"like has {count} samples, but a has {samples}")
        if not (self.preprocessing and self.preprocessing.remove_dc):
            return 0.0
        flat = checks.finite_copy("like", originals.values.reshape(count, -1), np.float64, item="sample")
        return known_mean(flat, None if originals.mask is None else originals.mask.reshape(count, -1))

    def _describe(self, geometry: str) -> str:
        members = self.members if self.sizes.min() == self.members else f"{self.sizes.min()} to {self.sizes.max()}"
        parts = [
            f"{self.groups} groups of {members}",
            geometry,
            f"lam={neurons.describe(self.lam)}",
            f"tau={neurons.describe(self.tau)}",
            self.threshold,
            None if self.lateral is None else "own lateral weights",
            self.dtype,
            self.preprocessing,
        ]
        return f"{type(self).__name__}({', '.join(str(part) for part in parts if part is not None)})"


@dataclass(frozen=True, eq=False, repr=False)
class Layer(BaseLayer):
    """A dense SLCA layer: `τ du/dt = Φx − W a − u`, with `W = ΦΦᵀ − I` and `a` the thresholded `u`.

    Args:
        basis: (groups, members, *input_shape). It is copied, and its atoms may have any length.
        lam: The threshold, and the weight of the sparsity penalty: a number, or one a group.
        tau: The time constant: a number, one a group, or one a neuron, (groups, members).
        threshold: A name such as "soft", "nonnegative", "hard" or "elastic:3", a `Threshold`, or a bare function.
        lateral: Your own (neurons, neurons) matrix in place of `W`. `W[i, j]` acts from `j` on `i`.
        group_sizes: How many of each group's atoms are not padding. `from_atoms` fills it in.
        preprocessing: What is done to `x` before the neurons see it.
        info: Notes that are saved with the model; they must be JSON-serialisable.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preprocessing:
            self.preprocessing.check(math.prod(self.input_shape))
            if self.preprocessing.whitening_filter is not None:
                raise ArgumentError("preprocessing has a whitening_filter, which is for a ConvLayer; use whitening")

    @property
    def input_shape(self) -> Shape:
        return self.basis.shape[2:]

    @property
    def geometry(self) -> DenseGeometry:
        return DenseGeometry(self.basis)

    def _check_basis(self, shape: Shape) -> None:
        if len(shape) < 3:
            raise ArgumentError(
                f"basis has shape {shape}, but it needs (groups, members, *input_shape). "
                "With one atom a row, use basis.reshape(-1, members, basis.shape[-1])."
            )

    def __repr__(self) -> str:
        return self._describe(f"input {crossed(self.input_shape)}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConvLayer(BaseLayer):
    """A layer whose groups repeat across an image of any size, as one ODE in which overlapping neighbours compete.

    The basis is (groups, members, height, width, channels), the input (samples, H, W[, channels]) and the state
    (samples, rows, cols, groups, members), with `rows = (H + 2·padding − height) // stride + 1`.
    The other arguments are those of `Layer`, apart from `lateral`. A group has its `lam` and `tau` at every position.

    Args:
        stride: A number, or a (vertical, horizontal) pair.
        padding: Likewise. The atoms at row `r` begin at the image's row `r·stride − padding`.
        boundary: What lies beyond the image. "crop": nothing, so atoms are cropped there. "zeros": the padding is
            part of the image, so what atoms draw there is error. "periodic": the image wraps round, and
            `rows = H / stride`.
        dims: 1 for signals. The basis is then (groups, members, length, channels), the input
            (samples, length[, channels]) and the state (samples, positions, groups, members).
    """

    stride: int | tuple[int, int] = 1
    padding: int | tuple[int, int] = 0
    boundary: str = "crop"
    dims: int = 2

    def __post_init__(self) -> None:
        if self.lateral is not None:
            raise ArgumentError(
                "lateral has no meaning for a ConvLayer, whose count of neurons changes with the image. "
                "For one size of image, make a Layer with an atom for each position."
            )
        checks.set_fields(self, dims=checks.integer("dims", self.dims, at_most=2))
        super().__post_init__()
        checks.set_fields(
            self,
            stride=_checked_spacing("stride", self.stride, self.dims, at_least=1),
            padding=_checked_spacing("padding", self.padding, self.dims, at_least=0),
            boundary=checks.choice("boundary", self.boundary, BOUNDARIES),
        )
        window = self.basis.shape[2:-1]
        if self.boundary == "periodic" and np.any(np.greater_equal(self.padding, window)):
            raise ArgumentError(
                f"padding is {self.padding}, but under a periodic boundary it only shifts the atoms, "
                f"and must be less than their size, {crossed(window)}"
            )
        if self.preprocessing and self.preprocessing.whitening_filter is not None:
            check_filter_fits(self.preprocessing.whitening_filter, self.dims, self.basis.shape[-1])

    @classmethod
    def from_kernels(
        cls, kernels: ArrayLike, lam: ArrayLike, *, layout: str, group_size: int = 1, dims: int = 2, **options: object
    ) -> Self:
        """A layer from kernels as another program stores them, neither flipped nor rescaled.

        Args:
            layout: "pytorch" for (atoms, channels, height, width). "sporco" for (height, width[, channels], atoms),
                which is TensorFlow's too. For signals, a length takes the place of the height and the width.
            group_size: So many kernels in a row form a group. With 1, the layer is an ordinary LCA.
            options: Those of the class, such as `padding` and `boundary`.
        """
        basis = basis_of_kernels(kernels, layout, group_size, dims)
        return cls(basis, lam, dims=dims, **options)  # type: ignore[arg-type]

    @property
    def geometry(self) -> ConvGeometry:
        return ConvGeometry(
            self.basis,
            stride=_by_axis(self.stride, self.dims),
            padding=_by_axis(self.padding, self.dims),
            boundary=self.boundary,
            trained_shape=tuple(self.info.get("input_shape", ())),
        )

    def _check_basis(self, shape: Shape) -> None:
        if len(shape) == self.dims + 3:
            return
        fix = shape_advice(shape, self.dims)
        if self.dims == 1:
            raise ArgumentError(
                f"basis has shape {shape}, but with dims=1 it needs (groups, members, length, channels).{fix}"
            )
        raise ArgumentError(f"basis has shape {shape}, but it needs (groups, members, height, width, channels).{fix}")

    def __repr__(self) -> str:
        parts = [f"kernel {crossed(self.basis.shape[2:])}", f"stride={self.stride}", f"padding={self.padding}"]
        if self.boundary != "crop":
            parts.append(f"boundary={self.boundary}")
        if self.dims == 1:
            parts.append("dims=1")
        return self._describe(", ".join(parts))


def _checked_spacing(name: str, value: int | tuple[int, int], dims: int, at_least: int) -> int | tuple[int, int]:
    """One number if all directions agree, and otherwise a pair."""
    sizes = [checks.integer(name, size, at_least=at_least, at_most=MOST_SPACING) for size in _by_axis(value, dims)]
    return sizes[0] if sizes[0] == sizes[-1] else (sizes[0], sizes[1])


def _by_axis(value: int | tuple[int, int], dims: int) -> Shape:
    given = np.array(value, object)
    return cast(Shape, tuple(given) if given.shape == (dims,) else (value,) * dims)


_LAST_OPERATORS: WeakKeyDictionary[BaseLayer, tuple[tuple[Shape, np.dtype], Operator]] = WeakKeyDictionary()


def _operator_of(layer: BaseLayer, shape: Shape, dtype: np.dtype) -> Operator:
    """The last one is kept, since what it learns of the basis can cost more than a small job."""
    if layer.basis.flags.writeable:  # as in a deep copy, which may then be changed
        return layer.geometry.operator(shape, dtype)
    kept = _LAST_OPERATORS.get(layer)
    if kept is None or kept[0] != (shape, dtype):
        kept = (shape, dtype), layer.geometry.operator(shape, dtype)
        _LAST_OPERATORS[layer] = kept
    return kept[1]


def population_of(layer: BaseLayer, shape: Shape, dtype: DTypeLike) -> Population:
    """The layer's ideal neurons, for samples of this shape."""
    operator = _operator_of(layer, shape, np.dtype(dtype))
    require_memory(
        (2 * operator.neurons + math.prod(operator.padded)) * np.dtype(dtype).itemsize,
        f"x: one sample of shape {shape}, which gives {operator.neurons:,} neurons,",
        "Use smaller images, less padding or a longer stride.",
    )
    positions = operator.rows * operator.cols
    lam = layer.lam if isinstance(layer.lam, float) else np.tile(layer.lam, positions)
    tau = layer.tau
    if not isinstance(tau, float):
        tau = np.broadcast_to(tau.reshape(layer.groups, -1), operator.state_shape).ravel()
    real = neurons.is_real(layer.sizes, layer.members).ravel()
    return Population(
        operator=operator,
        threshold=activation_of(layer.threshold),
        lam=lam,
        tau=tau,
        group_lam=np.full(operator.groups, lam, dtype),
        rates=np.full(operator.neurons, 1 / tau, dtype),
        own_weights=None if layer.lateral is None else layer.lateral.astype(dtype),
        real=None if real.all() else np.tile(real, positions).astype(dtype),
    )
