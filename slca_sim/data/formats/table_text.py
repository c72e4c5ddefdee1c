"""The text of a table: its encoding, its lines, its delimiter, and how its numbers are spelled."""

import codecs
import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from slca_sim.errors import FileContentError

SPACE = " "
_DELIMITERS = (";", "\t", "|", ",", SPACE)  # on a tie, the earlier
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SPREADSHEET_ERROR = r"#(?:N/A|NV|NAME\?|[A-Z]+(?:/0)?!)"
_COMMENT = re.compile(rf'"?(?!{_SPREADSHEET_ERROR}|#"?[,;\t])(?:#+|%+|//)')
_TRAILING_COMMENT = re.compile(r"(?<=[0-9])[ \t]+[#%] .*")
_OPEN_QUOTE = re.compile(r'(?:^|[,;|\s])"(?:[^"]|"")*$')
_LONGEST_CELL_LINES = 20
_BLANK = re.compile(r'[\s,;|"]*')
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*|,[0-9]+)?|[.,][0-9]+)(?:[eEdD][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[0-9]{1,3}(?:[.,'’ \xa0\u202f][0-9]{3})+(?:[.,][0-9]+)?")
_MISSING = re.compile(rf"[-+]?(?:nan|inf|infinity)|n/?a|null|none|-+|\?|{_SPREADSHEET_ERROR}", re.IGNORECASE)
# 1,234 and 1.234 each have two readings; 0,123 and 1,23 have one.
_TWO_READINGS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class Line(NamedTuple):
    """A line that is not blank, with its number in the file."""

    number: int
    text: str


def read_lines(path: Path) -> tuple[list[Line], list[Line]]:
    """The lines with content, and the comments without their marks."""
    text = _decode(path, path.read_bytes()).replace("\ufeff", "").rstrip("\x1a").replace("\u2212", "-")
    lines = []
    comments = []
    numbered = enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1)
    for number, line in numbered:
        if line.count('"') % 2 and _OPEN_QUOTE.search(line) and not line.lstrip().startswith(("#", "%", "//")):
            line = _close_quote(path, Line(number, line), numbered)
        if mark := _COMMENT.match(line.lstrip()):
            comments.append(Line(number, line.lstrip()[mark.end() :]))
        elif not _BLANK.fullmatch(line) and not re.fullmatch(r'"?sep=."?[\s,;]*', line):
            remark = ("#" in line or "%" in line) and '"' not in line
            lines.append(Line(number, _TRAILING_COMMENT.sub("", line) if remark else line))
    return lines, comments


def _close_quote(path: Path, start: Line, following: Iterator[tuple[int, str]]) -> str:
    """A line together with the next ones, as far as a quoted cell runs on."""
    parts = [start.text]
    for _, text in islice(following, _LONGEST_CELL_LINES):
        parts.append(text)
        if text.count('"') % 2:
            return "\n".join(parts)
    raise FileContentError(f"{path}: line {start.number} opens a quotation mark that is not closed")


def _decode(path: Path, data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding is None and data[:2].count(0) == 1:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        # Windows' code pages agree on digits and delimiters.
        text = "\0" if encoding else data.decode("cp1252", errors="replace")
    if re.search(r"[\x00-\x08\x0e-\x19]", text):
        raise FileContentError(f"{path}: is not text; it is binary data, or is damaged. Save it as CSV or .npy")
    return text


def split(text: str, delimiter: str) -> list[str]:
    """A line's cells, without the empty ones at its end. They may keep their padding."""
    if delimiter == SPACE:
        text = text.replace("\t", SPACE).strip(SPACE)
    if '"' in text:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = list(filter(None, text.split(SPACE))) if delimiter == SPACE else text.split(delimiter)
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def stripped(line: Line, delimiter: str) -> list[str]:
    """A line's cells, without padding."""
    return [cell.strip() for cell in split(line.text, delimiter)]


def is_value(cell: str) -> bool:
    """Whether a cell is meant as a number, even a missing or badly spelled one."""
    return bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell) or _MISSING.fullmatch(cell))


def is_thousands(cell: str) -> bool:
    """Whether a cell is a number whose digits are grouped."""
    return bool(_GROUPED.fullmatch(cell))


def find_delimiter(lines: list[Line]) -> str:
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


@dataclass
class Decimals:
    """Reads numbers, and gathers the evidence on whether the file's decimal mark is a point or a comma."""

    path: Path
    seen: dict[str, tuple[int, str]] = field(default_factory=dict)
    certain: set[str] = field(default_factory=set)

    def note(self, line: Line, cells: list[str]) -> None:
        """Look for a cell that shows what each mark in this row means."""
        joined = "".join(cells)
        for mark in {mark for mark in ".," if mark in joined} - self.certain:
            for cell in (cell.strip() for cell in cells if mark in cell):
                self.seen.setdefault(mark, (line.number, cell))
                if not _TWO_READINGS.fullmatch(cell):
                    self.certain.add(mark)
                    break

    @staticmethod
    def value(cell: str) -> float | None:
        """A cell's number, with either decimal mark and Fortran's exponent; None if it has none."""
        cell = cell.strip()
        return float(cell.replace(",", ".").lower().replace("d", "e")) if _NUMBER.fullmatch(cell) else None

    def check(self, delimiter: str) -> None:
        """Refuse a file whose marks could also group thousands."""
        if len(self.seen) == 2:
            (first, point) = self.seen["."]
            (second, comma) = self.seen[","]
            raise FileContentError(
                f"{self.path}: line {first} has {point} and line {second} has {comma}. Use one decimal mark "
                "throughout, and no thousands separators"
            )
        # A point is in doubt only beside semicolons, which come from the countries where it groups thousands.
        for mark in (self.seen.keys() - self.certain) & set(".," if delimiter == ";" else ","):
            number, cell = self.seen[mark]
            raise FileContentError(
                f"{self.path}: line {number}: {cell} is ambiguous: {mark!r} may be a decimal mark or a thousands "
                f"separator. Write {cell}0 for the first, or remove the separators for the second"
            )
