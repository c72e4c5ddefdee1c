"""What all descriptions share."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from slca_sim.text_tables import cell

Facts: TypeAlias = dict[str, Any]  # as JSON will hold them
Row: TypeAlias = tuple[str, str]  # a heading and its text

MOST_LISTED_VALUES = 6
LONGEST_NOTE = 110
CUT_SHORT = "... (see --json)"


class Description(NamedTuple):
    facts: Facts
    text: str


def brief(value: object) -> str:
    """A note on one line. A long one, such as a training history, is left to --json."""
    if isinstance(value, Mapping):
        text = ", ".join(f"{key}={brief(item)}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        items = ", ".join(map(brief, value)) if len(value) <= MOST_LISTED_VALUES else f"{len(value)} values"
        text = f"[{items}]"
    else:
        text = " ".join(cell(value).split())
    if len(text) <= LONGEST_NOTE:
        return text
    return text[: LONGEST_NOTE - len(CUT_SHORT)] + CUT_SHORT
