"""A threshold as data: `σ = g(r)` for `lam = 1`, as a table of polynomial pieces, and all that follows from it.

Piece `k` covers `starts[k] < r ≤ starts[k + 1]`, as a polynomial in `z = (r − starts[k]) / widths[k]`. The last piece
is a straight line without end. With the shrinkage `d = r − g`, the penalty is `C = ∫ d dg` (Rozell et al., 2008), which
is a polynomial on each piece too. Everything is float64, on NumPy and CuPy alike.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import polynomial

from slca_sim.model.arrays import Array, namespace, ratio

SLOPE_SLACK = 1e-6  # what fitting can leave of a slope that is exactly 1
JUMP_SIZE = 1e-8  # of `r`; a smaller step between two pieces is the fit's error
NARROWEST_JUDGED = 1e-9  # a narrower piece is all but a jump, and its slope says nothing
NEWTON_STEPS = 12
# A float32 code can lie this far above a level at which the curve stays flat, and is still at that level.
LEVEL_SLACK = 1e-6


@dataclass(frozen=True, eq=False)
class Curve:
    starts: Array  # (pieces,), from 0
    widths: Array  # (pieces,)
    # Each is (pieces, coefficients of 1, z, z², ...).
    amplitudes: Array  # g
    shrinkages: Array  # d
    costs: Array  # C

    silent_up_to: float  # the largest `r` at which `g` is still 0
    steepest: float  # the largest slope, or `g / r`: a bound on the Jacobian of the code
    jumps: bool
    convex: bool  # the energy is: no jump, and no slope above 1
    most_shrinkage: float  # of a convex curve; the conjugate of `C` is infinite beyond it

    @classmethod
    def of(cls, starts: np.ndarray, amplitudes: np.ndarray) -> "Curve":
        """From what a file stores. The last piece's `z` has the width 1."""
        widths = np.append(np.diff(starts), 1.0)
        shrinkages = -amplitudes
        shrinkages[:, 0] += starts
        shrinkages[:, 1] += widths
        steps = amplitudes[1:, 0] - amplitudes[:-1].sum(axis=1)
        jumps = bool((steps > JUMP_SIZE * np.maximum(starts[1:], amplitudes[1:, 0])).any())
        largest_slope, largest_gain = _largest_slope_and_gain(starts, widths, amplitudes)
        sounding = np.flatnonzero(amplitudes.any(axis=1))
        return cls(
            starts=starts,
            widths=widths,
            amplitudes=amplitudes,
            shrinkages=shrinkages,
            costs=_costs(starts, amplitudes, shrinkages),
            silent_up_to=float(starts[sounding[0]]),
            steepest=max(largest_slope, largest_gain),
            jumps=jumps,
            convex=not jumps and largest_slope <= 1 + SLOPE_SLACK,
            most_shrinkage=np.inf if shrinkages[-1, 1] > 0 else float(shrinkages[-1, 0]),
        )

    def mapped(self, convert: Callable[[Array], Array]) -> "Curve":
        """The same curve with its arrays converted, for instance to the GPU."""
        return replace(
            self,
            starts=convert(self.starts),
            widths=convert(self.widths),
            amplitudes=convert(self.amplitudes),
            shrinkages=convert(self.shrinkages),
            costs=convert(self.costs),
        )

    def amplitude(self, r: Array) -> Array:
        piece, z = self._place(r)
        return namespace(r).maximum(_value(self.amplitudes, piece, z), 0)

    def slope(self, r: Array) -> Array:
        piece, z = self._place(r)
        return _derivative(self.amplitudes, piece, z) / self.widths[piece]

    def intercept(self, r: Array) -> Array:
        """`g − r·dg/dr`, which is `∂σ/∂lam`. It is constant on the last line, where a huge `r` would round it away."""
        r = namespace(r).minimum(r, 2 * self.starts[-1] + 1)
        return self.amplitude(r) - r * self.slope(r)

    def cost(self, sigma: Array) -> Array:
        """`C(σ)`, also for a `σ` that the curve jumps over."""
        piece = _last_below(self.amplitudes[:, 0], sigma * (1 - LEVEL_SLACK))
        z = self._solve(self.amplitudes, piece, sigma)
        # Across a jump `r` stands still, so that `dC/dσ = r − σ` integrates in closed form.
        beyond = sigma - _value(self.amplitudes, piece, z)
        return _value(self.costs, piece, z) + beyond * (_value(self.shrinkages, piece, z) - beyond / 2)

    def marginal_cost(self, sigma: Array) -> Array:
        """`dC/dσ = r − σ`."""
        piece = _last_below(self.amplitudes[:, 0], sigma * (1 - LEVEL_SLACK))
        return self.starts[piece] + self.widths[piece] * self._solve(self.amplitudes, piece, sigma) - sigma

    def conjugate(self, shrinkage: Array) -> Array:
        """`C*(s) = max(sσ − C)` of a convex curve. The maximum lies where `d = s`."""
        piece = _last_below(self.shrinkages[:, 0], shrinkage)
        z = self._solve(self.shrinkages, piece, shrinkage)
        return shrinkage * _value(self.amplitudes, piece, z) - _value(self.costs, piece, z)

    def proximal(self, length: Array, step: float) -> Array:
        """The `σ` that minimises `½(σ − length)² + step·C(σ)`, for a convex curve. There `g + step·d = length`."""
        blend = self.amplitudes + step * self.shrinkages
        piece = _last_below(blend[:, 0], length)
        return namespace(length).maximum(_value(self.amplitudes, piece, self._solve(blend, piece, length)), 0)

    def _place(self, r: Array) -> tuple[Array, Array]:
        piece = _last_below(self.starts, r)
        return piece, (r - self.starts[piece]) / self.widths[piece]

    def _solve(self, table: Array, piece: Array, target: Array) -> Array:
        """The `z` at which a piece that never falls reaches `target`, or else its end."""
        xp = namespace(target)
        is_last = piece == len(self.starts) - 1
        most = xp.where(is_last, np.inf, 1.0)
        rise = xp.maximum(table[:, 1:].sum(axis=1), 0)[piece]
        along_chord = xp.minimum(xp.maximum(ratio(target - table[:, 0][piece], rise), 0), most)
        z = xp.where((rise == 0) & ~is_last, 1.0, along_chord)
        for _ in range(NEWTON_STEPS if table.shape[1] > 2 else 0):
            change = ratio(target - _value(table, piece, z), xp.maximum(_derivative(table, piece, z), 0))
            z = xp.minimum(xp.maximum(z + change, 0), most)
        return z


def _last_below(levels: Array, values: Array) -> Array:
    """For each value, the last of the rising `levels` that is below it, or else the first."""
    xp = namespace(values)
    return xp.maximum(xp.searchsorted(xp.ascontiguousarray(levels), values) - 1, 0)


def _value(table: Array, piece: Array, z: Array) -> Array:
    result = table[:, -1][piece]
    for power in range(table.shape[1] - 2, -1, -1):
        result = result * z + table[:, power][piece]
    return result


def _derivative(table: Array, piece: Array, z: Array) -> Array:
    degree = table.shape[1] - 1
    result = degree * table[:, degree][piece]
    for power in range(degree - 1, 0, -1):
        result = result * z + power * table[:, power][piece]
    return result


def _costs(starts: np.ndarray, amplitudes: np.ndarray, shrinkages: np.ndarray) -> np.ndarray:
    costs = np.zeros((len(starts), 2 * amplitudes.shape[1] - 1))
    cost = 0.0
    level = 0.0
    for piece, (start, amplitude, shrinkage) in enumerate(zip(starts, amplitudes, shrinkages, strict=True)):
        jump = amplitude[0] - level
        cost += jump * (start - level - jump / 2)
        integral = polynomial.polyint(polynomial.polymul(shrinkage, polynomial.polyder(amplitude)), k=cost)
        costs[piece, : len(integral)] = integral
        cost = integral.sum()
        level = amplitude.sum()
    return costs


def _largest_slope_and_gain(starts: np.ndarray, widths: np.ndarray, amplitudes: np.ndarray) -> tuple[float, float]:
    z = np.linspace(0, 1, 33)
    judged = np.flatnonzero(widths > NARROWEST_JUDGED)[:, None]
    slopes = _derivative(amplitudes, judged, z) / widths[judged]
    gains = ratio(_value(amplitudes, judged, z), starts[judged] + widths[judged] * z)
    return float(slopes.max()), float(gains.max())
