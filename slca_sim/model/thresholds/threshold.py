"""`Threshold`: a rule for the amplitude, as a user names it or writes it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.thresholds.activation import Activation, Hard, Soft, Tabulated
from slca_sim.model.thresholds.curve import Curve
from slca_sim.model.thresholds.fitting import Function, fit_curve

FAMILIES = ("soft", "hard", "firm", "scad", "elastic", "garrote", "sigmoid")
# A layer keeps these as the plain names that they have always been, and so does its file.
PLAIN_NAMES = ("soft", "nonnegative", "hard")
MOST_PARAMETER = 1e6


class Threshold:
    """The rule that gives a group's amplitude `σ` from its length `r = ‖u_i‖`.

    The rule is written for `lam = 1`, and a layer uses `σ = lam·function(r/lam)`. It is turned into a table of
    polynomial pieces, good to about 1e-10, which runs on every back end and is stored in files. The function is not
    kept. Beyond `r = 1e12` the table goes straight on.

    Args:
        function: Maps an array of lengths to amplitudes. It must give 0 at 0, be finite, and never fall.
        knots: Its kinks and jumps; left out, they are found.
        nonnegative: Count only the positive part of `u`, so that no code is negative.
        name: What runs and figures call it.
    """

    def __init__(
        self, function: Function, *, knots: Sequence[float] = (), nonnegative: bool = False, name: str = "custom"
    ) -> None:
        if not callable(function):
            raise ArgumentError(f"function must be callable, not {type(function).__name__}")
        if not isinstance(name, str) or not name or name in PLAIN_NAMES:
            raise ArgumentError(f"name must be text of your own, not {name!r}")
        curve = fit_curve(function, checks.frozen_array("knots", knots).ravel().tolist())
        self._name = name
        self._activation: Activation = Tabulated(curve=curve, nonnegative=bool(nonnegative))

    @classmethod
    def soft(cls, *, nonnegative: bool = False) -> Self:
        """`max(r − 1, 0)`: the group lasso."""
        return cls._of("soft", Soft(nonnegative=bool(nonnegative)))

    @classmethod
    def hard(cls, *, nonnegative: bool = False) -> Self:
        """0 up to 1, and then `r`."""
        return cls._of("hard", Hard(nonnegative=bool(nonnegative)))

    @classmethod
    def firm(cls, gamma: float, *, nonnegative: bool = False) -> Self:
        """0 up to 1, a line that meets `r` at `gamma > 1`, and then `r`: the minimax concave penalty."""
        gamma = _parameter("gamma", gamma, above=1)
        return cls._through(f"firm:{gamma:.12g}", [(1, 0), (gamma, gamma)], 1, nonnegative)

    @classmethod
    def scad(cls, gamma: float = 3.7, *, nonnegative: bool = False) -> Self:
        """Soft up to 2, a line that meets `r` at `gamma > 2`, and then `r`."""
        gamma = _parameter("gamma", gamma, above=2)
        return cls._through(f"scad:{gamma:.12g}", [(1, 0), (2, 1), (gamma, gamma)], 1, nonnegative)

    @classmethod
    def elastic(cls, ridge: float, *, nonnegative: bool = False) -> Self:
        """`max(r − 1, 0) / (1 + ridge)`: the elastic net, whose penalty is `lam·σ + ridge·σ²/2`."""
        ridge = _parameter("ridge", ridge, at_least=0)
        return cls._through(f"elastic:{ridge:.12g}", [(1, 0)], 1 / (1 + ridge), nonnegative)

    @classmethod
    def garrote(cls, *, nonnegative: bool = False) -> Self:
        """`max(r − 1/r, 0)`."""
        return cls._of("garrote", Tabulated(curve=_garrote(), nonnegative=bool(nonnegative)))

    @classmethod
    def sigmoid(cls, steepness: float, *, nonnegative: bool = False) -> Self:
        """`r / (1 + exp(−steepness·(r − 1)))`. No group is ever quite silent, so none can be skipped."""
        steepness = _parameter("steepness", steepness, above=0)
        return cls._of(f"sigmoid:{steepness:.12g}", Tabulated(curve=_sigmoid(steepness), nonnegative=bool(nonnegative)))

    @property
    def name(self) -> str:
        return self._name

    @property
    def nonnegative(self) -> bool:
        return self._activation.nonnegative

    @property
    def convex(self) -> bool:
        """Whether the energy is convex, and so has a duality gap."""
        return self._activation.convex

    def __call__(self, r: ArrayLike) -> np.ndarray:
        """The amplitudes for `lam = 1`, as they are simulated."""
        lengths = checks.frozen_array("r", r)
        return self._activation.amplitude(lengths.ravel(), 1.0).reshape(lengths.shape)

    def __str__(self) -> str:
        """As a recipe or a flag spells it."""
        if not self.nonnegative:
            return self.name
        return "nonnegative" if self.name == "soft" else f"{self.name}:nonnegative"

    def __repr__(self) -> str:
        return f"Threshold({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return threshold_as_json(self) == threshold_as_json(other) if isinstance(other, Threshold) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    @classmethod
    def _of(cls, name: str, activation: Activation) -> Self:
        threshold = cls.__new__(cls)
        vars(threshold).update(_name=name, _activation=activation)
        return threshold

    @classmethod
    def _through(cls, name: str, corners: list[tuple[float, float]], last_slope: float, nonnegative: bool) -> Self:
        """Straight lines from the origin through these (r, σ)."""
        starts, levels = np.array([(0, 0), *corners], np.float64).T
        curve = Curve.of(starts.copy(), np.column_stack([levels, np.append(np.diff(levels), last_slope)]))
        return cls._of(name, Tabulated(curve=curve, nonnegative=bool(nonnegative)))

    @classmethod
    def _from_json(cls, stored: Mapping[str, Any]) -> Self:
        try:
            starts = checks.frozen_array("threshold", stored["starts"])
            amplitudes = checks.frozen_array("threshold", stored["amplitudes"])
            name = str(stored["name"])
            nonnegative = bool(stored["nonnegative"])
        except KeyError as error:
            raise ArgumentError(f"threshold, as a table, lacks {error}") from None
        has_pieces = amplitudes.ndim == 2 and amplitudes.shape[1] > 1 and starts.shape == amplitudes.shape[:1]
        if not (has_pieces and amplitudes.any() and starts[0] == 0 and (np.diff(starts) > 0).all()):
            raise ArgumentError("threshold, as a table, needs starts that rise from 0, and a polynomial for each")
        return cls._of(name, Tabulated(curve=Curve.of(starts.copy(), amplitudes.copy()), nonnegative=nonnegative))


ThresholdChoice: TypeAlias = str | Threshold | Function | Mapping[str, Any]

# The functions below are the package's ways into the class, beside which they stand.
# ruff: noqa: SLF001


def as_threshold(value: object) -> Threshold:
    """From a name such as "scad" or "elastic:3:nonnegative", a bare function, or a table as files hold it."""
    if isinstance(value, Threshold):
        return value
    if isinstance(value, Mapping):
        return Threshold._from_json(value)
    if inspect.ismethod(value) and value.__self__ is Threshold:
        raise ArgumentError(f"threshold is Threshold.{value.__name__} itself; call it: Threshold.{value.__name__}(...)")
    return Threshold(value) if callable(value) else _named(str(value))


def activation_of(threshold: str | Threshold) -> Activation:
    return as_threshold(threshold)._activation


def plain_if_possible(threshold: Threshold) -> str | Threshold:
    """What a layer keeps."""
    return str(threshold) if str(threshold) in PLAIN_NAMES else threshold


def threshold_as_json(threshold: str | Threshold) -> str | dict[str, object]:
    """The table itself, so that a file means the same however a later release would fit it."""
    threshold = as_threshold(threshold)
    activation = threshold._activation
    if not isinstance(activation, Tabulated):
        return str(threshold)
    return {
        "name": threshold.name,
        "nonnegative": threshold.nonnegative,
        "starts": activation.curve.starts.tolist(),
        "amplitudes": activation.curve.amplitudes.tolist(),
    }


@lru_cache(maxsize=64)
def _named(text: str) -> Threshold:
    family, *words = text.split(":")
    if checks.choice("threshold", family, ("nonnegative", *FAMILIES)) == "nonnegative" and not words:
        return Threshold.soft(nonnegative=True)
    nonnegative = words[-1:] == ["nonnegative"]
    make: Callable[..., Threshold] = getattr(Threshold, family if family in FAMILIES else "soft")
    parameters = [name for name in inspect.signature(make).parameters if name != "nonnegative"]
    try:
        numbers = [float(word) for word in words[: len(words) - nonnegative]]
        inspect.signature(make).bind(*numbers)
    except (TypeError, ValueError):
        form = ":".join([str(family), *(name.upper() for name in parameters)])
        raise ArgumentError(f"threshold is {text!r}, but is written {form}, perhaps with :nonnegative after") from None
    return make(*numbers, nonnegative=nonnegative or family == "nonnegative")


def _parameter(name: str, value: float, **bounds: float) -> float:
    number = checks.number(name, value, **bounds)
    if number > MOST_PARAMETER:
        raise ArgumentError(f"{name} must be at most {MOST_PARAMETER:g}, not {number:g}")
    return number


@lru_cache(maxsize=1)
def _garrote() -> Curve:
    return fit_curve(lambda r: np.maximum(r - 1 / r, 0))


@lru_cache(maxsize=32)
def _sigmoid(steepness: float) -> Curve:
    return fit_curve(lambda r: r / (1 + np.exp(-steepness * (r - 1))))
