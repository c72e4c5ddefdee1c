"""Text files that people write or export, in whichever encoding their program chose."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from slca_sim.errors import FileContentError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

ENCODINGS = ["utf_8", "utf_32", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]  # on a tie, the earlier
_JUDGED_BYTES = 4096
_CONTROL_CODE = re.compile(r"[\x00-\x08\x0e-\x19]")


def read_text(path: Path) -> str:
    """A file's text without byte order marks, and with every line ending as a newline."""
    import charset_normalizer

    # The library scores prose. A table of numbers looks like noise to it, so it must not discard any reading.
    readings = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=float("inf"))
    text = str(max(readings, key=_merit))
    if _CONTROL_CODE.search(text):
        raise FileContentError(
            f"{path}: is not text; it is binary data, or is damaged. If it is text, save it as UTF-8"
        )
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _merit(reading: "CharsetMatch") -> tuple[float, int]:
    """Tables and TOML are mostly ASCII, and a wrong encoding lowers its share."""
    start = reading.raw[:_JUDGED_BYTES].decode(reading.encoding, errors="ignore")
    plain = sum(letter.isascii() and letter != "\0" for letter in start)
    rank = min(ENCODINGS.index(name) for name in reading.could_be_from_charset)
    return plain / max(1, len(start)), -rank
