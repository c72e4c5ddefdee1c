"""Every analysis that applies to a run, and the reason for each that does not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import RunOrPath, one_sample, open_run, own_layer, some_samples
from slca_sim.analysis.dynamics.costs import (
    ImperfectionCost,
    SynapticCost,
    imperfection_cost,
    is_imperfect,
    synaptic_cost,
)
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.dynamics.settling import Convergence, convergence
from slca_sim.analysis.dynamics.spectra import DecayRate, Spectrum, decay_rate, spectrum
from slca_sim.analysis.dynamics.spikes import Firing, SpikeCost, describe_neurons, firing, spike_cost
from slca_sim.analysis.dynamics.subspace import GroupPath, candidate_groups, group_path
from slca_sim.analysis.dynamics.switching import Switches, switches
from slca_sim.analysis.noting import noted_warnings
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError, SlcaError
from slca_sim.model.clocked.choices import Spiking
from slca_sim.model.thresholds.threshold import activation_of
from slca_sim.progress import progress_bar
from slca_sim.results.run import Run, contents_of
from slca_sim.storage.versions import NEWEST

DEFAULT_SAMPLES = 8
# Fewer or more save times than these make poor curves, so the report then takes its own.
FEWEST_ROWS = 51
MOST_ROWS = 1001
OWN_ROWS = 201


@dataclass(frozen=True, eq=False)
class LayerReport:
    """One layer's analyses. Each is None where it does not apply, and then `skipped` says why."""

    layer: int
    model: str
    convergence: Convergence | None
    switches: Switches | None
    spectrum: Spectrum | None
    decay_rate: DecayRate | None
    group_path: GroupPath | None
    synaptic_cost: SynapticCost | None
    imperfection_cost: ImperfectionCost | None
    skipped: dict[str, str]
    notes: tuple[str, ...]  # what the analyses warned of
    # A run on a clock has these two in place of the others.
    spike_cost: SpikeCost | None = None
    firing: Firing | None = None


@dataclass(frozen=True, eq=False)
class Report:
    """All the analyses of a run, with one `LayerReport` a layer in `layers`."""

    name: str  # of the run's file; empty for a run in memory
    status: str
    config: dict[str, Any]
    sample: int  # the one that is examined closely
    samples: np.ndarray  # those whose convergence is shown
    labels: np.ndarray | None  # theirs
    layers: tuple[LayerReport, ...]
    notes: tuple[str, ...]  # on how to read this run's figures
    format_version: int = NEWEST["report"]


@dataclass(frozen=True, eq=False)
class _Request:
    """The options of `analyze`, checked."""

    sample: int
    samples: np.ndarray
    group: int | None
    tol: float


def analyze(
    run: RunOrPath,
    *,
    sample: int | None = None,
    samples: Indices | None = None,
    group: int | None = None,
    tol: float = 0.01,
    progress: bool | None = None,
) -> Report:
    """All the analyses of one run, for each of its layers.

    Convergence is shown for `samples`, by default the first 8 that were recorded. The rest is of `sample`, by default
    the first of those, and of its `group`, by default the strongest. `tol` defines the settling time.
    """
    run = open_run(run)
    tol = checks.number("tol", tol, above=0)
    shown = run.samples[:DEFAULT_SAMPLES] if samples is None else some_samples(run, samples)
    sample = int(shown[0] if sample is None else one_sample(run, sample)[0])
    if sample not in shown:
        shown = np.append(sample, shown)
    if group is not None:
        _check_group(run, group)
    request = _Request(sample, shown, group, tol)

    layers = []
    with progress_bar(progress, "analysing") as report:
        for layer_run in run.layers:
            layers.append(_layer_report(layer_run, request))
            report(len(layers) / len(run.layers))
    return Report(
        name=run.path.name if run.path else "",
        status=run.status,
        config=run.config,
        sample=sample,
        samples=shown,
        labels=None if run.labels is None else run.labels[shown],
        layers=tuple(layers),
        notes=(*_run_notes(run), *_model_notes(run)),
    )


def _check_group(run: Run, group: int) -> None:
    """A mistake in an argument is refused, where a failed analysis would only be skipped."""
    if len(run.layers) > 1:
        raise ArgumentError("group belongs to one layer of a hierarchy: pass run.layers[k] (--layer K)")
    population = contents_of(run).experiment.ideal.populations[own_layer(run.layers[0])]
    candidate_groups(population.operator, group, position=None)


def _layer_report(run: Run, request: _Request) -> LayerReport:
    sample = request.sample
    samples = request.samples
    is_clocked = contents_of(run).experiment.conditions.clocked
    times = None if is_clocked else _curve_times(run, samples)
    analyses: dict[str, Callable[[], object]] = {
        "convergence": lambda: convergence(run, tol=request.tol, samples=samples, times=times, progress=False),
        "switches": lambda: _switches(run, sample),
        "spectrum": lambda: spectrum(run, sample=sample),
        "decay_rate": lambda: decay_rate(run, sample=sample),
        "group_path": lambda: group_path(run, request.group, sample=sample, times=times),
        "synaptic_cost": lambda: synaptic_cost(run, sample=sample),
        "imperfection_cost": lambda: imperfection_cost(run, samples=samples),
    }
    results: dict[str, Any] = dict.fromkeys(analyses)
    if is_clocked:
        analyses = {"spike_cost": lambda: spike_cost(run, samples=samples)}
    if isinstance(contents_of(run).experiment.conditions.neuron, Spiking):
        analyses["firing"] = lambda: firing(run, sample=sample)
    skipped = {}
    with noted_warnings() as notes:
        for name, analysis in analyses.items():
            try:
                results[name] = analysis()
            except SlcaError as error:
                skipped[name] = str(error)
    return LayerReport(own_layer(run), repr(run.model), **results, skipped=skipped, notes=tuple(notes))


def _curve_times(run: Run, samples: np.ndarray) -> np.ndarray | None:
    """None where the save times serve."""
    replay = Replay(run, samples)
    # Samples that have settled hold their state, so the rest of a long run is not worth drawing.
    end = float(replay.ends.max())
    saved_enough = np.count_nonzero(run.t <= end) >= FEWEST_ROWS
    if run.status == "unstable" or (saved_enough and len(run.t) <= MOST_ROWS):
        return None
    return np.unique(np.linspace(replay.t_start, end, OWN_ROWS))


def _switches(run: Run, sample: int) -> Switches:
    """Where the ODE itself chatters, fixed steps still have switches to show."""
    if not (run.config["dt"] and contents_of(run).experiment.ideal.can_chatter):
        return switches(run, sample=sample)
    with noted_warnings():
        found = switches(run, sample=sample)
    if found.complete:
        return found
    checks.warn(f"The ODE chatters on the threshold's jump at t={found.span[1]:.4g}; the switches are the run's own.")
    return switches(run, sample=sample, exact=False)


def _run_notes(run: Run) -> list[str]:
    experiment = contents_of(run).experiment
    conditions = experiment.conditions
    notes = []
    if run.status != "finished":
        notes.append(f"The run is {run.status}, so it is analysed as far as its last row, t={run.t[-1]:g}.")
    if conditions.clocked:
        return notes + _clock_notes(run)
    if capped := np.count_nonzero(run.stats.status == "capped"):
        notes.append(f"{capped} samples reached max_steps, and their curves end there.")
    if len(experiment.changes) > 1:
        notes.append(
            "The input or the network changes. The steady state is the one that follows the run's last change."
        )
    if experiment.has_ramps and Replay(run, run.samples).ends_on_a_ramp:
        notes.append("The input moves until the run's end, so the steady state is that of its last value, held.")
    if experiment.masks is not None:
        notes.append("Under the mask each sample has lateral weights of its own, and its energy counts what is known.")
    if dt := run.config["dt"]:
        notes.append(
            f"Convergence is that of the run's own steps of {dt:g}, and differs from the ODE's by their error."
        )
    if conditions.noise:
        notes.append("The steady state and the decay rate are those of the network without its noise.")
    if is_imperfect(conditions) or conditions.events:
        notes.append("Energy and gap judge the code by the intact, ideal network's standard: the gap need not reach 0.")
    return notes


def _clock_notes(run: Run) -> list[str]:
    experiment = contents_of(run).experiment
    notes = [
        f"The network has {describe_neurons(experiment.conditions)}, and steps of {run.config['dt']:g}. "
        "It does not follow the ODE, whose analyses are left out."
    ]
    if len(experiment.changes) > 1:
        notes.append("The input or the network changes. The least energy is the one that follows the last change.")
    if is_imperfect(experiment.conditions) or experiment.conditions.events:
        notes.append("The least energy is the intact, ideal network's: the excess need not reach 0.")
    if (saturations := np.sum(run.stats.get("saturations", 0))) > 0:
        notes.append(f"Potentials saturated {saturations:,} times.")
    return notes


def _model_notes(run: Run) -> list[str]:
    layers = run.model.layers
    notes = []
    if contents_of(run).experiment.ideal.fed_back:
        notes.append(
            "Layers that feedback joins descend one joint energy, which is not convex, and share one spectrum. Each "
            "shows its own energy, which may rise. A layer that is fed back to has no duality gap."
        )
    if any(layer.lateral is not None for layer in layers):
        notes.append(
            "With lateral weights of its own, a layer need not descend any energy, nor come to rest. Energy and gap "
            "judge its code by the standard of W = ΦΦᵀ − I: the energy may rise, and the gap need not reach 0."
        )
    if not all(np.all(layer.lam) for layer in layers):
        notes.append("Where lam is 0, the duality gap certifies nothing, unless the penalty has a ridge.")
    for layer in layers:
        threshold = activation_of(layer.threshold)
        if not threshold.convex:
            notes.append(f"The {layer.threshold} threshold is not convex, so it has no duality gap.")
        if threshold.silent_up_to == 0:
            notes.append(f"The {layer.threshold} threshold has no silent zone, so a group is active however weak.")
    return list(dict.fromkeys(notes))
