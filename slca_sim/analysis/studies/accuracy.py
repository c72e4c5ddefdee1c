"""The measures that describe the network, taken from a run in which the integrator's error does not show.

Near rest an adaptive method jitters at its tolerance, and float32 at its rounding. Either would pass for a gap that
stops falling, or for a sample that never settles.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.noting import noted_warnings
from slca_sim.analysis.studies.inputs import Problem
from slca_sim.model.experiment import Experiment
from slca_sim.model.stimulus import Frames
from slca_sim.model.variables import TOTALS, total_variable
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.method import DEFAULT_METHOD, as_table
from slca_sim.simulation.simulate import simulate

USUAL_RTOL = 1e-10
FINEST_RTOL = 1e-13
RTOL_OVER_SETTLE_TOL = 1e-7  # a sample settles at the end of a step, so the steps near rest must be short
ATOL_OVER_RTOL = 1e-3  # in units of the input's size
ERROR_OVER_RTOL = 100  # a gap or a speed below so many tolerances is the integrator's


@dataclass(frozen=True, eq=False)
class Ending:
    """How each sample ended. A capped one has NaN for its measures."""

    status: np.ndarray  # (samples,)
    measures: dict[str, np.ndarray]  # (samples, layers), or (samples, 1)
    a: np.ndarray  # (samples, neurons), of the lowest layer

    @classmethod
    def of(cls, run: Run) -> "Ending":
        replay = Replay(run, run.samples)
        u = replay.final_states()
        segment = replay.last_segment
        x = segment.x_at(replay.reached)  # a run may end on a ramp
        capped = (run.stats.status == "capped")[:, None]
        measures = {"settle_time": run.stats.settle_time[:, None].copy()}
        for name in TOTALS:
            by_layer = [total_variable(name, segment.network, layer, u, x) for layer in range(len(run.layers))]
            measures[name] = np.where(capped, np.nan, np.stack(by_layer, axis=1))
        a = segment.network.populations[0].activate(u[:, segment.network.slices[0]])
        return cls(run.stats.status.astype(object), measures, a.astype(np.float64))


def is_accurate(problem: Problem, options: Mapping[str, Any]) -> bool:
    """Whether a run needs no second one. Fixed steps are a system in their own right, and noise drowns rounding."""
    in_float64 = checks.float_dtype(options.get("dtype", problem.model.dtype)) == np.float64
    return _has_fixed_steps(options) and (in_float64 or bool(options.get("noise")))


def accurate_ending(problem: Problem, run: Run, options: Mapping[str, Any]) -> Ending:
    """That of `run`, which had these options, with every sample that it did not cap integrated again if need be."""
    ending = Ending.of(run)
    repeated = np.flatnonzero(ending.status != "capped")
    if is_accurate(problem, options) or not repeated.size:
        return ending
    x = problem.x if isinstance(problem.x, Frames) else problem.x[repeated]
    again = _accurate_options(problem, run, options)
    if len(repeated) < len(ending.status):
        again["mask"] = None if problem.mask is None else problem.mask[repeated]
        again["currents"] = contents_of(run).experiment.subset(repeated).conditions.currents
    with noted_warnings():
        accurate = simulate(problem.model, x, run.config["t_end"], **again)
    better = Ending.of(accurate)
    followed = better.status != "capped"
    ending.status[repeated[followed]] = better.status[followed]
    ending.a[repeated[followed]] = better.a[followed]
    for name, values in better.measures.items():
        ending.measures[name][repeated[followed]] = values[followed]
    _warn_of_unresolved(accurate, better)
    return ending


def _has_fixed_steps(options: Mapping[str, Any]) -> bool:
    table = as_table(options.get("method", DEFAULT_METHOD))
    return table is not None and not table.adaptive


def _accurate_options(problem: Problem, run: Run, options: Mapping[str, Any]) -> dict[str, Any]:
    result = {**options, "dtype": "float64", "record": (), "save_at": 1}
    if _has_fixed_steps(options):
        return result | {"dt": run.config["dt"]}
    rtol = float(np.clip(RTOL_OVER_SETTLE_TOL * options.get("settle_tol", 1.0), FINEST_RTOL, USUAL_RTOL))
    unit = Experiment(problem.model, problem.x, np.float64, mask=problem.mask, warn=False).unit
    return result | {"method": "rk45", "rtol": rtol, "atol": ATOL_OVER_RTOL * rtol * unit, "max_steps": None}


def _warn_of_unresolved(accurate: Run, ending: Ending) -> None:
    if lost := np.count_nonzero(ending.status == "capped"):
        checks.warn(
            f"{lost} of the samples chatter or are too stiff to be integrated accurately, so their energy, gap, "
            "active and settle_time include the integrator's error."
        )
    floor = ERROR_OVER_RTOL * (accurate.config["rtol"] or 0.0)
    gap = ending.measures["gap"]
    if ((gap > 0) & (gap < floor)).any():
        checks.warn(f"A gap below {floor:g} is too small to measure: it may be the integrator's error.")
    if (accurate.config["settle_tol"] or 1.0) < floor:
        checks.warn(f"A settle_tol below {floor:g} is too small to measure: settle_time may be the integrator's.")
