"""Aligned tables of plain text, for commands and for the results' `str`."""

import math
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

MISSING = "-"
# Between these sizes, a float is easier to read in full than with an exponent.
SMALLEST_IN_FULL = 1e4
LARGEST_IN_FULL = 1e9


def table(
    rows: Iterable[Sequence[object]],
    header: Sequence[str] | None = None,
    *,
    align: Sequence[str] | None = None,
    indent: int = 0,
) -> str:
    """Columns of values as `cell` shows them. Text is never read as a number, so the label "007" stays "007".

    A column with any text in it goes to the left, and others to the right. For numbers that the caller has
    formatted, `align` gives "left" or "right" for each column.
    """
    from tabulate import tabulate

    body = list(rows)
    # As a row, the header takes no more room than its words.
    lines = [list(header)] if header else []
    lines += [[cell(value) for value in row] for row in body]
    if align is None:
        align = [_alignment(column) for column in zip(*body, strict=True)]
    text = tabulate(lines, tablefmt="plain", colalign=align if body else None, disable_numparse=True)
    return textwrap.indent(text, " " * indent)


def cell(value: object) -> str:
    """One value as text: a float with 4 digits, and None or NaN as a dash."""
    if value is None:
        return MISSING
    if not isinstance(value, float | np.floating):
        return str(value)
    if math.isnan(value):
        return MISSING
    if SMALLEST_IN_FULL <= abs(float(value)) < LARGEST_IN_FULL:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def _alignment(column: Sequence[object]) -> str:
    return "left" if any(isinstance(value, str) for value in column) else "right"
