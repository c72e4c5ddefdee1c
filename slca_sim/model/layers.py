"""Dense and convolutional layers: a basis with its threshold and time constant."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.network import Network, Population
from slca_sim.model.operators import Operator
from slca_sim.model.preprocessing import Preprocessing
from slca_sim.model.threshold import THRESHOLDS

Shape = tuple[int, ...]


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
        self._set("basis", checks.frozen_array("basis", basis, np.float32 if single else np.float64, item="group"))
        self._set("lam", checks.number("lam", self.lam, at_least=0))
        self._set("tau", checks.number("tau", self.tau, above=0))
        self._set("info", dict(self.info))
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

    def decode(self, a: Any, *, shape: Shape | None = None) -> np.ndarray:
        """The reconstruction `Φᵀa` in the units of `x`, for codes with any leading axes.

        A `ConvLayer` takes the image's `shape`, since strides map several sizes to one grid. Left out, it is the
        size that the layer was trained on if that fits, and otherwise the smallest that does.
        """
        a, leading, shape = self._states("a", a, shape)
        x = self._operator(shape, a.dtype).synthesise(a)
        return (self.preprocessing.invert(x) if self.preprocessing else x).reshape(*leading, *shape)

    def rhs(self, u: Any, x: Any) -> np.ndarray:
        """`du/dt = (Φx − W a − u) / τ`, shaped like `u`. `x` has one sample, or one for each of `u`."""
        x = self._samples(x)
        u, leading, shape = self._states("u", u, x.shape[1:])
        if len(x) not in (1, leading[-1]):
            raise ArgumentError(f"x has {len(x)} samples, but u has {leading[-1]}")
        seen = self._seen(checks.finite_copy("x", x, u.dtype, item="sample"))
        seen = np.broadcast_to(seen, (*leading, seen.shape[1])).reshape(len(u), -1)
        population = self._population(shape, u.dtype)
        return Network((population,)).evaluate(u, seen)[0].reshape(*leading, *population.operator.state_shape)

    def jacobian(self, u: Any, *, shape: Shape | None = None) -> np.ndarray:
        """`∂(du/dt)/∂u = −(I + W J) / τ` as (samples, neurons, neurons). `shape` is as in `decode`."""
        u, leading, shape = self._states("u", u, shape)
        network = Network((self._population(shape, u.dtype),))
        matrices = np.array([network.jacobian(row) for row in u], u.dtype)
        return matrices.reshape(*leading, network.size, network.size)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_basis(self, shape: Shape) -> None:
        raise NotImplementedError

    def _samples(self, x: Any, name: str = "x") -> np.ndarray:
        """`x` as (samples, *input_shape), not yet converted or checked for NaN."""
        array = checks.real_array(name, x)
        if array.size == 0:
            raise ArgumentError(f"{name} is empty: its shape is {array.shape}")
        return self._batched(array, name)

    def _batched(self, x: np.ndarray, name: str) -> np.ndarray:
        raise NotImplementedError

    def _seen(self, x: np.ndarray) -> np.ndarray:
        """Samples flattened and preprocessed."""
        flat = x.reshape(len(x), -1)
        return self.preprocessing.apply(flat) if self.preprocessing else flat

    def _warn_of_range(self, x: np.ndarray) -> None:
        high = self.info.get("input_range", (0, math.inf))[1]
        if 0 < high <= 1.5 and x.max() > 10:
            checks.warn(
                f"x reaches {x.max():g}, but the model was trained on values up to {high:g}. "
                "If these are pixels in 0-255, divide them by 255 (--divide-by 255)."
            )

    def _operator(self, shape: Shape, dtype: Any) -> Operator:
        """The basis as a map on samples of this shape."""
        raise NotImplementedError

    def _input_shape(self, state_shape: Shape) -> Shape:
        """The shape of a sample that leads to states of this shape."""
        raise NotImplementedError

    def _population(self, shape: Shape, dtype: Any) -> Population:
        operator = self._operator(shape, dtype)
        limits, rates = np.full(operator.groups, self.lam, dtype), np.full(operator.neurons, 1 / self.tau, dtype)
        return Population(operator, THRESHOLDS[self.threshold], self.lam, self.tau, limits, rates)

    def _states(self, name: str, value: Any, shape: Shape | None) -> tuple[np.ndarray, Shape, Shape]:
        """States or codes as (rows, neurons), with their leading axes and the shape of a sample."""
        array = checks.real_array(name, value)
        shape = self._input_shape(array.shape) if shape is None else self._samples(np.empty(shape), "shape").shape[1:]
        expected = self._operator(shape, self.dtype).state_shape
        if array.shape[-len(expected) :] != expected or array.size == 0:
            raise ArgumentError(f"{name} has shape {array.shape}, but this layer needs (samples, {_axes(expected)})")
        dtype = np.float32 if self.dtype == np.float32 and array.dtype == np.float32 else np.float64
        flat = checks.finite_copy(name, array.reshape(-1, math.prod(expected)), dtype, item="sample")
        return flat, array.shape[: -len(expected)] or (1,), shape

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

    def _batched(self, x: np.ndarray, name: str) -> np.ndarray:
        shape, features = self.input_shape, math.prod(self.input_shape)
        flat = len(shape) == 1 and x.ndim > 2 and math.prod(x.shape[1:]) == features
        if flat or x.shape in (shape, (features,)) or x.shape[1:] in (shape, (*shape, 1), (features,)):
            return x.reshape(-1, *shape)
        if x.ndim == 2 and len(x) == features:
            fix = "Its samples seem to be columns: transpose it."
        elif x.shape[:-1] == shape or x.shape[1:-1] == shape:
            fix = "If its last axis is colour, convert it to grey; if it counts the samples, move it first."
        elif x.size == features:
            fix = "If it is one sample, flatten it."
        else:
            fix = f"Resize or crop each sample to {features} values, or use a basis made for this data."
        raise ArgumentError(f"{name} has shape {x.shape}, but the layer needs (samples, {_axes(shape)}). {fix}")

    def _operator(self, shape: Shape, dtype: Any) -> Operator:
        if math.prod(shape) != math.prod(self.input_shape):
            raise ArgumentError(f"x has samples of shape {shape}, but the layer needs {self.input_shape}")
        return Operator(self.basis.astype(dtype, copy=False))

    def _input_shape(self, state_shape: Shape) -> Shape:
        return self.input_shape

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
        for name, least in (("stride", 1), ("padding", 0)):
            value = getattr(self, name)
            down, across = value if np.shape(value) == (2,) else (value, value)
            down, across = checks.integer(name, down, at_least=least), checks.integer(name, across, at_least=least)
            self._set(name, down if down == across else (down, across))

    def _check_basis(self, shape: Shape) -> None:
        if len(shape) != 5:
            fix = " For grey images, use basis[..., None]." if len(shape) == 4 else ""
            raise ArgumentError(
                f"basis has shape {shape}, but it needs (groups, members, height, width, channels).{fix}"
            )

    def _batched(self, x: np.ndarray, name: str) -> np.ndarray:
        channels, trained = self.basis.shape[4], tuple(self.info.get("input_shape", ()))
        if trained and x.ndim <= 2 and x.shape[-1:] == (math.prod(trained),):
            return x.reshape(-1, *trained)
        # Grey samples one pixel wide are far rarer than one image with its channel axis.
        if (x.ndim == 3 and x.shape[2] == channels) or (x.ndim == 2 and channels == 1):
            return x[None]
        if (x.ndim == 4 and x.shape[3] == channels) or (x.ndim == 3 and channels == 1):
            return x
        fix = " Move its channels to the last axis." if x.ndim == 4 and x.shape[1] == channels else ""
        raise ArgumentError(
            f"{name} has shape {x.shape}, but the layer needs (samples, height, width, {channels}).{fix}"
        )

    def _operator(self, shape: Shape, dtype: Any) -> Operator:
        channels = self.basis.shape[4]
        if len(shape) not in (2, 3) or math.prod(shape[2:]) != channels:
            raise ArgumentError(f"x has samples of shape {shape}, but the layer needs (height, width, {channels})")
        basis = self.basis.astype(dtype, copy=False)
        operator = Operator(basis, (shape[0], shape[1], channels), _pair(self.stride), _pair(self.padding))
        if min(operator.rows, operator.cols) < 1:
            raise ArgumentError(
                f"x has images of {shape[0]}×{shape[1]}, smaller even with padding than the layer's "
                f"{operator.window[0]}×{operator.window[1]} kernels"
            )
        return operator

    def _input_shape(self, state_shape: Shape) -> Shape:
        if len(state_shape) < 4:
            raise ArgumentError(f"a state of shape {state_shape} lacks the axes (rows, cols, groups, members)")
        grid, trained = state_shape[-4:-2], tuple(self.info.get("input_shape", ()))
        if trained and self._operator(trained, self.dtype).grid == grid:
            return trained
        geometry = zip(grid, _pair(self.stride), self.basis.shape[2:4], _pair(self.padding), strict=True)
        size = tuple(max(1, (count - 1) * stride + window - 2 * pad) for count, stride, window, pad in geometry)
        return size if self.basis.shape[4] == 1 else (*size, self.basis.shape[4])

    def __repr__(self) -> str:
        kernel = "×".join(map(str, self.basis.shape[2:]))
        return self._describe(f"kernel {kernel}, stride={self.stride}, padding={self.padding}")


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return value if isinstance(value, tuple) else (value, value)


def _axes(shape: Shape) -> str:
    return ", ".join(map(str, shape))
