"""Turning what the steppers noticed into errors and warnings that say what to do."""

import numpy as np

from slca_sim import checks
from slca_sim.errors import DivergenceError
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.model.network import Network
from slca_sim.simulation.method import stable_dt

# A step may be too long for a moment, while many groups are active, and the run recover. This many is no moment.
LASTING_STEPS = 12
NOTABLE_STEPS = 3

CHATTER = (
    "With a threshold that jumps, as the hard one does, a group can chatter, switching on and off for ever, when its "
    "atoms are longer than 1; such a state never settles. Use orthonormal groups, the soft threshold or a fixed step."
)


def provably_stable(network: Network, table: ButcherTable, dt: float) -> bool:
    """The quick estimate can rule a step out, but only the bounds can vouch for one."""
    if dt * network.fastest_rate >= table.stability_limit:
        return False
    return all(dt * population.rate_bound < table.stability_limit for population in network.populations)


def advice(network: Network, table: ButcherTable) -> str:
    if network.fed_back:
        return "Use a smaller dt, or an adaptive method: under feedback, no step is stable at every state."
    return f"Use dt={stable_dt(network, table):g}, which is stable at every state of this model."


def check_leak(network: Network, table: ButcherTable, dt: float) -> None:
    """Refuse a step that is unstable for a lone silent neuron."""
    if dt * float(network.rates.max()) >= table.stability_limit:
        raise DivergenceError(
            f"dt: a step of {dt:g} is unstable for {table.name} even while no group is active. "
            + advice(network, table)
        )


def check_oscillation(
    network: Network, table: ButcherTable, dt: float, unstable_steps: np.ndarray, steps: np.ndarray | None = None
) -> bool:
    """Raise for a lasting oscillation. With the `steps` of a finished stretch, also warn of a brief one, and say so."""
    sample = int(unstable_steps.argmax())
    most = int(unstable_steps[sample])
    lasting = most >= LASTING_STEPS
    notable = lasting
    if steps is not None:
        taken = int(steps[sample])
        lasting |= most > NOTABLE_STEPS and 3 * most >= 2 * taken
        # One such step only overshoots under Euler, but with more stages it goes the wrong way. In a hierarchy, the
        # drive from below can mimic one.
        one_is_too_many = table.stages > 1 and len(network.populations) == 1
        notable |= most >= (1 if one_is_too_many else min(NOTABLE_STEPS, max(1, taken // 3)))
    if not notable or provably_stable(network, table, dt):
        return False
    if lasting:
        raise DivergenceError(
            f"dt: a step of {dt:g} is unstable for {table.name}: sample {sample} oscillates instead of settling. "
            + advice(network, table)
        )
    checks.warn(
        f"dt: a step of {dt:g} was unstable for {table.name} during {most} of the steps of sample {sample}, so its "
        f"trajectory has swings that the ODE's does not. {advice(network, table)}"
    )
    return True


def overflow(network: Network, table: ButcherTable | None, dt: float | None, sample: int) -> DivergenceError:
    """The error for a sample whose state or step size left the range of numbers."""
    if table and dt and not provably_stable(network, table, dt):
        return DivergenceError(
            f"dt: a step of {dt:g} is unstable for {table.name}: sample {sample} grew without bound. "
            + advice(network, table)
        )
    if any(population.weights is not None for population in network.populations):
        return DivergenceError(
            f"sample {sample} grew without bound, and the step is not the cause: its own, quantised or mismatched "
            "weights made the network itself unstable. Use weaker excitation, more bits or less mismatch."
        )
    if any(population.threshold.outgrows for population in network.populations):
        return DivergenceError(
            f"threshold: sample {sample} grew without bound. The amplitude outgrows the length, so that the energy "
            "has no least value."
        )
    return DivergenceError(
        f"x: sample {sample} overflowed {network.dtype}, or needs steps too short to take. Scale the input and the "
        "basis nearer to 1, loosen the tolerances, or use dtype='float64'."
    )
