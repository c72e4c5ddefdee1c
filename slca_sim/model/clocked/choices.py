"""What `simulate` takes as `neuron`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TypeAlias

from slca_sim import checks
from slca_sim.errors import ArgumentError

DEFAULT_SIZES = {"rate": 1.0, "count": 1.0, "delta": 1 / 128, "graded": 0.2}
AVERAGING_CODES = ("rate", "count")  # their code is a mean since time 0
WHOLE_BITS = 5  # of a state, with its sign: it lies between −16 and 16
MOST_BITS = 24  # so that products and their sums stay exact in float64, and a state in float32
FORMS = "CODE, CODE:SIZE, fixed or fixed:STATE_BITS:WEIGHT_BITS"


@dataclass(frozen=True, init=False)
class Spiking:
    """Neurons that send events in place of their code.

    Args:
        code: What an event means.
            "rate": integrate and fire, for groups of one. The code is the firing rate.
            "count": the same for any group, whose neurons may take spikes back.
            "delta": the ordinary network, which sends only changes of its code, in whole spikes.
            "graded": the same, but a message holds the change itself.
        size: What one spike is worth: 1 by default, or 1/128 for "delta". For "graded" it is the least change that is
            sent at first, 0.2 by default. That bar then falls with time.
    """

    code: str
    size: float

    def __init__(self, code: str, *, size: float | None = None) -> None:
        code = checks.choice("code", code, DEFAULT_SIZES)
        size = DEFAULT_SIZES[code] if size is None else checks.number("size", size, above=0)
        checks.set_fields(self, code=code, size=size)

    def __str__(self) -> str:
        return f"{self.code} spikes of size {self.size:g}"


@dataclass(frozen=True, kw_only=True)
class FixedPoint:
    """Neurons that compute with integers, with the same bits on every back end.

    Args:
        state_bits: Of a potential, from 6 to 24. Five hold its sign and its whole part, so it saturates at ±16.
        weight_bits: Of a lateral weight, from 2 to 24.
    """

    state_bits: int = 16
    weight_bits: int = 8

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            state_bits=checks.integer("state_bits", self.state_bits, at_least=WHOLE_BITS + 1, at_most=MOST_BITS),
            weight_bits=checks.integer("weight_bits", self.weight_bits, at_least=2, at_most=MOST_BITS),
        )

    def __str__(self) -> str:
        return f"{self.state_bits}-bit states and {self.weight_bits}-bit weights"


NeuronChoice: TypeAlias = Spiking | FixedPoint


def as_neuron(value: object) -> NeuronChoice:
    """From itself, from a mapping of its fields as files hold it, or from text such as "delta:0.01" or "fixed:16:8"."""
    if isinstance(value, Spiking | FixedPoint):
        return value
    if isinstance(value, str):
        return _from_text(value)
    if not isinstance(value, Mapping):
        raise ArgumentError(f"neuron must be a Spiking(...) or a FixedPoint(...), not {value!r}")
    options = dict(value)
    code = checks.choice("neuron's code", options.pop("code", "fixed"), (*DEFAULT_SIZES, "fixed"))
    kind = FixedPoint if code == "fixed" else Spiking
    for key in options:
        checks.choice(f"a key of a {code} neuron", key, (field.name for field in fields(kind)))
    return FixedPoint(**options) if code == "fixed" else Spiking(code, **options)


def _from_text(text: str) -> NeuronChoice:
    code, *words = text.split(":")
    is_fixed = checks.choice("neuron", code, (*DEFAULT_SIZES, "fixed")) == "fixed"
    keys = ["state_bits", "weight_bits"] if is_fixed else ["size"]
    try:
        numbers = map(int if is_fixed else float, words)
        options = dict(zip(keys[: len(words)], numbers, strict=True))
    except ValueError:
        raise ArgumentError(f"neuron is {text!r}, but is written {FORMS}") from None
    return as_neuron({"code": code} | options)
