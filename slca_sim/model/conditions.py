"""What hardware and brains impose on a network: lesions, currents, a changing threshold, noise and imperfections."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.network import Network, Population
from slca_sim.model.noise import fixed_draws
from slca_sim.model.stimulus import increasing_times

# Imperfect synapses need W spelt out: at this size, 2 GB in float64.
MOST_IMPERFECT_NEURONS = 16_384


@dataclass(frozen=True)
class Lesion:
    """Silences `groups` of one layer from `start` on. They still integrate their input, but their code is zero.

    In a `ConvLayer`, a group is silenced at every position.
    """

    groups: Any
    start: float = 0.0
    layer: int = 0

    def __post_init__(self) -> None:
        groups = np.atleast_1d(checks.real_array("groups", self.groups))
        object.__setattr__(self, "groups", tuple(groups.tolist()))
        _check_onset(self)


@dataclass(frozen=True, eq=False)
class Current:
    """Adds `values` to one layer's drive from `start` on. They broadcast to the state of one sample.

    Currents add up, so a second one of opposite sign ends a pulse.
    """

    values: Any
    start: float = 0.0
    layer: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", checks.frozen_array("values", self.values))
        _check_onset(self)


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """Relative spreads of fabrication errors, drawn once from the run's seed and shared by all samples.

    With `ξ` standard normal, each lateral weight is multiplied by `1 + weights·ξ`, each group's threshold by
    `exp(thresholds·ξ)`, and each neuron's time constant by `exp(taus·ξ)`.
    """

    weights: float = 0.0
    thresholds: float = 0.0
    taus: float = 0.0

    def __post_init__(self) -> None:
        for name in ("weights", "thresholds", "taus"):
            object.__setattr__(self, name, checks.number(f"mismatch {name}", getattr(self, name), at_least=0))


def _check_onset(event: Lesion | Current) -> None:
    object.__setattr__(event, "start", checks.number("start", event.start, at_least=0))
    object.__setattr__(event, "layer", checks.integer("layer", event.layer, at_least=0))


def _as(kind: type, name: str, value: Any) -> Any:
    """`value` as a `kind`, which a mapping of its fields may stand for, as it does in files."""
    if isinstance(value, kind):
        return value
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    for key in value:
        checks.choice(f"a key of {name}", key, kind.__annotations__)
    try:
        return kind(**value)
    except TypeError:
        raise ArgumentError(f"{name} lacks {next(iter(kind.__annotations__))!r}") from None


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditions:
    """The options of `simulate` that change the network."""

    lam_schedule: Any = ()
    lesions: Any = ()
    currents: Any = ()
    noise: float = 0.0
    weight_bits: int | None = None
    mismatch: Any = Mismatch()
    seed: int = 0

    def __post_init__(self) -> None:
        for name, kind in (("lesions", Lesion), ("currents", Current)):
            value = getattr(self, name)
            events = value if isinstance(value, Sequence) else [value]
            object.__setattr__(self, name, tuple(_as(kind, name, event) for event in events))
        object.__setattr__(self, "mismatch", _as(Mismatch, "mismatch", self.mismatch))
        object.__setattr__(self, "lam_schedule", _schedule(self.lam_schedule))
        object.__setattr__(self, "noise", checks.number("noise", self.noise, at_least=0))
        object.__setattr__(self, "seed", checks.integer("seed", self.seed, at_least=0, at_most=2**63 - 1))
        if self.weight_bits is not None:
            bits = checks.integer("weight_bits", self.weight_bits, at_least=2, at_most=52)
            object.__setattr__(self, "weight_bits", bits)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {
            "lam_schedule": [[time, list(lams)] for time, lams in self.lam_schedule],
            "lesions": [asdict(lesion) | {"groups": list(lesion.groups)} for lesion in self.lesions],
            "currents": [asdict(current) | {"values": current.values.tolist()} for current in self.currents],
        }

    @property
    def changes(self) -> set[float]:
        return {time for time, _ in self.lam_schedule} | {event.start for event in self.lesions + self.currents}

    def check(self, network: Network) -> None:
        """Refuse now what would otherwise fail when its time comes."""
        layers = len(network.populations)
        for event in self.lesions + self.currents:
            if event.layer >= layers:
                raise ArgumentError(f"layer of a {type(event).__name__} is {event.layer}, but the last is {layers - 1}")
        if any(len(lams) != layers for _, lams in self.lam_schedule):
            raise ArgumentError(f"lam_schedule needs one lam for each of the model's {layers} layers at each time")
        self.acting(network, np.inf)

    def synapses(self, network: Network) -> Network:
        """The network with its lateral weights quantised and mismatched."""
        if self.weight_bits is None and not self.mismatch.weights:
            return network
        return Network(tuple(self._imperfect(index, one) for index, one in enumerate(network.populations)))

    def acting(self, network: Network, time: float) -> Network:
        """The network with the thresholds, time constants and currents that hold at `time`."""
        return Network(tuple(self._acting(index, one, time) for index, one in enumerate(network.populations)))

    def _draw(self, layer: int, stream: int, count: int, row: int = 0) -> np.ndarray:
        return fixed_draws(self.seed, 3 * layer + stream, np.array([row]), count)[0]

    def _imperfect(self, index: int, population: Population) -> Population:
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
                row *= 1 + self.mismatch.weights * self._draw(index, 0, len(row), target)
        return replace(population, weights=weights.astype(population.rates.dtype))

    def _acting(self, index: int, population: Population, time: float) -> Population:
        operator, dtype = population.operator, population.rates.dtype
        lam = ([population.lam] + [lams[index] for start, lams in self.lam_schedule if start <= time])[-1]
        limits, rates, current = np.full(operator.groups, lam), population.rates, None
        if self.mismatch.thresholds:
            limits *= np.exp(self.mismatch.thresholds * self._draw(index, 1, operator.groups))
        if self.mismatch.taus:
            factors = np.exp(self.mismatch.taus * self._draw(index, 2, operator.neurons))
            rates = (1 / (population.tau * factors)).astype(dtype)
        for lesion in self.lesions:
            if lesion.layer == index and lesion.start <= time:
                silenced = checks.indices("groups of a Lesion", lesion.groups, operator.kernels)
                limits.reshape(-1, operator.kernels)[:, silenced] = np.inf
        for event in self.currents:
            if event.layer == index and event.start <= time:
                try:
                    values = np.broadcast_to(event.values, operator.state_shape).reshape(-1).astype(dtype)
                except ValueError:
                    raise ArgumentError(
                        f"values of a Current have shape {event.values.shape}, which does not broadcast to the "
                        f"layer's state, {operator.state_shape}"
                    ) from None
                current = values if current is None else current + values
        return replace(population, lam=lam, limits=limits.astype(dtype), rates=rates, current=current)


def _schedule(value: Any) -> tuple[tuple[float, tuple[float, ...]], ...]:
    """(time, one lam a layer) pairs."""
    try:
        pairs = [(time, lams) for time, lams in (value.items() if isinstance(value, Mapping) else value)]
    except (TypeError, ValueError):
        raise ArgumentError("lam_schedule must be a list of (time, lam) pairs") from None
    if not pairs:
        return ()
    times = increasing_times("lam_schedule", [time for time, _ in pairs]).tolist()
    lams = [tuple(checks.number("lam_schedule's lam", lam, at_least=0) for lam in np.ravel(one)) for _, one in pairs]
    return tuple(zip(times, lams, strict=True))
