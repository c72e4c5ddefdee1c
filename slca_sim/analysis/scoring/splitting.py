"""Which samples the probes learn from, which they are scored on, and how many labels they get."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import checked_samples
from slca_sim.data.labels import warn_of_near_twins
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model

LABEL_COUNTS = (100, 1000, 10_000)
HELD_OUT = 5  # one sample in so many, where there is no test set
FEWEST_LABELS_A_CLASS = 2


class Labelled(NamedTuple):
    x: np.ndarray
    classes: np.ndarray  # numbered from 0

    def part(self, samples: np.ndarray | slice) -> "Labelled":
        return Labelled(self.x[samples], self.classes[samples])


def split(
    model: Model, x: ArrayLike, labels: ArrayLike, test: tuple[ArrayLike, ArrayLike] | None, seed: int
) -> tuple[Labelled, Labelled]:
    """The training samples and the test samples, each in `mixed_order`."""
    rng = np.random.default_rng(seed)
    samples = checked_samples(model, x)
    names, classes = np.unique(_checked_labels("labels", labels, len(samples)), return_inverse=True)
    warn_of_near_twins("labels", names)
    if len(names) < 2:
        raise ArgumentError(f"labels has only the class {names[0]}; a probe needs at least two")
    if len(samples) < HELD_OUT * len(names):
        raise ArgumentError(
            f"labels has {len(names)} classes for {len(samples)} samples; evaluating needs {HELD_OUT} samples a class"
        )
    mixed = Labelled(samples, classes).part(mixed_order(classes, rng))
    if test is None:
        held = max(len(samples) // HELD_OUT, len(names) + 1)
        return mixed.part(slice(held, None)), mixed.part(slice(held))
    given = _checked_test(model, test, samples.shape[1:], names)
    return mixed, given.part(mixed_order(given.classes, rng))


def mixed_order(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order in which every stretch holds the classes in proportion."""
    rank = np.empty(len(classes))
    for one in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == one))
        rank[members] = (np.arange(len(members)) + rng.random()) / len(members)
    return np.argsort(rank, kind="stable")


def checked_label_counts(wanted: Sequence[int] | None, classes: np.ndarray) -> list[int]:
    """In increasing order."""
    least = FEWEST_LABELS_A_CLASS * len(np.unique(classes))
    if wanted is None:
        return [count for count in LABEL_COUNTS if least <= count < len(classes)] + [len(classes)]
    if not np.iterable(wanted) or not len(wanted):
        raise ArgumentError(f"label_counts must be a list of whole numbers, not {wanted!r}")
    return sorted({checks.integer("label_counts", count, at_least=least, at_most=len(classes)) for count in wanted})


def _checked_test(model: Model, test: object, shape: tuple[int, ...], names: np.ndarray) -> Labelled:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise ArgumentError("test must be a pair: (x, labels)")
    x = checked_samples(model, test[0], "test")
    labels = _checked_labels("test's labels", test[1], len(x)).tolist()
    if x.shape[1:] != shape:
        raise ArgumentError(f"test has samples of shape {x.shape[1:]}, but those of x are {shape}")
    class_of = {name: index for index, name in enumerate(names.tolist())}
    unknown = [label for label in labels if label not in class_of]
    if unknown:
        raise ArgumentError(f"test has the label {unknown[0]!r}, which labels lacks")
    if len(x) <= len(names):
        raise ArgumentError(f"test has {len(x)} samples; it needs more than the {len(names)} classes")
    return Labelled(x, np.array([class_of[label] for label in labels]))


def _checked_labels(name: str, value: ArrayLike | None, count: int) -> np.ndarray:
    if value is None:
        raise ArgumentError(f"{name} is None, but evaluating needs one class for each sample")
    labels = checks.unmasked_array(name, value)
    if labels.dtype == object:
        labels = labels.astype(str)
    if labels.shape not in ((count,), (count, 1)):
        raise ArgumentError(f"{name} has shape {labels.shape}, but there are {count} samples, which need one each")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ArgumentError(f"{name} has a non-finite value in sample {np.flatnonzero(~np.isfinite(labels))[0]}")
    return labels.ravel()
