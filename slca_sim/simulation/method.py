"""From the integrator options of `simulate` to settings that a stepper can use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.integrators.own_solvers import OWN_SOLVER, imported_solver, solver_name
from slca_sim.integrators.scipy_solvers import IMPLICIT_METHODS, SCIPY_METHODS
from slca_sim.integrators.tableau import TABLEAUS, ButcherTable, table_as_json
from slca_sim.model.experiment import Experiment
from slca_sim.model.network import Network
from slca_sim.simulation import precision

METHODS = (*TABLEAUS, *SCIPY_METHODS)
DEFAULT_METHOD = "rk23"
DEFAULT_RTOL = 1e-4
DEFAULT_ATOL = 1e-6
LEAST_ATOL = 1e-30
MOST_TIME_CONSTANTS = 1e9
SETTLING_TIME_CONSTANTS = 1e4  # what a longer run is given, which can only mean to end at rest
MOST_STEPS = 2**32  # of one sample in one run
ROUND_NUMBERS = (8, 5, 4, 2.5, 2, 1.25, 1)  # each divides a power of ten

# A name, a subclass of `OdeSolver`, a table, or the arguments of a table by name or in order.
MethodChoice: TypeAlias = str | type | ButcherTable | Mapping[str, Any] | Sequence[ArrayLike]


@dataclass(frozen=True)
class MethodOptions:
    """As the user gave them: None leaves the choice to `resolve_method`."""

    method: MethodChoice | None = None
    dt: float | None = None
    rtol: float | None = None
    atol: float | None = None
    settle_tol: float | None = None
    max_steps: int | None = None
    atol_follows_input: bool = False  # for an `atol` that is inherited from a default


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    table: ButcherTable | None  # None for SciPy's solvers
    dt: float | None = None  # None for an adaptive method
    rtol: float = 0.0
    atol: float = 0.0
    settle_tol: float | None = None
    max_steps: int | None = None
    atol_follows_input: bool = False  # it is the default, which shrinks for a faint sample
    own_solver: type | None = None  # left out, one of this name must have been defined by the time that it is needed

    @classmethod
    def from_json(cls, config: Mapping[str, Any]) -> "Method":
        return cls(
            name=config["method"],
            table=as_table(config["table"] or config["method"]),
            dt=config["dt"],
            rtol=config["rtol"] or 0.0,
            atol=config["atol"] or 0.0,
            settle_tol=config["settle_tol"],
            max_steps=config["max_steps"],
            atol_follows_input=config.get("atol_follows_input", False),
        )

    def as_json(self) -> dict[str, object]:
        own_table = self.table if self.table is not TABLEAUS.get(self.name) else None
        return {
            "method": self.name,
            "table": table_as_json(own_table) if own_table else None,
            "dt": self.dt,
            "rtol": None if self.dt else self.rtol,
            "atol": None if self.dt else self.atol,
            "atol_follows_input": self.atol_follows_input,
            "settle_tol": self.settle_tol,
            "max_steps": self.max_steps,
        }


def as_table(method: MethodChoice) -> ButcherTable | None:
    """The table that `method` names, is or spells out; None for SciPy's solvers and a user's own."""
    if isinstance(method, type) or (isinstance(method, str) and method.startswith(OWN_SOLVER)):
        return None
    if isinstance(method, ButcherTable):
        return method
    if isinstance(method, Mapping):
        for key in method:
            checks.choice("a key of method", key, (field.name for field in fields(ButcherTable)))
        if not {"a", "b"} <= set(method):
            raise ArgumentError("method, as a table, needs the keys 'a' and 'b'")
        return ButcherTable(**method)
    if isinstance(method, tuple | list) and len(method) in (2, 3):
        return ButcherTable(*method)
    return TABLEAUS.get(checks.choice("method", method, METHODS))


def stable_dt(network: Network, table: ButcherTable) -> float:
    """A round step that is stable at every state with room to spare, and at most a tenth of the shortest `tau`."""
    if network.fed_back:
        raise ArgumentError(
            "dt must be given for a hierarchy with feedback, under which no step is stable at every state. "
            "Or use an adaptive method."
        )
    stable = 0.55 * table.stability_limit / network.fastest_rate
    accurate = 0.1 / float(network.rates.max())
    most = min(stable, accurate) * (1 + 1e-6)  # so that float32's rounding of a rate does not lose a round number
    decade = math.floor(math.log10(most))
    steps = [float(f"{lead}e{decade}") for lead in ROUND_NUMBERS]
    return next((dt for dt in steps if dt <= most), steps[-1])


def resolve_method(experiment: Experiment, span: float, options: MethodOptions) -> Method:
    """Check the options, and fill in the defaults for a run that lasts `span`."""
    method = DEFAULT_METHOD if options.method is None else options.method
    table = as_table(method)
    if isinstance(method, str) and method.startswith(OWN_SOLVER):
        method = imported_solver(method)
    name = table.name if table else _solver_name(method)
    if experiment.conditions.noise:
        _check_suits_noise(name, table, options)
    settle_tol = None if options.settle_tol is None else checks.number("settle_tol", options.settle_tol, above=0)
    max_steps = None if options.max_steps is None else checks.integer("max_steps", options.max_steps, at_most=2**60)
    if table and not table.adaptive:
        dt = _fixed_step(experiment, span, table, options)
        _warn_of_settling(settle_tol, experiment.dtype)
        return Method(name, table, dt, settle_tol=settle_tol, max_steps=max_steps)
    if options.dt is not None:
        raise ArgumentError(
            f"dt is for fixed-step methods, but {name!r} chooses its own steps. Set rtol, or pass method='euler'."
        )
    dtype = experiment.dtype if table else np.dtype(np.float64)
    may_settle = settle_tol is not None and settle_tol >= precision.finest_settle_tol(dtype)
    if not may_settle and max_steps is None and name not in IMPLICIT_METHODS:
        _check_span(experiment, span, name)
    _warn_of_settling(settle_tol, dtype)
    rtol, atol = tolerances(options.rtol, options.atol, settle_tol, dtype, experiment.lam_unit)
    return Method(
        name,
        table,
        rtol=rtol,
        atol=atol,
        settle_tol=settle_tol,
        max_steps=max_steps or _default_cap(experiment, span),
        atol_follows_input=options.atol is None or options.atol_follows_input,
        own_solver=method if isinstance(method, type) and name not in SCIPY_METHODS else None,
    )


def tolerances(
    rtol: float | None, atol: float | None, settle_tol: float | None, dtype: np.dtype, unit: float
) -> tuple[float, float]:
    """`rtol` and `atol`, checked or by default."""
    # Near a steady state an explicit method jitters at its tolerance, so that must lie well below `settle_tol`.
    tightening = 1.0 if settle_tol is None else min(1.0, 100 * settle_tol)
    finest = max(float(np.finfo(dtype).eps) / 16, precision.FINEST_OF_ALL)
    usual_rtol = max(DEFAULT_RTOL * tightening, finest)
    rtol = usual_rtol if rtol is None else checks.number("rtol", rtol, above=0)
    if rtol < usual_rtol:
        precision.warn_of_tolerance("rtol", rtol, precision.finest_rtol(dtype), dtype)
    rtol = max(rtol, finest)
    # `rtol` and `settle_tol` are relative, so `atol` must not be what limits the accuracy.
    usual_atol = min(DEFAULT_ATOL, rtol) if settle_tol is None else 1e-10 * tightening
    atol = usual_atol * unit if atol is None else checks.number("atol", atol, at_least=0)
    return rtol, max(atol, LEAST_ATOL * (unit if dtype == np.float64 else 1))


def _solver_name(method: MethodChoice) -> str:
    return method if isinstance(method, str) else solver_name(method)


def _warn_of_settling(settle_tol: float | None, dtype: np.dtype) -> None:
    if settle_tol is not None:
        precision.warn_of_tolerance("settle_tol", settle_tol, precision.finest_settle_tol(dtype), dtype)


def _check_span(experiment: Experiment, span: float, name: str) -> None:
    """An explicit method's steps are never much longer than the shortest `tau`, even at rest."""
    time_constants = span * float(experiment.ideal.rates.max())
    if time_constants > MOST_TIME_CONSTANTS:
        raise ArgumentError(
            f"t_end: the run would last {time_constants:.3g} time constants, and {name} takes a step for every few; "
            f"the most is {MOST_TIME_CONSTANTS:.0e}. To run until rest, add a settle_tol such as 1e-5, or use encode."
        )


def _check_suits_noise(name: str, table: ButcherTable | None, options: MethodOptions) -> None:
    refusal = f"noise needs method='euler', which is then Euler-Maruyama. {name!r} can't follow a noisy path"
    if table is None or table.adaptive:
        raise ArgumentError(f"{refusal}: an adaptive method would take the noise for error.")
    if table.stages > 1:
        raise ArgumentError(f"{refusal}: its stages assume a smooth one.")
    if options.settle_tol is not None:
        raise ArgumentError("settle_tol can't be used with noise, under which the state never comes to rest")


def _fixed_step(experiment: Experiment, span: float, table: ButcherTable, options: MethodOptions) -> float:
    # Tolerances are passed over, so that one set of options can serve several methods. Nonsense is still refused.
    for name, tolerance in checks.given(rtol=options.rtol, atol=options.atol).items():
        checks.number(name, tolerance, at_least=0)
    if options.dt is None:
        dt = stable_dt(experiment.network_at(0.0), table)
    else:
        dt = checks.number("dt", options.dt, above=0)
    if span / dt > MOST_STEPS:
        raise ArgumentError(f"dt={dt:g} would take {span / dt:.3g} steps; the most is {MOST_STEPS:.3g}")
    precision.warn_of_lost_steps(experiment.network_at(0.0), dt, span / dt)
    return dt


def _default_cap(experiment: Experiment, span: float) -> int:
    """Far more than a healthy run takes. It is lower where chatter could go on for ever."""
    extent = span / min(float(np.min(layer.tau)) for layer in experiment.model.layers) + len(experiment.changes)
    if extent > MOST_TIME_CONSTANTS:
        extent = SETTLING_TIME_CONSTANTS
    slack = 1 if experiment.ideal.can_chatter else 100
    return int(min(MOST_STEPS, (10_000 + 20 * extent) * slack))
