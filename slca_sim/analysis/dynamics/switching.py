"""When groups switch on and off."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import RunOrPath, one_sample, open_run, own_layer, wants_exact
from slca_sim.analysis.dynamics.crossings import crossings, silent_radius
from slca_sim.analysis.dynamics.replay import EXACT_RTOL, Replay
from slca_sim.analysis.dynamics.steps import find_knots, polynomials
from slca_sim.errors import ArgumentError
from slca_sim.model.operators import Operator

# How far a group must pass its threshold to count, relative to the strongest group so far.
EXACT_MARGIN = 30 * EXACT_RTOL
ROUNDING_ERRORS = 8  # on the run's own path


@dataclass(frozen=True, eq=False)
class Switches:
    """One entry a switch, in order of time."""

    t: np.ndarray
    group: np.ndarray
    position: np.ndarray  # (switches, dims) on the grid of a `ConvLayer`; (switches, 0) in a dense one
    on: np.ndarray  # bool: False for a switch off
    active: np.ndarray  # how many groups are active after it
    initially_active: int
    last_switch: float  # the active set is constant from here to `span[1]`
    span: tuple[float, float]  # the times that were searched
    complete: bool  # False if chatter ended the search before the run's end
    exact: bool  # of the ODE itself, rather than of the run's own steps
    sample: int

    def __len__(self) -> int:
        return len(self.t)


class _Passage(IntEnum):
    ACROSS = 0  # the threshold itself, in either direction
    ABOVE = 1  # it by the margin
    BELOW = 2


class _Event(NamedTuple):
    time: float
    group: int  # numbered through all positions
    passage: _Passage


def switches(run: RunOrPath, *, sample: int = 0, exact: bool | None = None) -> Switches:
    """Every switch of one sample, located between steps whatever was saved.

    The sample is integrated again, and each step's polynomial is searched for all crossings of the threshold, which
    is where its silent zone ends.

    With `exact`, the default unless there is noise, that is the ODE itself at `rtol=1e-10` in float64. Otherwise it is
    the run's own method, errors and noise included. An excursion within the error of that integration is no switch.
    """
    run = open_run(run)
    layer = own_layer(run)
    replay = Replay(run, one_sample(run, sample))
    threshold = replay.experiment.ideal.populations[layer].threshold
    if threshold.silent_up_to == 0 and not threshold.nonnegative:
        raise ArgumentError(
            f"run has the {run.model.layers[0].threshold} threshold, which is never silent, so no group switches"
        )
    exact = wants_exact(run, exact, default=True)
    if exact:
        replay = replay.exact()
    knots, complete, _ = find_knots(replay)
    network = replay.experiment.network_at(replay.t_start)
    if not complete:
        cause = "the state chatters on the threshold's jump" if network.can_chatter else "it is too stiff"
        checks.warn(
            f"run: sample {sample} could be followed only to t={knots[-1]:.6g}, because {cause}; later switches are "
            "missing. Use exact=False to follow the run's own steps."
        )

    population = network.populations[layer]
    active_at_first = population.sigma(replay.u0[:, network.slices[layer]].astype(network.dtype)).ravel() > 0
    margin = EXACT_MARGIN if exact else ROUNDING_ERRORS * float(np.finfo(network.dtype).eps)
    found = sorted(_confirmed(_events(replay, layer, knots, margin), active_at_first))
    on = np.array([event.passage == _Passage.ABOVE for event in found], bool)
    group, position = locate(population.operator, np.array([event.group for event in found], np.int64))
    initially_active = int(active_at_first.sum())
    return Switches(
        t=np.array([event.time for event in found], float),
        group=group,
        position=position,
        on=on,
        active=initially_active + np.cumsum(np.where(on, 1, -1)),
        initially_active=initially_active,
        last_switch=float(found[-1].time if found else knots[0]),
        span=(float(knots[0]), float(knots[-1])),
        complete=complete,
        exact=exact,
        sample=int(sample),
    )


def locate(operator: Operator, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The group and the position of groups that are numbered through all positions."""
    index = np.stack(np.unravel_index(flat, operator.state_shape[:-1]), axis=1)
    return index[:, -1], index[:, :-1]


def _events(replay: Replay, layer: int, knots: np.ndarray, margin: float) -> Iterator[_Event]:
    """In order of time for each group."""
    strongest = 0.0
    for steps in polynomials(replay, knots):
        population = steps.network.populations[layer]
        threshold = population.threshold
        own = steps.control[:, :, steps.network.slices[layer]]
        control = own.reshape(*own.shape[:2], -1, population.operator.members)
        strongest = max(strongest, float(threshold.strength(control[:, [0, -1]]).max()))
        radius = silent_radius(threshold, population.group_lam)
        high = radius + margin * strongest
        low = np.maximum(radius - margin * strongest, 0)

        # A lesion or a new `lam` moves the threshold past a group at once.
        first = threshold.strength(control[0, 0])
        yield from _listed(steps.knots[0], np.flatnonzero(first > high), _Passage.ABOVE)
        yield from _listed(steps.knots[0], np.flatnonzero(first <= low), _Passage.BELOW)

        across = crossings(steps.knots, control, radius, threshold)
        upper = crossings(steps.knots, control, high, threshold)
        lower = crossings(steps.knots, control, low, threshold)
        yield from sorted(
            _listed(across.times, across.groups, _Passage.ACROSS)
            + _listed(upper.times[upper.rising], upper.groups[upper.rising], _Passage.ABOVE)
            + _listed(lower.times[~lower.rising], lower.groups[~lower.rising], _Passage.BELOW)
        )


def _listed(times: np.ndarray | float, groups: np.ndarray, passage: _Passage) -> list[_Event]:
    pairs = zip(np.broadcast_to(times, groups.shape).tolist(), groups.tolist(), strict=True)
    return [_Event(time, group, passage) for time, group in pairs]


def _confirmed(events: Iterable[_Event], active_at_first: np.ndarray) -> Iterator[_Event]:
    """A Schmitt trigger: a crossing counts, at its own time, once the group has gone clearly beyond the threshold."""
    active = active_at_first.copy()
    crossed_at: dict[int, float] = {}
    for event in events:
        if event.passage == _Passage.ACROSS:
            crossed_at[event.group] = event.time
            continue
        time = crossed_at.pop(event.group, event.time)
        is_on = event.passage == _Passage.ABOVE
        if active[event.group] != is_on:
            active[event.group] = is_on
            yield event._replace(time=time)
