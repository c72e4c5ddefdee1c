"""The network that acts at each time, as lesions, currents and changes of `lam` come and go."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.conditions import Conditions, ScheduledLam
from slca_sim.model.course import LayerCourse, Table, Thresholds
from slca_sim.model.features import Equation, Features
from slca_sim.model.interventions import Current, Lesion
from slca_sim.model.network import Network
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import Lam

BEGINS = 1
ENDS = -1
KEPT_BOOKMARKS = 6  # stepping and scoring each go through the events at a pace of their own

# A run may have many thousands of the next three, and a named tuple is several times quicker to make than a dataclass.


class Sum(NamedTuple):
    """Of the currents that flow, in float64."""

    terms: int = 0
    values: np.ndarray | None = None

    def plus(self, sign: int, values: np.ndarray) -> "Sum":
        if self.terms + sign == 0:
            return Sum()  # exactly, whatever rounding has left
        if self.values is None:
            return Sum(1, values)
        return Sum(self.terms + sign, self.values + values if sign == BEGINS else self.values - values)


class Effects(NamedTuple):
    """What the events so far have done to one layer."""

    lam: Lam
    lesions: np.ndarray  # how many hold, for each group of the basis
    current: Sum = Sum()  # shaped like the layer's state
    sample_current: Sum = Sum()  # the same, with the samples in front


class Event(NamedTuple):
    """One layer's change at one time. It has one of the last four."""

    time: float
    layer: int
    sign: int = BEGINS
    lam: Lam | None = None
    lesioned: np.ndarray | None = None  # indices
    current: np.ndarray | None = None
    sample_current: np.ndarray | None = None

    def applied_to(self, effects: Effects) -> Effects:
        if self.lesioned is not None:
            lesions = effects.lesions.copy()
            lesions[self.lesioned] += self.sign
            return effects._replace(lesions=lesions)
        if self.current is not None:
            return effects._replace(current=effects.current.plus(self.sign, self.current))
        if self.sample_current is not None:
            return effects._replace(sample_current=effects.sample_current.plus(self.sign, self.sample_current))
        return effects if self.lam is None else effects._replace(lam=self.lam)


class _Bookmark(NamedTuple):
    events: int  # that have come
    effects: tuple[Effects, ...]


@dataclass(frozen=True, eq=False)
class Moment:
    events: int  # that have come
    effects: tuple[Effects, ...]
    network: Network

    def sample_currents(self, samples: int, chosen: slice | np.ndarray) -> list[np.ndarray]:
        """The chosen rows of (samples, neurons), for each layer that has them."""
        currents = []
        for population, effects in zip(self.network.populations, self.effects, strict=True):
            if population.has_sample_current:
                values = effects.sample_current.values
                rows = np.broadcast_to(0.0 if values is None else values, (samples, *population.operator.state_shape))
                currents.append(_on_real_neurons(population, rows[chosen].reshape(-1, population.operator.neurons)))
        return currents


class Timeline:
    """Going forward in time applies only the events in between, so a whole run costs one pass over them.

    A time is given as the count of events that have come by then.
    """

    def __init__(self, network: Network, conditions: Conditions, samples: int) -> None:
        self._conditions = conditions
        self._samples = samples
        self._events = sorted(_events(network, conditions, samples), key=lambda event: event.time)
        self.times = np.array([event.time for event in self._events])
        self.features = _features(self._events)
        driven = {event.layer for event in self._events if event.sample_current is not None}
        populations = enumerate(network.populations)
        # The network before any condition acts, but ready for the rows that it will be given.
        self.ideal = Network(tuple(replace(one, has_sample_current=layer in driven) for layer, one in populations))
        untouched = (Effects(one.lam, np.zeros(one.operator.kernels, int)) for one in network.populations)
        self._beginning = _Bookmark(0, tuple(untouched))
        self._bookmarks: tuple[_Bookmark, ...] = ()
        self._latest: Moment | None = None

    def after(self, events: int) -> Moment:
        """The same object until the network changes, so that back ends can keep what they derive from it."""
        latest = self._latest  # read once, since another thread may replace it
        if latest is not None and latest.events == events:
            return latest
        [effects] = self._effects_after([events])
        populations = (self._acting(layer, one, effects[layer]) for layer, one in enumerate(self._built.populations))
        self._latest = latest = Moment(events, effects, Network(tuple(populations)))
        return latest

    def courses(self, counts: np.ndarray) -> tuple[LayerCourse, ...]:
        """Each layer at these times."""
        distinct, index = np.unique(counts, return_inverse=True)
        by_layer = zip(*self._effects_after(distinct.tolist()), strict=True)
        return tuple(self._course(layer, effects, index) for layer, effects in enumerate(by_layer))

    def thresholds(self, layer: int, counts: np.ndarray) -> Thresholds:
        """One layer's at these times."""
        distinct, index = np.unique(counts, return_inverse=True)
        return self._thresholds(layer, [effects[layer] for effects in self._effects_after(distinct.tolist())], index)

    @cached_property
    def _built(self) -> Network:
        return self._conditions.as_built(self.ideal)

    def _effects_after(self, counts: list[int]) -> list[tuple[Effects, ...]]:
        """Every layer's, at each of these increasing times."""
        bookmarks = self._bookmarks  # read once, since another thread may replace them
        earlier = (bookmark for bookmark in bookmarks if bookmark.events <= counts[0])
        start = max(earlier, key=lambda bookmark: bookmark.events, default=self._beginning)
        effects = list(start.effects)
        result = []
        for done, count in pairwise([start.events, *counts]):
            for event in self._events[done:count]:
                effects[event.layer] = event.applied_to(effects[event.layer])
            result.append(tuple(effects))
        new = {counts[0]: result[0], counts[-1]: result[-1]}
        old = [bookmark for bookmark in bookmarks if bookmark.events not in new]
        self._bookmarks = (*old, *map(_Bookmark._make, new.items()))[-KEPT_BOOKMARKS:]
        return result

    def _acting(self, layer: int, population: Population, effects: Effects) -> Population:
        [group_lam] = self._group_lam(layer, np.reshape(effects.lam, (1, -1)), effects.lesions[None])
        values = effects.current.values
        current = None if values is None else _on_real_neurons(population, values.reshape(-1))
        return replace(population, lam=effects.lam, group_lam=group_lam, current=current)

    def _group_lam(self, layer: int, lam: np.ndarray, lesions: np.ndarray) -> np.ndarray:
        """(rows, groups), from as many rows of `lam`, and as many of the lesions or one."""
        operator = self.ideal.populations[layer].operator
        group_lam = np.empty((len(lam), operator.groups), self.ideal.dtype)
        group_lam[:] = lam * self._conditions.lam_factors(layer, operator.groups)
        if lesions.any():
            np.copyto(group_lam.reshape(len(lam), -1, operator.kernels), np.inf, where=lesions[:, None] > 0)
        return group_lam

    def _course(self, layer: int, effects: Sequence[Effects], index: np.ndarray) -> LayerCourse:
        population = self.ideal.populations[layer]
        sample_current = None
        if population.has_sample_current:
            sample_current = _currents(population, [one.sample_current for one in effects], index, (self._samples,))
        return LayerCourse(
            thresholds=self._thresholds(layer, effects, index),
            current=_currents(population, [one.current for one in effects], index, ()),
            sample_current=sample_current,
        )

    def _thresholds(self, layer: int, effects: Sequence[Effects], index: np.ndarray) -> Thresholds:
        has_new_lesions = _is_new([one.lesions for one in effects])
        is_new = has_new_lesions | _is_new([one.lam for one in effects])
        distinct = [effects[place] for place in np.flatnonzero(is_new).tolist()]
        lams = [one.lam for one in distinct]
        if all(isinstance(lam, float) for lam in lams):
            lam = np.array(lams)[:, None]
        else:
            lam = _stacked(lams, (self.ideal.populations[layer].operator.groups,), np.dtype(np.float64))
        lesions = np.array([one.lesions for one in distinct]) if has_new_lesions[1:].any() else effects[0].lesions[None]
        return Thresholds(lam, self._group_lam(layer, lam, lesions), index=np.cumsum(is_new)[index] - 1)


def _is_new(items: Sequence[object]) -> np.ndarray:
    """Whether each is another object than the one before."""
    return np.array([True, *(item is not before for before, item in pairwise(items))])


def _stacked(items: Sequence[np.ndarray | float | None], shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Each broadcast to `shape`. None stands for zeros."""
    result = np.empty((len(items), *shape), dtype)
    for place, item in enumerate(items):
        result[place] = 0 if item is None else item
    return result


def _currents(population: Population, sums: Sequence[Sum], index: np.ndarray, leading: Shape) -> Table:
    """Of (*leading, neurons)."""
    is_new = _is_new(sums)
    distinct = [sums[place].values for place in np.flatnonzero(is_new).tolist()]
    values = _stacked(distinct, (*leading, *population.operator.state_shape), population.rates.dtype)
    flat = _on_real_neurons(population, values.reshape(len(values), *leading, -1))
    return Table(flat, np.cumsum(is_new)[index] - 1)


def is_by_sample(current: Current, network: Network) -> bool:
    """Whether the current has one pattern a sample."""
    return current.values.ndim > len(_target(network, current).operator.state_shape)


def _on_real_neurons(population: Population, current: np.ndarray) -> np.ndarray:
    return (current if population.real is None else current * population.real).astype(
        population.rates.dtype, copy=False
    )


def _features(events: list[Event]) -> Features:
    lams_by_group = [event.lam for event in events if isinstance(event.lam, np.ndarray)]
    present = {
        Equation.LAM_BY_GROUP: bool(lams_by_group),
        Equation.FREE_GROUPS: not all(lam.all() for lam in lams_by_group),
        Equation.LESION: any(event.lesioned is not None for event in events),
        Equation.CURRENT: any(event.current is not None for event in events),
    }
    return frozenset(feature for feature, needed in present.items() if needed)


def _events(network: Network, conditions: Conditions, samples: int) -> list[Event]:
    """Checked against the network now, so that none fails when its time comes."""
    events = []
    operators = [population.operator for population in network.populations]
    for time, lams in conditions.lam_schedule:
        events += [Event(time, layer, lam=lam) for layer, lam in enumerate(_lam_of_each_layer(operators, lams))]
    for event in events:
        if event.layer in network.fed_back and not np.all(event.lam):
            raise ArgumentError(f"lam_schedule has a lam of 0, but feedback needs a silent zone in layer {event.layer}")
    for lesion in conditions.lesions:
        groups = checks.indices("groups of a Lesion", lesion.groups, _target(network, lesion).operator.kernels)
        events += _span(lesion, Event(lesion.start, lesion.layer, lesioned=groups))
    for current in conditions.currents:
        values = _spread(current, network, samples)
        if is_by_sample(current, network):
            events += _span(current, Event(current.start, current.layer, sample_current=values))
        else:
            events += _span(current, Event(current.start, current.layer, current=values))
    return events


def _span(intervention: Lesion | Current, onset: Event) -> list[Event]:
    return [onset] if intervention.stop is None else [onset, onset._replace(time=intervention.stop, sign=ENDS)]


def _lam_of_each_layer(operators: list[Operator], lams: tuple[ScheduledLam, ...]) -> Sequence[Lam]:
    layers = len(operators)
    numbers = [lam for lam in lams if isinstance(lam, float)]
    if len(numbers) == len(lams) == layers:
        return numbers
    is_by_group = layers == 1 and len(numbers) == len(lams) > 1  # a lone layer's list is one value a group
    entries = [np.array(lams)] if is_by_group else [np.array(lam) for lam in lams]
    fit = [entry.shape in ((), (operator.kernels,)) for entry, operator in zip(entries, operators, strict=False)]
    if len(entries) != layers or not all(fit):
        raise ArgumentError(
            f"lam_schedule needs one lam for each of the model's {layers} layers at each time. "
            f"Each is a number, or one a group: {' and '.join(str(operator.kernels) for operator in operators)}."
        )
    return [
        np.tile(entry, operator.rows * operator.cols) if entry.ndim else float(entry)
        for entry, operator in zip(entries, operators, strict=True)
    ]


def _target(network: Network, event: Lesion | Current) -> Population:
    last = len(network.populations) - 1
    if event.layer > last:
        raise ArgumentError(f"layer of a {type(event).__name__} is {event.layer}, but the last is {last}")
    return network.populations[event.layer]


def _spread(current: Current, network: Network, samples: int) -> np.ndarray:
    shape = _target(network, current).operator.state_shape
    if current.values.shape == shape:
        return current.values
    try:
        return np.broadcast_to(current.values, (samples, *shape) if is_by_sample(current, network) else shape)
    except ValueError:
        raise ArgumentError(
            f"values of a Current have shape {current.values.shape}, which does not broadcast to the "
            f"layer's state, {shape}, nor to one for each sample, {(samples, *shape)}"
        ) from None
