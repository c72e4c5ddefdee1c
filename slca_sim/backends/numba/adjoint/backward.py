"""The backward pass: the Runge-Kutta recursion in reverse. `backends.numpy.adjoint` is the same in array code."""

from slca_sim.backends.numba.adjoint.tape import HELD, Batch, Share
from slca_sim.backends.numba.adjoint.through_atoms import back_through_atoms
from slca_sim.backends.numba.adjoint.through_weights import back_through_weights, sum_held
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import apply_jacobian
from slca_sim.backends.numba.linalg.groups import Selection, gather
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled
from slca_sim.backends.numba.runtime.jit import section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.stages import Slopes, combine


@section
def carry_back(
    layer: LayerData, rule: Rule, batch: Batch, share: Share, chosen: Selection, sample: int, steps: int
) -> None:
    """Carry the adjoint of the last state back through the taped steps. `chosen` matters only for a layer with `W`."""
    adjoints = share.adjoints
    active = share.active
    size = chosen.padded if layer.has_weights else layer.padded
    group_lam = active.group_lam if layer.has_weights else layer.group_lam
    carried = row(adjoints.of_stages, rule.stages)
    held = 0
    for step in range(steps - 1, -1, -1):
        for stage in range(rule.stages - 1, -1, -1):
            u = at(share.tape.states, (step * rule.stages + stage) * layer.padded)
            out = row(adjoints.of_stages, stage)
            of_slope = at(active.held_adjoints, held * size) if layer.has_weights else adjoints.of_slope
            # This stage's slope went into every later stage.
            weights = at(batch.later_weights, stage * (rule.stages + 1) + stage + 1)
            later = Slopes(first=row(adjoints.of_stages, stage + 1), stride=layer.padded, terms=rule.stages - stage)
            combine(of_slope, adjoints.zeros, rule.dt * layer.rates[0], weights, later, size)
            if layer.has_weights:
                gather(active.u, u, chosen)
                u = active.u
                back_through_weights(layer, active, chosen, held, out)
                held += 1
            else:
                back_through_atoms(layer, batch.inputs.x, adjoints, sample, u, out)
            apply_jacobian(layer.threshold, out, u, group_lam, size, adjoints.jacobian_scratch)
            add_scaled(out, out, -1.0, of_slope, size)
            if held == HELD:
                sum_held(layer, active, chosen, held)
                held = 0
        for stage in range(rule.stages):
            add_scaled(carried, carried, 1.0, row(adjoints.of_stages, stage), size)
    if held:
        sum_held(layer, active, chosen, held)
