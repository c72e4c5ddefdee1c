"""What a run on a clock spent, and how near the least energy that brought it."""

from dataclasses import dataclass, replace

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import RunOrPath, open_run
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.integrators.control import GRID_SLACK, whole_steps
from slca_sim.model.arrays import ratio
from slca_sim.model.clocked.choices import Spiking
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.results.choosing import sample_columns
from slca_sim.results.run import Run, contents_of
from slca_sim.results.spikes import Spikes, joined_spikes, sending_neurons
from slca_sim.simulation.encode import encode

LEAST_ENERGY_GAP = 1e-9  # to which the least energy is certified; a smaller excess is not resolved
COUNTS = ("spikes", "messages", "operations")
MOST_RASTER_ENTRIES = 50_000


@dataclass(frozen=True, eq=False)
class SpikeCost:
    """The arrays are (times, samples). Counts are since time 0.

    A count is NaN where the run does not tell it. Only the last row has one, unless every group's spikes were recorded.
    """

    t: np.ndarray
    samples: np.ndarray
    energy: np.ndarray
    least_energy: np.ndarray  # (samples,) of the ideal network, for the last input and lam; NaN unless it is convex
    excess: np.ndarray  # over the least energy, relative to it; NaN before the last change
    spikes: np.ndarray  # whatever their sign
    messages: np.ndarray  # a neuron sends at most one a step, which may hold several spikes
    operations: np.ndarray  # lateral: one for each message and each synapse that leaves its sender
    neurons: str  # in words


@dataclass(frozen=True, eq=False)
class Firing:
    """The spikes of one sample."""

    sample: int
    span: tuple[float, float]  # of time, which the rates cover
    rates: np.ndarray  # for each recorded neuron, flat: spikes of either sign in a unit of time
    entries: int
    # Of the first entries, as many as a figure can show.
    time: np.ndarray
    neuron: np.ndarray  # indices into `rates`
    size: np.ndarray


def spike_cost(run: RunOrPath, *, samples: Indices | None = None) -> SpikeCost:
    """The energy's excess over its least, beside the spikes, messages and synaptic operations spent by each time.

    It is for a run of one layer with `neuron` or `delay`. `samples` are among those that were recorded, by default all.
    """
    run = open_run(run)
    experiment = contents_of(run).experiment
    conditions = experiment.conditions
    if not conditions.clocked:
        raise ArgumentError("run has ordinary neurons and no delay; analysis.synaptic_cost counts their operations")
    if isinstance(experiment.model, Hierarchy):
        raise ArgumentError("run is of a hierarchy, whose upper layers have no fixed least energy to compare with")
    columns = sample_columns(run, "samples", samples)
    chosen = run.samples[columns]
    energy = run.energy[:, columns]
    end = float(run.t[-1])
    least = least_energy(experiment.subset(chosen), end)
    excess = (energy - least) / np.where(least > 0, least, np.nan)
    for rows, _, _ in list(experiment.stretches(run.t))[:-1]:
        excess[rows] = np.nan
    return SpikeCost(
        t=run.t,
        samples=chosen,
        energy=energy,
        least_energy=least,
        excess=excess,
        **_counts(run, chosen),
        neurons=describe_neurons(conditions),
    )


def describe_neurons(conditions: Conditions) -> str:
    neurons = str(conditions.neuron or "ordinary neurons")
    return f"{neurons}, with a delay of {conditions.delay:g}" if conditions.delay else neurons


def least_energy(experiment: Experiment, time: float) -> np.ndarray:
    """Of each sample in a lone layer's intact, ideal network, for the input and the `lam` at this time."""
    population = experiment.network_at(time).populations[0]
    if not population.threshold.convex:
        return np.full(experiment.samples, np.nan)
    operator = population.operator
    lam = population.lam if isinstance(population.lam, float) else population.lam[: operator.kernels]
    layer = replace(experiment.model.layers[0], lam=lam, lateral=None, preprocessing=None, info={})
    given = population.given(experiment.x_at(time))
    shape = (experiment.samples, *experiment.input_shape)
    x = operator.trim(given.x).reshape(shape)
    mask = None if given.mask is None else operator.trim(given.mask).reshape(shape)
    return encode(layer, x, mask=mask, tol=LEAST_ENERGY_GAP, dtype="float64", backend="numba", progress=False).energy


def total_costs(run: Run) -> dict[str, np.ndarray]:
    """Each of `COUNTS` at the run's end, for every simulated sample. Those that the neurons lack are left out."""
    source = contents_of(run).source
    circuit = source.header.circuit
    snapshot = source.last_snapshot()
    if circuit is None or circuit.choice is None or snapshot is None:
        return {}
    variables = circuit.named(snapshot.state)
    totals = {name: variables[name].sum(axis=1) for name in COUNTS if name in variables}
    return totals | {"operations": variables["messages"] @ circuit.fan_out()}


def _counts(run: Run, samples: np.ndarray) -> dict[str, np.ndarray]:
    """A resumed run has only its own spikes, so the counts go back from the totals."""
    recording = contents_of(run).recording
    totals = total_costs(run)
    counts = {name: np.full((len(run.t), len(samples)), np.nan) for name in COUNTS}
    if totals and recording.spikes and recording.groups[0] is None:
        for name, later in _spent_after_each_row(run, samples).items():
            counts[name] = totals[name][samples] - later
    elif run.stats.steps[0] in (-1, whole_steps(run.t[-1], run.config["dt"])):  # the totals are the last row's
        for name, total in totals.items():
            counts[name][-1] = total[samples]
    return counts


def _spent_after_each_row(run: Run, samples: np.ndarray) -> dict[str, np.ndarray]:
    contents = contents_of(run)
    circuit = contents.source.header.circuit
    assert circuit is not None
    fan_out = circuit.fan_out()
    columns = np.full(contents.experiment.samples, -1)
    columns[samples] = np.arange(len(samples))
    last_ticks = (np.floor(run.t / circuit.dt + GRID_SLACK) + 0.5) * circuit.dt
    spent = {name: np.zeros((len(run.t) + 1, len(samples))) for name in COUNTS}
    for block in contents.spike_blocks():
        spikes = block[columns[block.sample] >= 0]
        places = (np.searchsorted(last_ticks, spikes.time), columns[spikes.sample])
        np.add.at(spent["spikes"], places, _spikes_in(run, spikes))
        np.add.at(spent["messages"], places, 1.0)
        np.add.at(spent["operations"], places, fan_out[sending_neurons(contents.recording, spikes)])
    return {name: (values.sum(axis=0) - values.cumsum(axis=0))[:-1] for name, values in spent.items()}


def _spikes_in(run: Run, spikes: Spikes) -> np.ndarray:
    """For each entry, how many it holds."""
    neuron = contents_of(run).experiment.conditions.neuron
    assert isinstance(neuron, Spiking)
    return np.ones(len(spikes)) if neuron.code == "graded" else np.rint(np.abs(spikes.size) / neuron.size)


def firing(run: RunOrPath, *, sample: int | None = None) -> Firing:
    """One sample's spikes and mean rates; by default those of the first that was recorded."""
    run = open_run(run)
    contents = contents_of(run)
    recording = contents.recording
    chosen = None if sample is None else checks.integer("sample", sample, at_least=-contents.experiment.samples)
    sample = int(run.samples[sample_columns(run, "sample", chosen)[0]])
    spikes = joined_spikes(recording, [block[block.sample == sample] for block in contents.spike_blocks()])

    operator = contents.experiment.ideal.populations[0].operator
    is_kept = np.zeros(operator.state_shape, bool)
    is_kept[..., run.groups, :] = True
    kept = np.flatnonzero(is_kept.ravel() * contents.experiment.ideal.real)
    neurons = np.searchsorted(kept, sending_neurons(recording, spikes))
    ending = contents.source.ending()
    span = (run.config["t_start"], float(run.t[-1] if ending is None else ending.t[sample]))
    counts = np.bincount(neurons, _spikes_in(run, spikes), minlength=len(kept))
    shown = slice(MOST_RASTER_ENTRIES)
    return Firing(
        sample=sample,
        span=span,
        rates=ratio(counts, np.array(span[1] - span[0])),
        entries=len(spikes),
        time=spikes.time[shown],
        neuron=neurons[shown],
        size=spikes.size[shown],
    )
