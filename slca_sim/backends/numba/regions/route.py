"""One segment, or all those of a course, in the one form that the kernel follows."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.numba.equation.inputs import Inputs, Ramp
from slca_sim.backends.numba.equation.series import varying
from slca_sim.backends.numba.linalg.matrix import ABSENT, Matrix
from slca_sim.backends.numba.regions.sheet import Sheet, with_slack
from slca_sim.backends.numba.runtime.structs import aligned
from slca_sim.model.course import Course
from slca_sim.model.experiment import Segment


class Route(NamedTuple):
    """A field of `sheets` or `inputs` may be a table over the segments.

    The samples' own currents lie end to end, like their states.
    """

    origins: np.ndarray
    ends: np.ndarray
    sheets: list[Sheet]
    inputs: Inputs

    @classmethod
    def through_segment(cls, segment: Segment, sheets: list[Sheet]) -> "Route":
        given = segment.network.given(segment.x)
        inputs = Inputs(x=with_slack(given.x), drive=ABSENT)
        if given.mask is not None:
            inputs = inputs._replace(mask=with_slack(given.mask))
        if given.current is not None:
            inputs = inputs._replace(has_current=True, current=Matrix(with_slack(given.current), rows=None))
        if segment.ramp is not None:
            change = with_slack(segment.network.given(segment.ramp).x)
            inputs = inputs._replace(ramp=Ramp(present=True, origin=segment.origin, x=change))
        return cls(np.array([segment.origin], float), np.array([segment.end], float), sheets, inputs)

    @classmethod
    def through_course(cls, course: Course, sheets: list[Sheet]) -> "Route":
        footage = course.footage
        frames = course.frames
        inputs = Inputs(x=varying(with_slack(footage.x), frames), drive=ABSENT)
        if footage.mask is not None:
            inputs = inputs._replace(mask=varying(with_slack(footage.mask), frames))
        if any(changes.sample_current for changes in course.layers):
            inputs = inputs._replace(has_current=True, current=Matrix(varying(_sample_currents(course)), rows=None))
        if footage.ramp is not None:
            ramp = Ramp(
                present=varying(footage.moves, frames),
                origin=varying(footage.starts, frames),
                x=varying(with_slack(footage.ramp.astype(course.network.dtype)), frames),
            )
            inputs = inputs._replace(ramp=ramp)
        changing = [sheet.changing(changes) for sheet, changes in zip(sheets, course.layers, strict=True)]
        return cls(course.origins, course.ends, changing, inputs)


def _sample_currents(course: Course) -> np.ndarray:
    """(segments, samples, neurons)."""
    network = course.network
    currents = aligned((len(course.origins), course.footage.x.shape[1], network.size), network.dtype)
    for changes, part in zip(course.layers, network.slices, strict=True):
        if table := changes.sample_current:
            currents[:, :, part] = table.values[table.index]
    return currents
