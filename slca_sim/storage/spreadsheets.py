"""Keeping a user's text as text in a spreadsheet."""

import re

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER_OR_DATE = re.compile(r"\s*[$(]?\.?\d[\d\s.,:/eE+\-%)]*")


def csv_text(text: str) -> str:
    """A user's text as a CSV cell, with an apostrophe first if a spreadsheet would take it for a formula or number."""
    return f"'{text}" if _FORMULA.match(text) or _NUMBER_OR_DATE.fullmatch(text) else text
