"""What each analysis found, in one sentence. `slca analyze` prints these, and its page repeats them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from slca_sim.analysis.dynamics.costs import ImperfectionCost, SynapticCost
from slca_sim.analysis.dynamics.report import LayerReport
from slca_sim.analysis.dynamics.resolution import telling
from slca_sim.analysis.dynamics.settling import CLEARANCE, Convergence
from slca_sim.analysis.dynamics.spectra import DecayRate, Spectrum
from slca_sim.analysis.dynamics.spikes import Firing, SpikeCost
from slca_sim.analysis.dynamics.subspace import GroupPath
from slca_sim.analysis.dynamics.switching import Switches
from slca_sim.model.geometry import position_name


@dataclass(frozen=True)
class Finding:
    analysis: str  # its field in a `LayerReport`
    title: str
    sentence: str
    applies: bool


def findings(layer: LayerReport) -> list[Finding]:
    """One for each analysis that was tried. That of an analysis which does not apply says why."""
    found = []
    for analysis, (title, summarise) in _SUMMARIES.items():
        applies = analysis not in layer.skipped
        if applies and getattr(layer, analysis) is None:
            continue
        sentence = summarise(getattr(layer, analysis)) if applies else f"Does not apply: {layer.skipped[analysis]}"
        found.append(Finding(analysis, title, sentence, applies))
    return found


def group_name(group: int, position: Sequence[int] | np.ndarray) -> str:
    return f"{group} at {position_name(position)}" if len(position) else str(group)


def _path(exact: bool) -> str:
    return "the exact ODE" if exact else "the run's own steps"


def _convergence(result: Convergence) -> str:
    times = result.settling_time[np.isfinite(result.settling_time)]
    count = f"{times.size} of {len(result.samples)} samples came within {result.tol:g} of their steady state"
    count += f" along {_path(result.exact)}"
    if (result.tol < CLEARANCE * result.resolution).any():
        return f"{count}, but that distance is too small to resolve."
    if not np.isfinite(result.steady_energy).any():
        return f"{count}."
    if not times.size:
        return f"{count}; a longer run would tell when."
    return f"{count}; the median time of those is {np.median(times):.4g}."


def _switches(result: Switches) -> str:
    counts = f"{np.count_nonzero(result.on)} on and {np.count_nonzero(~result.on)} off along {_path(result.exact)}"
    end = result.span[1]
    if not result.complete:
        return f"{counts}; searched only to t = {end:.6g}."
    return f"{counts}; the active set is constant from t = {result.last_switch:.6g} to {end:.6g}."


def _spectrum(result: Spectrum) -> str:
    return (
        f"Rates from {result.slowest_rate:.4g} to {result.fastest_rate:.4g}, a stiffness of {result.stiffness:.3g}; "
        f"Euler is stable here up to dt = {result.stable_dt['euler']:.3g}."
    )


def _decay_rate(result: DecayRate) -> str:
    start, end = result.window
    return (
        f"Predicted {result.predicted:.4g}, fitted {result.fitted:.4g} from t = {start:.4g} to {end:.4g}: "
        f"a ratio of {result.ratio:.3f}."
    )


def _group_path(result: GroupPath) -> str:
    name = group_name(result.group, result.position)
    if result.rivals.size and result.rival_mean[0] > 0:
        return f"Group {name} is inhibited most by group {group_name(result.rivals[0], result.rival_positions[0])}."
    return f"Group {name} is inhibited by no other group."


def _synaptic_cost(result: SynapticCost) -> str:
    gap = telling(result.gap)[-1]
    if gap < result.gap_resolution:
        reached = f"a gap below {result.gap_resolution:.0e}"
    elif np.isfinite(gap):
        reached = f"a gap of {gap:.2g}"
    else:
        reached = f"an energy of {result.energy[-1]:.4g}"
    return f"{result.operations[-1]:,} operations at dt = {result.dt:g} reach {reached}."


def _imperfection_cost(result: ImperfectionCost) -> str:
    start, end = result.window
    if not result.excess.any():
        return f"The energy can't be told from the ideal network's, from t = {start:.4g} to {end:.4g}."
    return (
        f"The mean energy differs from the ideal network's by {result.excess.mean():+.4g}, "
        f"from t = {start:.4g} to {end:.4g}."
    )


def _spike_cost(result: SpikeCost) -> str:
    excess = result.excess[-1][np.isfinite(result.excess[-1])]
    reached = f"{excess.mean():.2g} above its least" if excess.size else f"{result.energy[-1].mean():.4g}"
    counts = {"spikes": result.spikes, "messages": result.messages, "synaptic operations": result.operations}
    spent = [f"{values[-1].mean():,.0f} {name}" for name, values in counts.items() if np.isfinite(values[-1]).all()]
    cost = f", for {', '.join(spent)}" if spent else ""
    return f"At t = {result.t[-1]:g} the energy is {reached}{cost}, as means over {len(result.samples)} samples."


def _firing(result: Firing) -> str:
    return (
        f"{np.count_nonzero(result.rates):,} of {len(result.rates):,} neurons send {result.entries:,} messages; "
        f"the highest mean rate is {result.rates.max():.3g}."
    )


_SUMMARIES: dict[str, tuple[str, Callable[..., str]]] = {
    "convergence": ("Convergence", _convergence),
    "switches": ("Switches", _switches),
    "spectrum": ("Spectrum at the run's end", _spectrum),
    "decay_rate": ("Decay rate", _decay_rate),
    "group_path": ("One group", _group_path),
    "synaptic_cost": ("Synaptic operations", _synaptic_cost),
    "imperfection_cost": ("Cost of imperfections", _imperfection_cost),
    "spike_cost": ("Quality and its cost", _spike_cost),
    "firing": ("Spikes", _firing),
}
