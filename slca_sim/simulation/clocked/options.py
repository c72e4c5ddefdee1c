"""Which options have a meaning on a clock. Each that has none is refused, with the reason."""

import math
from dataclasses import replace

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.integrators.control import whole_steps
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.clocked.choices import AVERAGING_CODES, FixedPoint, Spiking
from slca_sim.model.experiment import Experiment
from slca_sim.model.features import Equation
from slca_sim.model.operators import Operator
from slca_sim.model.times import same_time
from slca_sim.simulation.method import MethodOptions, as_table, stable_dt

MOST_STEP_SHIFT = 24


def clocked_options(experiment: Experiment, span: float, options: MethodOptions) -> MethodOptions:
    """The options, with the method and the step that suit a run on a clock. Those of any other run stay as they are."""
    conditions = experiment.conditions
    if not conditions.clocked:
        return options
    options = replace(options, method="euler" if options.method is None else options.method)
    table = _checked_table(experiment, options)
    if conditions.neuron is not None:
        _check_network(experiment)
    dt = _default_step(experiment, table) if options.dt is None else checks.number("dt", options.dt, above=0)
    if isinstance(conditions.neuron, FixedPoint):
        _check_integers(experiment, dt)
    elif conditions.neuron is not None and conditions.neuron.code in AVERAGING_CODES:
        _check_averaging(experiment, conditions.neuron)
    if options.settle_tol is not None:
        raise ArgumentError(
            "settle_tol can't be used with neuron or delay: with spikes still to come, or under way, "
            "a potential that stands still is no sign of rest"
        )
    if options.max_steps is not None and checks.integer("max_steps", options.max_steps) < whole_steps(span, dt):
        raise ArgumentError(
            f"max_steps is {options.max_steps}, but with neuron or delay every sample takes all "
            f"{whole_steps(span, dt):,} steps. Use an earlier t_end."
        )
    return replace(options, dt=dt)


def _checked_table(experiment: Experiment, options: MethodOptions) -> ButcherTable:
    table = as_table(options.method or "euler")
    has_fixed_steps = table is not None and not table.adaptive
    if experiment.conditions.neuron is not None and not (table and has_fixed_steps and table.stages == 1):
        raise ArgumentError("method must be 'euler' with neuron, whose state changes once at each tick of a clock")
    if table is None or not has_fixed_steps:
        raise ArgumentError("delay is a whole number of steps, so it needs a fixed step: 'euler', 'heun' or 'rk4'")
    return table


def _default_step(experiment: Experiment, table: ButcherTable) -> float:
    """A delay makes a network less stable, so it halves the step, which it is then a multiple of."""
    conditions = experiment.conditions
    network = experiment.network_at(0.0)
    dt = stable_dt(network, table)
    if conditions.delay:
        dt = conditions.delay / math.ceil(2 * conditions.delay / dt)
    if not isinstance(conditions.neuron, FixedPoint):
        return dt
    tau = float(np.min(network.populations[0].tau))
    return tau * 2.0 ** math.floor(math.log2(dt / tau))


def _check_network(experiment: Experiment) -> None:
    if Equation.HIERARCHY in experiment.features:
        raise ArgumentError(
            "neuron can't be used with a hierarchy, whose links pass real numbers and have no form in spikes or "
            "integers. Simulate one layer at a time."
        )
    if experiment.masks is not None and (experiment.masks != experiment.masks[0]).any():
        raise ArgumentError(
            "mask must be the same in every frame with neuron: a mask sets the lateral weights, "
            "and what has been sent through the old ones can't be taken back"
        )


def _check_integers(experiment: Experiment, dt: float) -> None:
    population = experiment.ideal.populations[0]
    features = experiment.features
    if not features & {Equation.SOFT, Equation.HARD}:
        threshold = experiment.model.layers[0].threshold
        raise ArgumentError(f"threshold is {threshold}, but FixedPoint has integer forms only of soft and hard")
    reasons: dict[str, str] = {
        Equation.MASK: "a mask: it has one table of integer weights, and a mask gives each sample its own",
        Equation.UNEQUAL_TAU: "neurons that differ in tau: its step is one shift for all",
    }
    for feature, reason in reasons.items():
        if feature in features:
            raise ArgumentError(f"neuron: FixedPoint can't be used with {reason}")
    if experiment.conditions.weight_bits is not None:
        raise ArgumentError("weight_bits would round the weights twice; give FixedPoint(weight_bits=) alone")
    tau = float(np.min(population.tau))
    shift = min(max(round(math.log2(tau / dt)), 0), MOST_STEP_SHIFT)
    if not same_time(dt, tau / 2**shift):
        raise ArgumentError(
            f"dt is {dt:g}, but FixedPoint steps by a shift, so it must be tau over a power of two, "
            f"such as {tau / 2**shift:.12g}"
        )


def _check_averaging(experiment: Experiment, neuron: Spiking) -> None:
    conditions = experiment.conditions
    operator = experiment.ideal.populations[0].operator
    if neuron.code == "rate" and operator.members > 1:
        raise ArgumentError(
            f"neuron: the rate code is for groups of one, and these have {operator.members} members. "
            "Spiking('count') is its form for groups."
        )
    if neuron.code == "rate" and Equation.SOFT not in experiment.features:
        raise ArgumentError(
            f"threshold is {experiment.model.layers[0].threshold}, but an integrate-and-fire neuron's rate is the "
            "soft or the non-negative one. Spiking('count') takes any."
        )
    frames_change = experiment.frame_times is not None and experiment.frame_times[-1] > 0
    if frames_change or any(current.start or current.stop for current in conditions.currents):
        raise ArgumentError(
            f"neuron: the {neuron.code} code solves for the input's mean since time 0, so it can't follow frames, "
            "or a current that starts later or stops. Use 'delta' or 'graded'."
        )
    if neuron.code == "rate" and len(experiment.changes) > 1:
        raise ArgumentError(
            "neuron: the rate code can't take spikes back, so it can't follow a lesion or a lam that starts later or "
            "stops. Use 'count', 'delta' or 'graded'."
        )


def check_start(experiment: Experiment, u0: object) -> None:
    neuron = experiment.conditions.neuron
    if u0 is not None and isinstance(neuron, Spiking) and neuron.code in AVERAGING_CODES:
        raise ArgumentError(f"u0 can't be used with the {neuron.code} code, which starts from the drive and no spikes")


def check_resumable(experiment: Experiment, earlier: Experiment, time: float) -> None:
    """What was sent before `time` must mean the same afterwards."""
    conditions = experiment.conditions
    for name in ("neuron", "delay"):
        if getattr(conditions, name) != getattr(earlier.conditions, name):
            raise ArgumentError(
                f"{name} differs from that of the run to resume, whose state would not fit. "
                "Leave it out, or start a new run with u0=run.final_u."
            )
    if conditions.neuron is None:
        return
    old, new = (one.network_at(time).populations[0] for one in (earlier, experiment))
    old_x, new_x = (one.x_at(time) for one in (earlier, experiment))
    unchanged = {
        "basis": np.array_equal(old.operator.atoms, new.operator.atoms),
        "lateral weights": np.array_equal(old.weights, new.weights),  # type: ignore[arg-type]
        "stride, padding or boundary": _placement(old.operator) == _placement(new.operator),
        "mask": np.array_equal(old.given(old_x).mask, new.given(new_x).mask),  # type: ignore[arg-type]
        "tau": np.array_equal(old.tau, new.tau),
    }
    code = conditions.neuron.code if isinstance(conditions.neuron, Spiking) else None
    if code in AVERAGING_CODES:
        unchanged["input or currents"] = np.array_equal(old.drive(old_x), new.drive(new_x))
    if code == "rate":
        same_sign = old.threshold.nonnegative == new.threshold.nonnegative
        unchanged["thresholds or lesions"] = same_sign and np.array_equal(old.group_lam, new.group_lam)
    for name, is_same in unchanged.items():
        if not is_same:
            raise ArgumentError(
                f"resume: a run with {conditions.neuron} can't go on with a change of its {name}, "
                "on which all that it has sent so far rests. Start a new run."
            )


def _placement(operator: Operator) -> list[object]:
    return [operator.image, operator.stride, operator.overhang, operator.boundary]
