"""One sample in one layer of one run, at the times that a page shows.

Arrays hold every "unit", which is one group at one position, numbered as in the layer's flat state. A variable that
the run does not have is None.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slca_sim.analysis.dynamics.resolution import gap_floors
from slca_sim.analysis.dynamics.rivals import Rivals, rivals
from slca_sim.analysis.hierarchy.decoding import with_unknown
from slca_sim.model.arrays import length, ratio
from slca_sim.plots.runs.view import Thresholds, View

MOST_RIVALS = 5


class Scene(NamedTuple):
    """Both are (times, *input_shape)."""

    given: np.ndarray  # NaN where a mask is 0
    made: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Reading:
    view: View
    rows: np.ndarray
    sample: int

    @cached_property
    def column(self) -> int:
        return self.view.column(self.sample)

    @property
    def t(self) -> np.ndarray:
        return self.view.run.t[self.rows]

    @cached_property
    def u(self) -> np.ndarray | None:
        """(times, units, members)."""
        return self._of_every_unit(self.view.run.u[self.rows, self.column]) if self.view.has("u") else None

    @cached_property
    def a(self) -> np.ndarray | None:
        """(times, units, members)."""
        view = self.view
        if not (view.has("a") or (view.has("sigma") and view.has("theta"))):
            return None
        return view.code(self.rows, self.column).reshape(len(self.rows), -1, view.population.operator.members)

    @cached_property
    def sigma(self) -> np.ndarray | None:
        """(times, units)."""
        if not (self.view.has("sigma") or self.view.has("a")):
            return None
        return self._of_every_unit(self.view.sigma(self.rows, self.column))[..., 0]

    @cached_property
    def strength(self) -> np.ndarray | None:
        """What each unit compares with its threshold: (times, units)."""
        return None if self.u is None else self.view.population.threshold.strength(self.u)

    def thresholds(self, units: np.ndarray) -> Thresholds:
        return Thresholds(*(self._of_every_unit(levels)[:, units, 0] for levels in self.view.thresholds(self.t)))

    def total(self, name: str) -> np.ndarray | None:
        """`energy`, `gap` or `active`."""
        return getattr(self.view.run, name)[self.rows, self.column] if self.view.has(name) else None

    def gap_floor(self) -> float:
        """A smaller gap may be the integrator's jitter or the dtype's rounding."""
        return float(gap_floors(self.view.run, self.view.layer, np.array([self.sample])).tolerance[0])

    def rivals(self, units: np.ndarray) -> Rivals | None:
        if self.a is None:
            return None
        if self.u is None:
            theta = ratio(self.a[:, units], length(self.a[:, units])[..., None])
        else:
            theta = self.view.population.threshold.theta(self.u[:, units])
        return rivals(self.view.experiment, self.view.layer, self.sample, self.t, self.a, units, theta, MOST_RIVALS)

    def scene(self) -> Scene | None:
        """The layer's input and its reconstruction. In the lowest layer they are in the user's units."""
        view = self.view
        if view.can_reconstruct:
            return Scene(*view.input_and_reconstruction(self.rows, self.column))
        if view.layer == 0:
            return Scene(with_unknown(*view.given(self.rows, self.column)), None)
        if self.a is None or not view.has("residual") or len(view.run.groups) < view.population.operator.kernels:
            return None
        operator = view.population.operator
        residual = view.run.residual[self.rows, self.column]
        made = operator.trim(operator.synthesise(self.a.reshape(len(self.rows), -1))).reshape(residual.shape)
        return Scene(residual + made, made)

    def _of_every_unit(self, recorded: np.ndarray) -> np.ndarray:
        """As (times, units, members or 1), with zeros for the groups that were not recorded."""
        operator = self.view.population.operator
        groups = self.view.run.groups
        by_group = recorded.reshape(len(recorded), operator.rows * operator.cols, len(groups), -1)
        result = np.zeros((*by_group.shape[:2], operator.kernels, by_group.shape[3]), recorded.dtype)
        result[:, :, groups] = by_group
        return result.reshape(len(recorded), operator.groups, -1)
