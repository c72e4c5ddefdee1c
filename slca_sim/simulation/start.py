"""Where a run starts: at `u0`, or where another run stopped."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.integrators.control import grid_size
from slca_sim.io.runfile import Ending
from slca_sim.model.conditions import Conditions
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.simulation.driver import beginning
from slca_sim.simulation.method import as_table, tolerances
from slca_sim.simulation.run import Run


def initial_state(experiment: Experiment, u0: Any) -> Ending:
    """`u0` has a state for each sample or one for all; for a hierarchy, it is a list with one of those a layer."""
    network = experiment.ideal
    u = np.zeros((experiment.samples, network.size), experiment.dtype)
    if u0 is None:
        return beginning(u)
    if not isinstance(experiment.model, Hierarchy):
        u0 = [u0]
    elif not isinstance(u0, list | tuple) or len(u0) != len(network.populations):
        raise ArgumentError(
            f"u0 of this hierarchy must be a list of {len(network.populations)} states, or None for zero"
        )
    for value, population, part in zip(u0, network.populations, network.slices, strict=True):
        if value is None:
            continue
        array, shape, flat = (
            checks.real_array("u0", value),
            population.operator.state_shape,
            (population.operator.neurons,),
        )
        batched = array.shape[1:] in (shape, flat) and len(array) in (1, len(u))
        if not batched and array.shape not in (shape, flat):
            raise ArgumentError(
                f"u0 has shape {array.shape}, but it needs {(len(u), *shape)}, or {shape} for all samples"
            )
        u[:, part] = checks.finite_copy("u0", array.reshape(-1, *flat), u.dtype, item="sample")
    return beginning(u)


def inherited(run: Run, given: dict[str, Any]) -> dict[str, Any]:
    """The options of a resumed run: those given, and otherwise those of the run that it goes on from."""
    config = run.config
    stored = {name: config[name] for name in ("dtype", "settle_tol", *(field.name for field in fields(Conditions)))}
    stored["method"] = config["table"] or config["method"]
    table = as_table(given.get("method", stored["method"]))
    fixed = table is not None and not table.adaptive
    stored |= {name: config[name] for name in (["dt"] if fixed else ["rtol", "atol"])}
    if not fixed and "settle_tol" in given and config["rtol"]:
        # The old tolerances may be too loose for the samples to settle at all.
        settle_tol = checks.number("settle_tol", given["settle_tol"], above=0)
        dtype = checks.float_dtype(given.get("dtype", config["dtype"]) if table else np.float64)
        rtol, atol = tolerances(None, None, settle_tol, dtype, run._experiment.unit)
        stored |= {"rtol": min(rtol, config["rtol"]), "atol": min(atol, config["atol"])}
    return stored | given


def resumed_state(experiment: Experiment, run: Run) -> Ending:
    before = run._experiment
    shapes = [
        [(one.samples, *population.operator.state_shape) for population in one.ideal.populations]
        for one in (before, experiment)
    ]
    if shapes[0] != shapes[1]:
        raise ArgumentError(f"resume has states of shape {shapes[0]}, but this model and x need {shapes[1]}")
    if run.status == "unstable":
        raise ArgumentError("resume is a run that went unstable; start again with a smaller dt")
    return run._source.ending() or _last_row(run)


def _last_row(run: Run) -> Ending:
    """A killed run has no final state, but its last row serves, and a fixed grid tells the count of steps."""
    source, config = run._source, run.config
    if not source.rows or not run._recording.whole:
        raise ArgumentError(
            f"resume is a {run.status} run with no final state, and no whole row of u to stand in for it"
        )
    last, time = (slice(source.rows - 1, source.rows),), float(run.t[-1])
    parts = [source.read(layer, "u", last)[0] for layer in range(len(run._recording.groups))]
    u = checks.finite_copy(
        "resume", np.hstack([part.reshape(len(part), -1) for part in parts]), parts[0].dtype, item="sample"
    )
    steps, begin = config["steps_before"], config["t_start"]
    if config["dt"]:
        for segment in run._experiment.segments(begin, time):
            steps, begin = steps + grid_size(begin, segment.origin, config["dt"], segment.end)[1], segment.end
    first = beginning(np.zeros_like(u) if source.header.u0 is None else source.header.u0)
    return replace(first, u=u, t=np.full(len(u), time), steps=np.full(len(u), steps))
