"""What a user can do to a network: silence groups, inject currents, and build it with errors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.times import SINGLE_ROUNDING, same_time

MOST_SPREAD = 10.0  # more would take `exp(spread·ξ)` out of float32's range


@dataclass(frozen=True, init=False)
class Lesion:
    """Silences `groups` of one layer from `start` to any `stop`. They integrate their input, but have no code.

    In a `ConvLayer`, a group is silenced at every position.
    """

    groups: tuple[int, ...]
    start: float
    layer: int
    stop: float | None

    def __init__(self, groups: ArrayLike, start: float = 0.0, layer: int = 0, *, stop: float | None = None) -> None:
        listed = np.atleast_1d(checks.real_array("groups", groups)).tolist()
        checks.set_fields(self, groups=tuple(listed), **_checked_span(start, stop, layer))


@dataclass(frozen=True, eq=False, init=False)
class Current:
    """Adds `values` to one layer's drive from `start` to any `stop`. Currents add up.

    The values broadcast to the state of one sample. With one more axis in front, they have one pattern a sample.
    """

    values: np.ndarray
    start: float
    layer: int
    stop: float | None

    def __init__(self, values: ArrayLike, start: float = 0.0, layer: int = 0, *, stop: float | None = None) -> None:
        checks.set_fields(self, values=checks.frozen_array("values", values), **_checked_span(start, stop, layer))


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """Relative spreads of fabrication errors, drawn once from the run's seed and shared by all samples.

    With `ξ` standard normal, each lateral weight is multiplied by `1 + weights·ξ`, each group's threshold by
    `exp(thresholds·ξ)`, and each neuron's time constant by `exp(taus·ξ)`.
    """

    weights: float = 0.0
    thresholds: float = 0.0
    taus: float = 0.0

    def __post_init__(self) -> None:
        spreads = {name: checks.number(f"mismatch {name}", spread, at_least=0) for name, spread in vars(self).items()}
        for name, spread in spreads.items():
            if spread > MOST_SPREAD:
                raise ArgumentError(f"mismatch {name} is a relative spread of at most {MOST_SPREAD:g}, not {spread:g}")
        checks.set_fields(self, **spreads)


def _checked_span(start: float, stop: float | None, layer: int) -> dict[str, float | None]:
    start = checks.number("start", start, at_least=0)
    if stop is not None:
        stop = checks.number("stop", stop)
        is_near = stop - start <= SINGLE_ROUNDING * stop  # the whole rule would take longer than all the rest
        if stop < start or (is_near and same_time(start, stop)):
            raise ArgumentError(f"stop is {stop:.12g}, but it must come after start, {start:.12g}")
    return {"start": start, "stop": stop, "layer": checks.integer("layer", layer, at_least=0)}
