"""What a back end provides. All arrays that cross this boundary are C-ordered NumPy arrays on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from slca_sim.integrators.control import PATH_NOTES, Control
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.course import Course, Standards
from slca_sim.model.experiment import EVERY_SAMPLE, Segment
from slca_sim.model.features import Features
from slca_sim.model.network import Network
from slca_sim.model.noise import gaussian
from slca_sim.model.population import Population

RUNNING, SETTLED, CAPPED, FAILED = range(4)
NEVER_AT_REST = -1.0


@dataclass(frozen=True)
class Path:
    """One way of doing a job, and all the features that it has. `backends.paths` lists them."""

    name: str
    supports: Features


class State(NamedTuple):
    """Where each sample stands. Every array has the samples first, and steppers update them in place."""

    u: np.ndarray  # (samples, neurons)
    t: np.ndarray  # float64
    next_step: np.ndarray  # float64: the length that an adaptive method will try
    steps: np.ndarray  # int64: accepted steps, which also count the noise
    rejected: np.ndarray  # int64
    unstable_steps: np.ndarray  # int64: fixed steps that looked unstable
    status: np.ndarray  # int64: RUNNING, SETTLED, CAPPED or FAILED
    rest_speed: np.ndarray  # float64: the sample settles once `‖τ du/dt‖` is no more; or NEVER_AT_REST
    atol_unit: np.ndarray  # float64: multiplies `atol`; 1, or less for a faint sample
    noise_keys: np.ndarray  # uint64
    path_notes: np.ndarray  # float64 (samples, PATH_NOTES): the stepper's own, zeroed at the start of a segment
    step_times: np.ndarray  # float64 (samples, n): the time after each of the first n accepted steps; n is usually 0

    @classmethod
    def start(cls, u: np.ndarray) -> "State":
        """Samples at `u` and time 0."""
        count = len(u)
        return cls(
            u=u,
            t=np.zeros(count),
            next_step=np.zeros(count),
            steps=np.zeros(count, np.int64),
            rejected=np.zeros(count, np.int64),
            unstable_steps=np.zeros(count, np.int64),
            status=np.full(count, RUNNING, np.int64),
            rest_speed=np.full(count, NEVER_AT_REST),
            atol_unit=np.ones(count),
            noise_keys=np.zeros(count, np.uint64),
            path_notes=np.zeros((count, PATH_NOTES)),
            step_times=np.zeros((count, 0)),
        )

    def part(self, samples: slice) -> "State":
        """A view of some samples."""
        return State(*(array[samples] for array in self))


class Leg(NamedTuple):
    """What one call of `Stepper.advance` is to cover."""

    until: float  # at most the segment's end
    times: np.ndarray  # to save at; they increase, and lie between each running sample's `t` and `until`
    out: np.ndarray  # (times, samples, neurons): takes `u` at those times
    tick: Callable[[], None] = lambda: None  # for the progress bar, which reads `State.t`; it may raise
    samples: slice = EVERY_SAMPLE  # those that move, and that `out` holds; only a `PartStepper` is given fewer

    def part(self, samples: slice) -> "Leg":
        """The same leg, with a view of some samples' rows."""
        return self._replace(out=self.out[:, samples])


class Stepper(Protocol):
    """Integrates one run. It may keep whatever it derives from the network between calls."""

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        """Step every RUNNING sample towards `leg.until`, and call `leg.tick` now and then from the calling thread.

        A step that ends after `until` is used for interpolation and then forgotten, to be taken again by the next
        call: that is how save times never change the steps. So a sample stays at or before `until`, and reaches
        `segment.end` exactly when `until` does.

        Before each step, and at `segment.end`, a sample is checked in this order: it is FAILED if its state is not
        finite or its step has vanished, SETTLED if it meets `rest_speed`, and CAPPED if it has taken `max_steps` and
        has not reached the end. The driver fills a stopped sample's rows after its `t`.

        Even if Ctrl-C ends the call, each sample's state is that after a whole step, so that it can be resumed.
        """


class Noise(NamedTuple):
    """The ordinary network's draws, as what a step of a clock adds to `u`."""

    keys: np.ndarray  # (samples,) uint64
    spread: np.ndarray  # (neurons,)

    def at(self, steps_before: int, samples: slice) -> np.ndarray:
        """(samples, neurons), as real numbers."""
        return self.spread * gaussian(self.keys[samples], np.array([steps_before]), len(self.spread))


class Stretch(NamedTuple):
    """Steps of a clock over which nothing changes. Everything is float64."""

    segment: Segment
    steps: range  # each is the count of those before it
    drive: np.ndarray  # (samples, neurons), of the lowest layer, in the neurons' own numbers
    noise: Noise | None
    listed: bool = False  # whether the events are wanted


class Events(NamedTuple):
    """What was sent during a stretch, in any order."""

    keys: np.ndarray  # indices into the flat (steps, samples, neurons)
    sizes: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        keys = np.concatenate([np.empty(0, np.int64), *(part.keys for part in parts)])
        return cls(keys, np.concatenate([np.empty(0), *(part.sizes for part in parts)]))


class ClockedEngine(Protocol):
    """Takes the steps of one run on a clock."""

    def advance(self, state: np.ndarray, stretch: Stretch) -> Events:
        """Update the state of `Circuit` in place. How the steps are split among calls never changes the result."""


class Logbook(NamedTuple):
    """How the samples have fared in each segment of a course."""

    first_step: float  # the `next_step` with which a sample enters a segment
    places: np.ndarray  # int64 (samples,): the segment that each is in
    steps: np.ndarray  # int64 (segments + 1, samples): `State.steps` before the course, and after each segment
    unstable_steps: np.ndarray  # int64 (segments, samples)

    @classmethod
    def opened(cls, state: State, first_step: float, places: np.ndarray, segments: int) -> "Logbook":
        return cls(
            first_step=first_step,
            places=places.astype(np.int64),
            steps=np.tile(state.steps, (segments + 1, 1)),
            unstable_steps=np.zeros((segments, len(places)), np.int64),
        )


@runtime_checkable
class PartStepper(Stepper, Protocol):
    """A stepper may also move only a part of the batch, as `Leg.samples` says."""

    least_part: int  # samples; fewer at a time would leave some of the machine idle


@runtime_checkable
class CourseStepper(Stepper, Protocol):
    """A stepper may also take many segments in one call."""

    def follow(self, course: Course, state: State, leg: Leg, logbook: Logbook) -> None:
        """Like `advance`, for each segment in turn from the one that a sample is in.

        A sample that is RUNNING at the end of a segment enters the next, unless the leg or the course ends there. It
        then has its place raised, its `next_step` set to the first, and its `unstable_steps` and `path_notes` zeroed.
        The logbook is kept up to date for every segment that a sample has been in.
        """


class Polar(NamedTuple):
    """A code as `a = σθ`, in its dtype. A silent group has the direction of its correlation."""

    sigma: np.ndarray  # (samples, groups)
    theta: np.ndarray  # (samples, neurons)


@dataclass(frozen=True)
class Solution:
    """A steady state. The rest is computed in float64 from `a` as it is returned, in the population's dtype."""

    a: np.ndarray  # (samples, neurons)
    energy: np.ndarray
    gap: np.ndarray
    directions: np.ndarray | Polar  # Φr, (samples, neurons), or all that would be made of it

    @classmethod
    def joined(cls, parts: list["Solution"]) -> "Solution":
        """Of parts that have `Φr`."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True, eq=False)
class FixedSteps:
    """What to differentiate: `steps` steps of length `dt` from `u = 0`."""

    table: ButcherTable
    steps: int
    dt: float


@dataclass(frozen=True, eq=False)
class Unrolling(FixedSteps):
    """The steps, and the loss that follows them."""

    penalised: bool  # the loss is the energy, not the reconstruction error
    unrolled: bool  # False holds the code constant


@dataclass(frozen=True)
class Gradient:
    loss: np.ndarray  # (samples,) float64
    total: np.ndarray  # like the operator's atoms: the gradient summed over the samples
    a: np.ndarray  # (samples, neurons): the final codes
    unstable_steps: np.ndarray  # (samples,) as in `State`


class Wanted(NamedTuple):
    """Which gradients to compute."""

    x: bool = True
    basis: bool = True
    lam: bool = True


@dataclass(eq=False)
class Derivatives:
    """The gradients of `Σ cotangent·a`. Each is None unless it is wanted, and a list has one entry a layer."""

    x: np.ndarray | None  # (samples, inputs), with respect to what the lowest layer sees
    atoms: list[np.ndarray] | None  # like the operator's, summed over the samples
    lam: list[np.ndarray] | None  # (groups,) in float64, summed over the samples but not over the positions


@dataclass(frozen=True, eq=False)
class Unrolled:
    """The end of a forward pass. `pull_back` takes a cotangent like `a`, and may be called any number of times."""

    a: np.ndarray  # (samples, neurons)
    finite: np.ndarray  # (samples,) bool: the state has not overflowed
    unstable_steps: np.ndarray  # (samples,) as in `State`
    pull_back: Callable[[np.ndarray, Wanted], Derivatives]


class Rest(NamedTuple):
    """One layer's steady state, and what to pull back through it. All are float64, with the samples first."""

    x: np.ndarray  # the population's rows
    a: np.ndarray
    cotangent: np.ndarray  # like `a`


# How the linear solve at a steady state ended: well, well but at a saddle of the energy, or without an answer.
SOLVED, SADDLE, SINGULAR = range(3)


class Backend(Protocol):
    """It lists its paths, fastest first. `backends.paths` chooses among them, and refuses what none supports."""

    name: str
    steady_paths: Sequence[Path]
    adjoint_paths: Sequence[Path]
    clocked_paths: Sequence[Path]

    def hardware(self) -> dict[str, object]:
        """What the work runs on, for the run's record."""

    def stepping_paths(self, network: Network, table: ButcherTable, samples: int) -> Sequence[Path]:
        """Those that suit a job of this size, whatever its features."""

    def stepper(self, path: Path, control: Control) -> Stepper: ...

    def clocked_engine(self, path: Path, circuit: Circuit, table: ButcherTable) -> ClockedEngine: ...

    def energy(self, population: Population, u: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The energy of states (rows, neurons) in float64. `x` has one row each, or repeats along them."""

    def solve(self, population: Population, x: np.ndarray, tol: float, start: np.ndarray | None = None) -> Solution:
        """Minimise a convex energy until each relative gap is at most `tol`, or no progress is left to make.

        `start` is a code (samples, neurons) that the threshold can give, to go on from instead of zero.
        """

    def gradient(self, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient: ...


class AtRest(Protocol):
    """One layer's equations about its steady states, in float64."""

    def pull_back(self, rest: Rest, wanted: Wanted, tol: float) -> tuple[Derivatives, np.ndarray]:
        """The gradients, from a solve to the relative residual `tol`, and how it ended for each sample.

        A SINGULAR sample adds nothing to them.
        """

    def polish(self, x: np.ndarray, a: np.ndarray) -> np.ndarray:
        """The codes after one step of Newton's method, for the samples that it brings nearer to rest."""


@runtime_checkable
class Differentiator(Protocol):
    """What a back end may have beside, for `vjp`. One that lacks it is served by the array code on the host."""

    def unroll(self, network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int) -> Unrolled:
        """Take the steps, and keep at most about `kept_bytes` of them. The pull-back takes the others again."""

    def at_rest(self, population: Population) -> AtRest: ...


@runtime_checkable
class CourseScorer(Protocol):
    """A back end may also score states under many frames and thresholds in one call."""

    energies_path: Path

    def energies(self, standards: Standards, u: np.ndarray) -> np.ndarray:
        """The lowest layer's energy in float64, from its states (times, samples, neurons)."""
