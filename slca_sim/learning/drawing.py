"""Drawing groups from the data: a layer's first ones, and those that replace the dead."""

import math

import numpy as np

from slca_sim.learning.recipe import LayerRecipe
from slca_sim.learning.samples import Samples
from slca_sim.model.arrays import batches, length, ratio
from slca_sim.model.operators import Operator

# The pool has the usual number of patches, more for many groups, and fewer if they would pass its budget of numbers.
USUAL_POOL = 4096
SMALLEST_POOL = 64
PATCHES_PER_GROUP = 16
POOL_NUMBERS = 2**25
PATCHES_PER_SAMPLE = 8  # at most, so that the pool comes from many samples
READ_NUMBERS = 2**27  # the budget of the samples that the pool is cut from

LEAST_WEIGHT = 1e-3  # of a patch's energy: even one that is fitted well may be chosen
FAINT_NOISE = 1e-3  # a length, beside neighbours of length 1


def drawn_groups(
    settings: LayerRecipe, samples: Samples, operator: Operator, rng: np.random.Generator, living: np.ndarray | None
) -> np.ndarray:
    """The flat groups that the layer lacks beside the `living`. Each spans the nearest neighbours of one patch."""
    count = settings.groups - (0 if living is None else len(living))
    pool = _patch_pool(samples, operator, rng)
    atom_length = pool.shape[1]
    groups = rng.standard_normal((count, settings.members, atom_length)).astype(pool.dtype)
    weights = _unexplained_energy(pool, living)
    # With fewer patches than groups, the rest stay noise: twins would never come apart.
    seeded = min(count, int(np.count_nonzero(weights)))
    if not seeded:
        return groups
    seeds = rng.choice(len(pool), seeded, replace=False, p=weights / weights.sum())
    directions = ratio(pool, length(pool)[:, None])
    for part in batches(seeded, len(pool) + settings.neighbours * atom_length):
        seed = directions[seeds[part]]
        nearest = np.argsort(-np.abs(seed @ directions.T), axis=1, kind="stable")[:, : settings.neighbours]
        # Faint noise fills whatever rank the neighbours lack.
        noise = FAINT_NOISE / math.sqrt(atom_length) * groups[part]
        neighbourhood = np.concatenate([directions[nearest], noise], axis=1)
        top = np.linalg.svd(neighbourhood, full_matrices=False).Vh[:, : settings.members]
        # The sign matters under the non-negative threshold.
        signs = np.where(top @ seed[..., None] < 0, -1, 1)
        groups[part, : top.shape[1]] = top * signs
    return groups


def _patch_pool(samples: Samples, operator: Operator, rng: np.random.Generator) -> np.ndarray:
    """A few thousand of the patches that an atom sees, leaving out empty ones. A dense layer's are whole samples."""
    wanted = max(USUAL_POOL, PATCHES_PER_GROUP * operator.kernels)
    wanted = max(SMALLEST_POOL, min(wanted, POOL_NUMBERS // operator.atoms.shape[1]))
    per_sample = min(operator.rows * operator.cols, PATCHES_PER_SAMPLE)
    count = min(math.ceil(wanted / per_sample), READ_NUMBERS // operator.footprint)
    count = min(samples.count, max(2, count))
    chosen = rng.choice(samples.count, count, replace=False)
    parts = []
    for part in batches(count, operator.footprint):
        patches = operator.patches(operator.extend(samples.read(chosen[part])))
        filled = np.flatnonzero(patches.any(axis=1))
        share = math.ceil(wanted * (part.stop - part.start) / count)
        parts.append(patches[rng.permutation(filled)[:share]])
    pool = np.concatenate(parts)
    return pool / np.abs(pool).max(initial=np.finfo(pool.dtype).tiny)


def _unexplained_energy(pool: np.ndarray, living: np.ndarray | None) -> np.ndarray:
    """Each patch's energy, less what the best of the living groups already holds of it."""
    energy = length(pool).astype(np.float64) ** 2
    if living is None or not len(living) or not len(pool):
        return energy
    drives = (pool @ living.reshape(-1, pool.shape[1]).T).reshape(len(pool), *living.shape[:2])
    return np.maximum(energy - length(drives).max(axis=1) ** 2, LEAST_WEIGHT * energy)
