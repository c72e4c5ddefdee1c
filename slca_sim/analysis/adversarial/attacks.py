"""`attack`: the inputs near some samples that a model's read-out gets wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.adversarial.descent import NORMS, Budget, Classifier, descend
from slca_sim.analysis.adversarial.encoders import Competing
from slca_sim.analysis.adversarial.readout import Readout
from slca_sim.analysis.hierarchy.decoding import checked_samples
from slca_sim.analysis.noting import noted_warnings
from slca_sim.errors import ArgumentError
from slca_sim.learning.pullback import Differentiation
from slca_sim.model.arrays import batches
from slca_sim.model.hierarchy import Model, build_network
from slca_sim.progress import progress_bar

STEPS = 40
TOL = 1e-4
BATCH_NEURONS = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Attack:
    """Where the read-out was not fooled, `x` is the input that came closest."""

    x: np.ndarray  # shaped like the samples
    distance: np.ndarray  # (samples,) from the originals, in the norm
    predicted: np.ndarray  # (samples,) the labels that the read-out gives to `x`
    fooled: np.ndarray  # (samples,) bool: those are wrong
    accuracy: float
    clean_accuracy: float  # on the originals
    norm: str
    size: float

    def __repr__(self) -> str:
        return (
            f"Attack({self.norm} size {self.size:g} on {len(self.fooled):,} samples: "
            f"accuracy {self.clean_accuracy:.1%} before, {self.accuracy:.1%} after)"
        )


def attack(
    model: Model,
    x: ArrayLike,
    labels: ArrayLike,
    readout: object,
    *,
    size: float,
    norm: str = "linf",
    bounds: tuple[float, float] | None = None,
    reads: str = "sigma",
    steps: int = STEPS,
    seed: int = 0,
    tol: float = TOL,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Attack:
    """Projected gradient descent through the steady state's true gradient and a linear read-out.

    The accuracy is that of the returned inputs, encoded afresh. A stronger attack could only lower it.

    Args:
        x, labels: The samples, and the right class of each.
        readout: A fitted linear classifier of scikit-learn, or `(weights, bias)` with weights (classes, features),
            whose classes are numbered from 0. Its features are the flattened code; in a hierarchy those of every
            layer, end to end, lowest first.
        size: How far a sample may move, in the units of `x`.
        norm: "linf" bounds the change of each value, and "l2" the length of the whole change.
        bounds: `(low, high)` for every value, such as `(0, 1)` for images.
        reads: "sigma" or "a", whichever the read-out was fitted on.
        steps: Of the descent.
        seed: For the jumps that a sample makes where it has no gradient.
        tol, backend, threads, progress: As in `encode`.
    """
    samples = checked_samples(model, x)
    network = build_network(model, samples.shape[1:], samples.dtype)
    linear = Readout.of(readout, reads)
    linear.check([population.operator.state_shape for population in network.populations])
    classes = _classes(labels, linear.names, len(samples))
    budget = Budget(
        norm=checks.choice("norm", norm, NORMS),
        size=checks.number("size", size, at_least=0),
        bounds=_checked_bounds(bounds, samples),
    )
    steps = checks.integer("steps", steps)
    rng = np.random.default_rng(checks.integer("seed", seed, at_least=0))
    classifier = Classifier(Competing(model, Differentiation(tol=tol, backend=backend, threads=threads)), linear)

    moved = np.empty_like(samples)
    before = np.empty_like(classes)
    after = np.empty_like(classes)
    with one_warning(), progress_bar(progress, "attacking") as report:
        for part in batches(len(samples), network.size, BATCH_NEURONS):
            moved[part] = descend(classifier, samples[part], classes[part], budget, steps, rng)
            before[part] = classifier.predict(samples[part])
            after[part] = classifier.predict(moved[part])
            report(part.stop / len(samples))
    return Attack(
        x=moved.reshape(np.shape(x)),
        distance=budget.measure((moved.astype(np.float64) - samples).reshape(len(samples), -1)),
        predicted=linear.names[after],
        fooled=after != classes,
        accuracy=float(np.mean(after == classes)),
        clean_accuracy=float(np.mean(before == classes)),
        norm=budget.norm,
        size=budget.size,
    )


@contextmanager
def one_warning() -> Iterator[None]:
    """In place of one at every step of the descent."""
    with noted_warnings() as notes:
        yield
    if notes:
        checks.warn(f"the attack may be weaker than it could be, since at some steps: {notes[0]}")


def _classes(labels: ArrayLike, names: np.ndarray, count: int) -> np.ndarray:
    given = checks.unmasked_array("labels", labels).reshape(-1)
    if len(given) != count:
        raise ArgumentError(f"labels has {len(given)} entries, but there are {count} samples, which need one each")
    class_of = {name: index for index, name in enumerate(names.tolist())}
    unknown = [label for label in given.tolist() if label not in class_of]
    if unknown:
        raise ArgumentError(f"labels has {unknown[0]!r}, which is none of the read-out's classes, {names.tolist()}")
    return np.array([class_of[label] for label in given.tolist()])


def _checked_bounds(bounds: object, x: np.ndarray) -> tuple[float, float]:
    if bounds is None:
        return -np.inf, np.inf
    pair = checks.real_array("bounds", bounds).astype(x.dtype)
    if pair.shape != (2,) or not pair[0] < pair[1]:
        raise ArgumentError(f"bounds must be a pair, (low, high), with low below high, not {bounds!r}")
    if x.min() < pair[0] or x.max() > pair[1]:
        raise ArgumentError(f"x runs from {x.min():g} to {x.max():g}, beyond the bounds, {bounds!r}")
    return float(pair[0]), float(pair[1])
