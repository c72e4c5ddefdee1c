"""Checks of what figures are given."""

from collections.abc import Sequence
from typing import TypeVar

from slca_sim import checks
from slca_sim.errors import ArgumentError

Result = TypeVar("Result")


def expect(name: str, value: object, kind: type, maker: str) -> None:
    """Refuse anything but a `kind`, which the function `slca_sim.{maker}` returns."""
    if not isinstance(value, kind):
        raise ArgumentError(f"{name} must come from slca_sim.{maker}, but it is a {type(value).__name__}")


def expect_several(name: str, value: object, kind: type[Result], maker: str) -> list[Result]:
    """One or more results, as a list."""
    results: list = list(value) if isinstance(value, Sequence) and value else [value]
    for result in results:
        expect(name, result, kind, maker)
    return results


def layer_number(name: str, value: object, layers: int) -> int:
    """`value`, if it names one of so many layers."""
    return checks.integer(name, value, at_least=0, at_most=layers - 1)
