"""The conditions of a run, checked as one object, and what they do to a network."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.clocked.choices import FixedPoint, NeuronChoice, Spiking, as_neuron
from slca_sim.model.features import Clocked, Equation, Features, Stepping
from slca_sim.model.imperfections import ImperfectWeights
from slca_sim.model.interventions import Current, Lesion, Mismatch
from slca_sim.model.network import Network
from slca_sim.model.noise import fixed_draws
from slca_sim.model.population import Population
from slca_sim.model.times import increasing_times

# Imperfect synapses need W spelt out: at this size, 2 GB in float64.
MOST_IMPERFECT_NEURONS = 16_384
# Each layer has one stream of draws for each kind of mismatch. Stored runs rest on this order.
MISMATCH_STREAMS = ("weights", "thresholds", "taus")

Schedule: TypeAlias = Sequence[tuple[float, ArrayLike]] | Mapping[float, ArrayLike]
ScheduledLam: TypeAlias = float | tuple[float, ...]  # for all groups, or for each
Intervention = TypeVar("Intervention", Lesion, Current, Mismatch)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditions:
    """The options of `simulate` that change the network. It takes each in every form that `simulate` does."""

    lam_schedule: tuple[tuple[float, tuple[ScheduledLam, ...]], ...] = ()  # (time, one lam a layer)
    lesions: tuple[Lesion, ...] = ()
    currents: tuple[Current, ...] = ()
    noise: float = 0.0
    weight_bits: int | None = None
    mismatch: Mismatch = Mismatch()
    seed: int = 0
    neuron: NeuronChoice | None = None
    delay: float = 0.0

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            lesions=_events(Lesion, "lesions", self.lesions),
            currents=_events(Current, "currents", self.currents),
            mismatch=_intervention(Mismatch, "mismatch", self.mismatch),
            lam_schedule=_schedule(self.lam_schedule),
            noise=checks.number("noise", self.noise, at_least=0),
            neuron=None if self.neuron is None else as_neuron(self.neuron),
            delay=checks.number("delay", self.delay, at_least=0),
            seed=checks.integer("seed", self.seed, at_least=0, at_most=2**63 - 1),
        )
        if self.weight_bits is not None:
            checks.set_fields(self, weight_bits=checks.integer("weight_bits", self.weight_bits, at_least=2, at_most=52))

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Conditions":
        """From the options of `simulate`, or a run's config. Other keys are passed over."""
        return cls(**{name: options[name] for name in CONDITION_OPTIONS if name in options})

    def as_json(self) -> dict[str, object]:
        # An event without a `stop` is written as it was before there was one, so that the file stays version 1.
        lesions = [checks.given(**vars(lesion)) | {"groups": list(lesion.groups)} for lesion in self.lesions]
        currents = [checks.given(**vars(current)) | {"values": current.values.tolist()} for current in self.currents]
        return vars(self) | {
            "lam_schedule": json.loads(json.dumps(self.lam_schedule)),
            "lesions": lesions,
            "currents": currents,
            "mismatch": asdict(self.mismatch),
            "neuron": None if self.neuron is None else asdict(self.neuron),
        }

    @property
    def features(self) -> Features:
        """What these conditions ask of a path for the whole run. `Timeline` adds what their events ask."""
        present = {
            Equation.UNEQUAL_LAM: self.mismatch.thresholds > 0,
            Equation.UNEQUAL_TAU: self.mismatch.taus > 0,
            Equation.OWN_WEIGHTS: self.alters_synapses,
            Stepping.NOISE: self.noise > 0,
            Clocked.SPIKES: isinstance(self.neuron, Spiking),
            Clocked.INTEGERS: isinstance(self.neuron, FixedPoint),
            Clocked.DELAY: self.delay > 0 and self.neuron is None,
        }
        return frozenset(feature for feature, needed in present.items() if needed)

    @property
    def clocked(self) -> bool:
        """Whether the network has more state than `u`, and so runs on a clock."""
        return self.neuron is not None or self.delay > 0

    @property
    def alters_synapses(self) -> bool:
        return self.weight_bits is not None or self.mismatch.weights > 0

    @property
    def events(self) -> tuple[Lesion | Current, ...]:
        return (*self.lesions, *self.currents)

    def as_built(self, network: Network) -> Network:
        """The network with its imperfect weights and time constants, which hold for the whole run."""
        return Network(tuple(self._as_built(layer, one) for layer, one in enumerate(network.populations)))

    def lam_factors(self, layer: int, groups: int) -> np.ndarray:
        """What mismatch multiplies each group's `lam` by, or without any, one 1 for them all."""
        if not self.mismatch.thresholds:
            return np.ones(1)
        return np.exp(self._mismatch_draws(layer, "thresholds", groups))

    def _as_built(self, layer: int, population: Population) -> Population:
        dtype = population.rates.dtype
        if self.alters_synapses:
            population = replace(population, own_weights=self._imperfect_weights(layer, population))
        if self.mismatch.taus:
            factors = np.exp(self._mismatch_draws(layer, "taus", population.operator.neurons))
            population = replace(population, rates=(1 / (population.tau * factors)).astype(dtype))
        return population

    def _mismatch_draws(self, layer: int, kind: str, count: int) -> np.ndarray:
        """`spread·ξ` for one kind of mismatch."""
        return getattr(self.mismatch, kind) * fixed_draws(self.seed, _stream(layer, kind), np.arange(1), count)[0]

    def _imperfect_weights(self, layer: int, population: Population) -> ImperfectWeights:
        if population.operator.neurons > MOST_IMPERFECT_NEURONS:
            raise ArgumentError(
                f"weight_bits and mismatch in weights need every synapse spelt out, which is done for up to "
                f"{MOST_IMPERFECT_NEURONS:,} neurons a layer, not {population.operator.neurons:,}"
            )
        return ImperfectWeights(
            operator=population.operator,
            lateral=population.weights,
            real=population.real,
            dtype=population.rates.dtype,
            bits=self.weight_bits,
            spread=self.mismatch.weights,
            seed=self.seed,
            stream=_stream(layer, "weights"),
        )


CONDITION_OPTIONS = tuple(field.name for field in fields(Conditions))


def _stream(layer: int, kind: str) -> int:
    return len(MISMATCH_STREAMS) * layer + MISMATCH_STREAMS.index(kind)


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


def _schedule(value: Schedule) -> tuple[tuple[float, tuple[ScheduledLam, ...]], ...]:
    try:
        pairs = [(time, lams) for time, lams in (value.items() if isinstance(value, Mapping) else value)]
    except (TypeError, ValueError):
        raise ArgumentError("lam_schedule must be a list of (time, lam) pairs") from None
    if not pairs:
        return ()
    times = increasing_times("lam_schedule", [time for time, _ in pairs]).tolist()
    return tuple(zip(times, (_scheduled_lams(entry) for _, entry in pairs), strict=True))


def _scheduled_lams(entry: object) -> tuple[ScheduledLam, ...]:
    """One for each layer. A schedule may be long, so the usual entry is spared the general case."""
    if isinstance(entry, float):
        return (_checked_lam(entry),)
    return tuple(_scheduled_lam(lam) for lam in _listed(entry))


def _listed(value: object) -> list[object]:
    several = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return list(value) if several else [value]  # type: ignore[call-overload]


def _scheduled_lam(value: object) -> ScheduledLam:
    lams = tuple(map(_checked_lam, _listed(value)))
    return lams[0] if len(lams) == 1 else lams


def _checked_lam(value: object) -> float:
    return checks.number("lam_schedule's lam", value, at_least=0)
