"""The rules of stepping that every back end follows: the grid, the error norm, the step size, and when to stop.

**Error.** A step's error is the largest, over the layers, of `max_i ‖e_i‖ / (atol + rtol · max_i ‖u_i‖)`, with `i`
over the layer's groups and `u` before or after the step. A maximum, unlike a mean, does not let thousands of quiet
neurons hide the few that matter, and it can be bounded for neurons that are not stepped.

**Near rest** that is not enough. Steps grow to the edge of stability, and the fastest mode then jitters at the
tolerance for ever, drowning the slow decay that users come to see. So once `MOTION_SHARE` of the step's own motion,
`max_i ‖Δu_i‖`, is less than `rtol · max_i ‖u_i‖`, the tolerance shrinks in proportion, down to `least_share` of itself.

**Instability.** Between two successive evaluations, `μ = −Δ(du/dt)·Δa / max(Δa·Δu, Δa·Δa / steepest)` is a Rayleigh
quotient of the Jacobian: the decay rate of the motion that is actually under way. It never exceeds
`Network.fastest_rate`. A fixed step counts as unstable when `dt·μ` reaches the method's stability limit, which catches
oscillations that stay finite.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.arrays import ratio
from slca_sim.model.features import Features, Stepping
from slca_sim.model.times import SINGLE_ROUNDING

GRID_SLACK = 1e-6  # in steps: times this close to a grid point are on it
MOST_GRID_SLACK = 0.01  # what that may grow to late in a run, where float32 rounds a time by more
FIRST_STEP = 0.02  # in units of the shortest time constant
TYPICAL_STEP = 0.2  # of an adaptive method after its first, in the same units
SAFETY = 0.9  # aims the next step's error a little below the tolerance
LEAST_FACTOR = 0.2  # between one adaptive step and the next
MOST_FACTOR = 5.0
SHORTEST_STEP = 1e-14  # relative to the time; a method that needs less has failed
UNSTABLE_LEVEL = 0.98  # of the stability limit; a bounded oscillation hovers around 1
EVIDENCE_FLOOR = 1000.0  # in rounding errors of `u`; a smaller change in `a` is not evidence
MOTION_SHARE = 0.01
LEAST_TOLERANCE_SHARE = 1e-6
NO_CAP = 2**62  # steps
PATH_NOTES = 4  # numbers that a stepper may keep for each sample, to choose how it goes on


@dataclass(frozen=True, eq=False)
class Control:
    """How to step. `dt` is 0 for an adaptive table."""

    table: ButcherTable
    dt: float = 0.0
    rtol: float = 1e-4
    atol: float = 1e-6
    max_steps: int = NO_CAP
    noise: float = 0.0
    least_share: float = 1.0  # of the tolerance, which holds near rest; 1 leaves it as it is
    steepest: float = 1.0  # `Network.steepest`

    @property
    def features(self) -> Features:
        kind = Stepping.ADAPTIVE if self.table.adaptive else Stepping.FIXED
        return frozenset([kind, Stepping.NOISE] if self.noise else [kind])


def least_share(rtol: float, dtype: np.dtype) -> float:
    """Never below a rounding error of `u`.

    It is for a smooth ODE. Where `du/dt` jumps, a step's error is as large as its motion, however short it is.
    """
    return min(1.0, max(LEAST_TOLERANCE_SHARE, float(np.finfo(dtype).eps) / rtol))


def allowed_error(control: Control, unit: np.ndarray, size: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """For one layer, from the lengths of its longest group and of its longest move. `unit` multiplies `atol`."""
    tolerance = control.atol * unit + control.rtol * size
    near_rest = MOTION_SHARE * motion < control.rtol * size
    share = np.where(near_rest, ratio(MOTION_SHARE * motion, control.rtol * size), 1)
    return tolerance * np.maximum(share, control.least_share)


def grid_slack(time: np.ndarray | float, dt: float) -> np.ndarray:
    """In steps: a time this close to a grid point leaves no sliver of a step, even if it came from float32."""
    return np.minimum(np.maximum(SINGLE_ROUNDING * time / dt, GRID_SLACK), MOST_GRID_SLACK)


def grid_step(t: np.ndarray, origin: float, dt: float, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The length and the end of the next fixed step. Times are multiples of `dt`, so rounding never accumulates."""
    following = origin + (np.floor((t - origin) / dt + grid_slack(t, dt)) + 1) * dt
    following = np.where(following > end - grid_slack(end, dt) * dt, end, following)
    whole = np.abs(following - t - dt) <= GRID_SLACK * dt
    return np.where(whole, dt, following - t), following


def grid_size(start: ArrayLike, origin: ArrayLike, dt: float, end: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The index of the first grid point after `start`, and how many steps `grid_step` takes from there to `end`."""
    first = np.floor(np.subtract(start, origin) / dt + grid_slack(np.asarray(start), dt)).astype(np.int64) + 1
    last = np.ceil(np.subtract(end, origin) / dt - grid_slack(np.asarray(end), dt)).astype(np.int64)
    return first, np.where(np.greater(end, start), np.maximum(1, last - first + 1), 0)


def expected_evaluations(control: Control, lengths: np.ndarray, rate: float) -> np.ndarray:
    """Of `du/dt`, in segments of these lengths. `rate` is the network's highest."""
    if control.table.adaptive:
        steps = 1 + np.ceil((lengths * rate - FIRST_STEP) / TYPICAL_STEP)
    else:
        steps = np.maximum(1, np.round(lengths / control.dt))
    return steps * control.table.stages


def whole_steps(time: float, dt: float) -> int:
    """How many ticks a clock that started at 0 has made by `time`."""
    return int(np.floor(time / dt + grid_slack(time, dt)))


def free_step(t: np.ndarray, proposed: np.ndarray, end: float) -> tuple[np.ndarray, np.ndarray]:
    """The length and the end of the next adaptive step."""
    following = np.minimum(t + proposed, end)
    return following - t, following


def step_factor(error: np.ndarray, order: int) -> np.ndarray:
    """What multiplies a step whose error was `error`. An error that is NaN shrinks it most."""
    factor = SAFETY * np.maximum(error, 1e-30) ** (-1 / order)
    return np.where(factor > LEAST_FACTOR, np.minimum(factor, MOST_FACTOR), LEAST_FACTOR)
