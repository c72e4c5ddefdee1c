"""Accuracy against the size of an attack: for a model, for the same without competition, and for the pixels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from slca_sim.analysis.adversarial.attacks import BATCH_NEURONS, STEPS, TOL, one_warning
from slca_sim.analysis.adversarial.descent import NORMS, Budget, Classifier, descend
from slca_sim.analysis.adversarial.encoders import Competing, Encoder, Feedforward, unchanged
from slca_sim.analysis.adversarial.readout import Readout
from slca_sim.analysis.hierarchy.decoding import peak_of
from slca_sim.analysis.scoring.features import pooled_over_positions, spread_over_positions
from slca_sim.analysis.scoring.probes import Probe
from slca_sim.analysis.scoring.scores import AttackCurves
from slca_sim.analysis.scoring.splitting import Labelled
from slca_sim.errors import ArgumentError
from slca_sim.learning.pullback import Differentiation
from slca_sim.model.arrays import batches, length
from slca_sim.model.hierarchy import Model, build_network

# The root mean square of the change, over the data's peak. That is the size itself in the L∞ norm.
SHARES = {"linf": (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5), "l2": (0.01, 0.02, 0.04, 0.06, 0.08, 0.12, 0.25)}
ATTACKED = ("model", "feed-forward", "pixels")
NOISE = "model, random noise"
TRANSFERRED = "model, transferred attack"


@dataclass(frozen=True)
class AttackExam:
    model: Model
    train: Labelled
    test: Labelled
    seed: int
    backend: str
    threads: int | None

    def curves(self, report: Callable[[float], None]) -> dict[str, AttackCurves]:
        """For each norm. A sample counts as right at a size only if it was right at every smaller one."""
        self._require_every_class()
        competing = Competing(self.model, Differentiation(tol=TOL, backend=self.backend, threads=self.threads))
        with one_warning():
            classifiers = {
                "model": self._fitted(competing),
                "feed-forward": self._fitted(Feedforward(self.model)),
                "pixels": self._fitted_on_pixels(),
            }
            result = {}
            for norm in NORMS:
                result[norm] = self._curves_in(norm, classifiers)
                report(len(result) / len(NORMS))
        return result

    def _require_every_class(self) -> None:
        """The read-outs number their scores as the classes are numbered."""
        if len(np.unique(self.train.classes)) <= max(self.train.classes.max(), self.test.classes.max()):
            raise ArgumentError("attack_samples: a class has no sample among the labels that the read-outs learn from")

    def _curves_in(self, norm: str, classifiers: dict[str, Classifier]) -> AttackCurves:
        x = self.test.x
        unit = peak_of(x) * (np.sqrt(x[0].size) if norm == "l2" else 1)
        sizes = [0.0, *(float(unit * share) for share in SHARES[norm])]
        budgets = [Budget(norm, size, (float(x.min()), float(x.max()))) for size in sizes]
        rng = np.random.default_rng(self.seed)
        right = {name: np.zeros(len(sizes)) for name in (*ATTACKED, NOISE, TRANSFERRED)}
        for part in self._batches(len(x)):
            for name, counts in _right_by_size(classifiers, self.test.part(part), budgets, rng):
                right[name] += counts
        return AttackCurves(sizes, {name: (counts / len(x)).tolist() for name, counts in right.items()})

    def _fitted(self, encoder: Encoder) -> Classifier:
        """The probe's machine, on amplitudes that are pooled but have no root taken, so that it is linear in `σ`."""
        rows = []
        for part in self._batches(len(self.train.x)):
            amplitudes = [length(a) for a in encoder(self.train.x[part]).codes]
            rows.append([pooled_over_positions(sigma) for sigma in amplitudes])
        blocks = [np.concatenate(block) for block in zip(*rows, strict=True)]
        weights, bias = Probe(blocks, self.train.classes).as_linear_map()
        spread = [spread_over_positions(one, sigma.shape[1:]) for one, sigma in zip(weights, amplitudes, strict=True)]
        return Classifier(encoder, Readout.of((np.hstack(spread), bias), "sigma"))

    def _fitted_on_pixels(self) -> Classifier:
        x = self.train.x
        (weights,), bias = Probe([x.reshape(len(x), -1)], self.train.classes).as_linear_map()
        return Classifier(unchanged, Readout.of((weights, bias), "a"))

    def _batches(self, samples: int) -> list[slice]:
        x = self.test.x
        return batches(samples, build_network(self.model, x.shape[1:], x.dtype).footprint, BATCH_NEURONS)


def _right_by_size(
    classifiers: dict[str, Classifier], test: Labelled, budgets: list[Budget], rng: np.random.Generator
) -> Iterator[tuple[str, list[int]]]:
    """Each curve's name, and how many of these samples it has right within each budget."""

    def attacked_through(source: str, *, early_stop: bool = True) -> Callable[[Labelled, Budget], np.ndarray]:
        return lambda some, budget: descend(classifiers[source], *some, budget, STEPS, rng, early_stop=early_stop)

    def noisy(some: Labelled, budget: Budget) -> np.ndarray:
        return budget.noise(some.x.reshape(len(some.x), -1), rng).astype(some.x.dtype).reshape(some.x.shape)

    for name in ATTACKED:
        yield name, _survivors(classifiers[name], test, budgets, attacked_through(name))
    yield NOISE, _survivors(classifiers["model"], test, budgets, noisy)
    # An attack that stops as soon as it has fooled its own network would transfer poorly.
    transferred = attacked_through("feed-forward", early_stop=False)
    yield TRANSFERRED, _survivors(classifiers["model"], test, budgets, transferred)


def _survivors(
    classifier: Classifier, test: Labelled, budgets: list[Budget], move: Callable[[Labelled, Budget], np.ndarray]
) -> list[int]:
    counts = []
    for budget in budgets:
        if len(test.x):
            x = move(test, budget) if budget.size else test.x
            test = test.part(classifier.predict(x) == test.classes)
        counts.append(len(test.x))
    return counts
