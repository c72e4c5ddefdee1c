"""`evaluate`: what a model's codes are good for, beside raw pixels and the same model with random bases."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import encode_layers, peak_of, psnr, redraw, removes_means, takes_signals
from slca_sim.analysis.scoring import baselines, robustness
from slca_sim.analysis.scoring.attacking import AttackExam
from slca_sim.analysis.scoring.clustering import ProjectedInputs, clusters_by_seed
from slca_sim.analysis.scoring.controls import random_control
from slca_sim.analysis.scoring.probes import Probe
from slca_sim.analysis.scoring.scores import Curves, Evaluation, layer_name
from slca_sim.analysis.scoring.sources import TYPICAL_SAMPLES, CountingEncoder, ModelSource, PixelSource, Source
from slca_sim.analysis.scoring.splitting import LABEL_COUNTS, Labelled, checked_label_counts, split
from slca_sim.backends import limited_blas
from slca_sim.model.hierarchy import Model
from slca_sim.model.inputs import Samples
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import Code

ROBUST_SAMPLES = 1000
CLUSTER_SEEDS = 5
RELEARNING_SAMPLES = 20_000  # for the random control's projections; each costs two more encodings
LARGEST_SEED = 2**32 - 1  # that scikit-learn takes


def evaluate(
    model: Model,
    x: ArrayLike,
    labels: ArrayLike,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    label_counts: Sequence[int] | None = None,
    robust_samples: int = ROBUST_SAMPLES,
    attack_samples: int = 0,
    seed: int = 0,
    tol: float = 1e-2,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Evaluation:
    """Linear probes, clustering, sparsity, PSNR and robustness, each beside its controls. It needs scikit-learn.

    One control is the raw pixels. The other is the same architecture with random bases, whose `lam` is lowered in
    any layer that would be less active than the model's, and whose projections and decoders are learned again.

    Args:
        x, labels: The samples that the probes learn from, and one class for each.
        test: `(x, labels)` to score on. Left out, a fifth of each class is held out.
        label_counts: How many labels the probes get: by default 100, 1,000, 10,000 and all.
        robust_samples: How many test samples are shifted, rotated and made noisy; 0 leaves that out.
        attack_samples: How many test samples are attacked, at rising sizes in the L∞ and L2 norms.
        seed: Draws the split, the labels, the random bases, the noise and the clusters' starts.
        tol, backend, threads, progress: As in `encode`.
    """
    baselines.require_sklearn()
    seed = checks.integer("seed", seed, at_least=0, at_most=LARGEST_SEED)
    robust_samples = checks.integer("robust_samples", robust_samples, at_least=0)
    attack_samples = checks.integer("attack_samples", attack_samples, at_least=0)
    train, scored = split(model, x, labels, test, seed)
    counts = checked_label_counts(label_counts, train.classes)
    unlabelled = train.x[:RELEARNING_SAMPLES]
    train = train.part(slice(max(counts)))
    exam = _Exam(train, scored, counts, robust_samples, seed, takes_signals(model))
    encoder = partial(encode_layers, tol=tol, backend=backend, threads=threads, progress=False)

    with limited_blas(threads), progress_bar(progress, "evaluating") as report:
        control = random_control(model, unlabelled, seed, encoder, backend=backend, threads=threads)
        samples_a_model = TYPICAL_SAMPLES + len(train.x) + exam.samples_shown
        counting = CountingEncoder(encoder, report, total=2 * samples_a_model)
        exam.score("model", ModelSource(model, counting, train.x[:TYPICAL_SAMPLES]))
        exam.score("random", ModelSource(control, counting, train.x[:TYPICAL_SAMPLES]))
        exam.score("pixels", PixelSource())
    exam.score_mean_image(train.x.mean(axis=0), with_own_mean=removes_means(model))
    if attack_samples:
        attacked = scored.part(slice(attack_samples))
        attack_exam = AttackExam(model, train.part(slice(exam.robust_labels)), attacked, seed, backend, threads)
        with limited_blas(threads), progress_bar(progress, "attacking") as report:
            exam.result.attacks.update(attack_exam.curves(report))
        exam.result.settings.update(attack_samples=len(attacked.x))
    exam.result.settings.update(
        train_samples=len(train.x),
        test_samples=len(scored.x),
        held_out=test is None,
        label_counts=counts,
        robust_samples=len(exam.disturbed.x),
        robust_labels=exam.robust_labels,
        random_lam=[np.asarray(layer.lam).tolist() for layer in control.layers],
        random_samples=len(unlabelled),
        peak=exam.peak,
        seed=seed,
        tol=tol,
    )
    return exam.result


class _Exam:
    """The samples on which each source is probed and scored in turn. The scores gather in `result`."""

    def __init__(
        self, train: Labelled, test: Labelled, label_counts: list[int], robust_samples: int, seed: int, signals: bool
    ) -> None:
        self.train = train
        self.test = test
        self.label_counts = label_counts
        self.seed = seed
        self.peak = peak_of(test.x)
        self.disturbed = test.part(slice(robust_samples))
        affordable = [count for count in label_counts if count <= LABEL_COUNTS[-1]]
        self.robust_labels = max(affordable, default=min(label_counts))
        self.signals = signals
        kinds = robustness.kinds_for(test.x, signals=self.signals) if robust_samples else []
        curves = {kind: Curves(list(robustness.AMOUNTS[kind]), {}, {}, {}) for kind in kinds}
        self.result = Evaluation(settings={}, active={}, psnr={}, uses={}, probe={}, clustering={}, robustness=curves)

    @property
    def samples_shown(self) -> int:
        """To each source."""
        disturbances = sum(len(curves.amounts) - 1 for curves in self.result.robustness.values())
        return len(self.test.x) + (1 + disturbances) * len(self.disturbed.x)

    def score(self, name: str, source: Source) -> None:
        learned = source.features(self.train.x)
        probes = {view: Probe(learned[layers], self.train.classes) for view, layers in source.views.items()}
        blocks, inputs = self._test_features(name, source)
        self.result.probe[name] = {
            view: self._by_label_count(probes[view], blocks[layers]) for view, layers in source.views.items()
        }
        if self.result.robustness:
            self._score_robustness(name, source, probes)
        del learned, probes  # they are most of the memory
        self._score_clusters(name, blocks, inputs)

    def score_mean_image(self, mean: np.ndarray, *, with_own_mean: bool) -> None:
        """The control gets whatever the model's pictures get for free."""
        x = self.test.x
        images = np.broadcast_to(mean, x.shape)
        if with_own_mean:
            images = images - mean.mean() + x.mean(axis=tuple(range(1, x.ndim)), keepdims=True)
        self.result.psnr["pixels"] = {"mean image": float(psnr(images, x, self.peak).mean())}
        self.result.uses["mean image"] = "only this image's own mean" if with_own_mean else "nothing of this image"

    def _test_features(self, name: str, source: Source) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The blocks that the probes read, and the outputs of any projections. A model's codes are scored meanwhile."""
        if not isinstance(source, ModelSource):
            return source.features(self.test.x), []
        inputs = ProjectedInputs(source.model)
        return source.features(self.test.x, inputs, partial(self._score_codes, name, source)), inputs.blocks

    def _by_label_count(self, probe: Probe, blocks: list[np.ndarray]) -> dict[int, float]:
        return {count: probe.accuracy(count, blocks, self.test.classes) for count in self.label_counts}

    def _score_codes(self, name: str, source: ModelSource, x: np.ndarray, codes: Sequence[Code]) -> None:
        """Add a chunk of the test samples to the mean activity and PSNR."""
        total = len(self.test.x)
        active = self.result.active.setdefault(name, {})
        for layer, code in enumerate(codes):
            active[layer_name(layer)] = active.get(layer_name(layer), 0) + int(np.count_nonzero(code.sigma)) / total
        decibels = self.result.psnr.setdefault(name, {})
        for drawn in redraw(source.model, Samples(x, None), codes, source.typical, self.peak):
            decibels[drawn.name] = decibels.get(drawn.name, 0) + float(drawn.psnr.sum()) / total
            self.result.uses[drawn.name] = drawn.uses

    def _score_clusters(self, name: str, blocks: list[np.ndarray], inputs: list[np.ndarray]) -> None:
        classes = self.test.classes
        count = len(np.unique(classes))
        stock = baselines.stock_clusters(blocks[-1], count, self.seed)
        scores = {method: baselines.matched_accuracy(found, classes) for method, found in stock.items()}
        clusters = clusters_by_seed(blocks, inputs, count, range(self.seed, self.seed + CLUSTER_SEEDS))
        by_seed = [baselines.matched_accuracy(one.labels, classes) for one in clusters]
        self.result.clustering[name] = scores | {"cluster": float(np.median(by_seed))}
        self.result.cluster_seeds[name] = by_seed

    def _score_robustness(self, name: str, source: Source, probes: dict[str, Probe]) -> None:
        """The probes have seen no disturbed sample. Each curve starts at the amount 0."""
        clean = _shown(source, self.disturbed.x)
        for kind, curves in self.result.robustness.items():
            for amount in curves.amounts:
                shown = _shown(source, self._disturbed_by(kind, amount)) if amount else clean
                for view, layers in source.views.items():
                    accuracy = probes[view].accuracy(self.robust_labels, shown.blocks[layers], self.disturbed.classes)
                    _extend(curves.accuracy, name, view, accuracy)
                for layer, (before, after) in enumerate(zip(clean.codes, shown.codes, strict=True)):
                    change = robustness.angles(before, after)
                    _extend(curves.sigma_change, name, layer_name(layer), change.sigma)
                    _extend(curves.theta_change, name, layer_name(layer), change.theta)

    def _disturbed_by(self, kind: str, amount: float) -> np.ndarray:
        return robustness.disturb(self.disturbed.x, kind, amount, self.peak, self.seed, signals=self.signals)


class _Shown(NamedTuple):
    """What a source makes of some samples."""

    blocks: list[np.ndarray]
    codes: list[Sequence[Code]]  # for each layer, in chunks; the pixels have none


def _shown(source: Source, x: np.ndarray) -> _Shown:
    chunks: list[Sequence[Code]] = []
    blocks = source.features(x, lambda _, codes: chunks.append(codes))
    return _Shown(blocks, list(zip(*chunks, strict=True)))


def _extend(curves: dict[str, dict[str, list[float]]], source: str, name: str, value: float) -> None:
    curves.setdefault(source, {}).setdefault(name, []).append(value)
