"""The manual's rules for what a table leaves open: titles, names and totals, and decimal commas.

What has two readings is refused, never guessed.
"""

import re
from dataclasses import dataclass, field

from slca_sim.checks import warn
from slca_sim.data.formats.tables.cells import SPACE, Line, is_value
from slca_sim.data.formats.tables.layout import SAMPLED_LINES, Layout
from slca_sim.data.labels import LABEL_NAMES
from slca_sim.errors import FileContentError

INDEX_NAME = re.compile(r"|#|unnamed: [0-9.]+", re.IGNORECASE)
_SUMMARY = re.compile(r"(?:grand )?totals?:?|(?:sum|mean|average):?", re.IGNORECASE)
_PAIRS_OF_INTEGERS = re.compile(r"(?:[-+]?[0-9]+,[0-9]+(?:,|$))+")
_LEADING_ZERO = re.compile("0[0-9]")
# 1,234 and 1.234 each have two readings; 0,123 and 1,23 have one.
_TWO_READINGS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_LONGEST_CHANCE_COUNT = 3  # a row of data may well be 0, 1, 2, but hardly 0, 1, 2, 3


def split_header(layout: Layout, lines: list[Line], comments: list[Line]) -> tuple[list[str], list[Line]]:
    """The column names, if any, and the rows of data. Titles are passed over; a row with a slip in it is not."""
    names: list[str] = []
    for start, line in enumerate(lines):
        below = lines[start + 1 : start + 1 + SAMPLED_LINES]
        cells = _heading_cells(layout, line, below)
        is_full = len(cells) == layout.width
        has_values = any(map(is_value, cells))
        if is_full and (_has_label(cells) or not has_values):
            # Of two such lines, the first may be a title, or the second may give units.
            if _has_label(cells) or not _has_label(names):
                names = cells
        elif names:
            if has_values or _has_label(names):
                return names, lines[start:]
        elif is_full and _is_numbered_header(layout, line, cells, below):
            names = cells
        elif not has_values or _is_title(layout, line, cells):
            _refuse_names_that_misfit(layout, line, cells, below)
        else:
            _refuse_split_decimals(layout, lines[start:], is_titled=start > 0)
            return _commented_names(layout, comments, line), lines[start:]
    raise FileContentError(f"{layout.path}: has no rows of numbers")


def _has_label(names: list[str]) -> bool:
    return any(name.lower() in LABEL_NAMES for name in names)


def _counts_rows(layout: Layout, lines: list[Line]) -> bool:
    """Whether the first column counts these lines, from 0 or from 1."""
    first = [layout.cells(line)[:1] for line in lines]
    return any(first == [[str(start + row)] for row in range(len(first))] for start in (0, 1))


def _heading_cells(layout: Layout, line: Line, below: list[Line]) -> list[str]:
    """R, and pandas with spaces, write no cell at all above the row numbers. It is put in here."""
    cells = layout.cells(line)
    is_one_short = len(cells) == layout.width - 1 and len(cells) > 1
    if is_one_short and below and line.text[0] in ' "' and _counts_rows(layout, below):
        return ["", *cells]
    return cells


def _is_title(layout: Layout, line: Line, cells: list[str]) -> bool:
    """Whether a line that has numbers in it is prose."""
    values = sum(map(is_value, cells))
    words = sum(map(bool, cells)) - values
    if len(cells) != layout.width:
        return words >= values
    if layout.delimiter == SPACE:
        return words > values
    return words > values and ", " in line.text and not is_value(cells[-2])


def _is_numbered_header(layout: Layout, line: Line, cells: list[str], below: list[Line]) -> bool:
    """Whether a line with numbers in it names the columns, as pandas' default of 0, 1, 2, ... does."""
    if not below:
        return False
    if not cells[0] and _counts_rows(layout, below):
        return True
    numbers = [cell for cell in cells if is_value(cell)]
    if len(numbers) < 2 or numbers != [str(column) for column in range(len(numbers))]:
        return False
    next_cell = layout.cells(below[0])[0]
    if len(numbers) < len(cells):
        return bool(INDEX_NAME.fullmatch(cells[0]) and next_cell)
    if not any(cell.lstrip("-").isdigit() for row in below for cell in layout.cells(row)):
        return True  # every row below is written as floats
    if next_cell == str(len(cells)):
        return False  # the count goes on, so it is data
    doubt = layout.error(
        line,
        "is 0, 1, ..., which may be data or pandas' column numbers. If it is data, put a line of column names above "
        "it; if not, delete it",
    )
    if len(numbers) > _LONGEST_CHANCE_COUNT:
        raise doubt
    warn(f"{doubt}. It was read as data")
    return False


def _refuse_names_that_misfit(layout: Layout, line: Line, cells: list[str], below: list[Line]) -> None:
    """A list of names of the wrong length, just above the data, means that the columns are not what they seem."""
    if not below or not any(map(is_value, layout.cells(below[0]))):
        return
    lacks_index_name = len(cells) == layout.width - 1 > 1 and len(below) > 1 and _counts_rows(layout, below)
    are_names = sum(map(bool, cells)) > 1 and (_has_label(cells) or not any(map(is_value, cells)))
    if lacks_index_name or (are_names and not _is_prose(layout, line, cells, below[0])):
        raise layout.error(
            line,
            f"has {len(cells)} names, but the rows have {layout.width} values. Name every column, or start the line "
            "with # if it is a title. With decimal commas, separate the columns with semicolons",
        )


def _is_prose(layout: Layout, line: Line, cells: list[str], first_row: Line) -> bool:
    """Whether the delimiters in a line of words are mere punctuation."""
    if _has_label(cells) and abs(len(cells) - layout.width) == 1:
        return False
    if layout.delimiter == SPACE:
        return True
    row_may_have_decimal_commas = ", " in first_row.text and "." not in first_row.text
    return layout.delimiter + " " in line.text and not row_may_have_decimal_commas


def _commented_names(layout: Layout, comments: list[Line], first_row: Line) -> list[str]:
    """numpy.savetxt writes its header as a comment."""
    above = [line for line in comments if line.number < first_row.number]
    names = layout.cells(above[-1]) if above else []
    return names if len(names) == layout.width and _has_label(names) else []


def refuse_totals(layout: Layout, body: list[Line], label_column: int | None) -> None:
    """A spreadsheet's last row may sum up the others, with its caption in the index or label column."""
    captions = [cell for column, cell in enumerate(layout.cells(body[-1])) if column in (0, label_column)]
    for caption in filter(_SUMMARY.fullmatch, captions):
        if not any(caption in line.text for line in body[:-1]):
            raise layout.error(body[-1], f"({caption}) seems to sum up the other rows; delete it, or start it with #")


def _refuse_split_decimals(layout: Layout, body: list[Line], *, is_titled: bool) -> None:
    """0,05 may be two cells, but a leading zero, or a single name above pairs, suggests one number."""
    if layout.delimiter != ",":
        return
    if not all(_PAIRS_OF_INTEGERS.fullmatch(line.text.strip()) or line.text.strip().isdigit() for line in body):
        return
    for line in body:
        if (is_titled and layout.width == 2) or any(map(_LEADING_ZERO.match, layout.cells(line)[1::2])):
            raise layout.error(
                line,
                f"is ambiguous: the commas in {line.text[:30]!r} may separate columns or mark decimals. Use decimal "
                "points, or name every column in a first line",
            )


@dataclass
class DecimalMarks:
    """The evidence on whether a file's decimal mark is a point or a comma."""

    layout: Layout
    first_uses: dict[str, tuple[int, str]] = field(default_factory=dict)  # the line's number and the cell
    certain: set[str] = field(default_factory=set)

    def note(self, line: Line, cells: list[str]) -> None:
        """Look for a cell that shows what each mark in this row means."""
        joined = "".join(cells)
        for mark in {mark for mark in ".," if mark in joined} - self.certain:
            marked = [cell.strip() for cell in cells if mark in cell]
            self.first_uses.setdefault(mark, (line.number, marked[0]))
            if not all(map(_TWO_READINGS.fullmatch, marked)):
                self.certain.add(mark)

    def check(self) -> None:
        """Refuse a file whose marks could also group thousands."""
        if len(self.first_uses) == 2:
            uses = " and ".join(f"line {number} has {cell}" for number, cell in sorted(self.first_uses.values()))
            raise FileContentError(
                f"{self.layout.path}: {uses}. Use one decimal mark throughout, and no thousands separators"
            )
        # A point is in doubt only beside semicolons, which come from the countries where it groups thousands.
        doubtful = ".," if self.layout.delimiter == ";" else ","
        for mark, (number, cell) in self.first_uses.items():
            if mark in doubtful and mark not in self.certain:
                raise FileContentError(
                    f"{self.layout.path}: line {number}: {cell} is ambiguous: {mark!r} may be a decimal mark or a "
                    f"thousands separator. Write {cell}0 for the first, or remove the separators for the second"
                )
