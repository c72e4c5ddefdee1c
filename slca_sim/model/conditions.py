"""The conditions of a run, checked as one object, and what they do to a network."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.features import Equation, Features, Stepping
from slca_sim.model.interventions import Current, Lesion, Mismatch
from slca_sim.model.network import Network
from slca_sim.model.noise import fixed_draws
from slca_sim.model.population import Population
from slca_sim.model.stimulus import increasing_times

# Imperfect synapses need W spelt out: at this size, 2 GB in float64.
MOST_IMPERFECT_NEURONS = 16_384
# Each layer has one stream of draws for each kind of mismatch. Stored runs rest on this order.
MISMATCH_STREAMS = ("weights", "thresholds", "taus")

Schedule: TypeAlias = Sequence[tuple[float, ArrayLike]] | Mapping[float, ArrayLike]
Intervention = TypeVar("Intervention", Lesion, Current, Mismatch)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditions:
    """The options of `simulate` that change the network. It takes each in every form that `simulate` does."""

    lam_schedule: tuple[tuple[float, tuple[float, ...]], ...] = ()  # (time, one lam a layer)
    lesions: tuple[Lesion, ...] = ()
    currents: tuple[Current, ...] = ()
    noise: float = 0.0
    weight_bits: int | None = None
    mismatch: Mismatch = Mismatch()
    seed: int = 0

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            lesions=_events(Lesion, "lesions", self.lesions),
            currents=_events(Current, "currents", self.currents),
            mismatch=_intervention(Mismatch, "mismatch", self.mismatch),
            lam_schedule=_schedule(self.lam_schedule),
            noise=checks.number("noise", self.noise, at_least=0),
            seed=checks.integer("seed", self.seed, at_least=0, at_most=2**63 - 1),
        )
        if self.weight_bits is not None:
            checks.set_fields(self, weight_bits=checks.integer("weight_bits", self.weight_bits, at_least=2, at_most=52))

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Conditions":
        """From the options of `simulate`, or a run's config. Other keys are passed over."""
        return cls(**{name: options[name] for name in CONDITION_OPTIONS if name in options})

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {
            "lam_schedule": [[time, list(lams)] for time, lams in self.lam_schedule],
            "lesions": [asdict(lesion) | {"groups": list(lesion.groups)} for lesion in self.lesions],
            "currents": [asdict(current) | {"values": current.values.tolist()} for current in self.currents],
        }

    @property
    def features(self) -> Features:
        """What these conditions ask of a path, at any time of the run."""
        present = {
            Equation.LESION: bool(self.lesions),
            Equation.CURRENT: bool(self.currents),
            Equation.UNEQUAL_LAM: self.mismatch.thresholds > 0,
            Equation.UNEQUAL_TAU: self.mismatch.taus > 0,
            Equation.OWN_WEIGHTS: self.alters_synapses,
            Stepping.NOISE: self.noise > 0,
        }
        return frozenset(feature for feature, needed in present.items() if needed)

    @property
    def alters_synapses(self) -> bool:
        return self.weight_bits is not None or self.mismatch.weights > 0

    @property
    def events(self) -> tuple[Lesion | Current, ...]:
        return (*self.lesions, *self.currents)

    @property
    def changes(self) -> set[float]:
        """The times at which the network changes."""
        return {time for time, _ in self.lam_schedule} | {event.start for event in self.events}

    def check(self, network: Network) -> None:
        """Refuse now what would otherwise fail when its time comes."""
        layers = len(network.populations)
        for event in self.events:
            if event.layer >= layers:
                raise ArgumentError(f"layer of a {type(event).__name__} is {event.layer}, but the last is {layers - 1}")
        if any(len(lams) != layers for _, lams in self.lam_schedule):
            raise ArgumentError(f"lam_schedule needs one lam for each of the model's {layers} layers at each time")
        self.acting(network, np.inf)

    def synapses(self, network: Network) -> Network:
        """The network with its lateral weights quantised and mismatched."""
        if not self.alters_synapses:
            return network
        return Network(tuple(self._imperfect(layer, one) for layer, one in enumerate(network.populations)))

    def acting(self, network: Network, time: float) -> Network:
        """The network with the thresholds, time constants and currents that hold at `time`."""
        return Network(tuple(self._acting(layer, one, time) for layer, one in enumerate(network.populations)))

    def _mismatch_draws(self, layer: int, kind: str, count: int, row: int = 0) -> np.ndarray:
        """`spread·ξ` for one kind of mismatch."""
        stream = len(MISMATCH_STREAMS) * layer + MISMATCH_STREAMS.index(kind)
        return getattr(self.mismatch, kind) * fixed_draws(self.seed, stream, np.array([row]), count)[0]

    def _imperfect(self, layer: int, population: Population) -> Population:
        if population.operator.neurons > MOST_IMPERFECT_NEURONS:
            raise ArgumentError(
                f"weight_bits and mismatch in weights need every synapse spelt out, which is done for up to "
                f"{MOST_IMPERFECT_NEURONS:,} neurons a layer, not {population.operator.neurons:,}"
            )
        weights = population.operator.weights()
        if self.weight_bits is not None and weights.any():
            quantum = np.abs(weights).max() / (2 ** (self.weight_bits - 1) - 1)
            weights = np.round(weights / quantum) * quantum
        if self.mismatch.weights:
            for target, row in enumerate(weights):
                row *= 1 + self._mismatch_draws(layer, "weights", len(row), target)
        return replace(population, weights=weights.astype(population.rates.dtype))

    def _acting(self, layer: int, population: Population, time: float) -> Population:
        scheduled = [lams[layer] for start, lams in self.lam_schedule if start <= time]
        lam = scheduled[-1] if scheduled else population.lam
        return replace(
            population,
            lam=lam,
            group_lam=self._group_lam(layer, population, lam, time),
            rates=self._rates(layer, population),
            current=self._current(layer, population, time),
        )

    def _group_lam(self, layer: int, population: Population, lam: float, time: float) -> np.ndarray:
        operator = population.operator
        group_lam = np.full(operator.groups, lam)
        if self.mismatch.thresholds:
            group_lam *= np.exp(self._mismatch_draws(layer, "thresholds", operator.groups))
        for lesion in self.lesions:
            if lesion.layer == layer and lesion.start <= time:
                silenced = checks.indices("groups of a Lesion", lesion.groups, operator.kernels)
                group_lam.reshape(-1, operator.kernels)[:, silenced] = np.inf
        return group_lam.astype(population.rates.dtype)

    def _rates(self, layer: int, population: Population) -> np.ndarray:
        if not self.mismatch.taus:
            return population.rates
        factors = np.exp(self._mismatch_draws(layer, "taus", population.operator.neurons))
        return (1 / (population.tau * factors)).astype(population.rates.dtype)

    def _current(self, layer: int, population: Population, time: float) -> np.ndarray | None:
        total = None
        for current in self.currents:
            if current.layer == layer and current.start <= time:
                values = _spread_over(population, current)
                total = values if total is None else total + values
        return total


CONDITION_OPTIONS = tuple(field.name for field in fields(Conditions))


def _spread_over(population: Population, current: Current) -> np.ndarray:
    shape = population.operator.state_shape
    try:
        return np.broadcast_to(current.values, shape).reshape(-1).astype(population.rates.dtype)
    except ValueError:
        raise ArgumentError(
            f"values of a Current have shape {current.values.shape}, which does not broadcast to the "
            f"layer's state, {shape}"
        ) from None


def _events(kind: type[Intervention], name: str, value: object) -> tuple[Intervention, ...]:
    events = value if isinstance(value, Sequence) else [value]
    return tuple(_intervention(kind, name, event) for event in events)


def _intervention(kind: type[Intervention], name: str, value: object) -> Intervention:
    """`value` as a `kind`, which a mapping of its fields may stand for, as it does in files."""
    if isinstance(value, kind):
        return value
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    keys = [field.name for field in fields(kind)]
    for key in value:
        checks.choice(f"a key of {name}", key, keys)
    try:
        return kind(**value)
    except TypeError:
        raise ArgumentError(f"{name} lacks {keys[0]!r}") from None


def _schedule(value: Schedule) -> tuple[tuple[float, tuple[float, ...]], ...]:
    try:
        pairs = [(time, lams) for time, lams in (value.items() if isinstance(value, Mapping) else value)]
    except (TypeError, ValueError):
        raise ArgumentError("lam_schedule must be a list of (time, lam) pairs") from None
    if not pairs:
        return ()
    times = increasing_times("lam_schedule", [time for time, _ in pairs]).tolist()
    lams = [tuple(checks.number("lam_schedule's lam", lam, at_least=0) for lam in np.ravel(one)) for _, one in pairs]
    return tuple(zip(times, lams, strict=True))
