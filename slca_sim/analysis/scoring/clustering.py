"""`cluster`: samples in groups, by their codes and without any label."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import checked_samples, encode_layers
from slca_sim.analysis.scoring import graph
from slca_sim.analysis.scoring.sources import TYPICAL_SAMPLES, CountingEncoder, ModelSource
from slca_sim.backends import limited_blas
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.link import acting_link, linked_rows
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import Code


@dataclass(frozen=True, eq=False, repr=False)
class Clusters:
    """The clusters are numbered from 0, largest first."""

    labels: np.ndarray  # (samples,) each one's cluster
    cut: float  # the share of a cluster's edges to neighbours that leave it, as a mean; near 0 if they are distinct

    def __repr__(self) -> str:
        return f"Clusters(sizes {np.bincount(self.labels).tolist()}, cut {self.cut:.3f})"


def cluster(
    model: Model,
    x: ArrayLike,
    clusters: int = 10,
    *,
    seed: int = 0,
    tol: float = 1e-2,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Clusters:
    """Sort the samples into clusters by their amplitudes in every layer. It sees no label.

    In each layer, and after each link's projection, a sample is joined to the ten that are most like it. The clusters
    are the parts of that graph between which the fewest edges run. The time grows with the square of the samples.

    Args:
        model: A layer or a hierarchy.
        x: The samples.
        clusters: How many to find.
        seed: Draws the starts of the search.
        tol, backend, threads, progress: As in `encode`.
    """
    samples = checked_samples(model, x)
    clusters = checks.integer("clusters", clusters)
    seed = checks.integer("seed", seed, at_least=0)
    if clusters >= len(samples):
        raise ArgumentError(f"clusters is {clusters}, which needs more samples than the {len(samples)} of x")
    encoder = partial(encode_layers, tol=tol, backend=backend, threads=threads, progress=False)
    # The samples may be sorted by class.
    typical = samples[:: math.ceil(len(samples) / TYPICAL_SAMPLES)]
    with limited_blas(threads), progress_bar(progress, "clustering") as report:
        counting = CountingEncoder(encoder, report, total=len(typical) + len(samples))
        inputs = ProjectedInputs(model)
        amplitudes = ModelSource(model, counting, typical).features(samples, inputs)
        _check_enough_are_coded(amplitudes[0], clusters)
        (found,) = clusters_by_seed(amplitudes, inputs.blocks, clusters, [seed])
    return found


class ProjectedInputs:
    """An `Observer` that keeps what each link with a projection passes up."""

    def __init__(self, model: Model) -> None:
        links = model.links if isinstance(model, Hierarchy) else ()
        self._links = {
            index: acting_link(link, model.layers[index].geometry.boundary)
            for index, link in enumerate(links)
            if link.projection is not None
        }
        self._chunks: list[list[np.ndarray]] = []

    def __call__(self, x: np.ndarray, codes: Sequence[Code]) -> None:
        self._chunks.append([linked_rows(link, codes[below].sigma) for below, link in self._links.items()])

    @property
    def blocks(self) -> list[np.ndarray]:
        return [np.concatenate(chunks) for chunks in zip(*self._chunks, strict=True)]


def clusters_by_seed(
    amplitudes: Sequence[np.ndarray], inputs: Sequence[np.ndarray], count: int, seeds: Sequence[int]
) -> list[Clusters]:
    """From blocks of features, lowest first. A sample without a code has no neighbours, and goes to the largest."""
    coded = np.count_nonzero(amplitudes[0], axis=1) > 0
    if coded.sum() <= count:
        return [Clusters(np.zeros(len(coded), np.intp), math.nan) for _ in seeds]
    edges = reduce(operator.add, (graph.neighbour_graph(block[coded], count) for block in (*amplitudes, *inputs)))
    result = []
    for seed in seeds:
        with limited_blas(1):  # its products are small, and NumPy's and SciPy's threads would hinder each other
            parts = graph.least_cut(edges, count, np.random.default_rng(seed))
        by_size = np.argsort(-np.bincount(parts), kind="stable")
        labels = np.zeros(len(coded), np.intp)
        labels[coded] = np.argsort(by_size)[parts]
        result.append(Clusters(labels, graph.normalised_cut(edges, parts, count)))
    return result


def _check_enough_are_coded(lowest: np.ndarray, clusters: int) -> None:
    silent = np.flatnonzero(~lowest.any(axis=1))
    fault = f"{len(silent)} of {len(lowest)} samples leave every group silent"
    if len(lowest) - len(silent) <= clusters:
        raise ArgumentError(f"x: {fault}, so too few are left for {clusters} clusters. Use a smaller lam.")
    if silent.size:
        checks.warn(f"x: {fault} (the first is sample {silent[0]}). They are put in cluster 0, which means nothing.")
