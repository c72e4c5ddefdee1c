"""Which columns of a table hold the samples, and which the labels."""

from dataclasses import dataclass

from slca_sim.data.formats.tables.cells import Line
from slca_sim.data.formats.tables.layout import Layout
from slca_sim.data.formats.tables.rules import INDEX_NAME
from slca_sim.data.labels import LABEL_NAMES
from slca_sim.errors import FileContentError


@dataclass(frozen=True)
class Columns:
    """Positions in a row."""

    data: list[int]
    label: int | None


def choose_columns(layout: Layout, names: list[str], body: list[Line]) -> Columns:
    labels = [column for column, name in enumerate(names) if name.lower() in LABEL_NAMES]
    if len(labels) > 1:
        raise FileContentError(f"{layout.path}: has {len(labels)} label columns; keep one")
    first = 0
    while first < layout.width and _is_index(layout, names, body, first):
        first += 1
    data = [column for column in range(first, layout.width) if column not in labels]
    if not data:
        raise FileContentError(f"{layout.path}: has no columns but its index and its labels")
    return Columns(data, labels[0] if labels else None)


def _is_index(layout: Layout, names: list[str], body: list[Line], column: int) -> bool:
    """Whether a column at the left edge numbers the rows, or is an empty margin."""
    if names:
        return bool(INDEX_NAME.fullmatch(names[column]))
    return not any("".join(layout.cells(line)[: column + 1]) for line in body)
