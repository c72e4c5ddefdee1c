"""What a reader is asked for, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from slca_sim.checks import number
from slca_sim.data.rows import Rows
from slca_sim.storage.files import FilePath


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. `load_data` describes each option."""

    grey: bool = False
    divide_by: float | None = None
    sample_axis: int = 0
    folder: FilePath | None = None

    def __post_init__(self) -> None:
        if self.divide_by is not None:
            number("divide_by", self.divide_by, above=0)

    @property
    def divisor(self) -> float:
        return 1.0 if self.divide_by is None else float(self.divide_by)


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
    """Values in their stored type and order of axes. `white` is the value that stands for 1.

    `labels` is a function, so that a fault in the labels troubles only those who ask for them.
    """

    values: np.ndarray | Rows
    labels: Callable[[], np.ndarray | None] = _no_labels
    white: float = 1.0
