"""A threshold's table of polynomial pieces, for `lam = 1`. `model.thresholds.curve` is the same in array code.

The table is data, so a new threshold compiles nothing. Everything here is float64, and for one group at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.runtime.jit import inlined, routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Doubles
from slca_sim.model.thresholds.curve import LEVEL_SLACK, NEWTON_STEPS, Curve

LEAST_NEWTON_CHANGE = 1e-9  # of a piece's width: the next would be about its square


class Pieces(NamedTuple):
    """A polynomial in `z` for each piece."""

    coefficients: Doubles  # (pieces, terms), of 1, z, z², ...
    terms: int

    @classmethod
    def of(cls, table: np.ndarray) -> "Pieces":
        return cls(coefficients=np.ascontiguousarray(table, np.float64), terms=table.shape[1])


class CurveData(NamedTuple):
    pieces: int
    starts: Doubles
    inverse_widths: Doubles
    amplitudes: Pieces  # g
    shrinkages: Pieces  # d = r − g
    costs: Pieces  # C
    most_amplitude: float  # finite if the curve ends flat

    @classmethod
    def of(cls, curve: Curve) -> "CurveData":
        last_level, last_slope = curve.amplitudes[-1, :2]
        return cls(
            pieces=len(curve.starts),
            starts=np.ascontiguousarray(curve.starts, np.float64),
            inverse_widths=1 / curve.widths,
            amplitudes=Pieces.of(curve.amplitudes),
            shrinkages=Pieces.of(curve.shrinkages),
            costs=Pieces.of(curve.costs),
            most_amplitude=math.inf if last_slope > 0 else float(last_level),
        )


_NO_PIECES = Pieces(coefficients=None, terms=0)
NO_CURVE = CurveData(
    pieces=0,
    starts=None,
    inverse_widths=None,
    amplitudes=_NO_PIECES,
    shrinkages=_NO_PIECES,
    costs=_NO_PIECES,
    most_amplitude=math.inf,
)


class _Blend(NamedTuple):
    """The function `of_amplitude·g + of_shrinkage·d`, which must never fall."""

    of_amplitude: float
    of_shrinkage: float


@inlined
def amplitude(curve: CurveData, r: float) -> float:
    piece, z = _place(curve, r)
    return max(_value(curve.amplitudes, piece, z), 0.0)


@inlined
def slope(curve: CurveData, r: float) -> float:
    piece, z = _place(curve, r)
    return _derivative(curve.amplitudes, piece, z) * curve.inverse_widths[piece]


@routine
def intercept(curve: CurveData, r: float) -> float:
    """`g − r·dg/dr`, which is `∂σ/∂lam`. It is constant on the last line, where a huge `r` would round it away."""
    near = min(r, 2 * curve.starts[curve.pieces - 1] + 1)
    return amplitude(curve, near) - near * slope(curve, near)


@routine
def cost(curve: CurveData, sigma: float) -> float:
    """`C(σ)`, also for a `σ` that the curve jumps over."""
    piece, z = _find(curve, _Blend(1.0, 0.0), sigma, LEVEL_SLACK)
    beyond = sigma - _value(curve.amplitudes, piece, z)
    return _value(curve.costs, piece, z) + beyond * (_value(curve.shrinkages, piece, z) - beyond / 2)


@routine
def marginal_cost(curve: CurveData, sigma: float) -> float:
    """`dC/dσ = r − σ`."""
    piece, z = _find(curve, _Blend(1.0, 0.0), sigma, LEVEL_SLACK)
    return curve.starts[piece] + z / curve.inverse_widths[piece] - sigma


@inlined
def conjugate(curve: CurveData, shrinkage: float) -> float:
    """`C*(s) = max(sσ − C)` of a convex curve. The maximum lies where `d = s`."""
    piece, z = _find(curve, _Blend(0.0, 1.0), shrinkage, 0.0)
    return shrinkage * _value(curve.amplitudes, piece, z) - _value(curve.costs, piece, z)


@inlined
def proximal(curve: CurveData, length: float, step: float) -> float:
    """The `σ` that minimises `½(σ − length)² + step·C(σ)`, for a convex curve. There `g + step·d = length`."""
    piece, z = _find(curve, _Blend(1.0, step), length, 0.0)
    return max(_value(curve.amplitudes, piece, z), 0.0)


@inlined
def _place(curve: CurveData, r: float) -> tuple[int, float]:
    """The last piece that starts below `r`, or else the first, and `z` in it."""
    piece = 0
    candidates = curve.pieces
    while candidates > 1:
        half = candidates >> 1
        if curve.starts[piece + half] < r:
            piece += half
        candidates -= half
    return piece, (r - curve.starts[piece]) * curve.inverse_widths[piece]


@inlined
def _find(curve: CurveData, blend: _Blend, target: float, slack: float) -> tuple[int, float]:
    """The piece and the `z` at which the blend reaches `target`. A piece counts only if it starts `slack` below it.

    The last piece is a line, which needs no search.
    """
    last = curve.pieces - 1
    amplitudes = at(curve.amplitudes.coefficients, last * curve.amplitudes.terms)
    shrinkages = at(curve.shrinkages.coefficients, last * curve.shrinkages.terms)
    level = blend.of_amplitude * amplitudes[0] + blend.of_shrinkage * shrinkages[0]
    rise = blend.of_amplitude * amplitudes[1] + blend.of_shrinkage * shrinkages[1]
    if level < target * (1 - slack) and rise > 0:
        return last, (target - level) * (1 / rise)
    return _search(curve, blend, target, slack)


@routine
def _search(curve: CurveData, blend: _Blend, target: float, slack: float) -> tuple[int, float]:
    piece = 0
    candidates = curve.pieces
    while candidates > 1:
        half = candidates >> 1
        if _blended_value(curve, blend, piece + half, 0.0) < target * (1 - slack):
            piece += half
        candidates -= half

    is_last = piece == curve.pieces - 1
    most = math.inf if is_last else 1.0
    level = _blended_value(curve, blend, piece, 0.0)
    rise = (
        _blended_derivative(curve, blend, piece, 0.0) if is_last else _blended_value(curve, blend, piece, 1.0) - level
    )
    if not rise > 0:
        return piece, (0.0 if is_last else 1.0)
    z = min(max((target - level) / rise, 0.0), most)
    for _ in range(NEWTON_STEPS if curve.amplitudes.terms > 2 else 0):
        steepness = _blended_derivative(curve, blend, piece, z)
        change = (target - _blended_value(curve, blend, piece, z)) / steepness if steepness > 0 else 0.0
        z = min(max(z + change, 0.0), most)
        if abs(change) <= LEAST_NEWTON_CHANGE * z:
            break
    return piece, z


@routine
def _blended_value(curve: CurveData, blend: _Blend, piece: int, z: float) -> float:
    result = blend.of_amplitude * _value(curve.amplitudes, piece, z)
    return result + blend.of_shrinkage * _value(curve.shrinkages, piece, z)


@routine
def _blended_derivative(curve: CurveData, blend: _Blend, piece: int, z: float) -> float:
    result = blend.of_amplitude * _derivative(curve.amplitudes, piece, z)
    return result + blend.of_shrinkage * _derivative(curve.shrinkages, piece, z)


@inlined
def _value(table: Pieces, piece: int, z: float) -> float:
    coefficients = at(table.coefficients, piece * table.terms)
    power = table.terms - 1
    result = coefficients[power]
    while power:
        power -= 1
        result = result * z + coefficients[power]
    return result


@inlined
def _derivative(table: Pieces, piece: int, z: float) -> float:
    coefficients = at(table.coefficients, piece * table.terms)
    result = 0.0
    for power in range(table.terms - 1, 0, -1):
        result = result * z + power * coefficients[power]
    return result
