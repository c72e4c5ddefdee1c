"""Where a new run starts: at zero, or at a user's `u0`."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.operators import Operator
from slca_sim.results.record import Ending, beginning

# A state for each sample or one for all. For a hierarchy, a list with one of those a layer. None is zero.
StartingState: TypeAlias = ArrayLike | Sequence[ArrayLike | None] | None


def initial_state(experiment: Experiment, u0: StartingState) -> Ending:
    network = experiment.ideal
    u = np.zeros((experiment.samples, network.size), experiment.dtype)
    for value, population, part in zip(_by_layer(experiment, u0), network.populations, network.slices, strict=True):
        if value is not None:
            rows = _as_rows(value, population.operator, experiment.samples)
            u[:, part] = checks.finite_copy("u0", rows, u.dtype, item="sample")
    return beginning(u)


def _by_layer(experiment: Experiment, u0: StartingState) -> Sequence[object]:
    layers = len(experiment.model.layers)
    if u0 is None or not isinstance(experiment.model, Hierarchy):
        return [u0] * layers
    if not isinstance(u0, list | tuple) or len(u0) != layers:
        raise ArgumentError(f"u0 of this hierarchy must be a list of {layers} states, or None for zero")
    return u0


def _as_rows(value: object, operator: Operator, samples: int) -> np.ndarray:
    """One layer's states as (samples or 1, neurons)."""
    array = checks.real_array("u0", value)
    shape = operator.state_shape
    one_state = (shape, (operator.neurons,))
    batched = array.shape[1:] in one_state and len(array) in (1, samples)
    if not batched and array.shape not in one_state:
        raise ArgumentError(f"u0 has shape {array.shape}, but it needs {(samples, *shape)}, or {shape} for all samples")
    return array.reshape(-1, operator.neurons)
