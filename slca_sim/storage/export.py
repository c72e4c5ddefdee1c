"""Converting a run to NumPy's .npz, MATLAB's .mat, or a tidy table."""

import itertools
import json
import math
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from slca_sim import checks, machine
from slca_sim.errors import ArgumentError, ResourceError
from slca_sim.machine import describe_bytes
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.variables import LONG_NAMES
from slca_sim.progress import progress_bar
from slca_sim.results.choosing import check_run, sample_columns, time_rows
from slca_sim.results.run import contents_of
from slca_sim.storage import files
from slca_sim.storage.versions import NEWEST

if TYPE_CHECKING:
    from slca_sim.results.run import Run

BLOCK_NUMBERS = 2**21
TEXT_LINES = 2**15  # formatted at a time
MAT_VARIABLE_BYTES = 2**31 - 2**10  # MATLAB reads no larger variable from a version 5 file
SPREADSHEET_ROWS = 2**20
LESS = "Choose fewer variables, samples or times."
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"\s*[$(]?\.?\d[\d\s.,:/eE+\-%)]*")


def csv_text(text: str) -> str:
    """A user's text as a CSV cell, with an apostrophe first if a spreadsheet would take it for a formula or number."""
    return f"'{text}" if _FORMULA.match(text) or _NUMBER_OR_DATE.fullmatch(text) else text


def export_run(
    run: "Run",
    out: Any,
    *,
    variables: Any = None,
    samples: Any = None,
    times: Any = None,
    layers: Any = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Path:
    """Write part or all of a run to `out`, whose suffix (.npz, .mat or .csv) gives the format.

    Args:
        run: A `Run`, from `simulate` or `load_run`.
        variables: Names of what was recorded or follows from it; by default, what was recorded.
        samples: Indices of simulated samples, as in `run.samples`.
        times: Saved times, or `slice(start, stop)` for all from `start` to `stop`, both included.
        layers: Indices of a hierarchy's layers.
        overwrite: Replace `out` if it exists, once the new file is whole.
        progress: Show a progress bar; by default only on a terminal or in a notebook, for long work.
    """
    path = files.as_path("out", out)
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise ArgumentError(f"out must end in {', '.join(_WRITERS)}, which gives its format, not {path.name!r}")
    part = _Part.of(run, variables, samples, times, layers)
    with files.atomic_path(path, overwrite=overwrite) as temporary, progress_bar(progress, "exporting") as report:
        write(part, temporary, report)
    return path


@dataclass(frozen=True, eq=False)
class _Part:
    """What is to be exported."""

    run: "Run"
    layers: tuple["Run", ...]
    names: tuple[str, ...]
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, run: Any, variables: Any, samples: Any, times: Any, layers: Any) -> "_Part":
        run = check_run(run)
        variables = contents_of(run).recording.variables if variables is None else variables
        listed = variables if isinstance(variables, list | tuple) else [variables]
        names = tuple(dict.fromkeys(checks.choice("variables", name, LONG_NAMES) for name in listed))
        if not names:
            raise ArgumentError("variables chooses nothing")
        indices = checks.indices("layers", slice(None) if layers is None else layers, len(run.layers))
        chosen = tuple(run.layers[index] for index in indices)
        return cls(run, chosen, names, time_rows(run.t, times), sample_columns(run, "samples", samples))

    @property
    def stacked(self) -> bool:
        return isinstance(self.run.model, Hierarchy)

    def prefix(self, layer: "Run") -> str:
        return f"layer_{contents_of(layer).layer}_" if self.stacked else ""

    def axes(self, layer: "Run", name: str) -> dict[str, np.ndarray]:
        """The axes of a variable that follow time and sample, with their indices."""
        axes = contents_of(layer).recording.axes(contents_of(layer).own_layer(name), name)
        return {axis: indices for axis, indices in axes.items() if axis != "sample"}

    def arrays(self) -> dict[str, tuple[Any, tuple[int, ...]]]:
        """By the name that it gets in the file: each variable, and the shape of its chosen part."""
        found = {self.prefix(layer) + name: getattr(layer, name) for layer in self.layers for name in self.names}
        return {key: (array, (len(self.rows), len(self.columns), *array.shape[2:])) for key, array in found.items()}

    def blocks(self, width: int) -> Iterator[tuple[slice, slice]]:
        """Pieces of the chosen (times, samples) in C order, of bounded size where a sample has `width` numbers."""
        across = max(1, BLOCK_NUMBERS // width)
        down = max(1, across // (int(np.ptp(self.columns)) + 1))
        for row, column in itertools.product(range(0, len(self.rows), down), range(0, len(self.columns), across)):
            yield slice(row, row + down), slice(column, column + across)

    def read(self, array: Any, block: tuple[slice, slice]) -> np.ndarray:
        rows = self.rows[block[0]]
        columns = self.columns[block[1]]
        return array[rows[0], columns][None] if len(rows) == 1 else array[rows[:, None], columns]

    def done(self, block: tuple[slice, slice]) -> float:
        return (block[0].start + block[1].start / len(self.columns)) / len(self.rows)

    def context(self) -> dict[str, Any]:
        """The small entries that make a file of arrays explain itself."""
        run = self.run
        samples = self.run.samples[self.columns]
        entries = {"time": run.t[self.rows], "sample": samples, "sample_status": run.stats.status[samples]}
        if run.labels is not None:
            entries["label"] = run.labels[samples]
        for layer, name in itertools.product(self.layers, self.names):
            axes = self.axes(layer, name)
            entries[f"{self.prefix(layer)}{name}_axes"] = np.array(["time", "sample", *axes])
            if "group" in axes:
                entries[f"{self.prefix(layer)}group"] = axes["group"]
        return entries | {"status": run.status, "config": json.dumps(run.config), "format_version": NEWEST["export"]}


Report = Callable[[float], None]


def _check_disk(path: Path, needed: float) -> None:
    free = shutil.disk_usage(path.parent).free
    if needed > free:
        raise ResourceError(
            f"out needs about {describe_bytes(needed)}, but its disk has {describe_bytes(free)} free. {LESS}"
        )


def _sizes(part: _Part) -> dict[str, int]:
    return {key: math.prod(shape) * array.dtype.itemsize for key, (array, shape) in part.arrays().items()}


def _write_npz(part: _Part, path: Path, report: Report) -> None:
    """`numpy.savez` needs each array whole, so the archive's members are streamed here."""
    arrays = part.arrays()
    _check_disk(path, sum(_sizes(part).values()))
    with zipfile.ZipFile(path, "x") as archive:
        for key, value in part.context().items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
        for index, (key, (array, shape)) in enumerate(arrays.items()):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for block in part.blocks(math.prod(shape[2:])):
                    member.write(part.read(array, block).astype(array.dtype, copy=False).tobytes())
                    report((index + part.done(block)) / len(arrays))


def _write_mat(part: _Part, path: Path, report: Report) -> None:
    from scipy.io import savemat

    sizes = _sizes(part)
    other = "Or write .npz, or read the run file itself with MATLAB's h5read."
    largest = max(sizes, key=sizes.__getitem__)
    if sizes[largest] > MAT_VARIABLE_BYTES:
        size = describe_bytes(sizes[largest])
        raise ResourceError(f"out: {largest} has {size}, but a .mat file holds 2 GB a variable. {LESS} {other}")
    # SciPy copies an array into MATLAB's order as it writes it.
    needed = 2 * sizes[largest]
    if needed > 2**26 and needed > (free := machine.free_memory()):
        raise ResourceError(
            f"out: {largest} needs {describe_bytes(needed)} of memory, but {describe_bytes(free)} is free. "
            f"{LESS} {other}"
        )
    _check_disk(path, sum(sizes.values()))
    # Lists of text become cell arrays; a matrix of characters would pad them with spaces.
    context = {
        key: value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value
        for key, value in part.context().items()
    }
    with open(path, "xb") as file:
        savemat(file, context, oned_as="column")
        for index, (key, (array, shape)) in enumerate(part.arrays().items()):
            whole = np.empty(shape, array.dtype)
            for block in part.blocks(math.prod(shape[2:])):
                whole[block] = part.read(array, block)
                report((index + part.done(block)) / len(sizes))
            savemat(file, {key: whole})  # appends, since the file's header is there


def _write_csv(part: _Part, path: Path, report: Report) -> None:
    """One line for each entry of the finest variable, and one column a variable; coarser ones repeat."""
    run = part.run
    finest = [max((part.axes(layer, name) for name in part.names), key=len) for layer in part.layers]
    axes = [axis for axis in ("row", "col", "group", "member") if any(axis in one for one in finest)]
    samples = [str(sample) for sample in run.samples[part.columns]]
    if run.labels is not None:
        labels = run.labels[run.samples[part.columns]].tolist()
        samples = [f"{sample},{_label_cell(label)}" for sample, label in zip(samples, labels, strict=True)]
    header = ["layer"] * part.stacked + ["time", "sample"] + ["label"] * (run.labels is not None) + [*axes, *part.names]
    lines = len(part.rows) * len(samples) * sum(math.prod(map(len, one.values())) for one in finest)
    # The first rows are mostly zeros, so the size comes from the formats' widths, not from a sample of the text.
    widths = sum(21 if getattr(part.layers[0], name).dtype == np.float64 else 12 for name in part.names)
    _check_disk(path, lines * (widths + 8 + max(map(len, samples)) + 3 * len(axes)))
    # Excel takes a file for UTF-8 only if it starts with the mark.
    encoding = "utf-8" if all(sample.isascii() for sample in samples) else "utf-8-sig"
    written = 0
    with open(path, "x", encoding=encoding, newline="") as file:
        file.write(",".join(header) + "\n")
        for layer, own in zip(part.layers, finest, strict=True):
            for count, text in _csv_pieces(part, layer, samples, own, axes):
                file.write(text)
                written += count
                report(written / lines)
    if lines >= SPREADSHEET_ROWS:
        checks.warn(f"out has {lines:,} rows, of which a spreadsheet opens only {SPREADSHEET_ROWS - 1:,}. {LESS}")


def _label_cell(label: Any) -> str:
    """Text is always quoted, since some spreadsheets split at semicolons and tabs too."""
    return '"' + csv_text(label).replace('"', '""') + '"' if isinstance(label, str) else str(label)


def _csv_pieces(
    part: _Part, layer: "Run", samples: list[str], own: dict[str, np.ndarray], axes: list[str]
) -> Iterator[tuple[int, str]]:
    """The lines of one layer, some thousands at a time, with their count."""
    places = list(itertools.product(*(own[axis].astype(str).tolist() if axis in own else [""] for axis in axes)))
    tails = ["".join(f",{index}" for index in place) for place in places]
    lead = f"{contents_of(layer).layer}," if part.stacked else ""
    arrays = [getattr(layer, name) for name in part.names]
    for block in part.blocks(len(tails)):
        times = part.run.t[part.rows[block[0]]].tolist()
        keys = (f"{lead}{time:.15g},{sample}{tail}" for time in times for sample in samples[block[1]] for tail in tails)
        values = [part.read(array, block) for array in arrays]
        count = len(times) * len(samples[block[1]]) * len(tails)
        for start in range(0, count, TEXT_LINES):
            chosen = np.arange(start, min(start + TEXT_LINES, count))
            cells = [_number_cells(one.reshape(-1), chosen // (count // one.size)) for one in values]
            lines = zip(itertools.islice(keys, len(chosen)), *cells, strict=True)
            yield len(chosen), "\n".join(map(",".join, lines)) + "\n"


def _number_cells(values: np.ndarray, chosen: np.ndarray) -> list[str]:
    """The shortest text that reads back as each chosen value in its dtype. A repeated one is formatted once."""
    span = values[chosen[0] : chosen[-1] + 1]
    return np.where(np.isnan(span), "NaN", span.astype(str))[chosen - chosen[0]].tolist()


_WRITERS = {".npz": _write_npz, ".mat": _write_mat, ".csv": _write_csv}
