"""From a user's function to a `Curve`, or to a refusal that says where the function misbehaves.

From left to right, each piece is made as long as it can be while it still fits. So a piece ends at the next kink or
jump by itself, and given knots only make that exact.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim.errors import ArgumentError
from slca_sim.model.thresholds.curve import Curve

Function: TypeAlias = Callable[[np.ndarray], ArrayLike]

TABLE_END = 2.0**40  # beyond it, the curve goes straight on
TOLERANCE = 3e-11  # of the amplitude, or of `r` up to 1 if that is more
LEAST_SCALE = 1e-4  # a formula that subtracts its value at 0 has only rounding errors to show below TOLERANCE of this
DEGREE = 7
MOST_PIECES = 1000
NARROWEST = 1e-13  # of `r`, or of 1 if that is more; such a piece is a straight line, whatever the function does on it
KNOT_DIGITS = 9  # a piece that ends within the fit's error of so short a number ends there

_NODES = (1 - np.cos(np.linspace(0, np.pi, DEGREE + 1))) / 2
_PROBES = (1 - np.cos(np.linspace(0, np.pi, 4 * DEGREE + 1)[1:])) / 2
# Every piece must also fit the function at these, so that no narrow feature slips between its own probes.
_SURVEY = np.unique(np.concatenate([np.linspace(0, 8, 2049), np.geomspace(2.0**-30, TABLE_END, 2241)]))


def fit_curve(function: Function, knots: Sequence[float] = ()) -> Curve:
    fitter = _Fitter(function)
    silent_up_to = fitter.silent_zone()
    starts = [0.0] if silent_up_to else []
    pieces = [np.zeros(2)] if silent_up_to else []
    start = silent_up_to
    for stop in [*sorted(knot for knot in set(knots) if silent_up_to < knot < TABLE_END), TABLE_END]:
        while start < stop:
            end, piece = fitter.longest_piece(start, stop)
            starts.append(start)
            pieces.append(piece)
            start = end
            if len(pieces) > MOST_PIECES:
                raise _refusal(
                    f"is too rough to follow: {MOST_PIECES:,} pieces reach only r = {start:.6g}. "
                    "It must be smooth between a limited number of kinks and jumps, and computed in float64"
                )
    _run_straight_on(starts, pieces)
    columns = max(map(len, pieces))
    return Curve.of(np.array(starts), np.array([np.pad(piece, (0, columns - len(piece))) for piece in pieces]))


def _run_straight_on(starts: list[float], pieces: list[np.ndarray]) -> None:
    """End the table with a line in `r − start`: the last piece if it is one, and otherwise its tangent."""
    last = pieces[-1]
    slope = float(last @ np.arange(len(last))) / (TABLE_END - starts[-1])
    slope = 1.0 if abs(slope - 1) < 1e-9 else max(slope, 0.0)
    if len(last) == 2:
        pieces[-1] = np.array([last[0], slope])
    else:
        starts.append(TABLE_END)
        pieces.append(np.array([last.sum(), slope]))


def _allowed_error(r: ArrayLike, amplitude: ArrayLike) -> np.ndarray:
    return TOLERANCE * np.maximum(amplitude, np.clip(r, LEAST_SCALE, 1.0))


def _refusal(fault: str) -> ArgumentError:
    return ArgumentError(f"threshold {fault}.")


class _Fitter:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._surveyed = self._values(_SURVEY)
        if self._surveyed[0] != 0:
            raise _refusal(f"gives {self._surveyed[0]:g} at r = 0, where it must give 0")
        if not self._surveyed.any():
            raise _refusal(f"is 0 for every r up to {TABLE_END:.0e}, so no group could ever be active")
        # Reversed, so that a function of the whole array, such as a share of its largest value, shows itself.
        some = slice(len(_SURVEY) // 2, None, -7)
        if not np.allclose(self._values(_SURVEY[some]), self._surveyed[some], rtol=1e-12, atol=0):
            raise _refusal("gives other values when it is called again; it must depend on each r alone")

    def silent_zone(self) -> float:
        """The largest `r` at which the function is still 0."""
        first = int(np.flatnonzero(self._surveyed)[0])
        if first == 1:
            return 0.0
        return _last_true(_SURVEY[first - 1], _SURVEY[first], lambda r: self._values(np.array([r]))[0] == 0)

    def longest_piece(self, start: float, stop: float) -> tuple[float, np.ndarray]:
        """The end of the longest piece from `start` that fits, and its coefficients."""
        at_start, just_after = self._values(np.array([start, np.nextafter(start, np.inf)]))
        jumps = just_after - at_start > _allowed_error(start, just_after) and start > 0
        first = just_after if jumps else at_start
        if (piece := self._piece(start, first, stop)) is not None:
            return stop, piece
        shortest = min(start + NARROWEST * max(start, 1.0), stop)
        if self._piece(start, first, shortest) is None:
            return shortest, np.array([first, self._values(np.array([shortest]))[0] - first])
        end = _last_true(shortest, stop, lambda r: self._piece(start, first, r) is not None)
        knot = float(f"{end:.{KNOT_DIGITS}g}")
        # Only backwards: a kink lets a piece run on a little past it.
        if start < knot <= end <= knot * (1 + 10 * TOLERANCE) and self._piece(start, first, knot) is not None:
            end = knot
        piece = self._piece(start, first, end)
        assert piece is not None
        return end, piece

    def _piece(self, start: float, first: float, end: float) -> np.ndarray | None:
        """A line if one fits, else a polynomial, else None. It has the value `first` at `start`."""
        width = end - start
        within = slice(*np.searchsorted(_SURVEY, [start, end], side="right"))
        own = np.clip(start + width * np.append(_PROBES, _NODES[1:]), np.nextafter(start, np.inf), end)
        own[-1] = end
        own_values = self._values(own)
        r = np.append(own, _SURVEY[within])
        values = np.append(own_values, self._surveyed[within])
        z = (r - start) / width
        allowed = _allowed_error(r, values)

        line = np.array([first, own_values[-1] - first])
        if (np.abs(line[0] + line[1] * z - values) <= allowed).all():
            return line
        rises = np.linalg.solve(_NODES[1:, None] ** np.arange(1, DEGREE + 1), own_values[-DEGREE:] - first)
        curved = np.append(first, rises)
        return curved if (np.abs(np.polynomial.polynomial.polyval(z, curved) - values) <= allowed).all() else None

    def _values(self, r: np.ndarray) -> np.ndarray:
        """Every call is checked, so the search for a kink also finds a fault that the survey passed over."""
        try:
            # A formula such as `where(r > 1, r - 1 / r, 0)` divides by zero where it does not matter.
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                given = np.asarray(self._function(r.copy()))
        except Exception as error:
            raise _refusal(
                f"must take an array of lengths r, but raised {type(error).__name__}: {str(error).rstrip('.')}"
            ) from error
        if given.shape != r.shape or given.dtype.kind not in "biuf":
            raise _refusal(f"must give one real number for each of {len(r)} lengths, not {given.dtype} {given.shape}")
        values = given.astype(np.float64)
        _check_values(r, values)
        return values


def _check_values(r: np.ndarray, values: np.ndarray) -> None:
    order = np.argsort(r)
    r = r[order]
    values = values[order]
    for fault, wrong in (("is not finite", ~np.isfinite(values)), ("is negative", values < 0)):
        if wrong.any():
            raise _refusal(f"{fault} at r = {r[wrong][0]:.6g}, where it gives {values[wrong][0]:g}")
    highest = np.maximum.accumulate(values)
    fallen = np.flatnonzero(highest - values > _allowed_error(r, highest))
    if fallen.size:
        after = fallen[0]
        before = int(np.argmax(values[:after]))
        raise _refusal(
            f"falls from {values[before]:.6g} at r = {r[before]:.6g} to {values[after]:.6g} at r = {r[after]:.6g}; "
            "it must never fall"
        )


def _last_true(low: float, high: float, holds: Callable[[float], bool]) -> float:
    """The last float at which `holds`, which does at `low` and not at `high`. Positive floats order as their bits."""
    low_bits, high_bits = np.array([low, high]).view(np.int64).tolist()
    while high_bits - low_bits > 1:
        middle = (low_bits + high_bits) // 2
        if holds(float(np.int64(middle).view(np.float64))):
            low_bits = middle
        else:
            high_bits = middle
    return float(np.int64(low_bits).view(np.float64))
