"""From the integrator options of `simulate` to settings that a stepper can use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.integrators.scipy_solvers import SCIPY_METHODS
from slca_sim.integrators.tableau import TABLEAUS, ButcherTable
from slca_sim.model.experiment import Experiment
from slca_sim.model.network import Network

METHODS = (*TABLEAUS, *SCIPY_METHODS)


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    table: ButcherTable | None  # None for SciPy's solvers
    dt: float | None  # None for an adaptive method
    rtol: float
    atol: float
    settle_tol: float | None
    max_steps: int | None

    def as_json(self) -> dict[str, Any]:
        custom = self.table._as_json() if self.table and self.table is not TABLEAUS.get(self.name) else None
        tolerances = {name: None if self.dt else getattr(self, name) for name in ("rtol", "atol")}
        limits = {"settle_tol": self.settle_tol, "max_steps": self.max_steps}
        return {"method": self.name, "table": custom, "dt": self.dt} | tolerances | limits


def as_table(method: Any) -> ButcherTable | None:
    """The table that `method` names, is or spells out; None for one of SciPy's solvers."""
    if isinstance(method, ButcherTable):
        return method
    if isinstance(method, Mapping):
        for key in method:
            checks.choice("a key of method", key, ButcherTable.__dataclass_fields__)
        if not {"a", "b"} <= set(method):
            raise ArgumentError("method, as a table, needs the keys 'a' and 'b'")
        return ButcherTable(**method)
    if isinstance(method, tuple | list) and len(method) in (2, 3):
        return ButcherTable(*method)
    return TABLEAUS.get(checks.choice("method", method, METHODS))


def stable_dt(network: Network, table: ButcherTable) -> float:
    """A round step that is stable at every state with room to spare, and at most a tenth of the shortest `tau`."""
    most = min(0.55 * table.stability_limit / network.fastest_rate, 0.1 / float(network.rates.max())) * (1 + 1e-6)
    decade = math.floor(math.log10(most))
    return next(dt for lead in (8, 5, 4, 2.5, 2, 1.25, 1) if (dt := float(f"{lead}e{decade}")) <= most or lead == 1)


def resolve_method(
    experiment: Experiment, span: float, *, method: Any, dt: Any, rtol: Any, atol: Any, settle_tol: Any, max_steps: Any
) -> Method:
    table = as_table(method)
    name, network = table.name if table else method, experiment.network_at(0.0)
    fixed = table is not None and not table.adaptive
    if experiment.conditions.noise:
        if not (table and fixed and table.stages == 1):
            raise ArgumentError(
                f"noise needs method='euler', which is then Euler-Maruyama. {name!r} can't follow a noisy path: "
                + ("its stages assume a smooth one." if fixed else "an adaptive method would take the noise for error.")
            )
        if settle_tol is not None:
            raise ArgumentError("settle_tol can't be used with noise, under which the state never comes to rest")
    if settle_tol is not None:
        settle_tol = checks.number("settle_tol", settle_tol, above=0)
    if max_steps is not None:
        max_steps = checks.integer("max_steps", max_steps, at_most=2**60)
    if table and fixed:
        for option, value in (("rtol", rtol), ("atol", atol)):
            if value is not None:
                checks.number(option, value, at_least=0)
        dt = stable_dt(network, table) if dt is None else checks.number("dt", dt, above=0)
        if span / dt > 2**32:
            raise ArgumentError(f"dt={dt:g} would take {span / dt:.3g} steps; the most is {2**32:.3g}")
        return Method(name, table, dt, 0.0, 0.0, settle_tol, max_steps)
    if dt is not None:
        raise ArgumentError(
            f"dt is for fixed-step methods, but {name!r} chooses its own steps. Set rtol, or pass method='euler'."
        )
    dtype = experiment.dtype if table else np.dtype(np.float64)
    rtol, atol = tolerances(rtol, atol, settle_tol, dtype, experiment.unit)
    return Method(name, table, None, rtol, atol, settle_tol, max_steps or _default_cap(experiment, span))


def tolerances(rtol: Any, atol: Any, settle_tol: float | None, dtype: np.dtype, unit: float) -> tuple[float, float]:
    # Near a steady state an explicit method jitters at its tolerance, so that must lie well below `settle_tol`.
    tightening = 1.0 if settle_tol is None else min(1.0, 100 * settle_tol)
    finest = max(float(np.finfo(dtype).eps) / 16, 2.3e-14)
    # `settle_tol` is relative, so `atol` must not be what limits faint inputs.
    usual = 1e-6 if settle_tol is None else 1e-10 * tightening
    atol = usual * unit if atol is None else checks.number("atol", atol, at_least=0)
    if rtol is None:
        rtol = max(1e-4 * tightening, finest)
    elif (rtol := checks.number("rtol", rtol, above=0)) < finest:
        fix = " Use dtype='float64'." if dtype == np.float32 else ""
        checks.warn(f"rtol={rtol:g} is finer than {dtype} can resolve, so {finest:.1e} is used.{fix}")
        rtol = finest
    return rtol, max(atol, 1e-30 * (unit if dtype == np.float64 else 1))


def _default_cap(experiment: Experiment, span: float) -> int:
    """Far more than a healthy run takes. It is lower under the hard threshold, whose chatter would go on for ever."""
    hard = any(layer.threshold == "hard" for layer in experiment.model.layers)
    extent = span / min(layer.tau for layer in experiment.model.layers) + len(experiment.changes)
    return int(min(2.0**60, (10_000 + 20 * extent) * (1 if hard else 100)))
