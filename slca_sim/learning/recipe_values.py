"""The kinds of value that a recipe's keys take, each with its check."""

from typing import Annotated, Any, TypeAlias

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.learning import neurons
from slca_sim.storage.settings import Check

STARTS = ("data", "noise")

# Far beyond any real recipe, so that a slip of the hand is refused instead of running for ever.
MOST_UPDATES = 10**8  # of a layer, whose history has a row for each
MOST_REPORTS = 10**4  # each adds a snapshot to every later checkpoint
MOST_GROUPS = 10**6  # and members, and neighbours
MOST_SAMPLES = 10**9  # in a batch, a layer's part of the data, or the held-out part
MOST_PIXELS = 10**4  # along one side of a kernel, a stride, the padding or a patch
LARGEST_INTEGER = 2**63 - 1


def whole(name: str, value: object, at_most: int, at_least: int = 1) -> int:
    # TOML reads 1e15 as a float. Its size is the greater mistake, so that is named first.
    if isinstance(value, int | float) and value > at_most:
        raise ArgumentError(f"{name} must be at most {at_most:,}, not {value}")
    return checks.integer(name, value, at_least=at_least, at_most=at_most)


def _fraction(name: str, value: object, **lowest: float) -> float:
    result = checks.number(name, value, **lowest)
    if result >= 1:
        raise ArgumentError(f"{name} must be at least 0 and less than 1, not {result:g}")
    return result


def _extent(name: str, value: object) -> float:
    result = checks.number(name, value, at_least=0)
    if result > MOST_PIXELS:
        raise ArgumentError(f"{name} must be at most {MOST_PIXELS:,}, not {result:g}")
    return result


def _pair(name: str, value: object, at_least: int) -> tuple[int, ...]:
    """(vertical, horizontal), from both or from one number."""
    both = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    return tuple(whole(name, size, MOST_PIXELS, at_least) for size in both)


def require_lengths(**pairs: tuple[int, int] | None) -> None:
    """One number is held as a pair of equals, and a signal has no use for any other pair."""
    for name, pair in pairs.items():
        if pair and pair[0] != pair[1]:
            raise ArgumentError(f"{name} must be one number for signals (dims = 1), not {list(pair)}")


def filter_size(name: str, value: object) -> int:
    size = whole(name, value, MOST_PIXELS)
    if size % 2 == 0:
        raise ArgumentError(f"{name} must be odd, so that the filter has a centre, not {size}")
    return size


def checked_start(name: str, value: object) -> str:
    if isinstance(value, str) and value.endswith(".h5"):
        return value
    return checks.choice(f"{name}, unless it is a model file (.h5),", value, STARTS)


def checked_scale(name: str, value: object) -> float | str:
    if isinstance(value, str):
        return checks.choice(f"{name}, unless it is a number,", value, ["unit-variance"])
    return checks.number(name, value, above=0)


def one_of(*options: str) -> Check:
    return Check(checks.choice, options=options)


UpdateCount: TypeAlias = Annotated[int, Check(whole, at_most=MOST_UPDATES)]
GroupCount: TypeAlias = Annotated[int, Check(whole, at_most=MOST_GROUPS)]
SampleCount: TypeAlias = Annotated[int, Check(whole, at_most=MOST_SAMPLES)]
Natural: TypeAlias = Annotated[int, Check(whole, at_least=0, at_most=LARGEST_INTEGER)]
OutputCount: TypeAlias = Annotated[int, Check(whole, at_least=0, at_most=MOST_GROUPS)]
Extent: TypeAlias = Annotated[float, Check(_extent)]
Positive: TypeAlias = Annotated[float, Check(checks.number, above=0)]
NeuronValues: TypeAlias = Annotated[float | tuple[Any, ...], Check(neurons.positive_values)]
Fraction: TypeAlias = Annotated[float, Check(_fraction, at_least=0)]
Tolerance: TypeAlias = Annotated[float, Check(_fraction, above=0)]
Size: TypeAlias = Annotated[tuple[int, int], Check(_pair, at_least=1)]
Padding: TypeAlias = Annotated[tuple[int, int], Check(_pair, at_least=0)]
