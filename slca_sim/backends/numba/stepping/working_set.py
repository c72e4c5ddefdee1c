"""The fast path of a dense layer: guess which groups matter, step them for a block, and prove the guess right.

After each block, one pass over the active rows of `W` brings every neuron up to date. `deviation` then bounds where
each group outside the set has been at every stage. A group that is not proved to have stayed silent joins the set and
the block is taken again, so skipping changes nothing. Blocks depend only on a sample's own state, never on save times,
threads or timing.
"""

import math
from typing import NamedTuple

from slca_sim.backends.numba.equation.layer import LayerData, unpack_layer
from slca_sim.backends.numba.equation.relaxation import relax
from slca_sim.backends.numba.equation.threshold import activate
from slca_sim.backends.numba.linalg.groups import Selection
from slca_sim.backends.numba.linalg.matrix import Matrix, row
from slca_sim.backends.numba.linalg.product import only_row
from slca_sim.backends.numba.linalg.vectors import add_scaled, copy, count_nonzero, dot, list_nonzero, round_up
from slca_sim.backends.numba.runtime.jit import inlined, kernel, section
from slca_sim.backends.numba.runtime.simd import at, load, splat, store, vector_length
from slca_sim.backends.numba.runtime.structs import Prototype, Reals, Words
from slca_sim.backends.numba.runtime.threads import NO_WORK, take
from slca_sim.backends.numba.stepping.block import run_block
from slca_sim.backends.numba.stepping.catching_up import begin_saves, catch_up, finish_saves, subtract_inhibition
from slca_sim.backends.numba.stepping.compact import CompactSystem
from slca_sim.backends.numba.stepping.crowding import is_only_forecast_crowded, leaves_working_set
from slca_sim.backends.numba.stepping.deviation import measure_deviation
from slca_sim.backends.numba.stepping.filters import Filters
from slca_sim.backends.numba.stepping.jitter import TYPICAL_DEVIATION
from slca_sim.backends.numba.stepping.job import (
    SPAN,
    Job,
    Outcome,
    Saves,
    commit,
    first_save_after,
    may_step,
    notes_of,
    unpack_job,
    write_row,
)
from slca_sim.backends.numba.stepping.masking import fill_rows, take_mask
from slca_sim.backends.numba.stepping.membership import enlist_unproven, forecast_set, list_set
from slca_sim.backends.numba.stepping.rule import Rule, unpack_rule
from slca_sim.backends.numba.stepping.workspace import (
    END_STATE,
    END_TARGET,
    History,
    Whole,
    Workspace,
    save_row,
    unpack_workspace,
)

DEVIATION_SHARE = 0.02  # blocks are sized to keep the bound on the deviation near this share of the threshold

# A block's span, in the shortest time constants.
FIRST_SPAN = 0.3
LEAST_SPAN = 0.02
LEAST_HALVED_SPAN = 0.15  # a crowded forecast is tried again with half its span, if that was at least this
MOST_SPAN = 8.0
MOST_GROWTH = 1.6  # from one block to the next


class _Block(NamedTuple):
    """A block that has been taken and caught up with."""

    chosen: Selection
    outcome: Outcome
    terms: int  # neurons that were active in it
    first_save: int
    finished_saves: int  # from the first on, these stand in the results


@kernel
def advance(layer_words: Words, rule_words: Words, job_words: Words, work_words: Words, prototype: Prototype) -> None:
    """Step the queued samples until each stops, reaches `until`, or becomes too crowded."""
    layer = unpack_layer(layer_words, 0, prototype)
    rule = unpack_rule(rule_words, 0, prototype)
    job = unpack_job(job_words, 0, prototype)
    work = unpack_workspace(work_words, 0, prototype)
    velocity = work.whole.velocity
    while True:
        place = take(job.queue, 1)
        if place == NO_WORK:
            return
        sample = job.queued_samples[place]
        _begin(layer, job, work, sample)
        while may_step(rule, job, sample, math.sqrt(dot(velocity, velocity, layer.padded))):
            if not _advance_block(layer, rule, job, work, sample):
                break
        copy(at(job.state.u, sample * job.neurons), work.whole.u, layer.neurons)


@section
def _begin(layer: LayerData, job: Job, work: Workspace, sample: int) -> None:
    """Take up a sample: its state, its drive and its velocity."""
    whole = work.whole
    results = work.results
    copy(whole.u, at(job.state.u, sample * job.neurons), layer.neurons)
    add_scaled(whole.drive, row(job.inputs.drive, sample), 1.0, layer.current, layer.padded)
    if job.inputs.has_current:
        add_scaled(whole.drive, whole.drive, 1.0, row(job.inputs.current, sample), layer.padded)
    a = whole.scratch
    activate(layer.threshold, a, whole.u, layer.group_lam, layer.padded)
    terms = list_nonzero(results.term_slots, a, layer.neurons)
    for term in range(terms):
        results.term_neurons[term] = results.term_slots[term]
    if layer.masked:
        take_mask(layer, work.masking, at(job.inputs.mask, sample * layer.geometry.taps))
        if layer.has_weights:
            fill_rows(layer, work.masking, results.term_neurons, terms)
    target = row(results.rows, END_TARGET)
    copy(target, whole.drive, layer.padded)
    subtract_inhibition(layer, work, Matrix(a, only_row()), Matrix(target, only_row()), 1, terms)
    _set_velocity(whole, target, layer.padded)


@inlined
def _set_velocity(whole: Whole, target: Reals, padded: int) -> None:
    """`τ du/dt` is the slope at a rate of 1."""
    for i in range(0, padded, vector_length(target)):
        store(whole.velocity, i, relax(load(target, i), load(whole.u, i), splat(target, 1.0)))


@section
def _advance_block(layer: LayerData, rule: Rule, job: Job, work: Workspace, sample: int) -> bool:
    """Take one proven block. False if it went past `until`, or the sample is too crowded for this path."""
    whole = work.whole
    history = work.history
    first_save = first_save_after(job.saves, job.state.t[sample])
    u_end = row(work.results.rows, END_STATE)
    span, active = _forecast(layer, rule, job, work, sample)
    while True:
        chosen = list_set(whole, work.compact.first_neurons, layer.neurons, layer.members)
        if leaves_working_set(rule, job, sample, active, chosen.padded):
            return False
        system = CompactSystem(
            layer=layer,
            chosen=chosen,
            compact=work.compact,
            masking=work.masking,
            filters=history.filters,
            by_triangle=active > work.triangle_share * chosen.padded,
        )
        outcome = run_block(system, rule, job, work, sample, span)
        evaluations = outcome.steps * rule.stages
        saves = begin_saves(layer, rule, job.saves, work, chosen.padded, outcome.steps, first_save)
        terms = catch_up(layer, rule, work, chosen, evaluations, saves)
        deviation = measure_deviation(layer, rule, work, chosen, evaluations, terms)
        if not enlist_unproven(layer, rule, whole, deviation):
            break

    block = _Block(chosen=chosen, outcome=outcome, terms=terms, first_save=first_save, finished_saves=saves)
    _save(layer, rule, job.saves, work, sample, block)
    if history.times[outcome.steps] > job.until:
        return False
    copy(whole.u, u_end, layer.padded)
    _set_velocity(whole, row(work.results.rows, END_TARGET), layer.padded)
    commit(job.state, sample, outcome, at(history.times, 1))
    notes_of(job.state, sample)[SPAN] = _next_span(layer, rule, history, block, span, deviation.typical)
    if job.firing.present:
        job.firing.steps[sample] += outcome.steps
        for term in range(terms):
            job.firing.neurons[sample * job.neurons + work.results.term_neurons[term]] = 1
    return True


@section
def _forecast(layer: LayerData, rule: Rule, job: Job, work: Workspace, sample: int) -> tuple[float, float]:
    """Start the next block's set. Returns its span, and how many neurons are active.

    A long forecast overshoots while activity rises, and a visit to the dense path is dear for a lone sample.
    """
    filters = work.history.filters
    notes = notes_of(job.state, sample)
    span = notes[SPAN] if notes[SPAN] else FIRST_SPAN
    while True:
        ahead = _final_g(rule, filters, span, job.state.next_step[sample])
        active = forecast_set(layer, rule, work.whole, ahead, filters.fastest)
        size = round_up(int(count_nonzero(work.whole.in_set, layer.padded)), work.whole.u)
        if span < LEAST_HALVED_SPAN or not is_only_forecast_crowded(job, active, size):
            return span, active
        span /= 2


@section
def _final_g(rule: Rule, filters: Filters, span: float, next_step: float) -> float:
    """What `g` is expected to reach at the fastest rate. A block may overrun its span by one step."""
    rate = filters.fastest
    if rule.adaptive:
        duration = span + next_step * rate
    else:
        step = rule.dt * rate
        duration = min(span + step, filters.most_steps * step)
    return 1 - math.exp(-duration)


@section
def _save(layer: LayerData, rule: Rule, saves: Saves, work: Workspace, sample: int, block: _Block) -> None:
    """Write the rows whose times the block covers. Those that the results could not hold take more products."""
    results = work.results
    steps = block.outcome.steps
    save = block.first_save
    count = block.finished_saves
    while count:
        for index in range(count):
            write_row(saves, save + index, sample, row(results.rows, save_row(work.history, index)))
        save += count
        count = begin_saves(layer, rule, saves, work, block.chosen.padded, steps, save)
        if count:
            finish_saves(layer, work, count, block.terms)
    if save < saves.length and saves.times[save] == work.history.times[steps]:
        write_row(saves, save, sample, row(results.rows, END_STATE))


@section
def _next_span(layer: LayerData, rule: Rule, history: History, block: _Block, span: float, deviation: float) -> float:
    """The deviation grows with the square of the span. While all is silent, it says nothing of what is to come."""
    wanted = span
    if block.terms:
        allowed = DEVIATION_SHARE * layer.threshold.silent_up_to * layer.threshold.typical_lam
        room = (allowed + TYPICAL_DEVIATION * rule.noise) / deviation
        growth = min(MOST_GROWTH, math.sqrt(room)) if room >= 0 else MOST_GROWTH
        taken = (history.times[block.outcome.steps] - history.times[0]) * history.filters.fastest
        wanted = min(span, taken) * growth
    return min(MOST_SPAN, max(LEAST_SPAN, wanted))
