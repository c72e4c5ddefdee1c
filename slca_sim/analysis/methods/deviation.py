"""How far one run's states lie from another's."""

import numpy as np

from slca_sim.results.run import Run


def flat_states(run: Run, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
    """`u` of all layers as (times, samples, neurons)."""
    layers = [layer.u[:, columns] for layer in run.layers]
    return np.concatenate([u.reshape(*u.shape[:2], -1) for u in layers], axis=2)


def deviations(u: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`‖u − u_ref‖ / max_t ‖u_ref‖` as (times, samples)."""
    scale = np.fmax.reduce(np.linalg.norm(reference, axis=2))
    return np.linalg.norm(u - reference, axis=2) / np.where(scale > 0, scale, 1)
