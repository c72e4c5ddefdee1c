"""What a run's page says in words: which runs it shows, what its axes mean, and what it leaves out."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from slca_sim.model.clocked.choices import AVERAGING_CODES, Spiking
from slca_sim.plots.runs.view import View
from slca_sim.plots.viewer import thinning
from slca_sim.plots.viewer.samples import Filling, Packer
from slca_sim.results.run import Run, contents_of

LETTERS = "AB"
LONGEST_SETTING = 80
# These differ between any two runs, or follow from other settings.
INCIDENTAL_SETTINGS = ("id", "created", "versions", "hardware", "path", "stages", "table")
SAME_INPUT = 1e-6  # relative to its peak; float32 rounds by less


def run_name(run: Run) -> str:
    return run.path.name if run.path else ""


def title(runs: Sequence[Run]) -> str:
    names = [run_name(run) for run in runs]
    if all(names):
        return " against ".join(names)
    return "Two runs" if len(runs) > 1 else "A run"


def run_summary(run: Run) -> str:
    config = run.config
    neuron = contents_of(run).experiment.conditions.neuron
    step = f" with dt = {config['dt']:.4g}" if config["dt"] else ""
    neurons = f", with {neuron}" if neuron else ""
    return f"{config['method']}{step} on {config['backend']} in {config['dtype']}{neurons}; {run.status}"


def layer_facts(view: View) -> dict[str, Any]:
    """For the scripts, which name units and label axes by them."""
    population = view.population
    layer = view.run.model.layers[0]
    conditions = view.experiment.conditions
    is_current = isinstance(conditions.neuron, Spiking) and conditions.neuron.code in AVERAGING_CODES
    return {
        "number": view.layer,
        "description": repr(layer),
        "grid": population.operator.grid,
        "sizes": layer.sizes.tolist(),
        "masked": population.masked,
        "nonnegative": population.threshold.nonnegative,
        "hasSilentZone": bool(population.threshold.silent_up_to > 0),
        "potentialsTitle": "Synaptic currents" if is_current else "Membrane potentials",
        "energyName": "energy" if population.weights is None else "energy, as if W were ΦΦᵀ − I",
        "noGap": _why_no_gap(view),
        "rivalsCaveat": _rivals_caveat(view),
    }


def notes(runs: Sequence[Run], packer: Packer, filling: Filling) -> list[str]:
    """All that a reader must know in order not to be misled."""
    found = [*_of_comparison(runs, packer), *_of_thinning(packer, filling)]
    for letter, run, views in zip(LETTERS, runs, packer.views, strict=False):
        found += _of_run(f"Run {letter}" if len(runs) > 1 else "The run", run, views)
    return found


def differing_settings(runs: Sequence[Run]) -> list[tuple[str, str, str]]:
    """The name of each, and its two values."""
    first = runs[0].config
    last = runs[-1].config
    names = [name for name in first | last if name not in INCIDENTAL_SETTINGS and first.get(name) != last.get(name)]
    return [(name, _setting(first.get(name)), _setting(last.get(name))) for name in names]


def _setting(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= LONGEST_SETTING else f"{text[:LONGEST_SETTING]} …"


def _why_no_gap(view: View) -> str:
    if not view.population.threshold.convex:
        return "This threshold's energy is not convex, so it has no duality gap."
    if view.is_fed_back:
        return "The layer above acts on this one, so it has no duality gap."
    if not view.has("gap"):
        return "The gap was not recorded, and does not follow from what was."
    return "" if np.all(view.population.lam) else "Where lam is 0, the gap certifies nothing."


def _rivals_caveat(view: View) -> str:
    caveats = []
    if view.experiment.conditions.clocked:
        caveats.append("This is by the reported code, without any delay or integer weights.")
    if not view.has("u"):
        caveats.append("Without u, a silent group has no θ, and so shows no inhibition.")
    if len(view.run.groups) < view.population.operator.kernels:
        caveats.append("Only the recorded groups count.")
    return " ".join(caveats)


def _of_run(name: str, run: Run, views: list[View]) -> Iterator[str]:
    if run.status != "finished":
        yield f"{name} is {run.status}: it has rows up to t = {run.t[-1]:g} of {run.config['t_end']:g}."
    capped = np.count_nonzero(run.stats.status == "capped")
    if capped:
        yield f"{name} has {capped:,} of its samples capped by max_steps. They have no values from then on."
    for view in views:
        groups = view.population.operator.kernels
        if len(view.run.groups) < groups:
            yield (
                f"{name} recorded {len(view.run.groups):,} of the {groups:,} groups{_in_layer(view)}, "
                "and any reconstruction is by those alone."
            )


def _of_comparison(runs: Sequence[Run], packer: Packer) -> Iterator[str]:
    overlap = packer.overlap
    if any(len(run.t) > len(overlap.t) for run in runs):
        yield f"The runs are compared at the {len(overlap.t):,} times that both saved, up to t = {overlap.t[-1]:g}."
    if any(len(run.samples) > len(overlap.samples) for run in runs):
        yield f"The runs have {len(overlap.samples):,} recorded samples in common."
    if len(runs) > 1 and not _have_same_input(runs, overlap.samples):
        yield "The runs had different inputs or masks. Samples are paired by their index."


def _have_same_input(runs: Sequence[Run], samples: np.ndarray) -> bool:
    first, second = (contents_of(run).experiment for run in runs)
    if first.frames[:, 0].shape != second.frames[:, 0].shape or (first.masks is None) != (second.masks is None):
        return False
    pairs = [(first.frames, second.frames)]
    if first.masks is not None and second.masks is not None:
        pairs.append((first.masks, second.masks))
    starts = [[0.0] if one.frame_times is None else one.frame_times for one in (first, second)]
    same_timing = first.has_ramps == second.has_ramps and np.array_equal(starts[0], starts[1])
    return same_timing and all(_is_close(one[:, samples], other[:, samples]) for one, other in pairs)


def _is_close(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(one - other).max() <= SAME_INPUT * np.abs(one).max())


def _of_thinning(packer: Packer, filling: Filling) -> Iterator[str]:
    overlap = packer.overlap
    shown = len(filling.samples)
    available = len(packer.samples) if packer.named else len(overlap.samples)
    if shown < available:
        which = "that part most" if packer.partings and not packer.named else "that come first"
        yield f"Thinned to the {shown} of {available:,} samples {which}. Choose others with --samples (samples=)."
    if len(filling.times) < len(overlap.t):
        spread = "evenly spread among them" if packer.evenly else "closer together at the start"
        yield f"Thinned to {len(filling.times)} of {len(overlap.t):,} saved times, {spread}."
    for view, groups in zip(packer.views[0], overlap.groups, strict=True):
        operator = view.population.operator
        units = len(groups) * operator.rows * operator.cols
        most = thinning.most_units(view)
        if most < units:
            which = "most active" if view.has("sigma") or view.has("a") else "first"
            yield (
                f"Thinned{_in_layer(view)} to each sample's {most} {which} of {units:,} groups. "
                "The reconstruction, the totals and the rivals still count them all."
            )


def _in_layer(view: View) -> str:
    return f" in layer {view.layer}" if len(view.experiment.model.layers) > 1 else ""
