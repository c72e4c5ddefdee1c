"""A recipe's settings for the neurons: the threshold, and what may differ from group to group."""

from contextlib import suppress
from typing import NoReturn

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.thresholds.threshold import Threshold, as_threshold, plain_if_possible, threshold_as_json

NO_LATERAL = (
    "weights of your own stay fixed while the basis moves, so they would soon belong to no basis. "
    "Train without them and add them afterwards, or write your own loop around basis_gradient, which takes them"
)


def checked_threshold(name: str, value: object) -> str | Threshold:
    try:
        return plain_if_possible(as_threshold(value))
    except ArgumentError as error:
        message = str(error)
        is_named = message.startswith("threshold")
        raise ArgumentError(name + (message.removeprefix("threshold") if is_named else f": {message}")) from None


def spelt_threshold(threshold: str | Threshold) -> object:
    """As a recipe holds it: by name if the name gives the same rule back, and otherwise as its table."""
    with suppress(ArgumentError):
        if as_threshold(str(threshold)) == as_threshold(threshold):
            return str(threshold)
    return threshold_as_json(threshold)


def positive_values(name: str, value: object) -> float | tuple[object, ...]:
    """A number, or lists of them as tuples, so that recipes can be compared."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(positive_values(f"{name}[{index}]", item) for index, item in enumerate(value))
    return checks.number(name, value, above=0)


def checked_group_sizes(name: str, value: object) -> tuple[int, ...]:
    sizes = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(sizes, list | tuple):
        raise ArgumentError(f"{name} must be a list with one size a group, not {value!r}")
    return tuple(checks.integer(f"{name}[{index}]", size) for index, size in enumerate(sizes))


def refuse_lateral(name: str, value: object) -> NoReturn:
    raise ArgumentError(f"{name} can't be trained with: {NO_LATERAL}")
