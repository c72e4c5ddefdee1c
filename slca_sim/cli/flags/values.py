"""The forms that a flag's value can have, as `type=` of argparse takes them."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError

Picks: TypeAlias = tuple[int | slice, ...]
Value = TypeVar("Value")

DECIMAL = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
LARGEST_WHOLE_NUMBER = 2**31 - 1  # as a count or an index, anything more is a slip


def name_list(text: str) -> list[str]:
    """Names with commas between them. None at all, as from a shell's unset variable, must not pass for the default."""
    names = [part.strip() for part in text.split(",") if part.strip()]
    if not names:
        raise ArgumentTypeError(f"{text!r} names nothing")
    return names


def number_list(text: str) -> list[float]:
    """Numbers with commas between them."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number, or numbers with commas between them") from None


def whole_number(text: str) -> int:
    """A count or an index, such as `1000` or `1e3`."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if abs(number) > LARGEST_WHOLE_NUMBER:
        raise ArgumentTypeError(f"{text} is beyond the limit of {LARGEST_WHOLE_NUMBER:,}")
    if not number.is_integer():
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(number)


def whole_number_list(text: str) -> list[int]:
    """Whole numbers with commas between them."""
    return [whole_number(part) for part in text.split(",")]


def index_list(text: str) -> Picks:
    """Indices and Python slices, such as `3`, `0,4,7` or `0:16`. `pick` resolves them."""
    try:
        return tuple(_index_or_slice(part) for part in text.split(","))
    except ArgumentTypeError as error:
        form = "a list of indices or ranges, such as 3 or 0,4,7 or 0:16"
        raise ArgumentTypeError(f"{text!r} is not {form}: {error}") from None


def _index_or_slice(text: str) -> int | slice:
    if ":" not in text:
        return whole_number(text)
    ends = [whole_number(end) if end.strip() else None for end in text.split(":")]
    if len(ends) > 3 or slice(*ends).step == 0:
        raise ArgumentTypeError("a range is START:STOP or START:STOP:STEP, with a step that is not 0")
    return slice(*ends)


def pick(flag: str, picks: Picks, count: int) -> np.ndarray:
    """The distinct positions among `count` that an `index_list` names."""
    chosen: list[int] = []
    for part in picks:
        chosen += range(count)[part] if isinstance(part, slice) else [part]
        if len(chosen) > count:
            break  # one is repeated or out of range, which is refused below
    if not chosen:
        raise ArgumentError(f"{flag} chooses nothing: the indices run from 0 to {count - 1}")
    return checks.indices(flag, chosen, count)


@dataclass(frozen=True)
class Placed(Generic[Value]):
    """A value with the layer that it acts on and the times at which it starts and stops: `[LAYER=]VALUE[@T[:END]]`."""

    value: Value
    layer: int
    start: float
    stop: float | None


def placed(read: Callable[[str], Value], *, layered: bool = True, timed: bool = True) -> Callable[[str], Placed[Value]]:
    """The form of a `Placed` whose value `read` reads. Without its layer or its time, each is 0."""

    def placed_value(text: str) -> Placed[Value]:
        layer = 0
        start = 0.0
        stop = None
        if layered and (match := re.fullmatch(r"(\d+)=(.*)", text)):
            layer = whole_number(match[1])
            text = match[2]
        if timed and (match := re.fullmatch(rf"(.*)@({DECIMAL})(?::({DECIMAL}))?", text)):
            text = match[1]
            start = float(match[2])
            stop = float(match[3]) if match[3] else None
        return Placed(read(text), layer, start, stop)

    return placed_value
