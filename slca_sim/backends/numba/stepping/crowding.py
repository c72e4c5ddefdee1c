"""When a sample moves between the working set and the dense path. Only counted work decides, so a run repeats."""

from slca_sim.backends.numba.equation.layer import LayerData
from slca_sim.backends.numba.linalg.vectors import count_nonzero
from slca_sim.backends.numba.runtime.jit import inlined, section
from slca_sim.backends.numba.runtime.structs import Reals
from slca_sim.backends.numba.stepping.job import CROWDED, STAY_UNTIL, Job, notes_of
from slca_sim.backends.numba.stepping.rule import Rule

MOST_SET_NEURONS = 2048
COMPACT_PENALTY = 4.5  # a multiply-add on compact rows, against one in a dense product
TRIANGLE_GAIN = 1.7  # so much larger may a set's `W` be, if half of it will do
LEAST_ACTIVE_SHARE = 0.35  # of a set; so many are expected to become active, if they aren't yet
SET_PER_ACTIVE = 1.3  # neurons of a typical set
LEAVING_MARGIN = 1.5  # a sample leaves only if its set is this much more work, since it may be alone in its tile
RETURN_MARGIN = 1.15  # a sample comes back only if this much more activity would not send it away again
LEAST_DENSE_STEPS = 8  # that a crowded sample spends on the dense path
STEPS_BETWEEN_COUNTS = 4  # of its active neurons


def has_triangle(layer: LayerData, is_symmetric: bool) -> bool:
    """Whether a set can take half of its `W`. Under a mask, the rows of its silent groups would have to be made."""
    return layer.has_weights and not layer.masked and is_symmetric


@inlined
def _is_crowded(dense_cost: float, active: float, size: float) -> bool:
    """Whether a dense product is less work than `active` rows of a set of `size` neurons."""
    return size > MOST_SET_NEURONS or COMPACT_PENALTY * active * size > dense_cost


@inlined
def _must_leave(job: Job, active: float, size: float) -> bool:
    return _is_crowded(LEAVING_MARGIN * job.dense_cost, max(active, LEAST_ACTIVE_SHARE * size), size)


@section
def is_only_forecast_crowded(job: Job, active: float, size: int) -> bool:
    """Whether a set is too large only by the neurons that are expected to join the `active` ones."""
    return _must_leave(job, active, float(size)) and not _must_leave(job, active, active)


@section
def leaves_working_set(rule: Rule, job: Job, sample: int, active: float, size: int) -> bool:
    """Hand the sample to the dense path, if a set of `size` neurons is too large, of which `active` are so now."""
    if not _must_leave(job, active, float(size)):
        return False
    notes = notes_of(job.state, sample)
    notes[CROWDED] = 1
    steps = job.state.steps[sample]
    # Strong noise makes a large set of a sparse code, again and again. So then each stay is longer than the last.
    notes[STAY_UNTIL] = steps + LEAST_DENSE_STEPS + (steps if rule.noise else 0)
    return True


@section
def returns_to_working_set(job: Job, sample: int, a: Reals, padded: int) -> bool:
    """Hand the sample back, if its code has become sparse enough."""
    notes = notes_of(job.state, sample)
    steps = job.state.steps[sample]
    if not job.has_working_set or steps < notes[STAY_UNTIL] or steps % STEPS_BETWEEN_COUNTS:
        return False
    active = count_nonzero(a, padded)
    if _is_crowded(job.dense_cost, RETURN_MARGIN * active, SET_PER_ACTIVE * active):
        return False
    notes[CROWDED] = 0
    return True
