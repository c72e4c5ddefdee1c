"""`evaluate`: what a model's codes are good for, beside raw pixels and the same model with random bases."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import Context, as_samples, encode_layers, peak_of, psnr, redraw
from slca_sim.analysis.scoring import probes, robustness
from slca_sim.analysis.scoring.scores import ALL_LAYERS, Curves, Evaluation
from slca_sim.backends import limited_blas
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Hierarchy, Model, build_network
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import Code

LABEL_COUNTS = (100, 1000, 10_000)
HELD_OUT = 5  # one sample in so many, where there is no test set
CHUNK_NEURONS = 2**23
CALIBRATION_SAMPLES = 64
CALIBRATION_ROUNDS = 8
TYPICAL_SAMPLES = 500
ROBUST_SAMPLES = 1000
Encoder = Callable[[Model, np.ndarray], tuple[Code, ...]]


def evaluate(
    model: Model,
    x: Any,
    labels: Any,
    *,
    test: tuple[Any, Any] | None = None,
    label_counts: Sequence[int] | None = None,
    robust_samples: int = ROBUST_SAMPLES,
    seed: int = 0,
    tol: float = 1e-2,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Evaluation:
    """Linear probes, clustering, sparsity, PSNR and robustness, each beside its controls. It needs scikit-learn.

    One control is the raw pixels. The other is the same architecture with random bases, whose `lam` is lowered in
    any layer that would be less active than the model's.

    Args:
        x, labels: The samples that the probes learn from, and one class for each.
        test: `(x, labels)` to score on. Left out, a fifth of each class is held out.
        label_counts: How many labels the probes get: by default 100, 1,000, 10,000 and all.
        robust_samples: How many test samples are shifted, rotated and made noisy; 0 leaves that out.
        seed: Draws the split, the labels, the random bases and the noise.
        tol, backend, threads, progress: As in `encode`.
    """
    probes.require_sklearn()
    seed = checks.integer("seed", seed, at_least=0, at_most=2**32 - 1)
    robust_samples = checks.integer("robust_samples", robust_samples, at_least=0)
    x, classes, test_x, test_classes = _split(model, x, labels, test, np.random.default_rng(seed))
    counts = _label_counts(label_counts, classes)
    x = x[: max(counts)]
    classes = classes[: max(counts)]
    peak = peak_of(test_x)
    robust_count = max([count for count in counts if count <= LABEL_COUNTS[-1]], default=min(counts))
    robust_samples, kinds = min(robust_samples, len(test_x)), robustness.kinds_for(x) if robust_samples else []
    encoder = partial(encode_layers, tol=tol, backend=backend, threads=threads, progress=False)
    disturbances = sum(len(robustness.AMOUNTS[kind]) for kind in kinds)
    work = 2 * (len(x) + len(test_x) + TYPICAL_SAMPLES + robust_samples * disturbances)

    with limited_blas(threads), progress_bar(progress, "evaluating") as report:
        done = 0

        def counted(one: Model, samples: np.ndarray) -> tuple[Code, ...]:
            nonlocal done
            done += len(samples)
            report(done / work)
            return encoder(one, samples)

        control = random_control(model, x[:CALIBRATION_SAMPLES], seed, encoder)
        mean_image = {"mean image": float(psnr(x.mean(axis=0)[None].repeat(len(test_x), 0), test_x, peak).mean())}
        result = Evaluation({}, {}, {}, {}, {}, {}, {})
        for kind in kinds:
            result.robustness[kind] = Curves(list(robustness.AMOUNTS[kind]), {}, {}, {})
        for name, one in (("model", model), ("random", control), ("pixels", None)):
            source = _Source(one, counted, x, classes)
            blocks = source.features(test_x, partial(_describe, result, name, source, peak, len(test_x)))
            result.probe[name] = {key: {} for key in source.probes}
            for count in counts:
                for key, accuracy in source.accuracies(count, blocks, test_classes).items():
                    result.probe[name][key][count] = accuracy
            result.clustering[name] = probes.clustering(blocks[-1], test_classes, seed)
            few = slice(robust_samples)
            _disturb(result.robustness, name, source, robust_count, test_x[few], test_classes[few], peak, seed)
    result.psnr["pixels"] = mean_image
    result.uses["mean image"] = "nothing of this image"
    result.settings.update(
        train_samples=len(x),
        test_samples=len(test_x),
        held_out=test is None,
        label_counts=counts,
        robust_samples=robust_samples,
        robust_labels=robust_count,
        random_lam=[layer.lam for layer in control.layers],
        peak=peak,
        seed=seed,
        tol=tol,
    )
    return result


class _Source:
    """A model's amplitudes or, without one, the pixels: their features, and the probes that learn from them."""

    def __init__(self, model: Model | None, encoder: Encoder, x: np.ndarray, classes: np.ndarray) -> None:
        self.model = model
        self.encoder = encoder
        depth = len(model.layers) if model else 0
        self.views = {ALL_LAYERS: slice(None)} if depth > 1 else {} if depth else {"pixels": slice(None)}
        self.views |= {f"layer {layer}": slice(layer, layer + 1) for layer in range(depth)}
        codes = encoder(model, x[:TYPICAL_SAMPLES]) if model else ()
        self.typical = Context.typical(model, codes) if model else Context((), ())
        self.poolings = [probes.Pooling(code.sigma) for code in codes]
        blocks = self.features(x)
        self.probes = {key: probes.Probe(blocks[view], classes) for key, view in self.views.items()}

    def features(self, x: np.ndarray, look: Callable[..., None] | None = None) -> list[np.ndarray]:
        """One block a layer. Codes are too large to keep, so `look` is shown each chunk of samples with its own."""
        if self.model is None:
            return [x.reshape(len(x), -1).astype(np.float32)]
        size = max(2, CHUNK_NEURONS // build_network(self.model, x.shape[1:], x.dtype).size)
        rows = []
        for chunk in np.array_split(x, max(1, len(x) // size)):
            codes = self.encoder(self.model, chunk)
            rows.append([pooling.features(code.sigma) for pooling, code in zip(self.poolings, codes, strict=True)])
            if look:
                look(chunk, codes)
        return [np.concatenate(blocks) for blocks in zip(*rows, strict=True)]

    def accuracies(self, count: int, blocks: list[np.ndarray], classes: np.ndarray) -> dict[str, float]:
        return {key: self.probes[key].accuracy(count, blocks[view], classes) for key, view in self.views.items()}


def _describe(
    result: Evaluation, name: str, source: _Source, peak: float, total: int, x: np.ndarray, codes: Sequence[Code]
) -> None:
    """Add a chunk of the test samples to the mean activity and PSNR."""
    assert source.model is not None
    active = result.active.setdefault(name, {})
    decibels = result.psnr.setdefault(name, {})
    for layer, code in enumerate(codes):
        active[f"layer {layer}"] = active.get(f"layer {layer}", 0) + int(np.count_nonzero(code.sigma)) / total
    for one in redraw(source.model, x, codes, source.typical, peak):
        decibels[one.name] = decibels.get(one.name, 0) + float(one.psnr.sum()) / total
        result.uses[one.name] = one.uses


def _disturb(
    curves: dict[str, Curves],
    name: str,
    source: _Source,
    count: int,
    x: np.ndarray,
    classes: np.ndarray,
    peak: float,
    seed: int,
) -> None:
    """Add one source's curves. Its probes have seen no disturbed sample."""
    clean: list[Sequence[Code]] = []
    for kind, curve in curves.items():
        accuracy, by_sigma, by_theta = (defaultdict[str, list[float]](list) for _ in range(3))
        for amount in curve.amounts:
            chunks: list[Sequence[Code]] = []
            moved = robustness.disturb(x, kind, amount, peak, seed) if amount else x
            blocks = source.features(moved, lambda _, codes, chunks=chunks: chunks.append(codes))
            clean = clean or chunks
            for key, value in source.accuracies(count, blocks, classes).items():
                accuracy[key].append(value)
            for layer in range(len(chunks[0]) if chunks else 0):
                changes = robustness.angles(*([codes[layer] for codes in some] for some in (clean, chunks)))
                by_sigma[f"layer {layer}"].append(changes[0])
                by_theta[f"layer {layer}"].append(changes[1])
        curve.accuracy[name] = dict(accuracy)
        if by_sigma:
            curve.sigma_change[name] = dict(by_sigma)
            curve.theta_change[name] = dict(by_theta)


def random_control(model: Model, x: np.ndarray, seed: int, encoder: Encoder) -> Model:
    """The model with Gaussian atoms of the same lengths.

    Random atoms match the input far less than learned ones, so at the model's `lam` a layer may stay silent, and lose
    for that reason alone. Such a layer's `lam` is lowered until it is about as active on `x` as the model's.
    """
    rng = np.random.default_rng(seed)
    links = getattr(model, "links", ())
    layers: list[Any] = []
    for layer, code in zip(model.layers, encoder(model, x), strict=True):
        atoms = layer.basis.reshape(layer.groups, layer.members, -1)
        random = rng.standard_normal(atoms.shape)
        random *= np.linalg.norm(atoms, axis=2, keepdims=True) / np.linalg.norm(random, axis=2, keepdims=True)
        layer = replace(layer, basis=random.reshape(layer.basis.shape).astype(layer.dtype))
        lam = layer.lam
        too_high = None
        low_enough = None
        for _ in range(CALIBRATION_ROUNDS):
            stack = Hierarchy([*layers, replace(layer, lam=lam)], links=links[: len(layers)])
            if np.count_nonzero(encoder(stack, x)[-1].sigma) < np.count_nonzero(code.sigma):
                too_high = lam
            else:
                low_enough = lam
            if too_high is None:
                break
            lam = too_high / 3 if low_enough is None else (too_high * low_enough) ** 0.5
        layers.append(replace(layer, lam=low_enough or lam))
    return Hierarchy(layers, links=links) if isinstance(model, Hierarchy) else layers[0]


def _split(model: Model, x: Any, labels: Any, test: Any, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Training and test samples with their classes as numbers, each in `mixed_order`."""
    x = as_samples(model, x)
    names, classes = np.unique(_labels("labels", labels, len(x)), return_inverse=True)
    if len(names) < 2:
        raise ArgumentError(f"labels has only the class {names[0]}; a probe needs at least two")
    if len(x) < HELD_OUT * len(names):
        raise ArgumentError(
            f"labels has {len(names)} classes for {len(x)} samples; evaluating needs {HELD_OUT} samples a class"
        )
    order = probes.mixed_order(classes, rng)
    if test is None:
        held, kept = np.split(order, [max(len(x) // HELD_OUT, len(names) + 1)])
        return x[kept], classes[kept], x[held], classes[held]
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise ArgumentError("test must be a pair: (x, labels)")
    test_x = as_samples(model, test[0], "test")
    test_labels = _labels("test's labels", test[1], len(test_x))
    if test_x.shape[1:] != x.shape[1:]:
        raise ArgumentError(f"test has samples of shape {test_x.shape[1:]}, but those of x are {x.shape[1:]}")
    number = {name: index for index, name in enumerate(names.tolist())}
    unknown = [label for label in test_labels.tolist() if label not in number]
    if unknown:
        raise ArgumentError(f"test has the label {unknown[0]!r}, which labels lacks")
    if len(test_x) <= len(names):
        raise ArgumentError(f"test has {len(test_x)} samples; it needs more than the {len(names)} classes")
    test_classes = np.array([number[label] for label in test_labels.tolist()])
    test_order = probes.mixed_order(test_classes, rng)
    return x[order], classes[order], test_x[test_order], test_classes[test_order]


def _labels(name: str, labels: Any, count: int) -> np.ndarray:
    if labels is None:
        raise ArgumentError(f"{name} is None, but evaluating needs one class for each sample")
    labels = np.asarray(labels)
    labels = labels.astype(str) if labels.dtype == object else labels
    if labels.shape not in ((count,), (count, 1)):
        raise ArgumentError(f"{name} has shape {labels.shape}, but there are {count} samples, which need one each")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ArgumentError(f"{name} has a non-finite value in sample {np.flatnonzero(~np.isfinite(labels))[0]}")
    return labels.ravel()


def _label_counts(wanted: Sequence[int] | None, classes: np.ndarray) -> list[int]:
    least = 2 * len(np.unique(classes))
    if wanted is None:
        return [count for count in LABEL_COUNTS if least <= count < len(classes)] + [len(classes)]
    if not np.iterable(wanted) or not len(wanted):
        raise ArgumentError(f"label_counts must be a list of whole numbers, not {wanted!r}")
    return sorted({checks.integer("label_counts", count, at_least=least, at_most=len(classes)) for count in wanted})
