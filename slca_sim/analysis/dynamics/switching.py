"""When groups switch on and off."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.crossings import crossings
from slca_sim.analysis.dynamics.replay import EXACT_RTOL, Replay, as_run, is_hard, one_sample, own_layer
from slca_sim.errors import ArgumentError
from slca_sim.model.operators import Operator

ON, OFF, CROSSED = 1, 2, 0  # a group went clearly above its threshold, clearly below, or just across


@dataclass(frozen=True, eq=False)
class Switches:
    """One entry a switch, in order of time."""

    t: np.ndarray
    group: np.ndarray
    position: np.ndarray  # (switches, 2) rows and columns in a `ConvLayer`; (switches, 0) in a dense one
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


def switches(run: Any, *, sample: int = 0, exact: bool | None = None) -> Switches:
    """Every switch of one sample, located between steps whatever was saved.

    The sample is integrated again, and each step's polynomial is searched for all crossings of the threshold.
    With `exact`, the default unless there is noise, that is the ODE itself at `rtol=1e-10` in float64. Otherwise it is
    the run's own method, errors and noise included. An excursion within the error of that integration is no switch.
    """
    run = as_run(run)
    layer = own_layer(run)
    replay = Replay(run, one_sample(run, sample))
    noisy = bool(replay.experiment.conditions.noise)
    if exact and noisy:
        raise ArgumentError("exact is not possible with noise, whose path exists only on the run's own steps")
    exact = not noisy if exact is None else bool(exact)
    replay = replay.exact() if exact else replay
    knots, complete = replay.knots()
    if not complete:
        cause = "the state chatters on the hard threshold" if is_hard(replay.experiment.ideal) else "it is too stiff"
        checks.warn(
            f"run: sample {sample} could be followed only to t={knots[-1]:.6g}, because {cause}; later switches are "
            "missing. Use exact=False to follow the run's own steps."
        )
    network = replay.experiment.network_at(replay.t_start)
    population = network.populations[layer]
    start = replay.u0[:, network.slices[layer]]
    active = population.sigma(start.astype(network.dtype)).ravel() > 0
    initially = int(active.sum())
    resolution = 30 * EXACT_RTOL if exact else 8 * float(np.finfo(network.dtype).eps)
    found = np.reshape(sorted(_confirmed(_events(replay, layer, knots, resolution), active)), (-1, 3))
    times = found[:, 0]
    on = found[:, 2] > 0
    group, position = locate(population.operator, found[:, 1].astype(np.int64))
    counts = initially + np.cumsum(np.where(on, 1, -1))
    span = (float(knots[0]), float(knots[-1]))
    last = float(times[-1]) if len(times) else span[0]
    return Switches(times, group, position, on, counts, initially, last, span, complete, exact, int(sample))


def locate(operator: Operator, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The group and the position of groups that are numbered through all positions."""
    index = np.stack(np.unravel_index(flat, operator.state_shape[:-1]), axis=1)
    return index[:, -1], index[:, :-1]


def _events(replay: Replay, layer: int, knots: np.ndarray, resolution: float) -> Iterator[tuple[float, int, int]]:
    """(time, group, kind), in order of time for each group."""
    size = 0.0
    for steps in replay.steps(knots):
        population = steps.network.populations[layer]
        own = steps.control[:, :, steps.network.slices[layer]]
        control = own.reshape(*own.shape[:2], -1, population.operator.members)
        limits = population.group_lam.astype(np.float64)
        threshold = population.threshold
        size = max(size, float(threshold.strength(control[:, [0, -1]]).max()))
        high = limits + resolution * size
        low = np.maximum(limits - resolution * size, 0)
        # A lesion or a new `lam` moves the threshold past a group at once.
        now = float(steps.knots[0])
        first = threshold.strength(control[0, 0])
        yield from ((now, group, ON) for group in np.flatnonzero(first > high).tolist())
        yield from ((now, group, OFF) for group in np.flatnonzero(first <= low).tolist())
        events = []
        for kind, levels in ((CROSSED, limits), (ON, high), (OFF, low)):
            times, groups, rising = crossings(steps.knots, control, levels, threshold)
            keep = slice(None) if kind == CROSSED else rising == (kind == ON)
            events += [(time, group, kind) for time, group in zip(times[keep], groups[keep].tolist(), strict=True)]
        yield from sorted(events)


def _confirmed(events: Iterator[tuple[float, int, int]], active: np.ndarray) -> Iterator[tuple[float, int, bool]]:
    """A Schmitt trigger: a crossing counts once the group has gone clearly beyond the threshold."""
    crossed: dict[int, float] = {}
    for time, group, kind in events:
        if kind == CROSSED:
            crossed[group] = time
            continue
        when = crossed.pop(group, time)
        if active[group] != (kind == ON):
            active[group] = kind == ON
            yield when, group, kind == ON
