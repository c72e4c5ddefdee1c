"""Drawing groups and keeping them on their constraint. Bases here are flat: (groups, members, atom length)."""

import math

import numpy as np

from slca_sim.learning.samples import Samples
from slca_sim.model.arrays import batches, length, ratio
from slca_sim.model.operators import Operator


def constrained(basis: np.ndarray, constraint: str) -> np.ndarray:
    """The nearest basis of unit atoms, or of orthonormal groups (each group's polar factor)."""
    if constraint == "unit":
        return basis / length(basis)[..., None]
    # The small Gram matrices are far cheaper to decompose than the groups, and as good unless nearly singular.
    values, vectors = np.linalg.eigh((basis @ basis.swapaxes(1, 2)).astype(np.float64))
    sound = values[:, 0] > 0.05 * values[:, -1]
    root = vectors / np.sqrt(np.where(sound[:, None], values, 1))[:, None] @ vectors.swapaxes(1, 2)
    result = root.astype(basis.dtype) @ basis
    if not sound.all():
        left, _, right = np.linalg.svd(basis[~sound].astype(np.float64), full_matrices=False)
        result[~sound] = left @ right
    return result


def tangent(gradient: np.ndarray, basis: np.ndarray, constraint: str) -> np.ndarray:
    """The part of the gradient that the constraint does not undo, which is all that momentum should remember."""
    if constraint == "unit":
        return gradient - np.einsum("gmd,gmd->gm", gradient, basis)[..., None] * basis
    overlap = gradient @ basis.swapaxes(1, 2)
    return gradient - (0.5 * (overlap + overlap.swapaxes(1, 2))) @ basis


def patch_pool(samples: Samples, operator: Operator, rng: np.random.Generator) -> np.ndarray:
    """A few thousand of the patches that an atom sees, leaving out empty ones. A dense layer's are whole samples."""
    wanted = max(64, min(max(4096, 16 * operator.kernels), 2**25 // operator.atoms.shape[1]))
    positions = operator.rows * operator.cols
    count = min(samples.count, max(2, min(math.ceil(wanted / min(positions, 8)), 2**27 // operator.footprint)))
    chosen = rng.choice(samples.count, count, replace=False)
    parts = []
    for part in batches(count, operator.footprint):
        patches = operator.patches(samples.read(chosen[part]))
        filled = np.flatnonzero(patches.any(axis=1))
        parts.append(patches[rng.permutation(filled)[: math.ceil(wanted * (part.stop - part.start) / count)]])
    pool = np.concatenate(parts)
    return pool / np.abs(pool).max(initial=np.finfo(pool.dtype).tiny)


def groups_from_data(
    pool: np.ndarray, count: int, members: int, neighbours: int, rng: np.random.Generator, beside: np.ndarray | None
) -> np.ndarray:
    """Each group is the top singular vectors of a patch's nearest neighbours.

    Patches are chosen by their energy, less what the best of the groups `beside` already holds of it.
    """
    result = rng.standard_normal((count, members, pool.shape[1])).astype(pool.dtype)
    weights = length(pool).astype(np.float64) ** 2
    if beside is not None and len(beside) and len(pool):
        drives = (pool @ beside.reshape(-1, pool.shape[1]).T).reshape(len(pool), -1, members)
        weights = np.maximum(weights - length(drives).max(axis=1) ** 2, 1e-3 * weights)
    # With fewer patches than groups, the rest stay noise: twins would never come apart.
    drawn = min(count, int(np.count_nonzero(weights)))
    if not drawn:
        return result
    seeds = rng.choice(len(pool), drawn, replace=False, p=weights / weights.sum())
    directions = ratio(pool, length(pool)[:, None])
    for part in batches(drawn, len(pool) + neighbours * pool.shape[1]):
        seed = directions[seeds[part]]
        nearest = np.argsort(-np.abs(seed @ directions.T), axis=1, kind="stable")[:, :neighbours]
        # Faint noise fills whatever rank the neighbours lack.
        near = np.concatenate([directions[nearest], 1e-3 / math.sqrt(pool.shape[1]) * result[part]], axis=1)
        top = np.linalg.svd(near, full_matrices=False)[2][:, :members]
        # The sign matters under the non-negative threshold.
        result[part, : top.shape[1]] = top * np.where(top @ seed[..., None] < 0, -1, 1)
    return result
