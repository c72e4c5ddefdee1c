"""CSV and text tables as people save them: one sample a row. What has two readings is refused, never guessed."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slca_sim.checks import warn
from slca_sim.data.formats import table_text
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.keys import LABEL_NAMES
from slca_sim.data.formats.table_text import SPACE, Decimals, Line, is_value
from slca_sim.data.rows import Contents, require_memory
from slca_sim.errors import FileContentError

_INDEX_NAME = re.compile(r"|#|unnamed: [0-9.]+")
_SUMMARY = re.compile(r"(?:grand )?totals?:?|(?:sum|mean|average):?", re.IGNORECASE)
_SAMPLED_LINES = 20


@dataclass(frozen=True)
class Layout:
    """How a file's lines fall into cells."""

    path: Path
    delimiter: str
    width: int

    def cells(self, line: Line) -> list[str]:
        return table_text.stripped(line, self.delimiter)

    def error(self, line: Line, problem: str) -> FileContentError:
        return FileContentError(f"{self.path}: line {line.number} {problem}")


def read(path: Path) -> Contents:
    """A float64 array of shape (rows, columns), without its index and label columns."""
    with decoding(path, "a text table"):
        require_memory(path, (4 * path.stat().st_size,), np.uint8)
        lines, comments = table_text.read_lines(path)
        layout = _layout(path, lines)
        header, body = _split_header(layout, lines)
        names = [name.lower() for name in header or _commented_header(layout, comments, body[0])]
        label, columns = _columns(layout, names, body)
        _check_no_totals(layout, body, label)
        values, labels = _values(layout, body, columns, label)
    return Contents(values, lambda: None if label is None else np.array(labels))


def _layout(path: Path, lines: list[Line]) -> Layout:
    # From the end, since titles and headers come first.
    sample = lines[:: -max(1, len(lines) // _SAMPLED_LINES)]
    delimiter = table_text.find_delimiter(sample)
    rows = [table_text.stripped(line, delimiter) for line in reversed(sample)]
    rows = [row for row in rows if any(map(is_value, row))]
    rows = [row for row in rows if 2 * sum(map(is_value, row)) > len(row)] or rows
    if not rows:
        example = f"; its last line is {lines[-1].text[:40]!r}" if lines else ""
        raise FileContentError(f"{path}: has no rows of numbers{example}")
    widths = Counter(map(len, rows))
    return Layout(path, delimiter, max(widths, key=lambda width: (widths[width], width)))


def _split_header(layout: Layout, lines: list[Line]) -> tuple[list[str], list[Line]]:
    """The column names, if any, and the rows of data. Titles are passed over; a row with a slip in it is not."""
    header: list[str] = []
    for start, line in enumerate(lines):
        cells = layout.cells(line)
        rest = lines[start + 1 :]
        if rest and len(cells) == layout.width - 1 and _lacks_index_name(layout, line, rest):
            cells = ["", *cells]
        values = sum(map(is_value, cells))
        words = sum(map(bool, cells)) - values
        named = any(cell.lower() in LABEL_NAMES for cell in cells)
        if len(cells) == layout.width and (named or not values):
            # Of two such lines, the first may be a title, or the second may give units.
            header = header if _has_label(header) and not named else cells
        elif not header and len(cells) == layout.width and _is_numbered_header(layout, line, cells, rest):
            header = cells
        elif _has_label(header):
            return header, lines[start:]
        elif not values or (not header and words >= values and _is_title(layout, line, cells, words, values)):
            if rest and not header and any(map(is_value, layout.cells(rest[0]))):
                _check_not_header(layout, line, cells, rest)
        else:
            if not header:
                _check_not_split_decimals(layout, lines[start:], titled=start > 0)
            return header, lines[start:]
    raise FileContentError(f"{layout.path}: has no rows of numbers")


def _has_label(names: list[str]) -> bool:
    return any(name.lower() in LABEL_NAMES for name in names)


def _is_title(layout: Layout, line: Line, cells: list[str], words: int, values: int) -> bool:
    if layout.delimiter == SPACE:
        return words > values or len(cells) != layout.width
    return len(cells) != layout.width or (words > values and ", " in line.text and not is_value(cells[-2]))


def _counts(layout: Layout, lines: list[Line]) -> bool:
    """Whether the first column counts the rows."""
    first = [layout.cells(line)[0] for line in lines[:_SAMPLED_LINES]]
    return any(first == [str(start + row) for row in range(len(first))] for start in (0, 1))


def _lacks_index_name(layout: Layout, line: Line, rest: list[Line]) -> bool:
    """R, and pandas with spaces, write no cell at all above the row numbers."""
    return line.text[0] in ' "' and len(layout.cells(line)) > 1 and _counts(layout, rest)


def _is_numbered_header(layout: Layout, line: Line, cells: list[str], rest: list[Line]) -> bool:
    """Whether a line with numbers in it names the columns, as pandas' default of 0, 1, 2, ... does."""
    numbers = [cell for cell in cells if is_value(cell)]
    if not rest:
        return False
    if not cells[0] and _counts(layout, rest):
        return True
    if len(numbers) < 2 or numbers != [str(column) for column in range(len(numbers))]:
        return False
    below = layout.cells(rest[0])
    if len(numbers) < len(cells):
        return bool(_INDEX_NAME.fullmatch(cells[0].lower()) and below[0])
    if not any(cell.lstrip("-").isdigit() for row in rest[:_SAMPLED_LINES] for cell in layout.cells(row)):
        return True  # every row below is written as floats
    if below[0] == str(len(cells)):
        return False  # the count goes on, so it is data
    doubt = (
        "is 0, 1, ..., which may be data or pandas' column numbers. If it is data, put a line of column names above "
        "it; if not, delete it"
    )
    if len(cells) > 3:
        raise layout.error(line, doubt)
    warn(f"{layout.error(line, doubt)}. It was read as data")
    return False


def _check_not_header(layout: Layout, line: Line, cells: list[str], rest: list[Line]) -> None:
    """A list of names of the wrong length, just above the data, means that the columns are not what they seem."""
    prose = layout.delimiter + " " in line.text and (", " not in rest[0].text or "." in rest[0].text)
    prose = (prose or layout.delimiter == SPACE) and not (_has_label(cells) and abs(len(cells) - layout.width) == 1)
    one_short = len(cells) == layout.width - 1 > 1 and len(rest) > 1 and _counts(layout, rest)
    names = _has_label(cells) or not any(map(is_value, cells))
    if one_short or (names and not prose and sum(map(bool, cells)) > 1):
        raise layout.error(
            line,
            f"has {len(cells)} names, but the rows have {layout.width} values. Name every column, or start the line "
            "with # if it is a title. With decimal commas, separate the columns with semicolons",
        )


def _check_not_split_decimals(layout: Layout, body: list[Line], titled: bool) -> None:
    """0,05 may be two cells, but a leading zero, or a single name above pairs, suggests one number."""
    if layout.delimiter != ",":
        return
    pairs = re.compile(r"(?:[-+]?[0-9]+,[0-9]+(?:,|$))+")
    if not all(pairs.fullmatch(line.text.strip()) or line.text.strip().isdigit() for line in body):
        return
    for line in body:
        if (titled and layout.width == 2) or any(re.match("0[0-9]", cell) for cell in layout.cells(line)[1::2]):
            raise layout.error(
                line,
                f"is ambiguous: the commas in {line.text[:30]!r} may separate columns or mark decimals. Use decimal "
                "points, or name every column in a first line",
            )


def _commented_header(layout: Layout, comments: list[Line], first: Line) -> list[str]:
    """numpy.savetxt writes its header as a comment."""
    above = [layout.cells(line) for line in comments if line.number < first.number]
    return next((names for names in above[-1:] if len(names) == layout.width and _has_label(names)), [])


def _columns(layout: Layout, names: list[str], body: list[Line]) -> tuple[int | None, list[int]]:
    """The label's column, and those of the samples."""
    labels = [column for column, name in enumerate(names) if name in LABEL_NAMES]
    if len(labels) > 1:
        raise FileContentError(f"{layout.path}: has {len(labels)} label columns; keep one")
    first = 0
    while first < layout.width and (
        _INDEX_NAME.fullmatch(names[first])
        if names
        else not any("".join(layout.cells(line)[: first + 1]) for line in body)
    ):
        first += 1
    columns = [column for column in range(first, layout.width) if column not in labels]
    if not columns:
        raise FileContentError(f"{layout.path}: has no columns but its index and its labels")
    return (labels[0] if labels else None), columns


def _check_no_totals(layout: Layout, body: list[Line], label: int | None) -> None:
    """A spreadsheet's last row may sum up the others, with its caption in the index or label column."""
    captions = [cell for column, cell in enumerate(layout.cells(body[-1])) if column in (0, label)]
    for caption in filter(_SUMMARY.fullmatch, captions):
        if not any(caption in line.text for line in body[:-1]):
            raise layout.error(body[-1], f"({caption}) seems to sum up the other rows; delete it, or start it with #")


def _values(layout: Layout, body: list[Line], columns: list[int], label: int | None) -> tuple[np.ndarray, list[str]]:
    require_memory(layout.path, (len(body), len(columns)), np.float64)
    values = np.empty((len(body), len(columns)))
    labels = []
    decimals = Decimals(layout.path)
    for row, line in zip(values, body, strict=True):
        cells = table_text.split(line.text, layout.delimiter)
        if len(cells) != layout.width:
            raise layout.error(
                line,
                f"has {len(cells)} values ({line.text.strip()[:30]!r}), but other rows have {layout.width}. A value "
                "is missing or extra, or the file is truncated; start a remark with #",
            )
        if label is not None:
            labels.append(cells[label].strip())
            if not labels[-1]:
                raise layout.error(line, "has no label")
        if len(columns) < layout.width:
            cells = [cells[column] for column in columns]
        _fill(layout, line, row, cells, columns)
        decimals.note(line, cells)
    decimals.check(layout.delimiter)
    return values, labels


def _fill(layout: Layout, line: Line, row: np.ndarray, cells: list[str], columns: list[int]) -> None:
    try:
        row[:] = list(map(float, cells))
        if "_" not in line.text and np.isfinite(row).all():  # float() also takes 1_0 and nan
            return
    except ValueError:
        pass
    for place, cell in enumerate(map(str.strip, cells)):
        value = Decimals.value(cell)
        if value is not None and np.isfinite(value):
            row[place] = value
            continue
        if table_text.is_thousands(cell):
            problem = "has thousands separators; save the table without them"
        elif not cell or is_value(cell):
            problem = "is a missing or non-finite value; fill it in or delete the row"
        else:
            problem = "is not a number. Only a column named label may hold text"
        raise FileContentError(
            f"{layout.path}: line {line.number}, column {columns[place] + 1}: {cell[:30]!r} {problem}"
        )
