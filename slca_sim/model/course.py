"""Many segments at once, as tables. Code that reads these does no work in Python for each frame or event."""

from dataclasses import dataclass, replace

import numpy as np

from slca_sim.model.network import Network
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population


@dataclass(frozen=True, eq=False)
class Table:
    """A value for each of some times, which is `values[index[k]]`. One that lasts is held once."""

    values: np.ndarray
    index: np.ndarray


@dataclass(frozen=True, eq=False)
class Footage:
    """Some frames, as the neurons see them."""

    x: np.ndarray  # (frames, samples, inputs)
    starts: np.ndarray  # the times at which they have those values
    mask: np.ndarray | None  # like `x`
    ramp: np.ndarray | None  # dx/dt, like `x` but in float64; 0 in a frame that holds
    moves: np.ndarray  # whether each frame is on a ramp

    def with_margin(self, operator: Operator) -> "Footage":
        """As `Population.given` extends an input and its mask."""

        def extended(frames: np.ndarray, fill: float = 0.0) -> np.ndarray:
            return operator.extend(frames.reshape(-1, frames.shape[2]), fill).reshape(*frames.shape[:2], -1)

        return replace(
            self,
            x=extended(self.x),
            mask=None if self.mask is None else extended(self.mask, fill=1),
            ramp=None if self.ramp is None else extended(self.ramp),
        )


@dataclass(frozen=True, eq=False)
class Thresholds:
    """One layer's `lam` and `group_lam`, as in `Population`, at each of some times."""

    lam: np.ndarray  # (rows, groups or 1)
    group_lam: np.ndarray  # (rows, groups)
    index: np.ndarray  # each time's row


@dataclass(frozen=True, eq=False)
class LayerCourse:
    """What the events make of one layer in each segment."""

    thresholds: Thresholds
    current: Table  # of (neurons,)
    sample_current: Table | None  # of (samples, neurons)


@dataclass(frozen=True, eq=False)
class Course:
    """Consecutive segments, each of which is followed by a change."""

    origins: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray  # up to the next change, even where the run ends before it
    changes: int  # in the whole experiment
    network: Network  # in the first segment; only what `layers` holds differs in the others
    layers: tuple[LayerCourse, ...]
    footage: Footage  # with any margin
    frames: np.ndarray  # each segment's, in the footage

    @property
    def end(self) -> float:
        return float(self.ends[-1])


@dataclass(frozen=True, eq=False)
class Standards:
    """What a layer's energy is judged by, at each of some times."""

    population: Population  # for all but its thresholds
    thresholds: Thresholds
    x: np.ndarray  # (frames, samples, inputs), with any margin
    mask: np.ndarray | None  # like `x`
    frames: np.ndarray  # each time's

    @classmethod
    def constant(cls, population: Population, x: np.ndarray, times: int) -> "Standards":
        """The population's own thresholds and its rows `x`, at every time."""
        given = population.given(x)
        index = np.zeros(times, np.int64)
        thresholds = Thresholds(np.reshape(population.lam, (1, -1)), population.group_lam[None], index)
        return cls(population, thresholds, given.x[None], None if given.mask is None else given.mask[None], index)
