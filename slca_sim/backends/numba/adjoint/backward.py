"""The backward pass: the Runge-Kutta recursion in reverse. `backends.numpy.adjoint` is the same in array code."""

from typing import NamedTuple

from slca_sim.backends.numba.adjoint.tape import HELD, Batch, Share
from slca_sim.backends.numba.adjoint.through_atoms import back_through_atoms
from slca_sim.backends.numba.adjoint.through_weights import back_through_weights, held_adjoint, sum_held
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.threshold import add_lam_gradient, apply_jacobian
from slca_sim.backends.numba.linalg.groups import Selection, gather, scatter
from slca_sim.backends.numba.linalg.matrix import row
from slca_sim.backends.numba.linalg.vectors import add_scaled, clear
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.stages import Slopes, combine


class Taped(NamedTuple):
    """Some steps of one sample."""

    sample: int
    steps: int
    states: Reals  # of every stage, and then the last
    chosen: Selection  # the groups that are ever active; it matters only for a layer with `W`
    compact: bool  # the states hold those alone


@routine
def state_at(layer: LayerData, share: Share, taped: Taped, evaluation: int) -> Reals:
    """As the backward pass has its rows: compact for a layer with `W`."""
    if taped.compact:
        return at(taped.states, evaluation * taped.chosen.padded)
    u = at(taped.states, evaluation * layer.padded)
    if not layer.has_weights:
        return u
    gather(share.active.u, u, taped.chosen)
    return share.active.u


@routine
def through_threshold(layer: LayerData, batch: Batch, share: Share, size: int, u: Reals, values: Reals) -> None:
    """Turn a derivative by `a` into one by `u`, and add its share to that by `lam`."""
    group_lam = share.active.group_lam if layer.has_weights else layer.group_lam
    scratch = share.adjoints.jacobian_scratch
    if batch.wanted.lam:
        of_lam = share.active.of_lam if layer.has_weights else share.adjoints.of_lam
        add_lam_gradient(layer.threshold, of_lam, values, u, group_lam, size, scratch)
    apply_jacobian(layer.threshold, values, u, group_lam, size, scratch)


@routine
def _through_active_thresholds(
    layer: LayerData, batch: Batch, share: Share, chosen: Selection, u: Reals, values: Reals
) -> None:
    """The same for whole rows in which only the chosen groups are active. It spares the others a root and quotients."""
    active = share.active
    scratch = share.adjoints.jacobian_scratch
    gather(active.u, u, chosen)
    gather(active.group_lam, layer.group_lam, chosen)
    gather(active.of_code, values, chosen)
    if batch.wanted.lam:
        gather(active.of_lam, share.adjoints.of_lam, chosen)
        add_lam_gradient(
            layer.threshold, active.of_lam, active.of_code, active.u, active.group_lam, chosen.padded, scratch
        )
        scatter(share.adjoints.of_lam, active.of_lam, chosen)
    apply_jacobian(layer.threshold, active.of_code, active.u, active.group_lam, chosen.padded, scratch)
    clear(values, layer.padded)
    scatter(values, active.of_code, chosen)


@routine
def carry_back(layer: LayerData, rule: Rule, batch: Batch, share: Share, taped: Taped) -> None:
    """Carry the adjoint of the last state back through the taped steps."""
    adjoints = share.adjoints
    active = share.active
    chosen = taped.chosen
    size = chosen.padded if layer.has_weights else layer.padded
    carried = row(adjoints.of_stages, rule.stages)
    held = 0
    for step in range(taped.steps - 1, -1, -1):
        for stage in range(rule.stages - 1, -1, -1):
            u = state_at(layer, share, taped, step * rule.stages + stage)
            out = row(adjoints.of_stages, stage)
            of_slope = held_adjoint(active, held) if layer.has_weights else adjoints.of_slope
            # This stage's slope went into every later stage.
            weights = at(batch.later_weights, stage * (rule.stages + 1) + stage + 1)
            later = Slopes(first=row(adjoints.of_stages, stage + 1), stride=layer.padded, terms=rule.stages - stage)
            combine(of_slope, adjoints.zeros, rule.dt * layer.rates[0], weights, later, size)
            if layer.has_weights:
                if back_through_weights(layer, share, chosen, held, u, out) and batch.wanted.basis:
                    held += 1
                through_threshold(layer, batch, share, size, u, out)
            else:
                active_now = back_through_atoms(layer, batch, adjoints, taped.sample, u, out)
                _through_active_thresholds(layer, batch, share, active_now, u, out)
            add_scaled(out, out, -1.0, of_slope, size)
            if held == HELD:
                sum_held(layer, share, chosen, held)
                held = 0
        for stage in range(rule.stages):
            add_scaled(carried, carried, 1.0, row(adjoints.of_stages, stage), size)
    if held:
        sum_held(layer, share, chosen, held)
