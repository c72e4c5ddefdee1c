"""The forward pass: fixed steps that leave every stage's state on the tape."""

from slca_sim.backends.numba.adjoint.tape import Share, Tape
from slca_sim.backends.numba.adjoint.through_weights import evaluate_active
from slca_sim.backends.numba.equation.field import Field
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.groups import Selection
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.vectors import clear, copy
from slca_sim.backends.numba.runtime.jit import routine
from slca_sim.backends.numba.runtime.simd import at, fma, load, store, vector_length
from slca_sim.backends.numba.runtime.structs import Ints, Reals
from slca_sim.backends.numba.runtime.threads import is_set
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.numba.stepping.stages import Slopes, Stages, combine, take_network_stages


@routine
def tape_whole_layer(field: Field, rule: Rule, tape: Tape, states: Reals, size: int, steps: int, stop: Ints) -> int:
    """Step from the first of `states`, whose code and slope must be there. Returns how many steps looked unstable.

    The last code and slope are left in the place of the first.
    """
    for stage in range(rule.stages + 1):
        tape.stage_rows[stage] = stage * size
    unstable_steps = 0
    tape.step.lengths[0] = rule.dt
    # Steps go up and down the rows of codes and slopes in turn, so that each starts where the last one ended.
    first = 0
    stride = size
    for step in range(steps):
        for stage in range(rule.stages + 1):
            tape.code_rows[stage] = first + stage * stride
        stages = Stages(
            states=Matrix(at(states, step * rule.stages * size), tape.stage_rows),
            codes=Matrix(tape.codes, tape.code_rows),
            slopes=at(tape.slopes, first),
            slope_stride=stride,
            noiseless_slope=at(tape.slopes, first),
            width=size,
            neurons=size,
        )
        take_network_stages(field, rule, stages, tape.step, tape.lanes.rows, 1)
        unstable_steps += tape.step.unstable[0]
        for stage in range(1, rule.stages + 1):
            a = row(stages.codes, stage)
            for i in range(0, size, vector_length(a)):
                store(tape.activity, i, fma(load(a, i), load(a, i), load(tape.activity, i)))
        first += rule.stages * stride
        stride = -stride
        if is_set(stop):
            break
    if first:
        copy(tape.codes, at(tape.codes, first), size)
        copy(tape.slopes, at(tape.slopes, first), size)
    return unstable_steps


@routine
def tape_active_groups(
    layer: LayerData, rule: Rule, share: Share, chosen: Selection, states: Reals, steps: int, stop: Ints
) -> None:
    """Take the steps from `u = 0` again, on compact rows. They have been checked for instability already."""
    tape = share.tape
    size = chosen.padded
    clear(states, size)
    for step in range(steps):
        start = at(states, step * rule.stages * size)
        for stage in range(rule.stages):
            u = at(start, stage * size)
            evaluate_active(layer, share.active, chosen, u, tape.codes, at(tape.slopes, stage * size))
            weights = at(rule.weights, (stage + 1) * (rule.stages + 1))
            slopes = Slopes(first=tape.slopes, stride=size, terms=stage + 1)
            combine(at(u, size), start, rule.dt, weights, slopes, size)
        if is_set(stop):
            break
