"""The job of the adjoint, and one thread's memory for it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.equation.convolution import Scratch
from slca_sim.backends.numba.equation.field import FieldMemory, Lanes
from slca_sim.backends.numba.equation.inputs import Inputs
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.runtime.threads import Queue
from slca_sim.backends.numba.stepping.stages import Steps
from slca_sim.backends.protocol import Unrolling

TAPE_BYTES = 2**26  # for each thread, before it turns to recomputing
HELD = 64  # evaluations whose outer products are summed in one matrix product


def steps_per_span(unrolling: Unrolling, state_bytes: int) -> int:
    """How many steps to tape at once: all if they fit, and never so few that the checkpoints outweigh the tape."""
    if not unrolling.unrolled:
        return 1
    stages = unrolling.table.stages
    fitting = TAPE_BYTES // (stages * state_bytes)
    balanced = math.isqrt(unrolling.steps // stages)
    return min(unrolling.steps, max(fitting, balanced, 1))


class Batch(NamedTuple):
    inputs: Inputs
    queue: Queue  # of samples; it only stops the threads, which have fixed shares
    threads: int
    steps: int
    span: int  # steps that are taped at once
    spans: int
    penalised: bool
    unrolled: bool
    later_weights: Doubles  # the extended table, transposed: row k has the weight of slope k in each stage
    loss: Doubles
    a: Reals
    unstable_steps: Ints


class Tape(NamedTuple):
    """The forward pass."""

    states: Reals  # every stage of one span
    checkpoints: Reals  # the state at the start of every span
    codes: Reals  # one for each stage of a step
    slopes: Reals
    stage_rows: Ints  # where each stage lies, from the start of its step
    activity: Reals  # positive for a neuron that has been active
    lanes: Lanes  # a single one
    step: Steps
    memory: FieldMemory

    @classmethod
    def fitting(cls, layer: LayerData, batch: Batch, stages: int, dtype: DTypeLike) -> "Tape":
        size = layer.padded
        return cls(
            states=aligned((batch.span * stages + 1) * size, dtype, zeroed=False),
            checkpoints=aligned(batch.spans * size if batch.unrolled else 0, dtype, zeroed=False),
            codes=aligned((stages + 1) * size, dtype),
            slopes=aligned((stages + 1) * size, dtype),
            stage_rows=np.arange(stages + 1) * size,
            activity=aligned(size, dtype),
            lanes=Lanes.fitting(1),
            step=Steps.fitting(1),
            memory=FieldMemory.fitting([layer], 1, dtype),
        )


class Adjoints(NamedTuple):
    """The backward pass: derivatives of the loss. For a layer with `W` they are compact."""

    of_stages: Matrix  # with respect to the state at each stage of a step; the last row is carried from step to step
    of_slope: Reals  # with respect to one stage's `τ du/dt`
    of_atoms: Matrix  # the gradient, summed over this thread's samples
    a: Reals
    residual: Reals  # a canvas
    image: Reals  # another
    jacobian_scratch: Reals
    zeros: Reals
    scratch: Scratch

    @classmethod
    def fitting(cls, layer: LayerData, stages: int, dtype: DTypeLike) -> "Adjoints":
        size = layer.padded
        return cls(
            of_stages=Matrix.zeros(stages + 1, size, dtype),
            of_slope=aligned(size, dtype),
            of_atoms=Matrix(aligned(layer.minus_atoms.values.shape, dtype), layer.minus_atoms.rows),
            a=aligned(size, dtype),
            residual=aligned(layer.geometry.canvas_size, dtype),
            image=aligned(layer.geometry.canvas_size, dtype),
            jacobian_scratch=aligned(2 * size, dtype),
            zeros=aligned(size, dtype),
            scratch=Scratch.fitting([layer], dtype),
        )


class ActivePart(NamedTuple):
    """For a layer with `W`: compact rows over the groups that were ever active."""

    first_neurons: Ints
    group_lam: Reals
    u: Reals
    minus_weights: Reals
    rows: Ints  # of every compact matrix here
    held_adjoints: Reals  # of the slope, at the last few evaluations
    held_codes: Reals
    outer_products: Reals  # of those two, summed over the sample's evaluations
    of_drive: Reals  # the derivative of the sample's loss
    of_gram: Matrix  # not compact: minus the gradient with respect to ΦΦᵀ, plus its transpose, for this thread

    @classmethod
    def fitting(cls, layer: LayerData, needed: bool, dtype: DTypeLike) -> "ActivePart":
        size = layer.padded if needed else 0
        weights = layer.minus_weights
        return cls(
            first_neurons=integers(layer.padded),
            group_lam=aligned(size, dtype),
            u=aligned(size, dtype),
            minus_weights=aligned(size**2, dtype, zeroed=False),
            rows=integers(max(size, HELD)),
            held_adjoints=aligned(HELD * size, dtype, zeroed=False),
            held_codes=aligned(HELD * size, dtype, zeroed=False),
            outer_products=aligned(size**2, dtype, zeroed=False),
            of_drive=aligned(size, dtype),
            of_gram=Matrix(aligned(weights.values.shape, dtype), weights.rows) if needed else ABSENT,
        )


class Share(NamedTuple):
    """Thread k takes every `threads`-th sample from k on, so that its sums repeat bit for bit."""

    thread: int
    tape: Tape
    adjoints: Adjoints
    active: ActivePart


unpack_batch = unpacker(Batch)
unpack_share = unpacker(Share)
