"""The job of the adjoint, and one thread's memory for it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from slca_sim.backends.numba.adjoint.gram import Triangles
from slca_sim.backends.numba.equation.convolution import Scratch
from slca_sim.backends.numba.equation.field import FieldMemory, Lanes
from slca_sim.backends.numba.equation.inputs import Inputs
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.runtime.simd import numbers_per_vector
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, Reals, aligned, integers, unpacker
from slca_sim.backends.numba.runtime.threads import Queue
from slca_sim.backends.numba.stepping.job import Firing
from slca_sim.backends.numba.stepping.stages import Steps
from slca_sim.backends.protocol import FixedSteps, Wanted

TAPE_BYTES = 2**26  # for each thread, before it turns to recomputing
HELD = 128  # evaluations whose outer products are summed in one matrix product
SUMMED_ROWS = 16  # of that product at a time, or the next whole number of groups

# What a kernel is to do with each sample.
FORWARD = 0  # take its steps, and keep them if there is room
PULL_BACK = 1  # carry a given cotangent back
LOSS = 2  # take its steps, and add the loss's gradient at a fixed code; its cotangent may then go back


def steps_per_span(steps: FixedSteps, state_bytes: int) -> int:
    """How many steps to tape at once: all if they fit, and never so few that the checkpoints outweigh the tape."""
    stages = steps.table.stages
    fitting = TAPE_BYTES // (stages * state_bytes)
    balanced = math.isqrt(steps.steps // stages)
    return min(steps.steps, max(fitting, balanced, 1))


class Kept(NamedTuple):
    """The whole tapes of the first samples, from the forward pass until they are pulled back."""

    samples: int = 0
    states: Reals = None


class Batch(NamedTuple):
    task: int
    goes_back: bool  # through the steps
    wanted: Wanted
    inputs: Inputs
    queue: Queue  # of samples; it only stops the threads, which have fixed shares
    steps: int
    span: int  # steps that are taped at once
    spans: int
    later_weights: Doubles  # the extended table, transposed: row k has the weight of slope k in each stage
    unstable_steps: Ints
    loss: Doubles  # with no loss, 0 or else NaN for a state that is not finite
    a: Reals = None  # (samples, neurons); a pull-back writes neither it nor the two before
    penalised: bool = False
    kept: Kept = Kept()
    firing: Firing = Firing()
    cotangent: Reals = None  # like `a`
    of_x: Reals = None  # like the input


class Tape(NamedTuple):
    """The forward pass."""

    states: Reals  # every stage of one span
    checkpoints: Reals  # the state at the start of every span
    codes: Reals  # one for each stage of a step
    slopes: Reals
    stage_rows: Ints  # where each stage lies, from the start of its step
    code_rows: Ints  # likewise for `codes`, which a step may take in either order
    activity: Reals  # positive for a neuron that has been active
    lanes: Lanes  # a single one
    step: Steps
    memory: FieldMemory

    @classmethod
    def fitting(cls, layer: LayerData, batch: Batch, stages: int, dtype: DTypeLike) -> "Tape":
        size = layer.padded
        return cls(
            states=aligned((batch.span * stages + 1) * size, dtype, zeroed=False),
            checkpoints=aligned(batch.spans * size if batch.goes_back else 0, dtype, zeroed=False),
            codes=aligned((stages + 1) * size, dtype),
            slopes=aligned((stages + 1) * size, dtype),
            stage_rows=np.arange(stages + 1) * size,
            code_rows=integers(stages + 1),
            activity=aligned(size, dtype),
            lanes=Lanes.fitting(1),
            step=Steps.fitting(1),
            memory=FieldMemory.fitting([layer], 1, dtype),
        )


class Adjoints(NamedTuple):
    """The backward pass: derivatives of the loss. For a layer with `W` they are compact."""

    of_stages: Matrix  # with respect to the state at each stage of a step; the last row is carried from step to step
    of_slope: Reals  # with respect to one stage's `τ du/dt`
    of_atoms: Matrix  # summed over this thread's samples
    of_lam: Reals  # likewise, and one a neuron
    of_input: Reals  # a canvas, for one sample
    a: Reals
    residual: Reals  # a canvas
    image: Reals  # another
    mask: Reals  # another
    jacobian_scratch: Reals
    zeros: Reals
    scratch: Scratch

    @classmethod
    def fitting(cls, layer: LayerData, wanted: Wanted, stages: int, dtype: DTypeLike) -> "Adjoints":
        size = layer.padded
        return cls(
            of_stages=Matrix.zeros(stages + 1, size, dtype),
            of_slope=aligned(size, dtype),
            of_atoms=_zeros_like(layer.minus_atoms) if wanted.basis else ABSENT,
            of_lam=aligned(size, dtype),
            of_input=aligned(layer.geometry.canvas_size, dtype),
            a=aligned(size, dtype),
            residual=aligned(layer.geometry.canvas_size, dtype),
            image=aligned(layer.geometry.canvas_size, dtype),
            mask=aligned(layer.geometry.canvas_size, dtype),
            jacobian_scratch=aligned(2 * size, dtype),
            zeros=aligned(size, dtype),
            scratch=Scratch.fitting([layer], dtype),
        )


class ActivePart(NamedTuple):
    """Compact rows: for a layer with `W` over the groups that were ever active, and else over those active now."""

    first_neurons: Ints
    group_lam: Reals
    u: Reals
    of_code: Reals  # the derivative of the sample's loss
    of_lam: Reals
    # The rest serves only a layer with `W`.
    drive: Reals
    minus_weights: Reals  # its triangle
    products: Ints  # one counter
    rows: Ints  # of `held` and `outer_products`
    partner_rows: Ints  # of `held`, with each pair swapped
    held: Reals  # a pair of rows for each of the last few evaluations: the slope's adjoint, and the code
    outer_products: Reals  # a few rows of their sum
    of_drive: Reals
    atom_rows: Ints

    @classmethod
    def fitting(cls, layer: LayerData, batch: Batch, dtype: DTypeLike) -> "ActivePart":
        size = layer.padded if layer.has_weights and batch.goes_back else 0
        stride = size + numbers_per_vector(dtype)
        summed_rows = SUMMED_ROWS + layer.members
        return cls(
            first_neurons=integers(layer.padded),
            group_lam=aligned(layer.padded, dtype),
            u=aligned(layer.padded, dtype),
            of_code=aligned(layer.padded, dtype),
            of_lam=aligned(layer.padded, dtype),
            drive=aligned(size, dtype),
            minus_weights=aligned(size * stride // 2, dtype, zeroed=False),
            products=integers(1),
            rows=integers(max(2 * HELD, summed_rows)),
            partner_rows=integers(2 * HELD),
            held=aligned(2 * HELD * stride, dtype, zeroed=False),
            outer_products=aligned(summed_rows * stride, dtype, zeroed=False),
            of_drive=aligned(size, dtype),
            atom_rows=integers(size),
        )


class Share(NamedTuple):
    """One thread's samples and memory."""

    thread: int
    samples: Ints
    sample_count: int
    tape: Tape
    adjoints: Adjoints
    active: ActivePart
    of_gram: Triangles  # minus the gradient with respect to ΦΦᵀ, plus its transpose


def _zeros_like(matrix: Matrix) -> Matrix:
    return Matrix(aligned(matrix.values.shape, matrix.values.dtype), matrix.rows)


unpack_batch = unpacker(Batch)
unpack_share = unpacker(Share)
