"""Every analysis that applies to a run, and the reason for each that does not."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.costs import (
    ImperfectionCost,
    SynapticCost,
    imperfection_cost,
    is_imperfect,
    synaptic_cost,
)
from slca_sim.analysis.dynamics.replay import Replay, as_run, is_hard, one_sample, some_samples
from slca_sim.analysis.dynamics.settling import Convergence, convergence
from slca_sim.analysis.dynamics.spectra import DecayRate, Spectrum, decay_rate, spectrum
from slca_sim.analysis.dynamics.subspace import GroupPath, choose_group, group_path
from slca_sim.analysis.dynamics.switching import Switches, switches
from slca_sim.errors import ArgumentError, SlcaError, SlcaWarning
from slca_sim.progress import progress_bar
from slca_sim.results.run import Run, contents_of
from slca_sim.storage.versions import NEWEST

DEFAULT_SAMPLES = 8
FEWEST_ROWS, MOST_ROWS, OWN_ROWS = 51, 1001, 201  # other save times make poor curves, so the report takes its own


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


@dataclass(frozen=True, eq=False)
class Report:
    name: str  # of the run's file; empty for a run in memory
    status: str
    config: dict[str, Any]
    sample: int  # the one that is examined closely
    samples: np.ndarray  # those whose convergence is shown
    labels: np.ndarray | None  # theirs
    layers: tuple[LayerReport, ...]
    notes: tuple[str, ...]  # on how to read this run's figures
    format_version: int = NEWEST["report"]


def analyze(
    run: Any,
    *,
    sample: int | None = None,
    samples: Any = None,
    group: int | None = None,
    tol: float = 0.01,
    progress: bool | None = None,
) -> Report:
    """All the analyses of one run, for each of its layers.

    Convergence is shown for `samples`, by default the first 8 that were recorded. The rest is of `sample`, by default
    the first of those, and of its `group`, by default the strongest. `tol` defines the settling time.
    """
    run = as_run(run)
    tol = checks.number("tol", tol, above=0)
    chosen = some_samples(run, samples)[: DEFAULT_SAMPLES if samples is None else None]
    sample = int(chosen[0] if sample is None else one_sample(run, sample)[0])
    chosen = chosen if sample in chosen else np.append(sample, chosen)
    if group is not None and len(run.layers) > 1:
        raise ArgumentError("group belongs to one layer of a hierarchy: pass run.layers[k] (--layer K)")
    if group is not None:
        operator = contents_of(run).experiment.ideal.populations[contents_of(run).layer or 0].operator
        choose_group(operator, np.zeros(operator.state_shape[:-1]), group, None)
    layers = []
    with progress_bar(progress, "analysing") as report:
        for one in run.layers:
            layers.append(_layer(one, sample, chosen, group, tol))
            report(len(layers) / len(run.layers))
    labels = None if run.labels is None else run.labels[chosen]
    name = run.path.name if run.path else ""
    return Report(name, run.status, run.config, sample, chosen, labels, tuple(layers), _notes(run))


def _layer(run: Run, sample: int, samples: np.ndarray, group: int | None, tol: float) -> LayerReport:
    replay = Replay(run, samples)
    times = None
    # Samples that have settled hold their state, so the rest of a long run is not worth drawing.
    end = float(replay.ends.max())
    if run.status != "unstable" and not FEWEST_ROWS <= np.count_nonzero(run.t <= end) <= len(run.t) <= MOST_ROWS:
        times = np.unique(np.linspace(replay.t_start, end, OWN_ROWS))
    analyses: dict[str, Callable[[], Any]] = {
        "convergence": lambda: convergence(run, tol=tol, samples=samples, times=times, progress=False),
        "switches": lambda: _switches(run, sample),
        "spectrum": lambda: spectrum(run, sample=sample),
        "decay_rate": lambda: decay_rate(run, sample=sample),
        "group_path": lambda: group_path(run, group, sample=sample, times=times),
        "synaptic_cost": lambda: synaptic_cost(run, sample=sample),
        "imperfection_cost": lambda: imperfection_cost(run, samples=samples),
    }
    results: dict[str, Any] = dict.fromkeys(analyses)
    skipped = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SlcaWarning)
        for name, analysis in analyses.items():
            try:
                results[name] = analysis()
            except SlcaError as error:
                skipped[name] = str(error)
    notes = tuple(dict.fromkeys(str(one.message) for one in caught))
    return LayerReport(contents_of(run).layer or 0, repr(run.model), **results, skipped=skipped, notes=notes)


def _switches(run: Run, sample: int) -> Switches:
    """Where the ODE itself chatters, fixed steps still have switches to show."""
    if not (run.config["dt"] and is_hard(contents_of(run).experiment.ideal)):
        return switches(run, sample=sample)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SlcaWarning)
        found = switches(run, sample=sample)
    if found.complete:
        return found
    checks.warn(f"The ODE chatters on the hard threshold at t={found.span[1]:.4g}; the switches are the run's own.")
    return switches(run, sample=sample, exact=False)


def _notes(run: Run) -> tuple[str, ...]:
    experiment = contents_of(run).experiment
    conditions = contents_of(run).experiment.conditions
    notes = []
    if run.status != "finished":
        notes.append(f"The run is {run.status}, so it is analysed as far as its last row, t={run.t[-1]:g}.")
    if capped := np.count_nonzero(run.stats.status == "capped"):
        notes.append(f"{capped} samples reached max_steps, and their curves end there.")
    if len(experiment.changes) > 1:
        notes.append(
            "The input or the network changes. The steady state is the one that follows the run's last change."
        )
    if conditions.noise:
        notes.append("The steady state and the decay rate are those of the network without its noise.")
    if is_imperfect(conditions) or conditions.lesions or conditions.currents:
        notes.append("Energy and gap judge the code by the intact, ideal network's standard: the gap need not reach 0.")
    if any(layer.lam == 0 for layer in experiment.model.layers):
        notes.append("Where lam is 0, the duality gap certifies nothing.")
    if is_hard(experiment.ideal):
        notes.append("The hard threshold is not convex, so it has no duality gap.")
    return tuple(notes)
