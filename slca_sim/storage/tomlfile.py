"""TOML files that people write by hand: any editor's encoding, and errors that name the line or the key."""

import re
import tomllib
from pathlib import Path
from typing import Any

from slca_sim.errors import FileContentError, FileError, MissingFileError
from slca_sim.storage.text import read_text

_BACKSLASH = "Write a path with forward slashes, or in single quotes, where a backslash is just a backslash."


def read_toml(path: Path) -> dict[str, Any]:
    """The file's top-level table."""
    if path.is_dir():
        raise FileContentError(f"{path} is a folder, not a TOML file")
    try:
        text = read_text(path)
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist") from None
    except FileContentError:
        raise
    except OSError as error:
        raise FileError(f"{path} can't be read: {error.strerror or error}") from None
    try:
        table = tomllib.loads(text)
        _refuse_escapes(path, "", table)
    except FileContentError:
        raise
    except ValueError as error:  # a number of thousands of digits raises a plain one
        raise FileContentError(f"{path} is not valid TOML: {_in_context(error, text)}") from None
    except RecursionError:
        raise FileContentError(f"{path} is not valid TOML: its lists or tables are nested too deeply") from None
    return table


def _in_context(error: ValueError, text: str) -> str:
    """The parser's complaint, with the line that it is about."""
    lines = text.split("\n")
    place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
    number = int(place[1]) if place else len(lines)
    line = lines[number - 1].strip() if isinstance(error, tomllib.TOMLDecodeError) else ""
    shown = f": {line[:100]}" if line else ""
    hint = f"\n{_BACKSLASH}" if "\\" in line and '"' in line else ""
    return f"{error}{shown}{hint}"


def _refuse_escapes(path: Path, key: str, value: object) -> None:
    """A path such as "data\\new\\train.npy" is valid TOML, but then holds a newline and a tab."""
    if isinstance(value, dict):
        for name, item in value.items():
            _refuse_escapes(path, name, item)
    elif isinstance(value, list):
        for item in value:
            _refuse_escapes(path, key, item)
    # A newline is at home in prose, which has spaces.
    elif isinstance(value, str) and (re.search(r"[\b\t\f\r]", value) or re.fullmatch(r"[^ ]*\n[^ ]+", value)):
        raise FileContentError(f"{path}: {key} is {value!r}, where a backslash became an escape. {_BACKSLASH}")
