"""`basis_gradient`: the loss after a few steps of the dynamics, and its gradient with respect to the basis."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.backends import get_backend, limited_blas
from slca_sim.backends.protocol import Unrolling
from slca_sim.backends.workload import Job
from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.machine import require_memory
from slca_sim.model.experiment import Experiment
from slca_sim.model.layers import BaseLayer
from slca_sim.model.operators import Operator
from slca_sim.model.stimulus import Frames
from slca_sim.model.thresholds.threshold import activation_of
from slca_sim.simulation import stability
from slca_sim.simulation.method import MethodChoice, as_table

LOSSES = ("reconstruction", "energy")
RULES = ("unrolled", "fixed-code")
MOST_TRAINING_STEPS = 10**6  # in one update


def basis_gradient(
    layer: BaseLayer,
    x: ArrayLike,
    *,
    steps: int,
    dt: float,
    mask: ArrayLike | None = None,
    method: MethodChoice = "euler",
    loss: str = "reconstruction",
    rule: str = "unrolled",
    backend: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
) -> tuple[float, np.ndarray]:
    """The mean loss after `steps` steps of `dt` from `u = 0`, and its gradient, shaped like the basis.

    The gradient is plain: it is not projected onto unit atoms.

    Args:
        layer: A `Layer` or `ConvLayer`.
        x, mask: The samples and their mask, as in `simulate`.
        method: "euler", "heun", "rk4" or a fixed-step `ButcherTable`.
        loss: "reconstruction" is `½‖x − Φᵀa‖²`; "energy" adds the sparsity penalty.
        rule: "unrolled" is the exact discrete adjoint of the steps; "fixed-code" holds the final code constant.
        backend, dtype, threads: As in `simulate`.
    """
    if not isinstance(layer, BaseLayer):
        raise ArgumentError(
            f"layer must be a Layer or ConvLayer, not {type(layer).__name__}; a hierarchy learns layer by layer"
        )
    if isinstance(x, Frames):
        raise ArgumentError("x must be constant for a gradient; pass one frame")
    unrolling = Unrolling(
        table=fixed_step_table(method),
        steps=checks.integer("steps", steps, at_most=MOST_TRAINING_STEPS),
        dt=checks.number("dt", dt, above=0),
        penalised=checks.choice("loss", loss, LOSSES) == "energy",
        unrolled=checks.choice("rule", rule, RULES) == "unrolled",
    )
    if unrolling.unrolled and activation_of(layer.threshold).jumps:
        raise ArgumentError(
            f"rule='unrolled' needs a continuous threshold, but the {layer.threshold} one jumps; use rule='fixed-code'"
        )
    experiment = Experiment(layer, x, dtype, mask=mask)
    network = experiment.ideal
    if unrolling.unrolled:
        require_tape("steps", unrolling.steps, unrolling.table, network.populations[0].operator)
    job = Job.gradient(network, experiment.samples, unrolling.steps * unrolling.table.stages)
    engine = get_backend(backend, threads, job=job)
    stability.check_leak(network, unrolling.table, unrolling.dt)
    with limited_blas(threads):
        result = engine.gradient(network.populations[0], experiment.x_at(0.0), unrolling)
    if not (np.isfinite(result.loss).all() and np.isfinite(result.total).all()):
        raise stability.overflow(network, unrolling.table, unrolling.dt, int(np.argmax(result.loss)))
    steps_taken = np.full(experiment.samples, steps)
    stability.check_oscillation(network, unrolling.table, unrolling.dt, result.unstable_steps, steps_taken)
    return float(result.loss.mean()), (result.total / experiment.samples).reshape(layer.basis.shape)


def require_tape(name: str, steps: int, table: ButcherTable, operator: Operator) -> None:
    """The adjoint keeps the state at every stage, of one sample at the least."""
    needed = steps * table.stages * operator.neurons * operator.atoms.dtype.itemsize
    require_memory(needed, f"{name}: unrolling {steps:,} steps", "Use fewer, or rule='fixed-code'.")


def fixed_step_table(method: MethodChoice) -> ButcherTable:
    table = as_table(method)
    if table is None or table.adaptive:
        raise ArgumentError(
            f"method must take fixed steps (euler, heun, rk4 or a ButcherTable) to be unrolled, not {method!r}"
        )
    return table
