"""From saved states to the variables that a run records."""

import numpy as np

from slca_sim.backends.protocol import Backend
from slca_sim.model.arrays import batches
from slca_sim.model.network import Network
from slca_sim.model.variables import OF_WHOLE_LAYER, Key, Recording, local_variable, total_variable


def measure(recording: Recording, backend: Backend, times: np.ndarray, u: np.ndarray) -> dict[Key, np.ndarray]:
    """The recorded variables of flat states (times, samples, neurons). `u` itself is passed on as a view."""
    samples = slice(None) if recording.samples is None else recording.samples
    u = u[:, samples]
    result = {}
    for layer, name in recording.keys:
        states = u if name in OF_WHOLE_LAYER else _recorded_states(recording, layer, u)
        if name == "u":
            result[layer, name] = states
            continue
        values = np.empty((len(times), *recording.shape(layer, name)), recording.dtype(name))
        for rows, network, x in recording.experiment.stretches(times):
            for part in batches(rows.stop - rows.start, u[0].size):
                some = states[rows][part]
                if name in OF_WHOLE_LAYER:
                    flat = _total(name, backend, network, layer, some, x[samples])
                    values[rows][part] = flat.reshape(len(some), *values.shape[1:])
                else:
                    values[rows][part] = local_variable(name, network.populations[layer], some, recording.groups[layer])
        result[layer, name] = values
    return result


def _recorded_states(recording: Recording, layer: int, u: np.ndarray) -> np.ndarray:
    """One layer's recorded groups, in their natural shape."""
    network = recording.experiment.ideal
    states = u[:, :, network.slices[layer]].reshape(*u.shape[:2], *network.populations[layer].operator.state_shape)
    groups = recording.groups[layer]
    return states if groups is None else states[..., groups, :]


def _total(name: str, backend: Backend, network: Network, layer: int, u: np.ndarray, x: np.ndarray) -> np.ndarray:
    flat = u.reshape(-1, network.size)
    if name == "energy":
        own = np.ascontiguousarray(flat[:, network.slices[layer]])
        return backend.energy(network.populations[layer], own, network.input_of(layer, flat, x))
    inputs = np.arange(len(flat)) % len(x)
    parts = [
        total_variable(name, network, layer, flat[part], x[inputs[part]])
        for part in batches(len(flat), network.footprint)
    ]
    return np.concatenate(parts)
