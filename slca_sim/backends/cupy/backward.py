"""The discrete adjoint of any network, as in backends/numpy/adjoint.py.

The array path takes the steps, and writes each point straight to the tape. Nothing waits until a pass has ended.
A name that begins with `by_` is the loss's gradient with respect to what follows.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.array_path import Stages
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.energy import DOUBLE, penalty_parts
from slca_sim.backends.cupy.general import GeneralWiring, Source, by_layer
from slca_sim.backends.cupy.launches import Arguments
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.backends.cupy.pulls import LayerPull, Sums, pull_stage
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

MOST_NUMBERS = 2**30  # in one batch, with its tape
MEMORY_SHARES = 4  # of the free memory, a batch takes one
TEMPORARIES = 16  # of the network's footprint, that a sample needs beside its tape


class Pass(NamedTuple):
    """One batch's steps, on the card."""

    source: Source
    u: DeviceArray  # at the end
    codes: list[DeviceArray]  # likewise, for each layer
    tape: DeviceArray | None  # `u` at every stage of every step, and at the end
    progress: DeviceArray


def unroll(card: Card, network: Network, x: np.ndarray, steps: FixedSteps, kept_bytes: int) -> Unrolled:
    """`Differentiator.unroll`."""
    with card.memory_guard():
        adjoint = Adjoint(card, network, steps)
        parts = adjoint.batches(len(x), taping=True)
        room = min(kept_bytes, card.free_bytes() // 2)
        kept: list[Pass | None] = []
        codes = []
        outcomes = []
        for part in parts:
            fits = part.stop * adjoint.taped_numbers * x.dtype.itemsize <= room
            taken = adjoint.forward(x[part], taping=fits)
            kept.append(taken if fits else None)
            codes.append(np.hstack([card.download(code) for code in taken.codes]))
            outcomes.append(_progress_of(card, taken))

    def pull_back(cotangent: np.ndarray, wanted: Wanted) -> Derivatives:
        by_x = []
        with card.memory_guard():
            sums = [Sums(layer, wanted) for layer in adjoint.wiring.layers]
            for part, held in zip(parts, kept, strict=True):
                taken = held or adjoint.forward(x[part], taping=True)
                by_codes = [card.upload(cotangent[part, layer].astype(x.dtype)) for layer in network.slices]
                by_input = adjoint.backward(taken, by_codes, sums, by_x=wanted.x)
                if by_input is not None:
                    by_x.append(by_input)
        return Derivatives(
            x=np.concatenate(by_x) if wanted.x else None,
            atoms=[card.download(one.atoms) for one in sums] if wanted.basis else None,
            lam=[card.download(one.lam) for one in sums] if wanted.lam else None,
        )

    progress = np.concatenate(outcomes)
    return Unrolled(np.concatenate(codes), progress["status"] != FAILED, progress["unstable_steps"], pull_back)


def gradient(card: Card, population: Population, x: np.ndarray, unrolling: Unrolling) -> Gradient:
    """`Backend.gradient`. Each batch's cotangent follows from its own code, so it is pulled back at once."""
    adjoint = Adjoint(card, Network((population,)), unrolling)
    (layer,) = adjoint.wiring.layers
    basis = layer.basis
    sums = Sums(layer, Wanted(lam=False))
    results = []
    for part in adjoint.batches(len(x), taping=unrolling.unrolled):
        taken = adjoint.forward(x[part], taping=unrolling.unrolled)
        (a,) = taken.codes
        residual, error_parts = basis.scored_residual(a, taken.source.seen)
        patches = basis.patches(residual)
        sums.atoms -= basis.by_position(a).T @ patches
        if unrolling.unrolled:
            adjoint.backward(taken, [-basis.correlate(patches)], [sums], by_x=False, penalised=unrolling.penalised)

        loss = card.download(error_parts)[:, 0].sum(axis=1, dtype=DOUBLE) / 2
        if unrolling.penalised:
            costs = penalty_parts(LayerOnCard(card, population, DOUBLE), a.astype(DOUBLE, copy=False))
            loss += card.download(costs).sum(axis=(1, 2))
        progress = _progress_of(card, taken)
        # A sample stops where it overflows, with whatever code it had.
        loss[progress["status"] == FAILED] = np.inf
        results.append((loss, card.download(a), progress["unstable_steps"]))
    loss, a, unstable_steps = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    return Gradient(loss, card.download(sums.atoms), a, unstable_steps)


def _progress_of(card: Card, taken: Pass) -> np.ndarray:
    return card.download(taken.progress).view(layout.PROGRESS)


class Adjoint:
    """A network and its steps on the card, for any number of batches."""

    def __init__(self, card: Card, network: Network, steps: FixedSteps) -> None:
        self.card = card
        self.network = network
        self.steps = steps
        self.wiring = GeneralWiring(card, network)
        self._tables = layout.Tables(*map(card.upload, layout.tables(steps.table, network)))
        self._points = steps.steps * steps.table.stages + 1
        self.taped_numbers = self._points * network.size

    def batches(self, samples: int, *, taping: bool) -> list[slice]:
        network = self.network
        stage_numbers = 2 * self.steps.table.stages * network.size
        numbers = taping * self.taped_numbers + stage_numbers + TEMPORARIES * network.footprint
        share = self.card.free_bytes() // MEMORY_SHARES // network.dtype.itemsize
        return batches(samples, numbers, min(MOST_NUMBERS, share))

    def forward(self, x: np.ndarray, *, taping: bool) -> Pass:
        cupy = self.card.cupy
        network = self.network
        source = self.wiring.source(x)
        arguments = self._arguments(x, source)
        # Zeros, since a sample that overflows leaves the rest of its tape unwritten.
        tape = cupy.zeros((self._points, len(x), network.size), network.dtype) if taping else None
        stages = Stages(self.card, self.wiring, arguments, source, tape)
        stages.open()
        for _ in range(self.steps.steps):
            stages.step()
        codes = by_layer(stages.previous.a, len(x), self.wiring.neurons)
        return Pass(source, arguments.u, codes, tape, arguments.progress)

    def _arguments(self, x: np.ndarray, source: Source) -> Arguments:
        network = self.network
        steps = self.steps
        end = steps.steps * steps.dt
        state = State.start(np.empty((len(x), 0)))
        control = Control(steps.table, dt=steps.dt, steepest=network.steepest)
        leg = Leg(end, times=np.empty(0), out=np.empty(0))
        return Arguments(
            plan=layout.plan(control, Segment(0.0, end, network, x, final=False), state, leg, factored=True),
            tables=self._tables,
            save_times=None,
            saved_u=None,
            step_times=None,
            progress=self.card.upload(layout.as_words(layout.progress_of(state))),
            u=self.card.cupy.zeros((len(x), network.size), network.dtype),
            drive=self.wiring.drive(source),
            drive_ramp=None,
        )

    def backward(
        self, taken: Pass, by_codes: Sequence[DeviceArray], sums: Sequence[Sums], *, by_x: bool, penalised: bool = False
    ) -> np.ndarray | None:
        """Add the parameters' gradients to `sums`. With `by_x`, wait for that of the input, and return it."""
        stages = self.steps.table.stages
        lowest = self.wiring.layers[0]
        pulls = [
            LayerPull(layer, own, len(taken.u), stages, self._step_weights, rates)
            for layer, own, rates in zip(self.wiring.layers, sums, self._rates, strict=True)
        ]
        for pull, by_code in zip(pulls, by_codes, strict=True):
            pull.start(taken.u, by_code, penalised)
        total = self.card.cupy.zeros((len(taken.u), lowest.operator.inputs), lowest.dtype) if by_x else None
        for point in reversed(range(self._points - 1)):
            assert taken.tape is not None
            negated = pull_stage(pulls, self.wiring.links, taken.tape[point], point % stages, taken.source.seen)
            if total is not None:
                total -= negated
        for pull in pulls:
            pull.add_lam_shares()
        return None if total is None else lowest.operator.trim(self.card.download(total))

    @cached_property
    def _step_weights(self) -> DeviceArray:
        return self.card.upload((self.steps.dt * self.steps.table.extended).astype(self.network.dtype))

    @cached_property
    def _rates(self) -> list[DeviceArray]:
        return [self.card.upload(population.rates) for population in self.network.populations]
