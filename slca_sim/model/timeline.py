"""The network that acts at each time, as lesions, currents and changes of `lam` come."""

from dataclasses import dataclass, replace

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.conditions import Conditions
from slca_sim.model.interventions import Current, Lesion
from slca_sim.model.network import Network
from slca_sim.model.population import Population


@dataclass(frozen=True, eq=False)
class Effects:
    """What the events so far have done to one layer."""

    lam: float
    lesioned: np.ndarray  # for each group of the basis
    current: np.ndarray | None  # (neurons,) in float64


@dataclass(frozen=True, eq=False)
class Event:
    """One layer's change at one time. It has one of the last three."""

    time: float
    layer: int
    lam: float | None = None
    lesioned: np.ndarray | None = None  # indices
    current: np.ndarray | None = None  # broadcast to the layer's state

    def applied_to(self, effects: Effects) -> Effects:
        if self.lesioned is not None:
            lesioned = effects.lesioned.copy()
            lesioned[self.lesioned] = True
            return replace(effects, lesioned=lesioned)
        if self.current is not None:
            added = self.current.reshape(-1)
            return replace(effects, current=added if effects.current is None else effects.current + added)
        return effects if self.lam is None else replace(effects, lam=self.lam)


@dataclass(frozen=True, eq=False)
class Moment:
    events: int  # that have come
    effects: tuple[Effects, ...]
    network: Network


class Timeline:
    """Going forward in time applies only the events in between, so a whole run costs one pass over them."""

    def __init__(self, ideal: Network, conditions: Conditions) -> None:
        self._ideal = ideal
        self._conditions = conditions
        self._events = sorted(_events(ideal, conditions), key=lambda event: event.time)
        self.times = np.array([event.time for event in self._events])
        self._built: Network | None = None
        self._latest: Moment | None = None

    def network_after(self, events: int) -> Network:
        """The same object until the network changes, so that back ends can keep what they derive from it."""
        latest = self._latest  # read once, since another thread may replace it
        if latest is not None and latest.events == events:
            return latest.network
        if self._built is None:
            self._built = self._conditions.as_built(self._ideal)
        if latest is not None and latest.events < events:
            done = latest.events
            effects = list(latest.effects)
        else:
            done = 0
            effects = [Effects(one.lam, np.zeros(one.operator.kernels, bool), None) for one in self._built.populations]
        for event in self._events[done:events]:
            effects[event.layer] = event.applied_to(effects[event.layer])
        populations = (self._acting(layer, one, effects[layer]) for layer, one in enumerate(self._built.populations))
        self._latest = latest = Moment(events, tuple(effects), Network(tuple(populations)))
        return latest.network

    def _acting(self, layer: int, population: Population, effects: Effects) -> Population:
        dtype = population.rates.dtype
        group_lam = effects.lam * self._conditions.lam_factors(layer, population.operator.groups)
        group_lam.reshape(-1, population.operator.kernels)[:, effects.lesioned] = np.inf
        current = None if effects.current is None else effects.current.astype(dtype)
        return replace(population, lam=effects.lam, group_lam=group_lam.astype(dtype), current=current)


def _events(network: Network, conditions: Conditions) -> list[Event]:
    """Checked against the network now, so that none fails when its time comes."""
    layers = len(network.populations)
    if any(len(lams) != layers for _, lams in conditions.lam_schedule):
        raise ArgumentError(f"lam_schedule needs one lam for each of the model's {layers} layers at each time")
    events = [Event(time, layer, lam) for time, lams in conditions.lam_schedule for layer, lam in enumerate(lams)]
    for lesion in conditions.lesions:
        groups = checks.indices("groups of a Lesion", lesion.groups, _target(network, lesion).operator.kernels)
        events.append(Event(lesion.start, lesion.layer, lesioned=groups))
    for current in conditions.currents:
        events.append(Event(current.start, current.layer, current=_spread_over(_target(network, current), current)))
    return events


def _target(network: Network, event: Lesion | Current) -> Population:
    last = len(network.populations) - 1
    if event.layer > last:
        raise ArgumentError(f"layer of a {type(event).__name__} is {event.layer}, but the last is {last}")
    return network.populations[event.layer]


def _spread_over(population: Population, current: Current) -> np.ndarray:
    shape = population.operator.state_shape
    try:
        return np.broadcast_to(current.values, shape)
    except ValueError:
        raise ArgumentError(
            f"values of a Current have shape {current.values.shape}, which does not broadcast to the "
            f"layer's state, {shape}"
        ) from None
