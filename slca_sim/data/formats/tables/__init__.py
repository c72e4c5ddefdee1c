"""CSV and text tables as people save them: one sample a row."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from slca_sim.data.contents import HOW_TO_MASK, Contents, Request
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.tables import rules
from slca_sim.data.formats.tables.cells import (
    Line,
    filled_width,
    has_thousands,
    is_missing,
    is_value,
    number_in,
    read_lines,
    split,
)
from slca_sim.data.formats.tables.columns import Columns, choose_columns, label_names, warn_of_labels_among_pixels
from slca_sim.data.formats.tables.layout import Layout, find_layout
from slca_sim.data.rows import require_room
from slca_sim.errors import FileContentError
from slca_sim.machine import require_memory

_COPIES_OF_THE_TEXT = 4  # that are in memory at once


def read(request: Request) -> Contents:
    """A float64 array of shape (rows, columns), without the columns that are not data."""
    path = request.path
    with decoding(path, "a text table"):
        require_memory(_COPIES_OF_THE_TEXT * path.stat().st_size, f"{path}: its text", "Save it as .npy or HDF5")
        lines, comments = read_lines(path)
        layout = find_layout(path, lines, label_names(request.options), masks_missing=request.options.masks_missing)
        table = rules.split_header(layout, lines, comments)
        columns = choose_columns(table, request.options)
        rules.refuse_rows_taken_for_titles(table)
        if columns.label is not None:
            rules.refuse_names_taken_for_a_row(table, columns.label)
        rules.refuse_totals(table, columns.data)
        values, labels = _read_body(layout, table.body, columns)
    if request.options.columns is None:
        warn_of_labels_among_pixels(table, columns, values)
    return Contents(values) if columns.label is None else Contents(values, np.array(labels).copy)


def _read_body(layout: Layout, body: list[Line], columns: Columns) -> tuple[np.ndarray, list[str]]:
    shape = (len(body), len(columns.data))
    require_room(layout.path, shape, np.float64)
    values = np.empty(shape)
    labels = []
    marks = rules.DecimalMarks(layout)
    least_width = 0 if layout.masks_missing else 1 + max(*columns.data, columns.label or 0)
    for row, line in enumerate(body):
        cells = _full_row(layout, line, least_width)
        if columns.label is not None:
            labels.append(cells[columns.label].strip())
            if not labels[-1]:
                raise layout.error(line, "has no label")
        chosen = [cells[column] for column in columns.data]
        values[row] = _numbers(layout, line, chosen, columns.data)
        marks.note(line, chosen)
    marks.check()
    return values, labels


def _full_row(layout: Layout, line: Line, least_width: int) -> list[str]:
    """Cells beyond `least_width` are not read, so they may be empty, but they must be there."""
    cells = split(line.text, layout.delimiter)
    filled = filled_width(cells)
    if len(cells) < layout.width or not least_width <= filled <= layout.width:
        ends_empty = filled < layout.width <= len(cells)
        fix = f"fill in the empty cell, or {HOW_TO_MASK}" if ends_empty else "start a remark with #"
        raise layout.error(
            line,
            f"has {filled} values ({line.text.strip()[:30]!r}), but other rows have {layout.width}. A value "
            f"is missing or extra, or the file is truncated; {fix}",
        )
    return cells


def _numbers(layout: Layout, line: Line, cells: list[str], columns: list[int]) -> ArrayLike:
    """NumPy reads the usual row at once. Any other is read cell by cell."""
    with suppress(ValueError):
        numbers = np.array(cells, np.float64)
        if "_" not in line.text and np.isfinite(numbers).all():  # it also takes 1_0 and nan
            return numbers
    return [_number(layout, line, cell.strip(), column) for cell, column in zip(cells, columns, strict=True)]


def _number(layout: Layout, line: Line, cell: str, column: int) -> float:
    number = number_in(cell)
    if number is not None and math.isfinite(number):
        return number
    if layout.masks_missing and is_missing(cell):
        return math.nan
    if has_thousands(cell):
        problem = "has thousands separators; save the table without them"
    elif is_missing(cell):
        problem = f"is a missing or non-finite value; fill it in, delete the row, or {HOW_TO_MASK}"
    elif is_value(cell):
        problem = "is a missing or non-finite value; fill it in or delete the row"
    else:
        problem = "is not a number. Correct it, or choose the columns with --columns and --label-column"
    raise FileContentError(f"{layout.path}: line {line.number}, column {column + 1}: {cell[:30]!r} {problem}")
