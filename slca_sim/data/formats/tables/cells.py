"""A table's text as lines and cells, and what a cell looks like."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from slca_sim.errors import FileContentError
from slca_sim.storage.text import read_text

SPACE = " "
_DOS_END_MARK = "\x1a"
_MINUS_SIGN = "\u2212"
_LONGEST_CELL_LINES = 20

_SPREADSHEET_ERROR = r"#(?:N/A|NV|NAME\?|[A-Z]+(?:/0)?!)"
# A lone # before a delimiter names a column of row numbers.
_COMMENT = re.compile(rf'"?(?!{_SPREADSHEET_ERROR}|#"?[,;\t])(?:#+|%+|//)')
_TRAILING_COMMENT = re.compile(r"(?<=[0-9])[ \t]+[#%] .*")
_OPEN_QUOTE = re.compile(r'(?:^|[,;|\s])"(?:[^"]|"")*$')
_NO_CONTENT = re.compile(r'[\s,;|"]*|"?sep=."?[\s,;]*')

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*|,[0-9]+)?|[.,][0-9]+)(?:[eEdD][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[0-9]{1,3}(?:[.,'’ \xa0\u202f][0-9]{3})+(?:[.,][0-9]+)?")
_MISSING = re.compile(rf"[-+]?(?:nan|inf|infinity)|n/?a|null|none|-+|\?|{_SPREADSHEET_ERROR}", re.IGNORECASE)


class Line(NamedTuple):
    """A line that is not blank, with its number in the file."""

    number: int
    text: str


def read_lines(path: Path) -> tuple[list[Line], list[Line]]:
    """The lines with content, and the comments without their marks."""
    text = read_text(path).rstrip(_DOS_END_MARK).replace(_MINUS_SIGN, "-")
    lines = []
    comments = []
    numbered = enumerate(text.split("\n"), start=1)
    for number, line in numbered:
        if _leaves_quote_open(line):
            line = _close_quote(path, Line(number, line), numbered)
        if mark := _COMMENT.match(line.lstrip()):
            comments.append(Line(number, line.lstrip()[mark.end() :]))
        elif not _NO_CONTENT.fullmatch(line):
            lines.append(Line(number, _without_remark(line)))
    return lines, comments


def _leaves_quote_open(line: str) -> bool:
    if line.count('"') % 2 == 0 or line.lstrip().startswith(("#", "%", "//")):
        return False
    return bool(_OPEN_QUOTE.search(line))


def _close_quote(path: Path, start: Line, following: Iterator[tuple[int, str]]) -> str:
    """A line together with the next ones, as far as a quoted cell runs on."""
    parts = [start.text]
    for _, text in islice(following, _LONGEST_CELL_LINES):
        parts.append(text)
        if text.count('"') % 2:
            return "\n".join(parts)
    raise FileContentError(f"{path}: line {start.number} opens a quotation mark that is not closed")


def _without_remark(line: str) -> str:
    may_have_one = ("#" in line or "%" in line) and '"' not in line
    return _TRAILING_COMMENT.sub("", line) if may_have_one else line


def split(text: str, delimiter: str) -> list[str]:
    """All of a line's cells. They may keep their padding."""
    if delimiter == SPACE:
        text = text.replace("\t", SPACE).strip(SPACE)
    # csv limits the length of a cell, and while delimiters are being tried, a cell may be a whole row.
    if '"' in text:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return list(filter(None, text.split(SPACE))) if delimiter == SPACE else text.split(delimiter)


def filled_width(cells: list[str]) -> int:
    """How many cells there are without the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def stripped(line: Line, delimiter: str) -> list[str]:
    """A line's cells, without padding and without the empty ones at its end."""
    cells = split(line.text, delimiter)
    return [cell.strip() for cell in cells[: filled_width(cells)]]


def is_number(cell: str) -> bool:
    """Whether a cell spells a number, well or badly."""
    return bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell))


def is_value(cell: str) -> bool:
    """Whether a cell is meant as a number, even a missing one."""
    return is_number(cell) or bool(_MISSING.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or says that it has no number. Infinity is not missing."""
    return not cell or (bool(_MISSING.fullmatch(cell)) and "inf" not in cell.lower())


def has_thousands(cell: str) -> bool:
    """Whether a cell is a number whose digits are grouped."""
    return bool(_GROUPED.fullmatch(cell))


def number_in(cell: str) -> float | None:
    """A cell's number, with either decimal mark and Fortran's exponent."""
    return float(cell.replace(",", ".").lower().replace("d", "e")) if _NUMBER.fullmatch(cell) else None
