"""The rounds in which a convolution's code is found.

Each round computes the residual afresh from the code as it will be returned, surveys all groups for the duality gap
and a working set, and then descends on that set, tile by tile.
"""

import math
from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.threshold import ThresholdData, has_conjugate
from slca_sim.backends.numba.runtime.jit import kernel, routine, section
from slca_sim.backends.numba.runtime.simd import at
from slca_sim.backends.numba.runtime.structs import Ints, Packed, Prototype, Reals, Words, aligned, integers, unpacker
from slca_sim.backends.numba.runtime.threads import NO_WORK, Queue, is_set, run_kernel, take
from slca_sim.backends.numba.steady.selection import Certificate, dual_scale
from slca_sim.backends.numba.steady.solver import MOST_ROUNDS, PATIENCE
from slca_sim.backends.numba.steady.tiled.canvas import (
    Canvas,
    clear_border,
    fill_wrapped_border,
    paint,
    show_input,
    squared_residual,
)
from slca_sim.backends.numba.steady.tiled.descent import Slots, Worksite, descend, subtract_tile
from slca_sim.backends.numba.steady.tiled.polar import write_polar
from slca_sim.backends.numba.steady.tiled.problem import (
    Basis,
    Grid,
    Numbers,
    Sample,
    band_of,
    choose,
    no_groups,
    numbers_from,
    read,
)
from slca_sim.backends.numba.steady.tiled.survey import (
    FINDINGS,
    Findings,
    Scratch,
    all_findings,
    conjugates_in_band,
    correlate_band,
    keep_findings,
    survey_band,
)
from slca_sim.backends.numba.steady.tiled.team import Team, claim, meet
from slca_sim.backends.numba.steady.tiled.tiling import COLOURS, SHIFTS, has_seams, tile_at, tiles_of
from slca_sim.backends.protocol import Polar, Solution
from slca_sim.model.population import Population

SAMPLES_FOR_A_THREAD = 4  # with so many, threads gain nothing from sharing one

# What a round aims for: the largest of these shares.
MARGIN = 0.2  # of the unrest at which the gap should just meet the tolerance
SILENT_SHARE = 0.1  # of the unrest of the silent groups, which tells how wrong the working set may be
LEAST_SHARE = 1e-3  # of the unrest that it starts from


class _Job(NamedTuple):
    basis: Basis
    grid: Grid
    x: Reals
    mask: Reals
    tol: float
    has_start: bool
    a: Numbers  # it comes with the code to start from
    sigma: Numbers
    theta: Numbers
    energy: Reals
    gap: Reals
    queue: Queue  # of samples


class _Board(NamedTuple):
    """What the threads of a team share."""

    sample: Ints  # one number
    canvas: Canvas
    chosen: Ints
    correlation: Reals
    is_quiet: Ints
    squared_residual: Reals  # one number
    findings: Reals  # of each band
    conjugates: Reals  # likewise

    @classmethod
    def fitting(cls, job: _Job, population: Population) -> "_Board":
        return cls(
            sample=integers(1),
            canvas=Canvas.blank(population.operator, job.grid.frame),
            chosen=no_groups(job.basis, job.grid),
            correlation=aligned(population.operator.neurons, float, zeroed=False),
            is_quiet=integers(job.grid.positions),
            squared_residual=np.zeros(1),
            findings=np.zeros((job.grid.bands, FINDINGS)),
            conjugates=np.zeros(job.grid.bands),
        )


class _Thread(NamedTuple):
    team: Team
    board: _Board
    slots: Slots
    scratch: Scratch


_unpack_job = unpacker(_Job)
_unpack_thread = unpacker(_Thread)


def solve(population: Population, x: np.ndarray, tol: float, start: np.ndarray | None, threads: int) -> Solution:
    """`Backend.solve`."""
    samples = len(x)
    operator = population.operator
    given = population.given(x)
    shape = (samples, operator.neurons)
    a = np.zeros(shape, x.dtype) if start is None else start.astype(x.dtype, order="C")
    polar = Polar(sigma=np.zeros((samples, operator.groups), x.dtype), theta=np.empty(shape, x.dtype))
    grid = Grid.of(population)
    job = _Job(
        basis=Basis.of(population, grid.frame),
        grid=grid,
        x=np.ascontiguousarray(given.x, np.float64),
        mask=None if given.mask is None else np.ascontiguousarray(given.mask, np.float64),
        tol=tol,
        has_start=start is not None,
        a=Numbers.of(a),
        sigma=Numbers.of(polar.sigma),
        theta=Numbers.of(polar.theta),
        energy=np.empty(samples),
        gap=np.empty(samples),
        queue=Queue.of(samples),
    )
    shared = Packed(np.float64, job)
    calls = [[shared, Packed(np.float64, thread)] for thread in _threads(job, population, threads)]
    run_kernel(_solve, np.float64, calls, job.queue)
    return Solution(a=a, energy=job.energy, gap=job.gap, directions=polar)


def _threads(job: _Job, population: Population, threads: int) -> list[_Thread]:
    """Teams of equal size. The result is the same for any."""
    samples = job.queue.length
    size = 1 if samples >= SAMPLES_FOR_A_THREAD * threads else min(threads, job.grid.tiling.most_at_once)
    boards = [_Board.fitting(job, population) for _ in range(min(samples, threads // size))]
    return [
        _Thread(team, board, Slots.fitting(job.basis, job.grid), Scratch.fitting(job.basis))
        for board in boards
        for team in Team.views(size, job.queue)
    ]


@kernel
def _solve(job_words: Words, thread_words: Words, prototype: Prototype) -> None:
    job = _unpack_job(job_words, 0, prototype)
    thread = _unpack_thread(thread_words, 0, prototype)
    board = thread.board
    neurons = job.grid.positions * job.basis.atoms
    while True:
        if thread.team.leads:
            board.sample[0] = take(job.queue, 1)
        meet(thread.team)
        index = board.sample[0]
        if index == NO_WORK or is_set(job.queue.stop):
            return
        sample = Sample(
            a=numbers_from(job.a, index * neurons),
            correlation=board.correlation,
            is_quiet=board.is_quiet,
            chosen=board.chosen,
            canvas=board.canvas,
        )
        if thread.team.leads:
            _begin(job, sample, thread.scratch, index)
        _solve_sample(job, thread, sample, index)
        _write_polar(job, thread, sample, index)


@section
def _begin(job: _Job, sample: Sample, scratch: Scratch, index: int) -> None:
    """Take on the sample's mask, and a working set of the groups that it starts with."""
    basis = job.basis
    frame = job.grid.frame
    if job.grid.masked:
        paint(frame, sample.canvas.mask, at(job.mask, index * frame.image_height * frame.image_line))
    for word in range(job.grid.positions * basis.words):
        sample.chosen[word] = 0
    if job.has_start:
        members = basis.threshold.members
        for position in range(job.grid.positions):
            for group in range(basis.kernels):
                if read(scratch.a, sample.a, position * basis.atoms + group * members, members):
                    choose(basis, sample, position, group)


@section
def _solve_sample(job: _Job, thread: _Thread, sample: Sample, index: int) -> None:
    """Every thread of the team sees the same numbers, and so takes the same turns."""
    work = Worksite(basis=job.basis, grid=job.grid, sample=sample, slots=thread.slots)
    best_gap = math.inf
    best_energy = math.inf
    idle_rounds = 0
    rounds = 0
    while True:
        _compute_residual(job, thread, work, index)
        findings = _survey(thread, work)
        energy, gap = _certify(thread, work, findings)
        relative_gap = gap / energy if energy else 0.0
        rounds += 1
        idle_rounds = 0 if gap < best_gap or energy < best_energy else idle_rounds + 1
        best_gap = min(gap, best_gap)
        best_energy = min(energy, best_energy)
        exhausted = idle_rounds >= PATIENCE or rounds >= MOST_ROUNDS
        if not relative_gap > job.tol or exhausted or is_set(job.queue.stop):
            break
        if thread.team.leads:
            clear_border(job.grid.frame, sample.canvas)
        meet(thread.team)
        aim = _aim(job.basis.threshold, findings, job.tol / relative_gap)
        for turn in range(SHIFTS if has_seams(job.grid.tiling) else 1):
            _descend(thread.team, work, aim, turn)
    if thread.team.leads:
        job.energy[index] = energy
        job.gap[index] = relative_gap if energy < math.inf else math.nan


@section
def _compute_residual(job: _Job, thread: _Thread, work: Worksite, index: int) -> None:
    team = thread.team
    frame = job.grid.frame
    canvas = work.sample.canvas
    if team.leads:
        clear_border(frame, canvas)
        show_input(frame, canvas, at(job.x, index * frame.image_height * frame.image_line))
    meet(team)
    for colour in range(COLOURS):
        tile = claim(team, tiles_of(job.grid.tiling, colour))
        while tile != NO_WORK:
            subtract_tile(work, tile_at(job.grid.tiling, colour, tile, 0))
            tile = claim(team, tiles_of(job.grid.tiling, colour))
        meet(team)
    if team.leads:
        thread.board.squared_residual[0] = squared_residual(frame, canvas)
        fill_wrapped_border(frame, canvas)
    meet(team)


@section
def _survey(thread: _Thread, work: Worksite) -> Findings:
    basis, grid, sample, _ = work
    band = claim(thread.team, grid.bands)
    while band != NO_WORK:
        keep_findings(thread.board.findings, band, survey_band(basis, grid, sample, thread.scratch, band))
        band = claim(thread.team, grid.bands)
    meet(thread.team)
    return all_findings(thread.board.findings, grid.bands)


@section
def _certify(thread: _Thread, work: Worksite, findings: Findings) -> Certificate:
    basis, grid, sample, _ = work
    board = thread.board
    scale = dual_scale(basis.threshold, findings.strongest)
    if has_conjugate(basis.threshold):
        band = claim(thread.team, grid.bands)
        while band != NO_WORK:
            board.conjugates[band] = conjugates_in_band(basis, grid, sample, thread.scratch.scores, band, scale)
            band = claim(thread.team, grid.bands)
        meet(thread.team)
    error = 0.5 * board.squared_residual[0]
    gap = (1 - scale) ** 2 * error + findings.cost - scale * findings.overlap
    for band in range(grid.bands):
        gap += board.conjugates[band]
    return Certificate(energy=error + findings.cost, gap=max(0.0, gap))


@routine
def _aim(threshold: ThresholdData, findings: Findings, wanted_fall: float) -> float:
    """The unrest that a round may leave, if the gap is to be multiplied by `wanted_fall`."""
    silent_unrest = findings.strongest_silent - threshold.silent_up_to
    unrest = max(findings.unrest, silent_unrest)
    # Where the residual need not be scaled down, the gap goes with the square of the unrest.
    fall = wanted_fall if threshold.most_shrinkage < math.inf else math.sqrt(wanted_fall)
    return max(MARGIN * fall * unrest, SILENT_SHARE * silent_unrest, LEAST_SHARE * unrest)


@section
def _descend(team: Team, work: Worksite, aim: float, turn: int) -> None:
    tiling = work.grid.tiling
    for colour in range(COLOURS):
        tile = claim(team, tiles_of(tiling, colour))
        while tile != NO_WORK:
            descend(work, tile_at(tiling, colour, tile, turn), aim, team.stop)
            tile = claim(team, tiles_of(tiling, colour))
        meet(team)


@section
def _write_polar(job: _Job, thread: _Thread, sample: Sample, index: int) -> None:
    grid = job.grid
    sigma = numbers_from(job.sigma, index * grid.positions * job.basis.kernels)
    theta = numbers_from(job.theta, index * grid.positions * job.basis.atoms)
    band = claim(thread.team, grid.bands)
    while band != NO_WORK:
        correlate_band(job.basis, grid, sample, thread.scratch, band, True)
        write_polar(job.basis, sample, thread.scratch, band_of(grid, band), sigma, theta)
        band = claim(thread.team, grid.bands)
    meet(thread.team)
