"""What `compare` returns, as data and as text."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slca_sim import machine, text_tables
from slca_sim.storage.plain import plain

CHECKED = 8  # samples of each batch, evenly spread, that are held against the references
NAME_COLUMNS = ("backend", "dtype", "method")
NUMBER_COLUMNS = (
    "samples",
    "first s",
    "warm s",
    "samples/s",
    "host MB",
    "GPU MB",
    "deviation",
    "from numpy",
    "active sets",
)


@dataclass(frozen=True, eq=False)
class Trial:
    """One row of a `Comparison`. Where it could not run, `reason` says why and the measurements are None.

    A deviation is, at each save time, the largest `‖u − u_ref‖ / max_t ‖u_ref‖` of the checked samples.
    """

    backend: str
    dtype: str
    method: str
    samples: int
    reason: str | None = None
    hardware: dict[str, object] = field(default_factory=dict)
    first_seconds: float | None = None  # includes importing and compiling, unless this process has done so before
    warm_seconds: float | None = None  # the shortest of the repeats
    samples_per_second: float | None = None
    host_bytes: int | None = None  # the peak of what the call allocated, its result included
    gpu_bytes: int | None = None
    deviation: np.ndarray | None = None  # (times,) from a tight float64 solution of the ODE
    backend_deviation: np.ndarray | None = None  # (times,) from the same method on numpy in float64
    active_differences: np.ndarray | None = None  # (times,) groups active in only one of this run and that one
    notes: tuple[str, ...] = ()  # the run's warnings

    @property
    def label(self) -> str:
        return f"{self.backend} {self.dtype} {self.method} x{self.samples}"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a table, and `slca_sim.plots.comparison` draws it."""

    t: np.ndarray
    trials: tuple[Trial, ...]
    notes: tuple[str, ...]  # warnings of the reference runs

    @property
    def hardware(self) -> str:
        """The processors that took part, by name."""
        facts: dict[str, object] = {"cpu": machine.cpu_name()}
        for trial in self.trials:
            facts |= trial.hardware
        text = f"CPU: {facts['cpu']}"
        if "threads" in facts:
            noun = "thread" if facts["threads"] == 1 else "threads"
            text += f" (numba: {facts['threads']} {noun})"
        if "gpu" in facts:
            text += f"; GPU: {facts['gpu']}"
        return text

    def to_dict(self) -> dict[str, Any]:
        """Plain lists, numbers and text, for JSON. What is not finite becomes None."""
        return {"hardware": self.hardware} | plain(self)

    def __repr__(self) -> str:
        align = ["left"] * len(NAME_COLUMNS) + ["right"] * len(NUMBER_COLUMNS)
        table = text_tables.table(map(_cells, self.trials), NAME_COLUMNS + NUMBER_COLUMNS, align=align)
        header, *lines = table.splitlines()
        # Where a trial did not run, the cause stands in place of its numbers.
        rows = [f"{line.rstrip()}  {_cause(trial)}".rstrip() for line, trial in zip(lines, self.trials, strict=True)]
        key = (
            f"Largest over {len(self.t)} times to t={self.t[-1]:g} and up to {CHECKED} samples.\n"
            "deviation: from a tight float64 solution.\n"
            "from numpy, active sets: against the same method on numpy in float64."
        )
        notes = [*self.notes, *(note for trial in self.trials for note in _footnotes(trial))]
        return "\n".join([self.hardware, "", header, *rows, "", key, *dict.fromkeys(notes)])


def _cells(trial: Trial) -> list[str]:
    names = [trial.backend, trial.dtype, trial.method, f"{trial.samples:,}"]
    if trial.deviation is None or trial.backend_deviation is None or trial.active_differences is None:
        return names + [""] * (len(NUMBER_COLUMNS) - 1)
    return [
        *names,
        _amount(trial.first_seconds),
        _amount(trial.warm_seconds),
        _amount(trial.samples_per_second),
        _amount(trial.host_bytes, unit=1e6),
        _amount(trial.gpu_bytes, unit=1e6),
        _largest(trial.deviation),
        _largest(trial.backend_deviation),
        _agreement(trial.active_differences),
    ]


def _amount(number: float | None, unit: float = 1) -> str:
    if number is None:
        return text_tables.MISSING
    return f"{number / unit:,.0f}" if number / unit >= 100 else f"{number / unit:.3g}"


def _largest(deviation: np.ndarray) -> str:
    return text_tables.MISSING if np.isnan(deviation).any() else f"{deviation.max():.1e}"


def _agreement(differences: np.ndarray) -> str:
    if np.isnan(differences).any():
        return text_tables.MISSING
    return f"{differences.max():.0f} differ" if differences.any() else "agree"


def _cause(trial: Trial) -> str:
    """The first sentence of the reason."""
    return (trial.reason or "").partition(". ")[0]


def _footnotes(trial: Trial) -> list[str]:
    """The whole reason, if the row has only its start, and the run's warnings."""
    notes = [f"{trial.label}: {note}" for note in trial.notes]
    if trial.reason and trial.reason != _cause(trial):
        notes.insert(0, f"{trial.backend}: {trial.reason}")
    return notes
