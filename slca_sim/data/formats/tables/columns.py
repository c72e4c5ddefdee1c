"""Which columns of a table hold the samples, and which the labels."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from slca_sim.checks import warn
from slca_sim.data.contents import LABEL_NAMES, Column, ReadOptions
from slca_sim.data.formats.tables.cells import is_number, is_value
from slca_sim.data.formats.tables.rules import INDEX_NAME, Table
from slca_sim.errors import ArgumentError, FileContentError

_POSITION = re.compile(r"-?[0-9]+")
_RANGE = re.compile(r"(-?[0-9]+)?:(-?[0-9]+)?")
_OTHER_DELIMITER = re.compile(r"[0-9][,;|]|[,;|][0-9]")
_USUAL_SIDES = (8, 16, 20, 28, 32, 48, 64, 96, 128)
_PICTURE_SIZES = {channels * side**2 for side in _USUAL_SIDES for channels in (1, 3)}
_MOST_CLASSES = 100
_MOST_LISTED = 20


@dataclass(frozen=True)
class Columns:
    """Positions in a row."""

    data: list[int]
    label: int | None


def label_names(options: ReadOptions) -> tuple[str, ...]:
    """The names, in lower case, that mark a line as the header of a labelled table."""
    name = options.label_column
    if isinstance(name, str) and not _POSITION.fullmatch(name):
        return (*LABEL_NAMES, name.strip().lower())
    return LABEL_NAMES


def choose_columns(table: Table, options: ReadOptions) -> Columns:
    """Those that the options name. Otherwise all are data but an index, the labels and columns of text."""
    named_label = [column for column, name in enumerate(table.names) if name.lower() in LABEL_NAMES]
    label = _label_column(table, options.label_column, named_label)
    if options.columns is None:
        candidates = range(_index_width(table), table.layout.width)
        data = _without_text(table, [column for column in candidates if column not in (label, *named_label)])
    else:
        data = [column for column in _positions(table, options.columns) if column != label]
    if not data:
        raise FileContentError(f"{table.layout.path}: has no columns of data besides its index and its labels")
    return Columns(data, label)


def _label_column(table: Table, choice: Column | None, named_label: list[int]) -> int | None:
    if choice is not None:
        return _position(table, "label_column", choice)
    if len(named_label) > 1:
        raise FileContentError(f"{table.layout.path}: has {len(named_label)} label columns; choose with --label-column")
    return named_label[0] if named_label else None


def _index_width(table: Table) -> int:
    """How many columns at the left edge number the rows, or are an empty margin."""
    if table.names:
        return len(list(takewhile(INDEX_NAME.fullmatch, table.names)))
    margin = table.layout.width
    for line in table.body:
        margin = min(margin, len(list(takewhile(operator.not_, table.layout.cells(line)))))
        if margin == 0:
            break
    return margin


def _without_text(table: Table, columns: list[int]) -> list[int]:
    text = _text_columns(table, columns)
    if not text or len(text) == len(columns):  # reading the cells will name the first that is at fault
        return columns
    if table.names:
        which = ", ".join(repr(table.names[column]) for column in text[:_MOST_LISTED])
        remark = ""
    else:
        which = "at position " + ", ".join(map(str, text[:_MOST_LISTED]))
        remark = f" No line names the columns, so line {table.body[0].number} was read as data."
    warn(
        f"{table.layout.path}: left out the column{'s' * (len(text) > 1)} {which}, with no numbers.{remark} Choose "
        "the data with --columns, or the labels with --label-column (columns= and label_column= in Python)"
    )
    return sorted(set(columns).difference(text))


def _text_columns(table: Table, columns: list[int]) -> list[int]:
    """A column with even one number in it is data with a slip, and so is one of nothing but NaN."""
    without_numbers = set(columns)
    with_words = set()
    with_values = set()
    for line in table.body:
        cells = dict(enumerate(table.layout.cells(line)))
        for column in list(without_numbers):
            cell = cells.get(column, "")
            # Without names, nothing else would show that the delimiter was mistaken.
            if is_number(cell) or (not table.names and _OTHER_DELIMITER.search(cell)):
                without_numbers.remove(column)
            elif is_value(cell):
                with_values.add(column)
            elif cell:
                with_words.add(column)
        if not without_numbers:
            return []
    if table.names:
        return sorted(without_numbers - (with_values - with_words))
    return sorted(without_numbers & with_words) if len(table.body) > 1 else []


def _positions(table: Table, choices: Iterable[Column]) -> list[int]:
    every = range(table.layout.width)
    positions: list[int] = []
    for choice in choices:
        if isinstance(choice, str) and (match := _RANGE.fullmatch(choice)):
            start, stop = (None if end is None else int(end) for end in match.groups())
            positions += every[start:stop]
        else:
            positions.append(_position(table, "columns", choice))
    if not positions or len(set(positions)) < len(positions):
        raise ArgumentError(f"columns must choose some of the {len(every)} columns of {table.layout.path}, each once")
    return positions


def _position(table: Table, option: str, choice: Column) -> int:
    path = table.layout.path
    width = table.layout.width
    if not isinstance(choice, str) or _POSITION.fullmatch(choice):
        if not -width <= int(choice) < width:
            raise ArgumentError(f"{option} has {choice}, but the columns of {path} count from 0 to {width - 1}")
        return int(choice) % width
    wanted = choice.strip().lower()
    found = {column for names in table.headings for column, name in enumerate(names) if name.lower() == wanted}
    if len(found) == 1:
        return found.pop()
    if found:
        raise ArgumentError(f"{option} has {choice!r}, which names {len(found)} columns of {path}; give a position")
    known = f"are {', '.join(table.names[:_MOST_LISTED])}" if table.names else "have no names; give a position, from 0"
    raise ArgumentError(f"{option} has {choice!r}, but the columns of {path} {known}")


def warn_of_labels_among_pixels(table: Table, columns: Columns, values: np.ndarray) -> None:
    """MNIST and its like come as rows of a square picture's pixels, with the class at one end."""
    pixel_count = len(columns.data) - 1
    if columns.label is not None or pixel_count not in _PICTURE_SIZES:
        return
    for edge, others in ((0, values[:, 1:]), (-1, values[:, :-1])):
        if _look_like_classes(values[:, edge], others):
            warn(
                f"{table.layout.path}: has {pixel_count} columns and one more that looks like labels, and was read as "
                f"data. If they are labels, use --label-column {columns.data[edge]} (label_column= in Python); if "
                "not, say so with --columns"
            )
            return


def _look_like_classes(column: np.ndarray, others: np.ndarray) -> bool:
    """Small whole numbers, on another scale than the rest. A picture's corner is mostly all 0."""
    are_small_counts = column.any() and np.isin(column, range(_MOST_CLASSES + 1)).all()
    return bool(are_small_counts and others.max() != column.max())
