"""What a reader is asked for, and what it returns."""

import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import numpy as np

from slca_sim.checks import choice, number, set_fields
from slca_sim.data.rows import Rows
from slca_sim.errors import ArgumentError
from slca_sim.storage.files import FilePath

LABEL_NAMES = ("label", "labels")  # of an array or a column that holds the labels
MISSING_CHOICES = ("refuse", "mask")
HOW_TO_MASK = 'mask it with missing="mask" (--mask missing, for the DATA of a command that has that flag)'

# A table's column, by its name or its position.
Column: TypeAlias = str | int


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. `load_data` describes each option."""

    grey: bool = False
    divide_by: float | None = None
    sample_axis: int = 0
    folder: FilePath | None = None
    columns: Iterable[Column] | None = None
    label_column: Column | None = None
    missing: str = "refuse"
    channels_first: bool = False

    def __post_init__(self) -> None:
        choice("missing", self.missing, MISSING_CHOICES)
        if not isinstance(self.channels_first, bool | np.bool_):
            raise ArgumentError(f"channels_first must be true or false, not {self.channels_first!r}")
        if self.divide_by is not None:
            number("divide_by", self.divide_by, above=0)
        if self.label_column is not None:
            set_fields(self, label_column=checked_column("label_column", self.label_column))
        if self.columns is not None:
            set_fields(self, columns=checked_columns("columns", self.columns))

    def require_no_columns(self, source: object, kind: str) -> None:
        """For a source that is not a table, whose reader would pass these options over."""
        if self.columns is not None or self.label_column is not None:
            raise ArgumentError(f"{source}: is {kind}, but columns and label_column are for text tables")

    @property
    def masks_missing(self) -> bool:
        return self.missing == "mask"

    @property
    def divisor(self) -> float:
        return 1.0 if self.divide_by is None else float(self.divide_by)


def checked_column(name: str, value: object) -> Column:
    """A column's name or position."""
    if isinstance(value, str) and value.strip():
        return value
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    raise ArgumentError(f"{name} takes a column by its name or its position, not {value!r}")


def checked_columns(name: str, value: object) -> tuple[Column, ...]:
    """From one column or several."""
    several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(checked_column(name, column) for column in several)


@dataclass(frozen=True)
class Request:
    """A file or folder to read. `key` names one of its arrays."""

    path: Path
    key: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)


def _no_labels() -> None:
    return None


@dataclass(frozen=True, eq=False)
class Contents:
    """Values in their stored type and order of axes. A value that the file marks as missing is NaN.

    `labels` is a function, so that a fault in the labels troubles only those who ask for them.
    """

    values: np.ndarray | Rows
    labels: Callable[[], np.ndarray | None] = _no_labels
    white: float = 1.0  # the value that stands for 1
    missing_marks: str = ""  # how the file marks a missing value, for messages
    axes: tuple[str, ...] = ()  # their names, if the file has any
