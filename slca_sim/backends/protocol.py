"""What a back end provides. All arrays that cross this boundary are C-ordered NumPy arrays on the host."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Protocol

import numpy as np

from slca_sim.integrators.control import Control
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Population

RUNNING, SETTLED, CAPPED, FAILED = range(4)


class State(NamedTuple):
    """Where each sample stands. Every array has the samples first, and steppers update them in place."""

    u: np.ndarray  # (samples, neurons)
    t: np.ndarray  # float64
    h: np.ndarray  # float64: the next adaptive step
    steps: np.ndarray  # int64: accepted steps, which also count the noise
    rejected: np.ndarray  # int64
    strikes: np.ndarray  # int64: fixed steps that looked unstable
    status: np.ndarray  # int64: RUNNING, SETTLED, CAPPED or FAILED
    calm: np.ndarray  # float64: the sample settles at `‖τ du/dt‖ ≤ calm`; negative for never
    keys: np.ndarray  # uint64: the sample's noise key
    hints: np.ndarray  # float64 (samples, 4): the stepper's own notes, zeroed at the start of a segment
    log: np.ndarray  # float64 (samples, n): the time after each of the first n accepted steps; n is usually 0

    @classmethod
    def start(cls, u: np.ndarray) -> "State":
        """Samples at `u` and time 0."""
        count = len(u)
        steps, rejected, strikes, status = np.zeros((4, count), np.int64)
        t, h, calm = np.zeros(count), np.zeros(count), np.full(count, -1.0)
        keys, hints, log = np.zeros(count, np.uint64), np.zeros((count, 4)), np.zeros((count, 0))
        return cls(u, t, h, steps, rejected, strikes, status, calm, keys, hints, log)

    def part(self, samples: slice) -> "State":
        """A view of some samples."""
        return State(*(array[samples] for array in self))

    def copy(self) -> "State":
        return State(*(array.copy() for array in self))


class Stepper(Protocol):
    """Integrates one run. It may keep whatever it derives from the network between calls."""

    def advance(
        self, segment: Segment, state: State, until: float, times: np.ndarray, out: np.ndarray, tick: Callable[[], None]
    ) -> None:
        """Step every RUNNING sample towards `until`, and write its `u` at `times` to `out` (times, samples, neurons).

        `times` increase and lie between each running sample's `t` and `until`, which is at most `segment.end`.
        A step that ends after `until` is used for interpolation and then forgotten, to be taken again by the next
        call: that is how save times never change the steps. So a sample stays at or before `until`, and reaches
        `segment.end` exactly when `until` does.

        Before each step, and at `segment.end`, a sample is checked in this order: it is FAILED if its state is not
        finite or its step has vanished, SETTLED if it meets `calm`, and CAPPED if it has taken `max_steps` and has not
        reached the end. The driver fills a stopped sample's rows after its `t`. Call `tick` now and then, from the
        calling thread, for the progress bar, which reads `state.t`. It may raise.
        """


@dataclass(frozen=True)
class Solution:
    """A steady state. The rest is computed in float64 from `a` as it is returned, in the population's dtype."""

    a: np.ndarray  # (samples, neurons)
    energy: np.ndarray
    gap: np.ndarray
    correlation: np.ndarray  # Φr, (samples, neurons)

    @classmethod
    def joined(cls, parts: list["Solution"]) -> "Solution":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True, eq=False)
class Unrolling:
    """What to differentiate: `steps` steps of length `dt` from `u = 0`."""

    table: ButcherTable
    steps: int
    dt: float
    penalised: bool  # the loss is the energy, not the reconstruction error
    unrolled: bool  # False holds the code constant


@dataclass(frozen=True)
class Gradient:
    loss: np.ndarray  # (samples,) float64
    total: np.ndarray  # like the operator's atoms: the gradient summed over the samples
    a: np.ndarray  # (samples, neurons): the final codes
    strikes: np.ndarray  # (samples,) as in `State`


class Backend(Protocol):
    name: str

    def hardware(self) -> dict[str, Any]:
        """What the work runs on, for the run's record."""

    def stepper(self, control: Control) -> Stepper: ...

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The energy of states (rows, neurons) in float64. `x` has one row each, or repeats along them."""

    def solve(self, population: Population, x: np.ndarray, tol: float) -> Solution:
        """Minimise a convex energy until each relative gap is at most `tol`, or no progress is left to make."""

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient: ...


def batches(count: int, numbers_each: int, budget: int = 2**22) -> list[slice]:
    """Slices of `count` items, each of which holds about `budget` numbers at most."""
    size = max(1, budget // max(1, numbers_each))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
