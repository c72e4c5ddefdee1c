"""One layer's training, an update at a time. All that it carries from one update to the next fits in a checkpoint."""

import math
from dataclasses import asdict, dataclass, replace
from itertools import accumulate

import numpy as np

from slca_sim.backends.protocol import Backend, Unrolling
from slca_sim.errors import ArgumentError, DivergenceError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.learning import atoms, optimisers
from slca_sim.learning.journal import Journal
from slca_sim.learning.recipe import Phase, Recipe
from slca_sim.learning.samples import REDRAW, Samples, batch_positions, stream
from slca_sim.model.arrays import batches, length
from slca_sim.model.layers import BaseLayer, population_of
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population
from slca_sim.storage.trainingfile import Checkpoint

# L costs as much as an update, so it is measured less often while it holds still, and trusted with a margin.
MARGIN = 1.15
STEADY = 0.05
LONGEST_WAIT = 32

SILENT_SAMPLES = 1000  # with this many in a row, and ten batches, that wake no group, training stops
REDRAW_UNTIL = 0.8  # of the updates: a group drawn later would not have the time to learn
EXAMPLES = 10
EXAMPLE_NUMBERS = 2**15
SNAPSHOT_NUMBERS = 2**14


@dataclass
class Counters:
    update: int = 0
    lipschitz: float = 0.0
    measure_at: int = 0
    wait: int = 1
    silent: int = 0  # updates in a row


class Learner:
    """Trains `layer`, which is `recipe.layers[index]` at its start, on samples as its neurons see them."""

    def __init__(
        self, recipe: Recipe, index: int, layer: BaseLayer, samples: Samples, engine: Backend, journal: Journal
    ) -> None:
        self.recipe = recipe
        self.index = index
        self.settings = recipe.layers[index]
        self.samples = samples
        self.engine = engine
        self.journal = journal
        self.basis = layer.basis.reshape(layer.groups, layer.members, -1)
        self.counters = Counters()
        self._first = layer
        self._template = population_of(layer, samples.shape, layer.dtype)
        self._memory: dict[str, np.ndarray] = {}
        self._usage = np.zeros(layer.groups, np.int64)  # activations since the last look for dead groups
        phases = self.settings.phases
        self._starts = list(accumulate((phase.length(samples.count) for phase in phases), initial=0))
        self._batches = [
            batch_positions(samples.count, phase.batch_size, recipe.seed, index, number)
            for number, phase in enumerate(phases)
        ]
        self.total = self._starts[-1]

    def layer(self) -> BaseLayer:
        return replace(self._first, basis=self.basis.reshape(self._first.basis.shape))

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(asdict(self.counters), {"usage": self._usage, **self._memory})

    def restore(self, checkpoint: Checkpoint) -> None:
        self.counters = Counters(**checkpoint.counters)
        self._memory = dict(checkpoint.arrays)
        self._usage = self._memory.pop("usage")

    def update(self) -> None:
        counters = self.counters
        constraint = self.settings.constraint
        number = int(np.searchsorted(self._starts, counters.update, side="right")) - 1
        phase = self.settings.phases[number]
        within = counters.update - self._starts[number]
        if within == 0:
            self._memory = {}
            counters.measure_at = counters.update
            counters.wait = 1
        x = self.samples.read(self._batches[number](within))
        rate = optimisers.learning_rate(phase, within, self._starts[number + 1] - self._starts[number])
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            loss, gradient, a, dt = self._gradient(phase, x)
            sigma = length(a.reshape(-1, *self.basis.shape[:2]))
            power = np.square(sigma, dtype=np.float64).sum(axis=0) / len(x)
            gradient = atoms.tangent(gradient.reshape(self.basis.shape) / len(x), self.basis, constraint)
            moved = self.basis - rate * optimisers.direction(phase, within, gradient, power, self._memory)
            if not np.isfinite(length(moved.reshape(len(moved), -1))).all():
                raise self._diverged(f"the basis overflowed {x.dtype}", f"Lower phases[{number}].learning_rate")
        self._watch_silence(bool(sigma.any()), phase, x)
        self.basis = atoms.constrained(moved, constraint)
        self._usage += np.count_nonzero(sigma, axis=0)
        self.journal.add(phase=number, loss=loss, learning_rate=rate, lipschitz=counters.lipschitz, dt=dt)
        counters.update += 1
        if self.settings.redraw_every and counters.update % self.settings.redraw_every == 0:
            self._redraw()

    def report(self, monitored: Samples) -> None:
        """Score the basis on held-out samples, and take a snapshot. It changes nothing that training depends on."""
        population = self._population()
        (groups, members, size) = self.basis.shape
        operator = population.operator
        totals = np.zeros(3)
        usage = np.zeros(groups)
        for part in batches(monitored.count, operator.neurons + operator.inputs):
            x = monitored.read(np.arange(part.start, part.stop))
            with np.errstate(over="ignore", invalid="ignore"):
                a = self._settled(population, x)
                image = operator.synthesise(a)
                residual, whole = (np.square(values, dtype=np.float64).sum() for values in (x - image, x))
                totals += residual, whole, population.energy(a, x).sum()
            usage += a.reshape(-1, groups, members).any(axis=2).sum(axis=0)
            if part.start == 0:
                shown = max(1, min(EXAMPLES, EXAMPLE_NUMBERS // operator.inputs))
                self.journal.add(targets=self._shown(x[:shown]), reconstructions=self._shown(image[:shown]))
        self.journal.add(
            reported_at=self.counters.update,
            error=totals[0] / totals[1] if totals[1] else 0.0,
            energy=totals[2] / monitored.count,
            active=usage.sum() / (monitored.count * operator.groups),
            usage=usage / monitored.count,
            snapshots=self.layer().basis[: max(1, min(16, SNAPSHOT_NUMBERS // (members * size)))].copy(),
        )

    def _shown(self, x: np.ndarray) -> np.ndarray:
        preprocessing = self._first.preprocessing
        return (preprocessing.invert(x) if preprocessing else x).reshape(len(x), *self.samples.shape)

    def _population(self) -> Population:
        old = self._template.operator
        operator = Operator(
            self.basis.reshape(old.basis_shape), None if old.dense else old.image, old.stride, old.padding
        )
        return replace(self._template, operator=operator)

    def _settled(self, population: Population, x: np.ndarray) -> np.ndarray:
        if population.threshold.convex:
            return self.engine.solve(population, x, self.recipe.encode_tol).a
        phase = self.settings.phases[-1] if self.settings.phases else Phase(rule="fixed-code", updates=1, steps=100)
        return self.engine.gradient(population, x, self._unrolling(phase, population.operator.lipschitz)).a

    def _unrolling(self, phase: Phase, lipschitz: float) -> Unrolling:
        """The phase's span of time, in more and shorter steps if its own could be unstable at any state."""
        table = TABLEAUS[phase.method]
        tau = self.settings.tau
        steps = phase.steps or 1
        dt = phase.dt or 0.1 * tau
        stable = 0.95 * table.stability_limit * tau / max(1.0, lipschitz)
        count = max(steps, math.ceil(steps * dt / stable))
        return Unrolling(table, count, steps * dt / count, phase.loss == "energy", phase.rule == "unrolled")

    def _gradient(self, phase: Phase, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, float]:
        """The batch's mean loss, its summed gradient, its codes, and the time step."""
        counters = self.counters
        population = self._population()
        operator = population.operator
        measured = counters.update >= counters.measure_at
        if measured:
            steady = abs(operator.lipschitz - counters.lipschitz) <= STEADY * counters.lipschitz
            counters.wait = min(2 * counters.wait, LONGEST_WAIT) if steady else max(1, counters.wait // 4)
            counters.lipschitz = operator.lipschitz
            counters.measure_at = counters.update + counters.wait
        else:
            operator.lipschitz = MARGIN * counters.lipschitz
        if phase.steps is None:
            solution = self.engine.solve(population, x, phase.tol)
            residual = x - operator.synthesise(solution.a)
            losses = solution.energy if phase.loss == "energy" else 0.5 * length(residual) ** 2
            total = -operator.outer(solution.a, residual)
            a = solution.a
            dt = math.nan
            sound = bool((solution.gap <= phase.tol).all())
        else:
            unrolling = self._unrolling(phase, MARGIN * counters.lipschitz)
            result = self.engine.gradient(population, x, unrolling)
            losses = result.loss
            total = result.total
            a = result.a
            dt = unrolling.dt
            sound = not result.unstable_steps.any()
        finite = np.isfinite(losses).all() and np.isfinite(total).all()
        if not (measured or (sound and finite)):
            # L may have outgrown its margin.
            counters.measure_at = counters.update
            counters.wait = 1
            return self._gradient(phase, x)
        if not finite:
            raise self._diverged(
                f"the loss overflowed {x.dtype} on values up to {np.abs(x).max():.3g}",
                "Scale the data nearer to 1 (preprocessing.scale)",
            )
        return float(losses.mean()), total, a, dt

    def _diverged(self, cause: str, fix: str) -> DivergenceError:
        return DivergenceError(f"layers[{self.index}] diverged at update {self.counters.update + 1}: {cause}. {fix}.")

    def _watch_silence(self, fired: bool, phase: Phase, x: np.ndarray) -> None:
        counters = self.counters
        lam = self.settings.lam
        counters.silent = 0 if fired else counters.silent + 1
        if counters.silent < min(self.total, max(10, min(SILENT_SAMPLES, self.samples.count) // phase.batch_size)):
            return
        population = self._population()
        drive = float(population.threshold.strength(population.grouped(population.operator.analyse(x))).max())
        if drive == 0:
            why = "The input gives no drive at all: check that the data, and any layer below, is not all zero."
        elif drive <= lam:
            why = f"The last batch's strongest drive ‖Φx‖ is {drive:.3g}: go well below that, or scale the data."
        else:
            why = f"The drive reaches {drive:.3g}, but the steps end before u does: use more steps, or a lower lam."
        raise ArgumentError(
            f"layers[{self.index}].lam is {lam:g}, and no group was active in {counters.silent} updates in a row, "
            f"so nothing can be learned. {why}"
        )

    def _redraw(self) -> None:
        counters = self.counters
        settings = self.settings
        # Too few activations can't tell a dead group from an unlucky one, so the count goes on.
        if self._usage.mean() < 10:
            return
        dead = self._usage <= settings.dead_below * self._usage.mean()
        self._usage[:] = 0
        if not dead.any() or counters.update > REDRAW_UNTIL * self.total:
            return
        rng = stream(self.recipe.seed, REDRAW, self.index, counters.update)
        pool = atoms.patch_pool(self.samples, self._template.operator, rng)
        new = atoms.groups_from_data(
            pool, int(dead.sum()), settings.members, settings.neighbours, rng, self.basis[~dead]
        )
        self.basis[dead] = atoms.constrained(new, settings.constraint)
        for array in self._memory.values():
            array[dead] = 0 if array is not self._memory.get("square") else array.mean()
        counters.measure_at = counters.update
        counters.wait = min(counters.wait, 4)
        for group in np.flatnonzero(dead):
            self.journal.add(redrawn_at=counters.update, redrawn=group)
