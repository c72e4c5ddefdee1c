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
    return beginning(flat_states(experiment, u0, "u0"))


def flat_states(experiment: Experiment, given: object, name: str) -> np.ndarray:
    """A user's states or codes, in the form of a `StartingState`, as (samples, neurons). Padding is set to 0."""
    network = experiment.ideal
    flat = np.zeros((experiment.samples, network.size), experiment.dtype)
    values = _by_layer(experiment, given, name)
    for value, population, part in zip(values, network.populations, network.slices, strict=True):
        if value is not None:
            rows = _as_rows(checks.real_array(name, value), population.operator, experiment.samples, name)
            flat[:, part] = checks.finite_copy(name, rows, flat.dtype, item="sample") * network.real[part]
    return flat


def _by_layer(experiment: Experiment, given: object, name: str) -> Sequence[object]:
    layers = len(experiment.model.layers)
    if given is None or not isinstance(experiment.model, Hierarchy):
        return [given] * layers
    if not isinstance(given, list | tuple) or len(given) != layers:
        raise ArgumentError(f"{name} of this hierarchy must be a list of {layers} states, or None for zero")
    return given


def _as_rows(array: np.ndarray, operator: Operator, samples: int, name: str) -> np.ndarray:
    """One layer's states as (samples or 1, neurons)."""
    shape = operator.state_shape
    one_state = (shape, (operator.neurons,))
    batched = array.shape[1:] in one_state and len(array) in (1, samples)
    if not batched and array.shape not in one_state:
        raise ArgumentError(
            f"{name} has shape {array.shape}, but it needs {(samples, *shape)}, or {shape} for all samples"
        )
    return array.reshape(-1, operator.neurons)
