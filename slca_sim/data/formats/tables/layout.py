"""A table's delimiter and width, told from a sample of its lines."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from slca_sim.data.formats.tables.cells import SPACE, Line, is_value, stripped
from slca_sim.errors import FileContentError

SAMPLED_LINES = 20
_DELIMITERS = (";", "\t", "|", ",", SPACE)  # on a tie, the earlier


@dataclass(frozen=True)
class Layout:
    """How a file's lines fall into cells."""

    path: Path
    delimiter: str
    width: int

    def cells(self, line: Line) -> list[str]:
        return stripped(line, self.delimiter)

    def error(self, line: Line, problem: str) -> FileContentError:
        return FileContentError(f"{self.path}: line {line.number} {problem}")


def find_layout(path: Path, lines: list[Line]) -> Layout:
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
    return Layout(path, delimiter, max(widths, key=lambda width: (widths[width], width)))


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
    cells = [cell for cell in stripped(line, delimiter) if cell]
    return sum(map(is_value, cells)) / max(1, len(cells))
