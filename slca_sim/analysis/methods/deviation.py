"""What measuring a run against a reference takes."""

import numpy as np

from slca_sim.analysis.dynamics.resolution import ERROR_OVER_RTOL
from slca_sim.results.run import Run

MOST_REPEATS = 10_000  # of a timed call


def flat_states(run: Run, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
    """`u` of all layers as (times, samples, neurons)."""
    layers = [layer.u[:, columns] for layer in run.layers]
    return np.concatenate([u.reshape(*u.shape[:2], -1) for u in layers], axis=2)


def deviations(u: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`‖u − u_ref‖ / max_t ‖u_ref‖` as (times, samples)."""
    scale = np.fmax.reduce(np.linalg.norm(reference, axis=2))
    return np.linalg.norm(u - reference, axis=2) / np.where(scale > 0, scale, 1)


def unresolved(deviation: float, reference_rtol: float) -> list[str]:
    """A note, if a deviation is so small that it may be the reference's own error."""
    accuracy = ERROR_OVER_RTOL * reference_rtol
    if deviation < accuracy:
        return [f"The error is below {accuracy:.0e}, which is all that the reference solution can tell."]
    return []
