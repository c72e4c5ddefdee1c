"""A point of a sweep whose network runs on a clock: its neuron from its settings, and what is measured of it."""

from dataclasses import asdict

import numpy as np

from slca_sim.analysis.dynamics.spikes import least_energy, total_costs
from slca_sim.analysis.studies.study import PARTS
from slca_sim.model.clocked.choices import FixedPoint, NeuronChoice, as_neuron
from slca_sim.model.variables import TOTALS
from slca_sim.results.run import Run, contents_of
from slca_sim.storage.settings import Table


def neuron_of(settings: Table) -> NeuronChoice | None:
    """`neuron` is a name, and settings such as `neuron.size` give or change its parts. `false` is no neuron."""
    parts = {part: settings[f"neuron.{part}"] for part in PARTS["neuron"] if f"neuron.{part}" in settings}
    named = settings.get("neuron", False)
    if named is False:
        return as_neuron(parts) if parts else None
    return as_neuron(asdict(as_neuron(named)) | parts)


def clocked_measures(run: Run) -> dict[str, np.ndarray]:
    """At the end of a run that recorded `TOTALS` there. Each broadcasts to (samples, layers)."""
    experiment = contents_of(run).experiment
    measures = {name: np.stack([getattr(layer, name)[-1] for layer in run.layers], axis=1) for name in TOTALS}
    counts = total_costs(run)
    if isinstance(experiment.conditions.neuron, FixedPoint):
        counts["saturations"] = run.stats["saturations"]
    if len(run.layers) == 1:
        least = least_energy(experiment, float(run.t[-1]))
        counts["excess_energy"] = (run.energy[-1] - least) / np.where(least > 0, least, np.nan)
    return measures | {name: values[:, None] for name, values in counts.items()}
