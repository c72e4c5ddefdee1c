"""Gradients through the steps of a dense layer: the block path writes a tape, and adjoint.cu runs back along it.

With `p` the gradient with respect to a stage's target, and `M = Σ p aᵀ` over all stages and samples, the atoms have
`(Σ p) xᵀ − (M + Mᵀ) Φ`. So all that the steps add to the gradient of the basis is three products by cuBLAS.
"""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import blocks, layout
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.dense import Blocks, DenseWeights
from slca_sim.backends.cupy.energy import DOUBLE, penalty_parts
from slca_sim.backends.cupy.launches import Arguments
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.backends.protocol import (
    FAILED,
    Derivatives,
    FixedSteps,
    Gradient,
    Leg,
    State,
    Unrolled,
    Unrolling,
    Wanted,
)
from slca_sim.integrators.control import Control
from slca_sim.model.arrays import batches
from slca_sim.model.experiment import Segment
from slca_sim.model.network import Network
from slca_sim.model.population import Population

TAPE_BYTES = 2**31  # for one batch
TAPES = 3  # of `u`, of `a`, and of the gradient with respect to the target
TEMPORARIES = 8  # of the layer's footprint, that a sample needs beside them
MOST_ENTRIES = 2**24  # the kernel ranks groups by an entry's number, in float32


class Pass(NamedTuple):
    """One batch's steps."""

    x: DeviceArray
    tape: blocks.Tape
    state: State  # on the host, without its `u`

    @property
    def a(self) -> DeviceArray:
        return self.tape.a[-1]


class Pulled(NamedTuple):
    """What a backward pass leaves for a batch."""

    by_targets: DeviceArray | None  # like the tape less its last entry
    by_drive: DeviceArray  # their sum
    by_lam: DeviceArray  # (samples, groups)


def suits(card: Card, population: Population, steps: FixedSteps) -> bool:
    shape = Blocks(card, population, population.rates.dtype)
    stages = steps.table.stages
    needed = max(blocks.least_bytes(shape, stages, with_set=False), least_bytes(shape, stages))
    return shape.can_hold_sets and needed <= card.shared_bytes and steps.steps * stages < MOST_ENTRIES


def least_bytes(shape: Blocks, stages: int) -> int:
    """The size of what `step_back` lays out."""
    slots = shape.most_slots
    points_drive_and_rates = (stages + 3) * shape.array_bytes(slots)
    last_active_and_lam = shape.array_bytes(slots, np.int32) + shape.array_bytes(slots, np.float64)
    return shape.scratch_bytes + shape.set_bytes(slots) + points_drive_and_rates + last_active_and_lam


def gradient(card: Card, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
    """`Backend.gradient`."""
    adjoint = _Adjoint(card, population, unrolling)
    by_atoms = card.cupy.zeros_like(adjoint.atoms)
    results = []
    for part in adjoint.batches(len(x), taping=unrolling.unrolled):
        taken = adjoint.forward(x[part], taping=unrolling.unrolled)
        residual = taken.x - taken.a @ adjoint.atoms
        by_atoms -= taken.a.T @ residual
        if unrolling.unrolled:
            by_code = -(residual @ adjoint.atoms.T)
            pulled = adjoint.backward(taken, by_code, for_atoms=True, penalised=unrolling.penalised)
            adjoint.add_to_atoms(by_atoms, taken, pulled)

        losses = card.download((residual.astype(DOUBLE, copy=False) * residual).sum(axis=1)) / 2
        if unrolling.penalised:
            costs = penalty_parts(LayerOnCard(card, population, DOUBLE), taken.a.astype(DOUBLE, copy=False))
            losses += card.download(costs).sum(axis=(1, 2))
        # A sample stops where it overflows, before the end of its tape.
        losses[taken.state.status == FAILED] = np.inf
        results.append([losses, card.download(taken.a), taken.state.unstable_steps])
    losses, a, unstable_steps = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return Gradient(losses, card.download(by_atoms), a, unstable_steps)


def unroll(card: Card, population: Population, x: np.ndarray, steps: FixedSteps, kept_bytes: int) -> Unrolled:
    """`Differentiator.unroll`."""
    kept_bytes = min(kept_bytes, card.free_bytes() // 2)
    kept: list[Pass | None] = []
    results = []
    with card.memory_guard():
        adjoint = _Adjoint(card, population, steps)
        parts = adjoint.batches(len(x), taping=True)
        for part in parts:
            fits = part.stop * adjoint.tape_bytes <= kept_bytes
            taken = adjoint.forward(x[part], taping=fits)
            kept.append(taken if fits else None)
            results.append([card.download(taken.a), taken.state.status != FAILED, taken.state.unstable_steps])

    def pull_back(cotangent: np.ndarray, wanted: Wanted) -> Derivatives:
        by_x = []
        with card.memory_guard():
            by_atoms = card.cupy.zeros_like(adjoint.atoms)
            by_lam = card.cupy.zeros(population.operator.groups)
            for part, held in zip(parts, kept, strict=True):
                taken = held or adjoint.forward(x[part], taping=True)
                pulled = adjoint.backward(taken, card.upload(cotangent[part]), for_atoms=wanted.basis)
                by_lam += pulled.by_lam.sum(axis=0)
                if wanted.basis:
                    adjoint.add_to_atoms(by_atoms, taken, pulled)
                if wanted.x:
                    by_x.append(card.download(pulled.by_drive @ adjoint.atoms))
        return Derivatives(
            x=np.concatenate(by_x) if wanted.x else None,
            atoms=[card.download(by_atoms)] if wanted.basis else None,
            lam=[card.download(by_lam)] if wanted.lam else None,
        )

    a, finite, unstable_steps = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return Unrolled(a, finite, unstable_steps, pull_back)


class _Adjoint:
    """One layer's fixed steps on the card, there and back."""

    def __init__(self, card: Card, population: Population, steps: FixedSteps) -> None:
        self.card = card
        self.population = population
        self.steps = steps
        self.network = Network((population,))
        self.dtype = self.network.dtype
        self.weights = DenseWeights(card, population, self.dtype)
        self.atoms = self.weights.atoms
        self.tables = layout.Tables(*map(card.upload, layout.tables(steps.table, self.network)))
        self.entries = steps.steps * steps.table.stages + 1
        self.tape_bytes = TAPES * self.entries * self.network.size * self.dtype.itemsize  # of one sample

    def batches(self, samples: int, *, taping: bool) -> list[slice]:
        each = taping * self.tape_bytes + TEMPORARIES * self.network.footprint * self.dtype.itemsize
        return batches(samples, each, min(TAPE_BYTES, self.card.free_bytes() // 4))

    def forward(self, x: np.ndarray, *, taping: bool) -> Pass:
        """Without `taping`, the tape has the last entry alone."""
        card = self.card
        shape = (len(x), self.network.size)
        entries = self.entries if taping else 1
        points = card.cupy.zeros((2, entries, *shape), self.dtype)
        tape = blocks.Tape(
            u=points[0],
            a=points[1],
            last_active=card.cupy.full(shape, -1, np.int32),
            skipped=np.int32(self.entries - entries),
        )
        inputs = card.upload(x)
        state = State.start(np.empty((len(x), 0), self.dtype))
        progress = layout.progress_of(state)
        words = layout.as_words(progress)
        arguments = Arguments(
            plan=self._plan(x, state),
            tables=self.tables,
            save_times=None,
            saved_u=None,
            step_times=None,
            progress=card.upload(words),
            u=card.cupy.zeros(shape, self.dtype),
            drive=inputs @ self.atoms.T,
            drive_ramp=None,
        )
        for _ in blocks.block_path(self.weights, self.population, arguments, tape):
            arguments.progress.get(out=words)
            if progress["leg_done"].all():
                break
        layout.update_state(state, progress)
        return Pass(inputs, tape, state)

    def backward(self, taken: Pass, by_code: DeviceArray, *, for_atoms: bool, penalised: bool = False) -> Pulled:
        """`penalised` adds the gradient of the penalty to `by_code`."""
        cupy = self.card.cupy
        population = self.population
        samples = len(by_code)
        stages = self.steps.table.stages
        # Own weights do not follow from the atoms.
        through_weights = for_atoms and population.weights is None
        pulled = Pulled(
            by_targets=cupy.zeros((self.entries - 1, *by_code.shape), self.dtype) if through_weights else None,
            by_drive=cupy.zeros(by_code.shape, self.dtype),
            by_lam=cupy.zeros((samples, population.operator.groups)),
        )
        shape = Blocks(self.card, population, self.dtype)
        shared_bytes = shape.shared_bytes(samples, least_bytes(shape, stages))
        tables = self.tables
        arguments = (
            *(tables.table, tables.layers, tables.curves, tables.group_lam, tables.rates),
            self.weights.columns,
            *(taken.tape.u, taken.tape.last_active, by_code),
            *pulled,
            np.float64(self.steps.dt),
            *np.array([self.entries, penalised, population.threshold.silent_up_to == 0, shared_bytes], np.int32),
        )
        shape.launch("step_back", samples, arguments, shared_bytes, STAGES=stages)
        return pulled

    def add_to_atoms(self, by_atoms: DeviceArray, taken: Pass, pulled: Pulled) -> None:
        by_atoms += pulled.by_drive.T @ taken.x
        if pulled.by_targets is not None:
            neurons = self.network.size
            pairs = pulled.by_targets.reshape(-1, neurons).T @ taken.tape.a[:-1].reshape(-1, neurons)
            by_atoms -= (pairs + pairs.T) @ self.atoms

    def _plan(self, x: np.ndarray, state: State) -> np.ndarray:
        steps = self.steps
        end = steps.steps * steps.dt
        control = Control(steps.table, steps.dt, steepest=self.network.steepest)
        segment = Segment(origin=0.0, end=end, network=self.network, x=x, final=True)
        return layout.plan(control, segment, state, Leg(end, np.empty(0), np.empty(0)), factored=False)
