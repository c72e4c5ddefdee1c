"""Explicit Runge-Kutta methods as tables. A new method is one entry in `TABLEAUS`, and runs on every back end."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError


@dataclass(frozen=True, eq=False, repr=False, init=False)
class ButcherTable:
    """An explicit Runge-Kutta method, which `simulate` and `basis_gradient` take as `method`.

    Args:
        a: The stage weights, (stages, stages), strictly lower triangular.
        b: The step's weights, (stages,).
        c: The nodes. Optional, since they must be the row sums of `a`.
        order: The order of accuracy. The conditions up to 4 are checked; left out, it is the highest that holds.
        error: Weights of the local error estimate, which make the method adaptive. An extra last entry weighs
            the slope at the step's end.
        dense: (stages + 1, degree) coefficients of `θ, θ², …` in each slope's weight at a fraction `θ` of the step.
            Left out, one stage is interpolated linearly and more by cubic Hermite.
        name: What runs and plots call the method.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    order: int
    error: np.ndarray | None
    dense: np.ndarray
    name: str

    def __init__(
        self,
        a: ArrayLike,
        b: ArrayLike,
        c: ArrayLike | None = None,
        *,
        order: int | None = None,
        error: ArrayLike | None = None,
        dense: ArrayLike | None = None,
        name: str = "custom",
    ) -> None:
        a = checks.frozen_array("a", a)
        b = checks.frozen_array("b", b)
        if b.ndim != 1 or a.shape != (b.size, b.size):
            raise ArgumentError(f"a must be (stages, stages) and b (stages,), not {a.shape} and {b.shape}")
        if np.triu(a).any():
            raise ArgumentError("a must be strictly lower triangular; for an implicit method, use 'scipy:Radau'")
        nodes = a.sum(axis=1)
        if c is not None and (np.shape(c) != nodes.shape or not np.allclose(c, nodes, rtol=0, atol=1e-9)):
            raise ArgumentError(f"c must equal the row sums of a, {nodes.tolist()}")
        reached = _order(a, b, nodes)
        if reached == 0:
            raise ArgumentError(f"b must sum to 1, not {b.sum():.12g}")
        order = reached if order is None else checks.integer("order", order)
        if min(order, 4) > reached:
            raise ArgumentError(f"order is {order}, but the table meets the conditions only up to order {reached}")
        checks.set_fields(
            self, a=a, b=b, c=nodes, order=order, error=_error(error, b), dense=_dense(dense, b), name=name
        )

    @property
    def stages(self) -> int:
        return len(self.b)

    @property
    def adaptive(self) -> bool:
        return self.error is not None

    @cached_property
    def extended(self) -> np.ndarray:
        """`a` with `b` as one more row and a column of zeros: the last stage is the new state.

        Its slope starts the next step, so it is free, and error estimates and interpolation may use it.
        """
        return np.pad(np.vstack([self.a, self.b]), ((0, 0), (0, 1)))

    @cached_property
    def stability_limit(self) -> float:
        """The largest `dt·μ` at which a mode that decays at the rate `μ` does not grow: 2 for Euler."""
        powers = [self.b @ np.linalg.matrix_power(-self.a, power).sum(axis=1) for power in range(self.stages)]
        growth = np.polynomial.Polynomial([1.0, *np.negative(powers)])
        # The first grid is wide enough for any table, and each later one refines the cell where growth sets in.
        grid = np.linspace(0, 2 * self.stages**2 + 1, 200 * self.stages**2)
        for _ in range(4):
            first_unstable = int(np.argmax(np.abs(growth(grid)) > 1 + 1e-12))
            grid = np.linspace(grid[first_unstable - 1], grid[first_unstable], 1025)
        return round(float(grid[0]), 9)

    def __repr__(self) -> str:
        kind = "adaptive" if self.adaptive else "fixed step"
        return f"ButcherTable({self.name!r}, {self.stages} stages, order {self.order}, {kind})"


def table_as_json(table: ButcherTable) -> dict[str, object]:
    """The arguments that make the table again."""
    return {
        "name": table.name,
        "order": table.order,
        "a": table.a.tolist(),
        "b": table.b.tolist(),
        "error": None if table.error is None else table.error.tolist(),
        "dense": table.dense.tolist(),
    }


def _order(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> int:
    """The highest order, up to 4, whose conditions hold."""
    defects = [
        [b.sum() - 1],
        [b @ c - 1 / 2],
        [b @ c**2 - 1 / 3, b @ a @ c - 1 / 6],
        [b @ c**3 - 1 / 4, (b * c) @ a @ c - 1 / 8, b @ a @ c**2 - 1 / 12, b @ a @ a @ c - 1 / 24],
    ]
    return next((order for order, some in enumerate(defects) if np.abs(some).max() > 1e-9), 4)


def _error(value: ArrayLike | None, b: np.ndarray) -> np.ndarray | None:
    if value is None:
        return None
    error = checks.frozen_array("error", value)
    if error.shape not in ((len(b),), (len(b) + 1,)) or abs(error.sum()) > 1e-9 or not error.any():
        raise ArgumentError(f"error must be {len(b)} or {len(b) + 1} weights, not all zero, that sum to 0")
    return np.pad(error, (0, len(b) + 1 - len(error)))


def _dense(value: ArrayLike | None, b: np.ndarray) -> np.ndarray:
    step = np.append(b, 0.0)
    if value is None:
        first, last = np.eye(len(step))[[0, -1]]
        hermite = np.stack([first, 3 * step - 2 * first - last, first + last - 2 * step], axis=1)
        return step[:, None] if len(b) == 1 else hermite
    dense = checks.frozen_array("dense", value)
    if dense.ndim != 2 or len(dense) != len(step) or not np.allclose(dense.sum(axis=1), step, rtol=0, atol=1e-9):
        raise ArgumentError(f"dense must have {len(step)} rows, which sum to b and then 0")
    return dense


def _lower(*rows: list[float]) -> np.ndarray:
    """A strictly lower triangular matrix, from its rows after the first."""
    return np.array([row + [0] * (len(rows) + 1 - len(row)) for row in ([], *rows)], float)


def _dormand_prince() -> ButcherTable:
    """Dormand and Prince's 5(4) pair. Its dense output is cubic Hermite plus a multiple of `θ²(1 − θ)²`."""
    a = _lower(
        [1 / 5],
        [3 / 40, 9 / 40],
        [44 / 45, -56 / 15, 32 / 9],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    )
    b = np.array([35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84])
    error = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]
    numerators = [-12715105075, 0, 87487479700, -10690763975, 701980252875, -1453857185, 69997945]
    denominators = [11282082432, 1, 32700410799, 1880347072, 199316789632, 822651844, 29380423]
    dense = np.pad(_dense(None, b), ((0, 0), (0, 1))) + np.outer(np.divide(numerators, denominators), [0, 1, -2, 1])
    return ButcherTable(a, b, order=5, error=error, dense=dense, name="rk45")


TABLEAUS = {
    table.name: table
    for table in (
        ButcherTable(_lower(), [1], order=1, name="euler"),
        ButcherTable(_lower([1]), [1 / 2, 1 / 2], order=2, name="heun"),
        ButcherTable(_lower([1 / 2], [0, 1 / 2], [0, 0, 1]), [1 / 6, 1 / 3, 1 / 3, 1 / 6], order=4, name="rk4"),
        # Bogacki and Shampine's 3(2) pair.
        ButcherTable(
            _lower([1 / 2], [0, 3 / 4]),
            [2 / 9, 1 / 3, 4 / 9],
            order=3,
            error=[-5 / 72, 1 / 12, 1 / 9, -1 / 8],
            name="rk23",
        ),
        _dormand_prince(),
    )
}
