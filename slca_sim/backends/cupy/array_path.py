"""The array path: every stage is the wiring's inflow and one launch of cuda/array.cu, for all samples and layers."""

from collections.abc import Iterator

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.general import GeneralWiring, Point
from slca_sim.backends.cupy.launches import Arguments
from slca_sim.backends.cupy.spread import Spread
from slca_sim.backends.cupy.structs import CONCLUDE, MEASURE
from slca_sim.backends.cupy.wiring import Wiring

MOST_QUEUED = {"fixed": 64, "adaptive": 8}  # steps between two looks at the progress
NEURONS_PER_THREAD = 4  # a few make a block's reductions cheap beside its loads
TINY_STEP = 1e-100  # stands in for a step of 0 as a divisor
COUNT_SLACK = 1e-9  # in steps, so that rounding does not queue one more
EVIDENCE_SUMS = 4  # for each stage of a fixed step, as in array.cu
LONGEST = 3  # for each layer of an adaptive one


class Stages:
    """One leg of one batch. Its methods queue work, and never wait.

    A `tape` takes the `u` of each point in turn, as (points, samples, neurons).
    """

    def __init__(
        self, card: Card, wiring: Wiring, arguments: Arguments, source: DeviceArray, tape: DeviceArray | None = None
    ) -> None:
        cupy = card.cupy
        plan = arguments.plan[0]
        samples, neurons = shape = arguments.u.shape
        self._dtype = dtype = arguments.u.dtype
        self._wiring = wiring
        self._source = source
        self._stages = int(plan["stages"])
        self._tape = iter([] if tape is None else [tape[index] for index in range(len(tape))])
        self._spread = Spread.over(card, samples, layout.divided_up(neurons, NEURONS_PER_THREAD))
        self._options = {
            "WITH_ADAPTIVE": bool(plan["adaptive"]),
            "WITH_NOISE": bool(plan["noise"]),
            "WITH_TABLES": arguments.tables.curves.size > 0,
        }

        # Zeros, since stopped samples still go through the inflow.
        linked_groups = sum(wiring.linked_groups) if isinstance(wiring, GeneralWiring) else 0
        sigma = cupy.zeros(samples * linked_groups, dtype) if linked_groups else None
        self._point = Point(cupy.zeros(shape, dtype), cupy.zeros(shape, dtype), sigma)
        self.previous = Point(cupy.zeros(shape, dtype), cupy.zeros(shape, dtype), sigma)  # the last one evaluated

        self._inflow = cupy.empty(shape, dtype)
        measured = cupy.empty(arguments.progress.shape, arguments.progress.dtype)
        slopes = cupy.empty((samples, self._stages + 1, neurons), dtype)
        slots = 1 + (LONGEST * int(plan["layers"]) if plan["adaptive"] else EVIDENCE_SUMS * self._stages)
        parts = self._spread.parts(dtype, slots)
        self._constant = (*arguments.flat(), measured, self._inflow, slopes, sigma, parts, np.int32(slots))

    def open(self) -> None:
        """Evaluate the state at the start of the leg."""
        self._launch(layout.NO_STAGE)
        self._take(0)

    def step(self) -> None:
        for stage in range(1, self._stages + 1):
            self._take(stage)

    def _take(self, stage: int) -> None:
        self._wiring.inflow(self._point, self._source, self._inflow)
        self._launch(stage)

    def _launch(self, stage: int) -> None:
        """Finish this stage and begin the next, whose point takes the place of the previous one."""
        point = self._point
        following = self.previous._replace(u=next(self._tape, self.previous.u))
        arguments = (*self._constant, point.u, point.a, self.previous.u, following.u, following.a, np.int32(stage))
        needs_all_blocks = stage in (0, self._stages) and self._spread.blocks > 1
        for duties in (MEASURE, CONCLUDE) if needs_all_blocks else (MEASURE | CONCLUDE,):
            self._spread.launch(
                "array_stage",
                self._dtype,
                *arguments,
                np.int32(duties),
                spare_bytes=layout.PROGRESS.itemsize,
                **self._options,
            )
        self.previous = point
        self._point = following


def array_path(
    card: Card, wiring: Wiring, arguments: Arguments, source: DeviceArray, progress: np.ndarray
) -> Iterator[None]:
    """Queue some steps whenever it is asked. `progress` is the host's copy, which the caller refreshes in between."""
    stages = Stages(card, wiring, arguments, source)
    stages.open()
    while True:
        for _ in range(_steps_ahead(arguments.plan[0], progress)):
            stages.step()
        yield


def _steps_ahead(plan: np.void, progress: np.ndarray) -> int:
    """How many steps to queue unseen: those that the slowest sample seems to need, but at least one."""
    going = progress[progress["leg_done"] == 0]
    most = MOST_QUEUED["adaptive" if plan["adaptive"] else "fixed"]
    step = np.maximum(going["next_step"], TINY_STEP) if plan["adaptive"] else plan["dt"]
    needed = ((plan["until"] - going["t"]) / step).max()
    return int(np.clip(np.ceil(needed - COUNT_SLACK), 1, most))
