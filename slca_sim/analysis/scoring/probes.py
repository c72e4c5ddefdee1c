"""Linear probes, by one procedure for a model's codes and for its controls."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from slca_sim.analysis.scoring.machine import Blocks, Machine, Scaling, fitted, losses, signs_of
from slca_sim.backends import limited_blas

FEW_LABELS = 1000  # up to so many, accuracy is a mean over disjoint draws of the labels
DRAWS = 5
# The best strengths change little beyond so many labels.
LEFT_OUT_LABELS = 2500
TUNING_LABELS = 10_000

# A block's strength is the mean square of its centred features, as the machine sees them: `STEP ** level`.
STEP = 3.0
FIRST_LEVEL = 1
LEAST_LEVEL = -6
MOST_LEVEL = 7
LEAST_GAIN = 0.003  # the share of the loss that a step must save

Levels: TypeAlias = tuple[int, ...]  # one a block


class _Tuned(NamedTuple):
    levels: Levels
    machine: Machine  # a start for the final fit


class Probe:
    """Linear support vector machines on blocks of features, one a layer. The samples must be in mixed order.

    Each block has a strength of its own, so that a wide, noisy one can't drown a small, clean one. A machine's
    strengths are chosen with its own labels and no others.
    """

    def __init__(self, blocks: Blocks, classes: np.ndarray) -> None:
        self.blocks = blocks
        self.signs = signs_of(classes, classes.max() + 1)
        self._standard = Scaling.standard(blocks)
        self._blank = Machine.blank(blocks, self.signs.shape[1])
        self._tunings: dict[tuple[int, int], _Tuned] = {}
        self._machines: dict[tuple[int, int], Machine] = {}

    def accuracy(self, count: int, blocks: Blocks, classes: np.ndarray) -> float:
        """The accuracy on other samples, after learning from `count` labels."""
        draws = min(DRAWS, len(self.signs) // count) if count <= FEW_LABELS else 1
        machines = [self.machine(draw * count, count) for draw in range(draws)]
        return float(np.mean([machine.scores(blocks).argmax(axis=1) == classes for machine in machines]))

    def as_linear_map(self) -> tuple[list[np.ndarray], np.ndarray]:
        """After learning from all the labels: weights (classes, features) for each block, and the bias."""
        machine = self.machine(0, len(self.signs))
        return [weights.T for weights in machine.weights], machine.bias

    def machine(self, start: int, count: int) -> Machine:
        """The one that learns from `count` labels, from this one on."""
        if (start, count) not in self._machines:
            # NumPy and SciPy take turns here. Each has threads of its own, which spin while the other's would work.
            with limited_blas(1):
                levels, first = self._tuned(start, min(count, TUNING_LABELS))
                if count > TUNING_LABELS:
                    first = self.machine(start, TUNING_LABELS)
                self._machines[start, count] = fitted(*self._part(start, count), self._scaling(levels), first)
        return self._machines[start, count]

    def _tuned(self, start: int, count: int) -> _Tuned:
        if (start, count) not in self._tunings:
            levels = self._balanced(start, min(count, LEFT_OUT_LABELS))
            few = count <= FEW_LABELS
            self._tunings[start, count] = _Tuned(levels, self._blank) if few else self._shifted(start, count, levels)
        return self._tunings[start, count]

    def _balanced(self, start: int, count: int) -> Levels:
        """Each block's level, by leaving one sample out. Least squares stands in, since it has a closed form."""
        blocks, signs = self._part(start, count)
        features = self._standard.joined(blocks, np.arange(count)).astype(np.float64)
        kernels = np.array([block.T @ block for block in self._standard.split(features.T)])

        def loss(levels: Levels) -> float:
            kernel = np.tensordot(STEP ** np.array(levels), kernels, 1)
            return float(np.square(left_out_errors(kernel + 1, signs)).sum())

        return _searched(loss, (FIRST_LEVEL,) * len(blocks), moves=np.eye(len(blocks), dtype=int))

    def _shifted(self, start: int, count: int, levels: Levels) -> _Tuned:
        """All levels together, by the machine's loss on the last quarter of the labels after learning from the rest."""
        learned = count - count // 4
        held_blocks, held_signs = self._part(start + learned, count - learned)
        latest = fitted(*self._part(start, learned // 4), self._scaling(levels), self._blank)
        machines = {}

        def loss(trial: Levels) -> float:
            nonlocal latest
            latest = fitted(*self._part(start, learned), self._scaling(trial), latest)
            machines[trial] = latest
            return float(losses(latest.scores(held_blocks), held_signs).sum())

        best = _searched(loss, levels, moves=np.ones((1, len(levels)), int))
        return _Tuned(best, machines[best])

    def _part(self, start: int, count: int) -> tuple[Blocks, np.ndarray]:
        rows = slice(start, start + count)
        return [block[rows] for block in self.blocks], self.signs[rows]

    def _scaling(self, levels: Levels) -> Scaling:
        return self._standard.strengthened([STEP**level for level in levels])


def left_out_errors(kernel: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each sample's error under ridge regression on all the others, from the samples' inner products."""
    from scipy.linalg import cholesky
    from scipy.linalg.lapack import dtrtri

    root, _ = dtrtri(cholesky(kernel + np.eye(len(kernel))))  # the system's inverse is `root @ root.T`
    return root @ (root.T @ targets) / np.einsum("ij,ij->i", root, root)[:, None]


def _searched(loss: Callable[[Levels], float], best: Levels, moves: np.ndarray) -> Levels:
    """Make each move in turn, up and down, for as long as that lowers the loss."""
    loss = cache(loss)
    before = None
    while best != before:
        before = best
        for move in (*moves, *-moves):
            while True:
                trial = tuple(np.clip(best + move, LEAST_LEVEL, MOST_LEVEL).tolist())
                if not (1 - LEAST_GAIN) * loss(best) > loss(trial):
                    break
                best = trial
    return best
