"""The manual's rules for what a table leaves open: titles, names and totals, and decimal commas.

What has two readings is refused, never guessed.
"""

import re
from dataclasses import dataclass, field

from slca_sim.checks import warn
from slca_sim.data.formats.tables.cells import SPACE, Line, is_number, is_value, split
from slca_sim.data.formats.tables.layout import SAMPLED_LINES, Layout
from slca_sim.errors import FileContentError

INDEX_NAME = re.compile(r"|#|unnamed: [0-9.]+", re.IGNORECASE)
_SUMMARY = re.compile(r"(?:grand )?totals?:?|(?:sum|mean|average):?", re.IGNORECASE)
_PAIRS_OF_INTEGERS = re.compile(r"(?:[-+]?[0-9]+,[0-9]+(?:,|$))+")
_LEADING_ZERO = re.compile("0[0-9]")
# 1,234 and 1.234 each have two readings; 0,123 and 1,23 have one.
_TWO_READINGS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_LONGEST_CHANCE_COUNT = 3  # a row of data may well be 0, 1, 2, but hardly 0, 1, 2, 3


@dataclass
class Table:
    """A file's lines, by what they are."""

    layout: Layout
    names: list[str] = field(default_factory=list)
    headings: list[list[str]] = field(default_factory=list)  # every line that may name the columns
    titles: list[Line] = field(default_factory=list)
    body: list[Line] = field(default_factory=list)

    def add_heading(self, cells: list[str]) -> None:
        self.headings.append(cells)
        # Of two such lines, the first may be a title, or the second may give units.
        if self.layout.has_label(cells) or not self.layout.has_label(self.names):
            self.names = cells


def split_header(layout: Layout, lines: list[Line], comments: list[Line]) -> Table:
    """Titles are passed over; a row with a slip in it is not."""
    table = Table(layout)
    for start, line in enumerate(lines):
        if not _take_above_data(table, line, lines[start + 1 : start + 1 + SAMPLED_LINES]):
            table.body = lines[start:]
            if not table.names:
                _refuse_split_decimals(layout, table.body, is_titled=start > 0)
                _take_commented_names(table, comments)
            return table
    raise FileContentError(f"{layout.path}: has no rows of numbers")


def _take_above_data(table: Table, line: Line, below: list[Line]) -> bool:
    """Add the line to the table if it is a title, names or units. False means that it is the first row of data."""
    layout = table.layout
    cells = _heading_cells(layout, line, below)
    is_full = len(cells) == layout.width
    has_values = any(map(is_value, cells))
    if is_full and layout.has_label(cells):
        table.add_heading(cells)
    elif table.names:
        if not _is_subheading(table, line, cells, below):
            return False
        if is_full and not has_values:
            table.add_heading(cells)
    elif is_full and (not has_values or _is_numbered_header(layout, line, cells, below)):
        table.add_heading(cells)
    elif not has_values or _is_title(layout, line, cells):
        _refuse_names_that_misfit(layout, line, cells, below)
        table.titles.append(line)
    else:
        return False
    return True


def _is_subheading(table: Table, line: Line, cells: list[str], below: list[Line]) -> bool:
    """Whether a line under the names gives units or more names, and is not a row that lacks its numbers."""
    layout = table.layout
    values = list(filter(is_value, cells))
    if any(value.strip("-") for value in values):  # a dash stands for no unit
        return False
    fits = len(cells) <= layout.width <= max(len(cells), len(split(line.text, layout.delimiter)))
    if not fits and (values or layout.has_label(table.names)):
        return False
    words = {column for column, cell in enumerate(cells) if cell and not is_value(cell)}
    if not words:  # without even a label, it can't be a sample
        return layout.has_label(table.names)
    return not words <= _columns_with_words(table, below)


def _columns_with_words(table: Table, below: list[Line]) -> set[int]:
    """The label's column, and the other named ones that have no number in the next row of data."""
    rows = (table.layout.cells(line) for line in below)
    row = next((row for row in rows if any(map(is_number, row))), [])
    numeric = {column for column, cell in enumerate(row) if is_value(cell)}
    columns = set()
    for column, name in enumerate(table.names):
        if table.layout.is_label(name) or (row and column not in numeric and not INDEX_NAME.fullmatch(name)):
            columns.add(column)
    return columns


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
    next_row = layout.cells(below[0])
    next_cell = next_row[0] if next_row else ""
    if INDEX_NAME.fullmatch(cells[0]):
        return bool(next_cell)
    words_stand_over_numbers = (
        is_value(under) for cell, under in zip(cells, next_row, strict=False) if not is_value(cell)
    )
    if any(words_stand_over_numbers):
        return False  # a row with a slip, which will be named
    if not any(cell.lstrip("-").isdigit() for row in below for cell in layout.cells(row)):
        return True  # every row below is written as floats
    if next_cell == str(len(numbers)):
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
    are_names = sum(map(bool, cells)) > 1 and (layout.has_label(cells) or not any(map(is_value, cells)))
    if lacks_index_name or (are_names and not _is_prose(layout, line, cells, below[0])):
        raise layout.error(
            line,
            f"has {len(cells)} names, but the rows have {layout.width} values. Name every column, or start the line "
            "with # if it is a title. With decimal commas, separate the columns with semicolons",
        )


def _is_prose(layout: Layout, line: Line, cells: list[str], first_row: Line) -> bool:
    """Whether the delimiters in a line of words are mere punctuation."""
    if layout.has_label(cells) and abs(len(cells) - layout.width) == 1:
        return False
    if layout.delimiter == SPACE:
        return True
    row_may_have_decimal_commas = ", " in first_row.text and "." not in first_row.text
    return layout.delimiter + " " in line.text and not row_may_have_decimal_commas


def _take_commented_names(table: Table, comments: list[Line]) -> None:
    """numpy.savetxt writes its header as a comment. Only a label shows that it is one, but options may name any."""
    layout = table.layout
    above = [line for line in comments if line.number < table.body[0].number]
    names = layout.cells(above[-1]) if above else []
    if len(names) == layout.width:
        table.headings.append(names)
        if layout.has_label(names):
            table.names = names


def refuse_rows_taken_for_titles(table: Table) -> None:
    """Where rows hold words and no line names the columns, a title with numbers may be just a wordy row."""
    layout = table.layout
    if table.names or all(map(is_value, filter(None, layout.cells(table.body[0])))):
        return
    for line in table.titles:
        if any(map(is_number, layout.cells(line))):
            raise layout.error(line, "may be a title or a row. Start it with #, or name every column in a first line")


def refuse_names_taken_for_a_row(table: Table, label_column: int) -> None:
    """Names that are numbers pass for data, but a word above labels that are all numbers gives them away."""
    if table.names or len(table.body) < 2:
        return
    labels = ("".join(table.layout.cells(line)[label_column : label_column + 1]) for line in table.body)
    first = next(labels)
    if first and not is_value(first) and all(map(is_number, labels)):
        raise table.layout.error(table.body[0], f"seems to name the columns; if so, use --label-column {first}")


def refuse_totals(table: Table, data_columns: list[int]) -> None:
    """A spreadsheet's last row may sum up the others, with its caption in a column that is not data."""
    layout = table.layout
    body = table.body
    others = {0, *set(range(layout.width)).difference(data_columns)}
    captions = [cell for column, cell in enumerate(layout.cells(body[-1])) if column in others]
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
