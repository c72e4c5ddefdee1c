"""Running the adjoint's kernel on a batch, and `Backend.gradient`, which is its shortest use."""

import numpy as np

from slca_sim.backends.numba.adjoint import sharing
from slca_sim.backends.numba.adjoint.gram import Triangles, add_to_atoms
from slca_sim.backends.numba.adjoint.kernel import run_batch
from slca_sim.backends.numba.adjoint.tape import (
    LOSS,
    PULL_BACK,
    ActivePart,
    Adjoints,
    Batch,
    Share,
    Tape,
    steps_per_span,
)
from slca_sim.backends.numba.equation.inputs import Inputs
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.runtime.structs import Packed, integers
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.backends.numba.stepping.rule import Rule
from slca_sim.backends.protocol import FixedSteps, Gradient, Unrolling, Wanted
from slca_sim.integrators.control import Control
from slca_sim.model.population import Population

MOST_GRAM_GRADIENT = 4096  # neurons; each thread holds a gradient half the size of `W`
NOTHING = Wanted(x=False, basis=False, lam=False)


def through_weights(prepared: PreparedLayer, population: Population, samples: int) -> bool:
    """Whether a gradient is to work from `W` spelt out. Under a mask, each sample would need its own."""
    return prepared.gram_pays(samples) and not population.masked and population.operator.neurons <= MOST_GRAM_GRADIENT


class Unroller:
    """A layer, a batch and its steps, as the kernel reads them."""

    def __init__(self, prepared: PreparedLayer, population: Population, x: np.ndarray, steps: FixedSteps) -> None:
        self.prepared = prepared
        self.steps = steps
        self.samples = len(x)
        has_weights = through_weights(prepared, population, len(x))
        if has_weights:
            prepared.add_gram()
        self.layer = prepared.data(population)._replace(has_weights=has_weights)
        self._inputs = Inputs.of(prepared, population.given(x), needs_drive=has_weights)
        control = Control(steps.table, steps.dt, steepest=population.threshold.steepest)
        # The steps are fixed, even if the table could estimate their error.
        self._rule = Rule.of(control, prepared.dtype)._replace(adaptive=False)
        self.longest_span = steps_per_span(steps, self.layer.padded * prepared.dtype.itemsize)
        self.tapes_whole_run = self.longest_span == steps.steps

    def batch(self, task: int, wanted: Wanted, span: int) -> Batch:
        return Batch(
            task=task,
            goes_back=task == PULL_BACK,
            wanted=wanted,
            inputs=self._inputs,
            queue=Queue.of(self.samples),
            steps=self.steps.steps,
            span=span,
            spans=(self.steps.steps + span - 1) // span,
            later_weights=np.ascontiguousarray(self.steps.table.extended.T),
            unstable_steps=integers(self.samples),
            loss=np.empty(self.samples),
            a=None if task == PULL_BACK else np.empty((self.samples, self.layer.neurons), self.prepared.dtype),
        )

    def run(self, batch: Batch) -> list[Share]:
        """Each thread's sums."""
        dtype = self.prepared.dtype
        stages = self.steps.table.stages
        threads = min(self.prepared.threads, self.samples)
        if batch.firing.present:
            samples_by_thread = sharing.by_firing(batch.firing, batch.steps, threads)
        else:
            samples_by_thread = sharing.in_turn(self.samples, threads)
        needs_gram = self.layer.has_weights and batch.goes_back and batch.wanted.basis
        of_gram = Triangles.fitting(self.layer, threads, dtype) if needs_gram else Triangles()
        shares = [
            Share(
                thread=thread,
                samples=samples,
                sample_count=len(samples),
                tape=Tape.fitting(self.layer, batch, stages, dtype),
                adjoints=Adjoints.fitting(self.layer, batch.wanted, stages, dtype),
                active=ActivePart.fitting(self.layer, batch, dtype),
                of_gram=of_gram,
            )
            for thread, samples in enumerate(samples_by_thread)
        ]
        shared = [Packed(dtype, self.layer), Packed(dtype, self._rule), Packed(dtype, batch)]
        run_kernel(run_batch, dtype, [[*shared, Packed(dtype, share)] for share in shares], batch.queue)
        return shares

    def of_atoms(self, shares: list[Share]) -> np.ndarray:
        """The gradient with respect to the atoms. It is summed in the first share's arrays."""
        taps = self.layer.geometry.taps
        first, *others = shares
        if first.of_gram.copies:
            add_to_atoms(self.layer, first.of_gram, [share.adjoints.of_atoms for share in shares])
        of_atoms = first.adjoints.of_atoms.values[:, :taps]
        # An unstable run overflows before it is reported as such.
        with np.errstate(over="ignore", invalid="ignore"):
            for share in others:
                of_atoms += share.adjoints.of_atoms.values[:, :taps]
        return np.ascontiguousarray(of_atoms)


def differentiate(population: Population, x: np.ndarray, unrolling: Unrolling, threads: int) -> Gradient:
    """`Backend.gradient`. A sample's cotangent follows from its own code, so it goes back while its tape is at hand."""
    unroller = Unroller(PreparedLayer(population.operator, x.dtype, threads), population, x, unrolling)
    batch = unroller.batch(LOSS, NOTHING._replace(basis=True), unroller.longest_span if unrolling.unrolled else 1)
    batch = batch._replace(goes_back=unrolling.unrolled, penalised=unrolling.penalised)
    total = unroller.of_atoms(unroller.run(batch))
    return Gradient(loss=batch.loss, total=total, a=batch.a, unstable_steps=batch.unstable_steps)
