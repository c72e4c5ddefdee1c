"""A table's delimiter and width, told from a sample of its lines."""

import csv
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from slca_sim.data.formats.tables.cells import SPACE, Line, filled_width, is_number, is_value, split, stripped
from slca_sim.errors import FileContentError

SAMPLED_LINES = 20
_DELIMITERS = (";", "\t", "|", ",", SPACE)  # on a tie, the earlier


@dataclass(frozen=True)
class Layout:
    """How a file's lines fall into cells."""

    path: Path
    delimiter: str
    width: int
    label_names: tuple[str, ...]  # in lower case
    masks_missing: bool  # whether a cell of data may be empty

    def cells(self, line: Line) -> list[str]:
        return stripped(line, self.delimiter)

    def is_label(self, name: str) -> bool:
        return name.lower() in self.label_names

    def has_label(self, names: list[str]) -> bool:
        return any(map(self.is_label, names))

    def error(self, line: Line, problem: str) -> FileContentError:
        return FileContentError(f"{self.path}: line {line.number} {problem}")


def find_layout(path: Path, lines: list[Line], label_names: tuple[str, ...], *, masks_missing: bool) -> Layout:
    # From the end, since titles and headers come first.
    sample = lines[:: -max(1, len(lines) // SAMPLED_LINES)]
    delimiter = _find_delimiter(sample)
    rows = [stripped(line, delimiter) for line in sample]
    with_values = [row for row in rows if any(map(is_value, row))]
    mostly_values = [row for row in with_values if 2 * sum(map(is_value, row)) > len(row)]
    if not with_values:
        example = f"; its last line is {lines[-1].text[:40]!r}" if lines else ""
        raise FileContentError(f"{path}: has no rows of numbers{example}")
    widths = Counter(map(len, mostly_values or with_values))
    usual_width = max(widths, key=lambda width: (widths[width], width))
    if masks_missing:  # the last columns may be empty in most rows
        usual_width = max(usual_width, _filled_width(lines, delimiter))
    return Layout(path, delimiter, max(usual_width, _named_width(lines, delimiter)), label_names, masks_missing)


def _filled_width(lines: list[Line], delimiter: str) -> int:
    """The most cells that are filled in any line with as many delimiters as the last."""
    rows = (split(line.text, delimiter) for line in lines)
    cells = len(split(lines[-1].text, delimiter))
    return max(filled_width(row) for row in rows if len(row) == cells)


def _named_width(lines: list[Line], delimiter: str) -> int:
    """The width with empty cells at the end, if a header names them all: a last column of notes may be mostly empty."""
    last_row = split(lines[-1].text, delimiter)
    if is_number(last_row[-1].strip()):
        return 0
    top = (stripped(line, delimiter) for line in lines[:SAMPLED_LINES])
    headings = takewhile(lambda cells: not any(map(is_number, cells)), top)
    return len(last_row) if any(len(names) == len(last_row) for names in headings) else 0


def _find_delimiter(lines: list[Line]) -> str:
    """Each line votes for the delimiter that leaves it the largest share of numbers, with that share as its weight."""
    votes = dict.fromkeys(_DELIMITERS, 0.0)
    for line in lines:
        present = [delimiter for delimiter in _DELIMITERS if delimiter in line.text.strip()] or [","]
        shares = {delimiter: _share_of_values(line, delimiter) for delimiter in present}
        best = max(shares, key=shares.__getitem__)
        votes[best] += shares[best]
    return max(votes, key=votes.__getitem__)


def _share_of_values(line: Line, delimiter: str) -> float:
    try:
        cells = [cell for cell in stripped(line, delimiter) if cell]
    except csv.Error:  # the quotes make sense only with another delimiter
        return 0.0
    return sum(map(is_value, cells)) / max(1, len(cells))
