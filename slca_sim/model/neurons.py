"""Checks of what makes a layer's neurons unlike: `lam` by group, `tau` by neuron, groups' sizes, and own weights."""

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape


def checked_values(name: str, value: object, shapes: dict[Shape, str], *, positive: bool) -> float | np.ndarray:
    """A number, or an array in one of the `shapes`, each of which comes with its meaning."""
    if not isinstance(value, list | tuple) and not np.ndim(value):  # type: ignore[arg-type]
        return checks.number(name, value, above=0) if positive else checks.number(name, value, at_least=0)
    array = checks.frozen_array(name, value, item="group")
    if array.shape not in shapes:
        forms = " or ".join(f"{meaning} {shape}" for shape, meaning in shapes.items())
        raise ArgumentError(f"{name} must be a number or {forms}, not of shape {array.shape}")
    wrong = np.argwhere(array <= 0 if positive else array < 0)
    if wrong.size:
        bound = "greater than 0" if positive else "at least 0"
        raise ArgumentError(f"{name} must be {bound}, not {array[tuple(wrong[0])]:g} as in group {wrong[0, 0]}")
    return array


def is_real(sizes: np.ndarray, members: int) -> np.ndarray:
    """(groups, members): False for the padding that fills smaller groups."""
    return np.arange(members) < sizes[:, None]


def checked_sizes(value: object, basis: np.ndarray) -> np.ndarray:
    groups, members = basis.shape[:2]
    sizes = checks.real_array("group_sizes", value)
    if sizes.shape != (groups,) or sizes.dtype.kind not in "iu" or sizes.min() < 1 or sizes.max() > members:
        raise ArgumentError(f"group_sizes must be {groups} whole numbers from 1 to {members}, one a group")
    filled = np.argwhere(basis.reshape(groups, members, -1).any(axis=2) & ~is_real(sizes, members))
    if filled.size:
        group, member = filled[0]
        raise ArgumentError(
            f"basis[{group}, {member}] is padding, since that group's size is {sizes[group]}, so it must be all zeros"
        )
    return checks.frozen_array("sizes", sizes, np.int64)


def grouped_atoms(atoms: object, labels: object) -> tuple[np.ndarray, np.ndarray]:
    """A padded basis and its sizes. Groups follow the sorted labels, and a group's atoms keep their order."""
    array = checks.real_array("atoms", atoms)
    names = checks.unmasked_array("groups", labels)
    if array.ndim < 2 or not array.size:
        raise ArgumentError(f"atoms has shape {array.shape}, but it needs (atoms, *input_shape)")
    if names.shape != array.shape[:1]:
        raise ArgumentError(f"groups needs one label for each of the {len(array)} atoms, not the shape {names.shape}")
    if names.dtype.kind not in "biufUS" or (names != names).any():
        raise ArgumentError("groups must be numbers or text, and none may be missing")
    _, group_of_atom, sizes = np.unique(names, return_inverse=True, return_counts=True)
    basis = np.zeros((len(sizes), sizes.max(), *array.shape[1:]), array.dtype)
    basis[is_real(sizes, sizes.max())] = array[np.argsort(group_of_atom, kind="stable")]
    return basis, sizes


def checked_lateral(value: object, real: np.ndarray) -> np.ndarray:
    """`real` tells each neuron from padding, which gets no weight to or from any other."""
    given = checks.real_array("lateral", value)
    if given.shape != (real.size, real.size):
        padding = "" if real.all() else ", padding included"
        raise ArgumentError(
            f"lateral has shape {given.shape}, but the layer's {real.size} neurons{padding} need {(real.size,) * 2}"
        )
    weights = checks.finite_copy("lateral", given, np.float32 if given.dtype == np.float32 else np.float64, item="row")
    weights[~real] = 0
    weights[:, ~real] = 0
    weights.flags.writeable = False
    return weights


def describe(value: float | np.ndarray) -> str:
    """A `lam` or a `tau` in a few characters."""
    if np.ndim(value) == 0:
        return f"{value:g}"
    return f"{np.min(value):g} to {np.max(value):g}"
