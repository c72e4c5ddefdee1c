"""A link's feedback on the card, and its transpose. cuda/feedback.cu has the formulas and the names."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy.card import DeviceArray
from slca_sim.backends.cupy.links import Linked, LinkOnCard, Returned
from slca_sim.backends.cupy.spread import Spread

OVERLAPS = 4  # as in feedback.cu


class FeedbackPull(NamedTuple):
    """What the transpose of the feedback adds to the rest of a stage's."""

    leaks: DeviceArray  # minus its gradient with respect to the `u` below
    by_residual: DeviceArray  # its gradient with respect to the residual above, with any margin
    bends: DeviceArray | None  # and that with respect to the pooled amplitudes, while the residual is held


def feed_back(link: LinkOnCard, linked: Linked, residual: DeviceArray, u: DeviceArray, inflow: DeviceArray) -> None:
    """Add `Feedback.term` to the lower layer's `inflow`. `u` is the whole network's."""
    shifts = link.transposed(linked, residual, link.link.feedback).by_sigma
    _launch(link, "feed_back", u, shifts, inflow)


def pull_feedback(
    link: LinkOnCard,
    linked: Linked,
    residual: DeviceArray,
    u: DeviceArray,
    by_target: DeviceArray,
    lam_shares: DeviceArray | None,
) -> FeedbackPull:
    """The transpose of `feed_back`, from `by_target` of the lower layer. It adds to that layer's `lam_shares`."""
    cupy = link.card.cupy
    weight = link.link.feedback
    returned = link.transposed(linked, residual, weight)
    errors = cupy.empty(returned.by_sigma.shape, link.dtype)
    leaks = link.below.new_codes(len(u))
    _launch(link, "pull_feedback", u, returned.by_sigma, link.dtype.type(weight), by_target, errors, leaks, lam_shares)

    # The shifts are a gradient with respect to `σ`, so their derivative is its own transpose.
    d_raised = link.pooled(errors)
    if linked.steepness is not None:
        d_raised *= linked.steepness
    d_output, bends = _changes(link, linked, returned, d_raised)
    return FeedbackPull(leaks, link.above.operator.extend(d_output), bends)


def _launch(link: LinkOnCard, name: str, u: DeviceArray, *arguments: object) -> None:
    below = link.below
    silent_up_to = link.dtype.type(below.population.threshold.silent_up_to)
    spread = below.by_group(len(u))
    spread.launch(name, link.dtype, below.groups, below.thresholding.group_lam, silent_up_to, u, *arguments)


def _changes(
    link: LinkOnCard, linked: Linked, returned: Returned, d_raised: DeviceArray
) -> tuple[DeviceArray, DeviceArray | None]:
    """Those of the link's output, and those of its transpose before the pooling."""
    d_output = link.projected(d_raised)
    d_by_raised = None
    d_shrinks = None
    if link.link.normalize:
        d_output, d_by_values, d_shrinks = _normalised_changes(link, linked, returned, d_raised, d_output)
        d_by_raised = link.projected_back(d_by_values)
    elif linked.steepness is None:
        return d_output, None  # the link is linear

    samples, length = d_raised.shape
    power, _soften, floor = link.power
    bends = link.card.cupy.empty(d_raised.shape, link.dtype)
    forward = (np.int32(length), power, floor, linked.raised, d_raised, linked.steepness)
    backward = (returned.by_raised, d_by_raised, returned.shrinks, d_shrinks)
    Spread.over(link.card, samples, length).launch("bend_power", link.dtype, *forward, *backward, bends)
    return d_output, bends


def _normalised_changes(
    link: LinkOnCard, linked: Linked, returned: Returned, d_raised: DeviceArray, d_values: DeviceArray
) -> tuple[DeviceArray, DeviceArray, DeviceArray | None]:
    cupy = link.card.cupy
    dtype = link.dtype
    samples = len(d_values)
    lengths = (d_raised.shape[1], d_values.shape[1])
    spread = Spread.over(link.card, samples, max(lengths))
    overlaps = spread.parts(dtype, OVERLAPS)
    factors = (linked.raised, d_raised, linked.seen.values, d_values, returned.by_output)
    spread.launch("overlap_changes", dtype, *map(np.int32, lengths), *factors, overlaps)

    d_output = cupy.empty(d_values.shape, dtype)
    d_by_values = cupy.empty(d_values.shape, dtype)
    d_shrinks = cupy.empty(samples, dtype) if linked.seen.projected else None
    given = (*linked.seen.arguments(), overlaps, d_values, returned.by_output)
    spread.launch("normalise_changes", dtype, *given, d_output, d_by_values, d_shrinks)
    return d_output, d_by_values, d_shrinks
