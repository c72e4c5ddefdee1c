"""What changes in a course, laid out for the kernels, and which of its segments are too brief for the working set."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from slca_sim.backends.numba.equation.drives import Drives
from slca_sim.backends.numba.equation.inputs import Inputs, Ramp
from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.equation.preparation import PreparedLayer
from slca_sim.backends.numba.equation.series import Field, Series, by_neuron, varying
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.runtime.structs import Packed
from slca_sim.integrators.control import Control, expected_evaluations
from slca_sim.model.course import Course, LayerCourse

# Evaluations in a segment. To open and prove a block takes about as much work as these do on the active rows of `W`.
MOST_BRIEF_EVALUATIONS = 6
MOST_BRIEF_MASKED_EVALUATIONS = 24  # under a mask, the working set also spells its rows out anew


def brief_segments(course: Course, control: Control) -> np.ndarray:
    """Where it is less work to step every neuron. That follows from the times of the changes alone."""
    evaluations = expected_evaluations(control, course.lengths, float(course.network.rates.max()))
    most = MOST_BRIEF_MASKED_EVALUATIONS if course.network.populations[0].masked else MOST_BRIEF_EVALUATIONS
    return evaluations <= most


class _LayerTables(NamedTuple):
    group_lam: Field
    typical_lam: Field
    current: Field

    @classmethod
    def of(cls, layer: LayerData, changes: LayerCourse) -> "_LayerTables":
        thresholds = changes.thresholds
        dtype = thresholds.group_lam.dtype
        return cls(
            group_lam=varying(by_neuron(layer, thresholds.group_lam, dtype, padding=np.inf), thresholds.index),
            typical_lam=varying(_typical(thresholds.lam), thresholds.index),
            current=varying(by_neuron(layer, changes.current.values, dtype, padding=0), changes.current.index),
        )


def _typical(lam: np.ndarray) -> np.ndarray:
    """Each row's median, of the values above 0 if it has any."""
    columns = lam.shape[1]
    zeros = np.minimum((lam == 0).sum(axis=1), columns - 1)
    return np.sort(lam, axis=1)[np.arange(len(lam)), (zeros + columns) // 2]


class CourseTables:
    """The tables are fields of a `Series`, with one time for each segment."""

    def __init__(
        self, course: Course, is_brief: np.ndarray, lowest: PreparedLayer, layers: Sequence[LayerData]
    ) -> None:
        """The `layers` are those of a brief segment."""
        self.course = course
        self.is_brief = is_brief
        self._layers = [_LayerTables.of(*pair) for pair in zip(layers, course.layers, strict=True)]
        footage = course.footage
        ramp = None if footage.ramp is None else footage.ramp.astype(lowest.dtype)
        # A frame's drives are followed by their rates of change, if any frame moves.
        sources = footage.x[:, None] if ramp is None else np.stack([footage.x, ramp], axis=1)
        self.drives_per_frame = sources.shape[1] * sources.shape[2]
        self.drives = Drives.given(ABSENT)
        if layers[0].has_weights or not is_brief.all():
            weighted = sources if footage.mask is None else sources * footage.mask[:, None]
            self.drives = Drives.of(lowest, weighted.reshape(-1, footage.x.shape[2]))
        self.inputs = Inputs(
            x=varying(footage.x, course.frames),
            drive=self._drive(first_row=0),
            mask=None if footage.mask is None else varying(footage.mask, course.frames),
            ramp=Ramp() if ramp is None else self._ramp(ramp),
        )
        if any(changes.sample_current for changes in course.layers):
            self.inputs = self.inputs._replace(has_current=True, current=self._sample_currents(layers))

    def layers(self, packed: Packed, segments: slice) -> Series:
        """The lowest layers, as one of the paths reads them, under the events."""
        layers = cast(Sequence[LayerData], packed.bundles)
        changing = [
            layer._replace(
                group_lam=tables.group_lam,
                current=tables.current,
                threshold=layer.threshold._replace(typical_lam=tables.typical_lam),
            )
            for layer, tables in zip(layers, self._layers, strict=False)
        ]
        return Series.of(packed.dtype, changing, segments)

    def _drive(self, first_row: int) -> Matrix:
        """A row for each sample, from this one of a frame's on."""
        out = self.drives.out
        if out is ABSENT:
            return ABSENT
        samples = self.course.footage.x.shape[1]
        rows = out.rows.reshape(-1, self.drives_per_frame)[:, first_row : first_row + samples]
        return Matrix(out.values, varying(rows, self.course.frames))

    def _ramp(self, ramp: np.ndarray) -> Ramp:
        footage = self.course.footage
        frames = self.course.frames
        return Ramp(
            present=varying(footage.moves, frames),
            origin=varying(footage.starts, frames),
            x=varying(ramp, frames),
            drive=self._drive(first_row=ramp.shape[1]),
        )

    def _sample_currents(self, layers: Sequence[LayerData]) -> Matrix:
        """Over the padded state of the network."""
        shape = (len(self.course.origins), self.course.footage.x.shape[1])
        currents = Matrix.empty(shape[0] * shape[1], sum(layer.padded for layer in layers), self.course.network.dtype)
        currents.values[:] = 0
        by_segment = currents.values.reshape(*shape, -1)
        for layer, changes in zip(layers, self.course.layers, strict=True):
            if table := changes.sample_current:
                by_segment[:, :, layer.start : layer.start + layer.neurons] = table.values[table.index]
        return Matrix(currents.values, varying(currents.rows.reshape(shape)))
