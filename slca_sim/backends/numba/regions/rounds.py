"""Having every region carry out an order, on all the threads of a team."""

from typing import NamedTuple

from slca_sim.backends.numba.equation.link import link_amplitudes
from slca_sim.backends.numba.equation.series import words_at
from slca_sim.backends.numba.regions.assignment import Board, Seat, unpack_stair
from slca_sim.backends.numba.regions.region import unpack_region
from slca_sim.backends.numba.regions.sheet import unpack_sheet
from slca_sim.backends.numba.regions.tasks import DRAW, RESPOND, Order, carry_out
from slca_sim.backends.numba.regions.team import (
    DISMISSED,
    await_finish,
    await_round,
    call_round,
    claim,
    finish_piece,
    piece_in_turn,
)
from slca_sim.backends.numba.regions.work import Sample, Work
from slca_sim.backends.numba.runtime.jit import inlined, routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Prototype, Words
from slca_sim.backends.numba.stepping.job import saved_row, unpack_job


class Shop(NamedTuple):
    """The kernel's arguments."""

    seat: Seat
    regions: Words
    stairs: Words
    prototype: Prototype


class Step(NamedTuple):
    segment: int  # in the itinerary
    sample: int
    number: int  # within its block
    start: float
    length: float
    end: float


@routine
def evaluate(shop: Shop, step: Step, stage: int, t: float) -> None:
    """The leader has every region reach a stage and find its slope."""
    command(shop, DRAW, step, stage, t)
    for index in range(shop.seat.itinerary.sheets.bundles - 1):
        stair = unpack_stair(shop.stairs, index, shop.prototype)
        link_amplitudes(stair.link, stair.below, stair.channels, stair.linked, stair.sigma, stair.kept)
    command(shop, RESPOND, step, stage, t)


@routine
def command(shop: Shop, task: int, step: Step, stage: int, time: float) -> None:
    """The leader posts an order, takes part in it, and returns once it is done."""
    seat = shop.seat
    board = seat.board
    board.order[0] = task
    board.order[1] = step.segment
    board.order[2] = step.sample
    board.order[3] = step.number
    board.order[4] = stage
    board.order_times[0] = step.length
    board.order_times[1] = time
    number = call_round(seat.team)
    _take_part(shop, number)
    await_finish(seat.team, number)


@inlined
def _posted(board: Board) -> Order:
    return Order(
        task=board.order[0],
        segment=board.order[1],
        sample=board.order[2],
        steps=board.order[3],
        stage=board.order[4],
        length=board.order_times[0],
        time=board.order_times[1],
    )


@routine
def assist(shop: Shop) -> None:
    """A helper's whole life."""
    seat = shop.seat
    number = await_round(seat.team, 0, seat.queue.stop)
    while number != DISMISSED:
        _take_part(shop, number)
        number = await_round(seat.team, number, seat.queue.stop)


@routine
def _take_part(shop: Shop, number: int) -> None:
    """The order is read only after a claim, since it stands for as long as a claimed region is not finished."""
    seat = shop.seat
    for turn in range(seat.team.pieces):
        index = piece_in_turn(seat.team, seat.member, number, turn)
        if claim(seat.team, index, number):
            _obey(shop, _posted(seat.board), index)
            finish_piece(seat.team)


@section
def _obey(shop: Shop, order: Order, index: int) -> None:
    seat = shop.seat
    job = unpack_job(words_at(seat.itinerary.jobs, order.segment), 0, shop.prototype)
    region = unpack_region(shop.regions, index, shop.prototype)
    sheet = unpack_sheet(words_at(seat.itinerary.sheets, order.segment), region.place.layer, shop.prototype)
    inputs = job.inputs
    is_lowest = region.place.layer == 0
    first_input = order.sample * seat.itinerary.input_length
    first_neuron = order.sample * job.neurons + sheet.basis.first_neuron
    sample = Sample(
        u=at(job.state.u, first_neuron),
        x=at(inputs.x, first_input) if is_lowest else region.shared.linked,
        has_ramp=inputs.ramp.present and is_lowest,
        ramp_origin=inputs.ramp.origin,
        ramp=at(inputs.ramp.x, first_input),
        mask=at(inputs.mask, first_input),
        has_current=inputs.has_current,
        current=at(inputs.current.values, first_neuron),
    )
    work = Work(sheet=sheet, region=region, desk=seat.desk, sample=sample, stages=seat.rule.stages, steps=order.steps)
    saved = at(saved_row(job.saves, order.stage, order.sample), sheet.basis.first_neuron)
    carry_out(work, seat.rule, order, saved, seat.weights)
