"""A tidy .csv table: one line for each entry of the finest variable, and one column a variable. Coarser ones repeat.

The padding of smaller groups gets no line.
"""

import csv
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.machine import require_disk
from slca_sim.model.variables import OF_WHOLE_LAYER
from slca_sim.progress import Report
from slca_sim.results.contents import RunContents
from slca_sim.results.spikes import spike_fields
from slca_sim.storage.export.excerpt import CHOOSE_LESS, Excerpt
from slca_sim.storage.spreadsheets import csv_text

STATE_AXES = ("row", "col", "position", "group", "member")
LINES_AT_ONCE = 2**15
SPREADSHEET_ROWS = 2**20
SPIKE_CHARACTERS = 40  # about, in a line
NUMBER_CHARACTERS = {4: 12, 8: 21}  # by the size of the dtype, with the comma


def write(excerpt: Excerpt, path: Path, report: Report) -> None:
    if excerpt.integers is not None:
        raise ArgumentError("variables has 'integers', which are arrays of several shapes; export them to .npz or .mat")
    if not excerpt.names:
        _write_spikes(excerpt, path, report)
        return
    if excerpt.spike_span is not None:
        checks.warn("out: a table can't hold spikes beside other variables. Export them with variables='spikes'.")
    if "residual" in excerpt.names and not set(excerpt.names) <= set(OF_WHOLE_LAYER):
        raise ArgumentError(
            "variables: a table can't hold residual, which has a line for each input value, beside a variable that "
            "has one for each group. Export them to two files, or to .npz."
        )
    table = Table(excerpt)
    require_disk(table.lines * table.line_length(), path.parent, "out", CHOOSE_LESS)
    # Excel takes a file for UTF-8 only if it starts with the mark.
    encoding = "utf-8" if all(cells.isascii() for cells in table.sample_cells) else "utf-8-sig"
    written = 0
    with open(path, "x", encoding=encoding, newline="") as file:
        file.write(",".join(table.header()) + "\n")
        for layer in excerpt.layers:
            for lines in table.pieces(layer):
                file.write("\n".join(lines) + "\n")
                written += len(lines)
                report(written / table.lines)
    _warn_of_length(table.lines)


def _write_spikes(excerpt: Excerpt, path: Path, report: Report) -> None:
    """One line for each entry."""
    fields = spike_fields(excerpt.layers[0].recording)
    lines = sum(map(len, excerpt.spike_blocks()))
    require_disk(lines * SPIKE_CHARACTERS, path.parent, "out", CHOOSE_LESS)
    written = 0
    with open(path, "x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(fields)
        for block in excerpt.spike_blocks():
            writer.writerows(zip(*(block[name].tolist() for name in fields), strict=True))
            written += len(block)
            report(written / max(1, lines))
    _warn_of_length(lines)


def _warn_of_length(lines: int) -> None:
    if lines >= SPREADSHEET_ROWS:
        checks.warn(
            f"out has {lines:,} rows, of which a spreadsheet opens only {SPREADSHEET_ROWS - 1:,}. {CHOOSE_LESS}"
        )


class Table:
    def __init__(self, excerpt: Excerpt) -> None:
        self.excerpt = excerpt
        self.sample_cells = _sample_cells(excerpt)
        finest = [self._finest_axes(layer) for layer in excerpt.layers]
        of_states = [axis for axis in STATE_AXES if any(axis in axes for axes in finest)]
        self.axes = list(dict.fromkeys([*of_states, *(axis for axes in finest for axis in axes)]))
        entries = sum(int(self._is_listed(layer).sum()) for layer in excerpt.layers)
        self.lines = len(excerpt.rows) * len(excerpt.columns) * entries

    def header(self) -> list[str]:
        layer = ["layer"] if self.excerpt.is_hierarchy else []
        label = [] if self.excerpt.run.labels is None else ["label"]
        return [*layer, "time", "sample", *label, *self.axes, *self.excerpt.names]

    def line_length(self) -> int:
        """An estimate from the formats' widths. The first rows are mostly zeros, so a sample of them would mislead."""
        recording = self.excerpt.layers[0].recording
        numbers = sum(NUMBER_CHARACTERS[recording.dtype(name).itemsize] for name in self.excerpt.names)
        time = 8
        return numbers + time + max(map(len, self.sample_cells)) + 3 * len(self.axes)

    def pieces(self, layer: RunContents) -> Iterator[list[str]]:
        """The lines of one layer, some thousands at a time."""
        excerpt = self.excerpt
        lead = f"{layer.layer}," if excerpt.is_hierarchy else ""
        is_listed = self._is_listed(layer).ravel()
        places = list(itertools.compress(self._place_cells(layer), is_listed))
        variables = [layer.variable(name) for name in excerpt.names]
        for block in excerpt.blocks(is_listed.size):
            times = [f"{lead}{time:.15g}" for time in excerpt.run.t[excerpt.rows[block.times]].tolist()]
            samples = self.sample_cells[block.samples]
            keys = (f"{time},{sample}{place}" for time, sample, place in itertools.product(times, samples, places))
            count = len(times) * len(samples) * is_listed.size
            listed = np.flatnonzero(np.tile(is_listed, len(times) * len(samples)))
            columns = [excerpt.read(variable, block).reshape(-1) for variable in variables]
            for start in range(0, len(listed), LINES_AT_ONCE):
                lines = listed[start : start + LINES_AT_ONCE]
                cells = [_number_cells(column, lines // (count // column.size)) for column in columns]
                yield list(map(",".join, zip(itertools.islice(keys, len(lines)), *cells, strict=True)))

    def _finest_axes(self, layer: RunContents) -> dict[str, np.ndarray]:
        return max((self.excerpt.axes(layer, name) for name in self.excerpt.names), key=len)

    def _is_listed(self, layer: RunContents) -> np.ndarray:
        """For each entry of one sample, whether it gets a line."""
        axes = self._finest_axes(layer)
        is_real = axes["member"] < self.excerpt.group_sizes(layer)[:, None] if "member" in axes else True
        return np.broadcast_to(is_real, tuple(map(len, axes.values())))

    def _place_cells(self, layer: RunContents) -> list[str]:
        """For each entry of one sample, its indices. An axis that only other layers have is left empty."""
        own = self._finest_axes(layer)
        indices = [own[axis].astype(str).tolist() if axis in own else [""] for axis in self.axes]
        return ["".join(f",{index}" for index in place) for place in itertools.product(*indices)]


def _sample_cells(excerpt: Excerpt) -> list[str]:
    """For each sample, its index and any label."""
    labels = excerpt.run.labels
    if labels is None:
        return [str(sample) for sample in excerpt.samples]
    pairs = zip(excerpt.samples, labels[excerpt.samples].tolist(), strict=True)
    return [f"{sample},{_label_cell(label)}" for sample, label in pairs]


def _label_cell(label: str | float) -> str:
    """Text is always quoted, since some spreadsheets split at semicolons and tabs too."""
    return '"' + csv_text(label).replace('"', '""') + '"' if isinstance(label, str) else str(label)


def _number_cells(values: np.ndarray, chosen: np.ndarray) -> list[str]:
    """The shortest text that reads back as each chosen value in its dtype. A repeated one is formatted once."""
    span = values[chosen[0] : chosen[-1] + 1]
    return np.where(np.isnan(span), "NaN", span.astype(str))[chosen - chosen[0]].tolist()
