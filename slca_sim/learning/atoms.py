"""Keeping groups on their constraint. Bases here are flat: (groups, members, atom length)."""

import numpy as np

from slca_sim.model.arrays import length

LEAST_EIGENVALUE = 0.05  # of a group's Gram matrix, over its largest: below this the group counts as nearly singular


def constrained(basis: np.ndarray, constraint: str, sizes: np.ndarray | None = None) -> np.ndarray:
    """The nearest basis of unit atoms, or of orthonormal groups (each group's polar factor).

    A group's atoms beyond its entry in `sizes` are padding, and become 0.
    """
    if sizes is None or sizes.min() == basis.shape[1]:
        return _constrained_groups(basis, constraint)
    result = np.zeros_like(basis)
    for size in np.unique(sizes):
        alike = sizes == size
        result[alike, :size] = _constrained_groups(basis[alike, :size], constraint)
    return result


def _constrained_groups(basis: np.ndarray, constraint: str) -> np.ndarray:
    if constraint == "unit":
        return basis / length(basis)[..., None]
    # The small Gram matrices are far cheaper to decompose than the groups, and as good unless nearly singular.
    gram = basis @ basis.swapaxes(1, 2)
    values, vectors = np.linalg.eigh(gram.astype(np.float64))
    regular = values[:, 0] > LEAST_EIGENVALUE * values[:, -1]
    roots = np.sqrt(np.where(regular[:, None], values, 1))
    inverse_root = vectors / roots[:, None] @ vectors.swapaxes(1, 2)
    result = inverse_root.astype(basis.dtype) @ basis
    if not regular.all():
        left, _, right = np.linalg.svd(basis[~regular].astype(np.float64), full_matrices=False)
        result[~regular] = left @ right
    return result


def tangent(gradient: np.ndarray, basis: np.ndarray, constraint: str) -> np.ndarray:
    """The part of the gradient that the constraint does not undo, which is all that momentum should remember."""
    if constraint == "unit":
        return gradient - np.einsum("gmd,gmd->gm", gradient, basis)[..., None] * basis
    overlap = gradient @ basis.swapaxes(1, 2)
    return gradient - (0.5 * (overlap + overlap.swapaxes(1, 2))) @ basis
