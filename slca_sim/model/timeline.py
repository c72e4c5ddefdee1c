"""The network that acts at each time, as lesions, currents and changes of `lam` come and go."""

from dataclasses import dataclass, replace

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.conditions import Conditions, ScheduledLam
from slca_sim.model.features import Equation, Features
from slca_sim.model.interventions import Current, Lesion
from slca_sim.model.network import Network
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import Lam

BEGINS = 1
ENDS = -1


@dataclass(frozen=True, eq=False)
class Sum:
    """Of the currents that flow, in float64."""

    count: int = 0
    values: np.ndarray | None = None

    def plus(self, sign: int, values: np.ndarray) -> "Sum":
        if self.count + sign == 0:
            return Sum()  # exactly, whatever rounding has left
        return Sum(self.count + sign, values if self.values is None else self.values + sign * values)


@dataclass(frozen=True, eq=False)
class Effects:
    """What the events so far have done to one layer."""

    lam: Lam
    lesions: np.ndarray  # how many hold, for each group of the basis
    current: Sum = Sum()  # shaped like the layer's state
    sample_current: Sum = Sum()  # the same, with the samples in front


@dataclass(frozen=True, eq=False)
class Event:
    """One layer's change at one time. It has one of the last four."""

    time: float
    layer: int
    sign: int = BEGINS
    lam: Lam | None = None
    lesioned: np.ndarray | None = None  # indices
    current: np.ndarray | None = None
    sample_current: np.ndarray | None = None

    @property
    def features(self) -> Features:
        by_group = isinstance(self.lam, np.ndarray)
        present = {
            Equation.LAM_BY_GROUP: by_group,
            Equation.FREE_GROUPS: by_group and not np.all(self.lam),
            Equation.LESION: self.lesioned is not None,
            Equation.CURRENT: self.current is not None,
        }
        return frozenset(feature for feature, needed in present.items() if needed)

    def applied_to(self, effects: Effects) -> Effects:
        if self.lesioned is not None:
            lesions = effects.lesions.copy()
            lesions[self.lesioned] += self.sign
            return replace(effects, lesions=lesions)
        if self.current is not None:
            return replace(effects, current=effects.current.plus(self.sign, self.current))
        if self.sample_current is not None:
            return replace(effects, sample_current=effects.sample_current.plus(self.sign, self.sample_current))
        return effects if self.lam is None else replace(effects, lam=self.lam)


@dataclass(frozen=True, eq=False)
class Moment:
    events: int  # that have come
    effects: tuple[Effects, ...]
    network: Network

    def sample_currents(self, samples: int) -> list[np.ndarray]:
        """(samples, neurons) for each layer that has them."""
        currents = []
        for population, effects in zip(self.network.populations, self.effects, strict=True):
            if population.has_sample_current:
                values = effects.sample_current.values
                flat = np.zeros((samples, population.operator.neurons)) if values is None else values
                currents.append(_on_real_neurons(population, flat.reshape(samples, -1)))
        return currents


class Timeline:
    """Going forward in time applies only the events in between, so a whole run costs one pass over them."""

    def __init__(self, network: Network, conditions: Conditions, samples: int) -> None:
        self._conditions = conditions
        self._events = sorted(_events(network, conditions, samples), key=lambda event: event.time)
        self.times = np.array([event.time for event in self._events])
        self.features: Features = frozenset().union(*(event.features for event in self._events))
        driven = {event.layer for event in self._events if event.sample_current is not None}
        populations = enumerate(network.populations)
        # The network before any condition acts, but ready for the rows that it will be given.
        self.ideal = Network(tuple(replace(one, has_sample_current=layer in driven) for layer, one in populations))
        self._built: Network | None = None
        self._latest: Moment | None = None

    def after(self, events: int) -> Moment:
        """The same object until the network changes, so that back ends can keep what they derive from it."""
        latest = self._latest  # read once, since another thread may replace it
        if latest is not None and latest.events == events:
            return latest
        if self._built is None:
            self._built = self._conditions.as_built(self.ideal)
        if latest is not None and latest.events < events:
            done = latest.events
            effects = list(latest.effects)
        else:
            done = 0
            effects = [Effects(one.lam, np.zeros(one.operator.kernels, int)) for one in self._built.populations]
        for event in self._events[done:events]:
            effects[event.layer] = event.applied_to(effects[event.layer])
        populations = (self._acting(layer, one, effects[layer]) for layer, one in enumerate(self._built.populations))
        self._latest = latest = Moment(events, tuple(effects), Network(tuple(populations)))
        return latest

    def _acting(self, layer: int, population: Population, effects: Effects) -> Population:
        group_lam = effects.lam * self._conditions.lam_factors(layer, population.operator.groups)
        group_lam.reshape(-1, population.operator.kernels)[:, effects.lesions > 0] = np.inf
        values = effects.current.values
        current = None if values is None else _on_real_neurons(population, values.reshape(-1))
        return replace(population, lam=effects.lam, group_lam=group_lam.astype(population.rates.dtype), current=current)


def is_by_sample(current: Current, network: Network) -> bool:
    """Whether the current has one pattern a sample."""
    return current.values.ndim > len(_target(network, current).operator.state_shape)


def _on_real_neurons(population: Population, current: np.ndarray) -> np.ndarray:
    return (current if population.real is None else current * population.real).astype(population.rates.dtype)


def _events(network: Network, conditions: Conditions, samples: int) -> list[Event]:
    """Checked against the network now, so that none fails when its time comes."""
    events = []
    for time, lams in conditions.lam_schedule:
        events += [Event(time, layer, lam=lam) for layer, lam in enumerate(_lam_of_each_layer(network, lams))]
    for lesion in conditions.lesions:
        groups = checks.indices("groups of a Lesion", lesion.groups, _target(network, lesion).operator.kernels)
        events += _span(lesion, Event(lesion.start, lesion.layer, lesioned=groups))
    for current in conditions.currents:
        onset = Event(current.start, current.layer)
        values = _spread(current, network, samples)
        by_sample = is_by_sample(current, network)
        events += _span(current, replace(onset, sample_current=values) if by_sample else replace(onset, current=values))
    return events


def _span(intervention: Lesion | Current, onset: Event) -> list[Event]:
    return [onset] if intervention.stop is None else [onset, replace(onset, time=intervention.stop, sign=ENDS)]


def _lam_of_each_layer(network: Network, lams: tuple[ScheduledLam, ...]) -> list[Lam]:
    layers = len(network.populations)
    if layers == 1 and len(lams) > 1 and all(isinstance(lam, float) for lam in lams):
        entries = [np.array(lams)]  # a lone layer's list is one value a group
    else:
        entries = [np.array(lam) for lam in lams]
    operators = [population.operator for population in network.populations]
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
    try:
        return np.broadcast_to(current.values, (samples, *shape) if is_by_sample(current, network) else shape)
    except ValueError:
        raise ArgumentError(
            f"values of a Current have shape {current.values.shape}, which does not broadcast to the "
            f"layer's state, {shape}, nor to one for each sample, {(samples, *shape)}"
        ) from None
