"""One layer's training, an update at a time. All that it carries from one update to the next fits in a checkpoint."""

from bisect import bisect_right
from dataclasses import asdict, dataclass, field, replace
from itertools import accumulate

import numpy as np

from slca_sim.backends.protocol import Backend
from slca_sim.errors import DivergenceError
from slca_sim.interrupts import uninterrupted
from slca_sim.learning import atoms, diagnosis, optimisers
from slca_sim.learning.drawing import drawn_groups
from slca_sim.learning.journal import Journal
from slca_sim.learning.recipe import Phase, Recipe
from slca_sim.learning.rules import BatchGradient, batch_gradient
from slca_sim.learning.samples import Draw, Samples, batch_positions, stream
from slca_sim.model.arrays import length
from slca_sim.model.layers import BaseLayer
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population
from slca_sim.storage.trainingfile import Checkpoint

# L costs as much as an update, so it is measured less often while it holds still, and trusted with a margin.
MARGIN = 1.15
STEADY_CHANGE = 0.05
LONGEST_WAIT = 32  # updates
WAIT_AFTER_REDRAW = 4

# Training stops once this many samples in a row, and this many batches, have woken no group.
SILENT_SAMPLES = 1000
SILENT_BATCHES = 10

REDRAW_UNTIL = 0.8  # of the updates: a group drawn later would not have the time to learn
LEAST_MEAN_USAGE = 10  # with fewer activations, a dead group can't be told from an unlucky one


@dataclass
class Counters:
    """Checkpoints hold these by name."""

    update: int = 0  # how many are done
    lipschitz: float = 0.0  # as last measured
    measure_at: int = 0  # the update at which L is next measured
    wait: int = 1  # updates between two measurements
    silent: int = 0  # updates in a row in which no group was active

    def record_lipschitz(self, lipschitz: float) -> None:
        steady = abs(lipschitz - self.lipschitz) <= STEADY_CHANGE * self.lipschitz
        self.wait = min(2 * self.wait, LONGEST_WAIT) if steady else max(1, self.wait // 4)
        self.lipschitz = lipschitz
        self.measure_at = self.update + self.wait

    def distrust_lipschitz(self, longest_wait: int = 1) -> None:
        """Have L measured at once, and soon again."""
        self.measure_at = self.update
        self.wait = min(self.wait, longest_wait)


@dataclass(eq=False)
class State:
    """Where a layer stands between two updates."""

    basis: np.ndarray  # (groups, members, atom length)
    usage: np.ndarray  # each group's activations since the last look for dead groups
    counters: Counters = field(default_factory=Counters)
    memory: optimisers.Memory = field(default_factory=dict)

    def draft(self) -> "State":
        """A copy for an update to work on. It shares the large arrays, which an update replaces before it writes."""
        return State(self.basis, self.usage.copy(), replace(self.counters), dict(self.memory))


@dataclass(frozen=True)
class Position:
    """Where an update falls among a layer's phases."""

    phase_index: int
    phase: Phase
    update: int  # counted within the phase
    learning_rate: float


class Learner:
    """Trains `layer`, which is `recipe.layers[index]` at its start, on samples as its neurons see them."""

    def __init__(
        self, recipe: Recipe, index: int, layer: BaseLayer, samples: Samples, engine: Backend, journal: Journal
    ) -> None:
        self.journal = journal
        self._seed = recipe.seed
        self.index = index
        self._settings = recipe.layers[index]
        self._samples = samples
        self._engine = engine
        self._first_layer = layer
        self._first_population = samples.population(layer)
        self._state = State(layer.basis.reshape(layer.groups, layer.members, -1), np.zeros(layer.groups, np.int64))
        phases = self._settings.phases
        self._phase_starts = list(accumulate((phase.length(samples.count) for phase in phases), initial=0))
        self._batches = [
            batch_positions(samples.count, phase.batch_size, recipe.seed, index, phase_index)
            for phase_index, phase in enumerate(phases)
        ]

    @property
    def done(self) -> int:
        """The number of updates so far."""
        return self._state.counters.update

    @property
    def total(self) -> int:
        return self._phase_starts[-1]

    @property
    def silent(self) -> bool:
        """Whether the last batch woke no group."""
        return self._state.counters.silent > 0

    def layer(self) -> BaseLayer:
        return replace(self._first_layer, basis=self._state.basis.reshape(self._first_layer.basis.shape))

    def checkpoint(self) -> Checkpoint:
        state = self._state
        return Checkpoint(asdict(state.counters), {"usage": state.usage, **state.memory})

    def restore(self, checkpoint: Checkpoint) -> None:
        memory = dict(checkpoint.arrays)
        usage = memory.pop("usage")
        self._state = State(self._state.basis, usage, Counters(**checkpoint.counters), memory)

    def update(self) -> None:
        """Learn from the next batch. It works on a draft, so an update that fails or is stopped changes nothing."""
        state = self._state.draft()
        counters = state.counters
        position = self._position(counters.update)
        if position.update == 0:
            state.memory.clear()
            counters.distrust_lipschitz()
        x = self._samples.rows(self._batches[position.phase_index](position.update))

        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            gradient = self._gradient(state, position.phase, x)
            loss = float(gradient.losses.mean())
            sigma = length(gradient.a.reshape(-1, *state.basis.shape[:2]))
            moved = self._moved(state, position, gradient, sigma)
        counters.silent = 0 if sigma.any() else counters.silent + 1
        if counters.silent >= self._patience(position.phase):
            raise diagnosis.silence(self.index, self._population(state.basis), x, counters.silent)

        state.basis = atoms.constrained(moved, self._settings.constraint, self._first_layer.sizes)
        state.usage += np.count_nonzero(sigma, axis=0)
        counters.update += 1
        redrawn = self._redraw_dead_groups(state)

        with uninterrupted():
            self._state = state
            self.journal.add(
                phase=position.phase_index,
                loss=loss,
                learning_rate=position.learning_rate,
                lipschitz=counters.lipschitz,
                dt=gradient.dt,
            )
            for group in redrawn:
                self.journal.add(redrawn_at=counters.update, redrawn=group)

    def _position(self, update: int) -> Position:
        phase_index = bisect_right(self._phase_starts, update) - 1
        phase = self._settings.phases[phase_index]
        start, end = self._phase_starts[phase_index : phase_index + 2]
        within = update - start
        return Position(phase_index, phase, within, optimisers.learning_rate(phase, within, end - start))

    def _population(self, basis: np.ndarray) -> Population:
        """The layer's neurons with this basis. It is quicker than making a layer, which checks and copies."""
        operator = Operator.like(self._first_population.operator, basis)
        return replace(self._first_population, operator=operator)

    def _gradient(self, state: State, phase: Phase, x: np.ndarray) -> BatchGradient:
        """With the L of an earlier update if that is recent and serves, and otherwise with a new one."""
        counters = state.counters
        if counters.update < counters.measure_at:
            population = self._population(state.basis)
            population.operator.lipschitz = MARGIN * counters.lipschitz
            gradient = batch_gradient(self._engine, population, phase, x, MARGIN * counters.lipschitz)
            if gradient.sound and gradient.finite:
                return gradient
            counters.distrust_lipschitz()
        population = self._population(state.basis)
        counters.record_lipschitz(population.operator.lipschitz)
        gradient = batch_gradient(self._engine, population, phase, x, MARGIN * counters.lipschitz)
        if not gradient.finite:
            raise self._divergence(
                f"the loss overflowed {x.dtype} on values up to {np.abs(x).max():.3g}",
                "Scale the data nearer to 1 (preprocessing.scale)",
            )
        return gradient

    def _moved(self, state: State, position: Position, gradient: BatchGradient, sigma: np.ndarray) -> np.ndarray:
        """The basis after the optimiser's step, not yet back on its constraint."""
        samples = len(gradient.a)
        mean_gradient = gradient.total.reshape(state.basis.shape) / samples
        tangent = atoms.tangent(mean_gradient, state.basis, self._settings.constraint)
        power = np.square(sigma, dtype=np.float64).sum(axis=0) / samples
        if position.update == 0:
            diagnosis.warn_of_rate(f"layers[{self.index}].phases[{position.phase_index}]", position.phase, power)
        typical_lam = float(np.mean(self._settings.lam))
        direction = optimisers.direction(position.phase, position.update, tangent, power, state.memory, typical_lam)
        moved = state.basis - position.learning_rate * direction
        if not np.isfinite(length(moved.reshape(len(moved), -1))).all():
            raise self._divergence(
                f"the basis overflowed {moved.dtype}", f"Lower phases[{position.phase_index}].learning_rate"
            )
        return moved

    def _divergence(self, cause: str, fix: str) -> DivergenceError:
        return DivergenceError(f"layers[{self.index}] diverged at update {self.done + 1}: {cause}. {fix}.")

    def _patience(self, phase: Phase) -> int:
        """How many silent updates in a row end the run."""
        batches = min(SILENT_SAMPLES, self._samples.count) // phase.batch_size
        return min(self.total, max(SILENT_BATCHES, batches))

    def _redraw_dead_groups(self, state: State) -> list[int]:
        """Draw them anew if it is time to look for them, and return their indices."""
        settings = self._settings
        update = state.counters.update
        due = settings.redraw_every and update % settings.redraw_every == 0
        if not due or state.usage.mean() < LEAST_MEAN_USAGE:
            return []
        dead = state.usage <= settings.dead_below * state.usage.mean()
        state.usage[:] = 0
        if not dead.any() or update > REDRAW_UNTIL * self.total:
            return []
        rng = stream(self._seed, Draw.REDRAW, self.index, update)
        groups = drawn_groups(settings, self._samples, self._first_population.operator, rng, state.basis[~dead])
        state.basis[dead] = atoms.constrained(groups, settings.constraint, self._first_layer.sizes[dead])
        optimisers.forget(state.memory, dead)
        state.counters.distrust_lipschitz(WAIT_AFTER_REDRAW)
        return np.flatnonzero(dead).tolist()
