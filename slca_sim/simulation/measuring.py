"""From saved states to the variables that a run records."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.protocol import Backend, CourseScorer
from slca_sim.model.arrays import batches
from slca_sim.model.experiment import EVERY_SAMPLE, Experiment
from slca_sim.model.features import Stepping
from slca_sim.model.network import Network
from slca_sim.model.variables import OF_WHOLE_LAYER, Key, Recording, local_variable, total_variable

SCORED_NUMBERS = 2**23  # that scoring may copy at a time


class Chosen(NamedTuple):
    """The recorded samples within a part of the batch."""

    samples: slice | np.ndarray  # in the batch
    in_part: slice | np.ndarray
    columns: slice | np.ndarray  # in the recorded variables

    @classmethod
    def of(cls, recording: Recording, part: slice) -> "Chosen":
        if recording.samples is None:
            return cls(part, EVERY_SAMPLE, part)
        first, last, _ = part.indices(recording.experiment.samples)
        columns = np.flatnonzero((first <= recording.samples) & (recording.samples < last))
        return cls(recording.samples[columns], recording.samples[columns] - first, columns)


def measure(
    recording: Recording, backend: Backend, times: np.ndarray, u: np.ndarray, chosen: Chosen
) -> dict[Key, np.ndarray]:
    """The recorded variables of a part's flat states (times, samples, neurons). `u` itself is passed on as a view."""
    experiment = recording.experiment
    u = u[:, chosen.in_part]
    result: dict[Key, np.ndarray] = {}
    if not u.size:
        return result
    scorer = _scorer(backend, experiment)
    for layer, name in recording.keys:
        states = u if name in OF_WHOLE_LAYER else _recorded_states(recording, layer, u)
        if name == "u":
            result[layer, name] = states
            continue
        if (layer, name) == (0, "energy") and scorer:
            result[layer, name] = _lowest_energies(experiment, scorer, times, u, chosen.samples)
            continue
        values = np.empty((*u.shape[:2], *recording.shape(layer, name)[1:]), recording.dtype(name))
        for rows, network, x in experiment.stretches(times, chosen.samples):
            for part in batches(rows.stop - rows.start, u[0].size):
                some = states[rows][part]
                if name in OF_WHOLE_LAYER:
                    flat = _total(name, backend, network, layer, some, x)
                    values[rows][part] = flat.reshape(len(some), *values.shape[1:])
                else:
                    values[rows][part] = local_variable(name, network.populations[layer], some, recording.groups[layer])
        result[layer, name] = values
    return result


def _scorer(backend: Backend, experiment: Experiment) -> CourseScorer | None:
    """The back end, if it can score this experiment's rows many at a time."""
    needs = experiment.features.difference(Stepping)
    return backend if isinstance(backend, CourseScorer) and needs <= backend.energies_path.supports else None


def _lowest_energies(
    experiment: Experiment, scorer: CourseScorer, times: np.ndarray, u: np.ndarray, samples: slice | np.ndarray
) -> np.ndarray:
    """All rows in one call, whatever changes between them, unless that would copy too much."""
    own = u[:, :, experiment.ideal.slices[0]]
    copied = experiment.numbers_per_segment(samples=u.shape[1]) + (0 if own.flags.c_contiguous else own[0].size)
    parts = [
        scorer.energies(experiment.standards(times[rows], samples), own[rows])
        for rows in batches(len(times), copied, SCORED_NUMBERS)
    ]
    return np.concatenate(parts)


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
