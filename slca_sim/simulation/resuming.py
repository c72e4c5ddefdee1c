"""Going on from where another run stopped, with its settings unless others are given."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.integrators.control import grid_size
from slca_sim.integrators.own_solvers import OWN_SOLVER, defined_solver
from slca_sim.model.arrays import Shape
from slca_sim.model.experiment import Experiment
from slca_sim.model.stimulus import Frames, Input
from slca_sim.model.times import same_time
from slca_sim.results.record import Ending, beginning
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.clocked.options import check_resumable
from slca_sim.simulation.method import MethodOptions, as_table, tolerances
from slca_sim.simulation.start import StartingState
from slca_sim.storage.files import FilePath, as_path
from slca_sim.storage.runs.layout import Destination, whole_path
from slca_sim.storage.runs.reader import load_run


def run_to_resume(resume: Run | FilePath, u0: StartingState, destination: Destination | None) -> Run:
    if u0 is not None:
        raise ArgumentError("u0 and resume both give a starting state; pass one")
    run = resume if isinstance(resume, Run) else load_run(as_path("resume", resume))
    if destination and run.path and whole_path(run.path).resolve() == destination.path.resolve():
        raise ArgumentError("out is the run to resume, whose rows would be lost; write the continuation to a new file")
    return run


def inherited_method(run: Run, given: MethodOptions, dtype: DTypeLike) -> MethodOptions:
    """The options that are given, and otherwise those of `run` that suit the method."""
    config = run.config
    method = (config["table"] or config["method"]) if given.method is None else given.method
    if given.method is None and config["method"].startswith(OWN_SOLVER) and not config["table"]:
        method = defined_solver(config["method"])
    table = as_table(method)
    stored = MethodOptions(method, settle_tol=config["settle_tol"])
    if table is not None and not table.adaptive:
        stored = replace(stored, dt=config["dt"])
    elif given.settle_tol is not None and config["rtol"]:
        # The old tolerances may be too loose for the samples to settle at all.
        settle_tol = checks.number("settle_tol", given.settle_tol, above=0)
        working_dtype = checks.float_dtype(dtype if table else np.float64)
        rtol, atol = tolerances(None, None, settle_tol, working_dtype, contents_of(run).experiment.lam_unit)
        stored = replace(stored, rtol=min(rtol, config["rtol"]), atol=min(atol, config["atol"]))
    else:
        stored = replace(stored, rtol=config["rtol"], atol=config["atol"])
    merged = MethodOptions(**vars(stored) | checks.given(**vars(given)))
    keeps_clock = merged.dt == config["dt"] and table is not None and table.stages == config.get("stages")
    if contents_of(run).experiment.conditions.clocked and not keeps_clock:
        raise ArgumentError("dt and method can't change when a run with neuron or delay is resumed: they are its clock")
    return replace(merged, atol_follows_input=given.atol is None and config.get("atol_follows_input", False))


def inherited_mask(run: Run, x: Input) -> np.ndarray | None:
    """The run's mask, unless `x` brings its own."""
    values = x.frames if isinstance(x, Frames) else x
    if run.mask is None or checks.has_masked_entries("x", values):
        return None
    if np.size(values) != run.mask.size:  # type: ignore[arg-type]
        raise ArgumentError(
            f"resume has a mask of shape {run.mask.shape}, which does not fit this x; pass mask=, or mask=1 for none"
        )
    return run.mask.reshape(np.shape(values))  # type: ignore[arg-type]


def resumed_state(experiment: Experiment, run: Run) -> Ending:
    contents = contents_of(run)
    stored = _state_shapes(contents.experiment)
    needed = _state_shapes(experiment)
    if stored != needed:
        raise ArgumentError(f"resume has states of shape {stored}, but this model and x need {needed}")
    if run.status == "unstable":
        raise ArgumentError("resume is a run that went unstable; start again with a smaller dt")
    if experiment.conditions.clocked or contents.experiment.conditions.clocked:
        start = contents.source.ending() or _last_snapshot(run)
        check_resumable(experiment, contents.experiment, float(start.t.max()))
        if start.snapshot is None:
            raise ArgumentError("resume is a damaged run: the hidden state of its neurons is missing")
        return start
    start = contents.source.ending() or _last_row(run)
    return replace(start, u=start.u * experiment.ideal.real)


def checked_end(start: Ending, t_end: float) -> float:
    reached = float(start.t.max())
    if same_time(t_end, reached):
        return reached
    if t_end < reached:
        raise ArgumentError(f"t_end is {t_end:.12g}, but the run to resume has reached {reached:.12g}")
    return t_end


def _state_shapes(experiment: Experiment) -> list[Shape]:
    return [(experiment.samples, *population.operator.state_shape) for population in experiment.ideal.populations]


def _last_snapshot(run: Run) -> Ending:
    """A killed run on a clock has the whole state at its last row, whatever it recorded."""
    source = contents_of(run).source
    circuit = source.header.circuit
    if circuit is None:
        return _last_row(run)
    snapshot = source.last_snapshot()
    if snapshot is None:
        raise ArgumentError(f"resume is a {run.status} run that has no state at its last row")
    u = circuit.potential(snapshot.state).astype(run.config["dtype"])
    steps = np.full(len(u), snapshot.steps)
    return replace(beginning(u), t=np.full(len(u), float(run.t[-1])), steps=steps, snapshot=snapshot)


def _last_row(run: Run) -> Ending:
    """A killed run has no final state, but its last row serves."""
    contents = contents_of(run)
    source = contents.source
    if not source.rows or not contents.recording.whole:
        raise ArgumentError(
            f"resume is a {run.status} run with no final state, and no whole row of u to stand in for it"
        )
    last = (slice(source.rows - 1, source.rows),)
    layers = [source.read(layer, "u", last)[0] for layer in range(len(contents.recording.groups))]
    flat = np.hstack([u.reshape(len(u), -1) for u in layers])
    u = checks.finite_copy("resume", flat, flat.dtype, item="sample")
    first = beginning(np.zeros_like(u) if source.header.u0 is None else source.header.u0)
    return replace(first, u=u, t=np.full(len(u), float(run.t[-1])), steps=np.full(len(u), _steps_to_last_row(run)))


def _steps_to_last_row(run: Run) -> int:
    """A fixed grid tells the count, on which the noise depends. Adaptive steps are not counted."""
    steps = run.config["steps_before"]
    begin = run.config["t_start"]
    if run.config["dt"]:
        origins, ends = contents_of(run).experiment.segment_edges(begin, float(run.t[-1]))
        steps += int(grid_size(np.append(begin, ends[:-1]), origins, run.config["dt"], ends)[1].sum())
    return steps
