"""What a source's text stands for: a named data set, a folder or a file, and the key after its colon."""

import difflib
import os
from pathlib import Path

from slca_sim.checks import warn
from slca_sim.data import datasets, image_folders
from slca_sim.data.contents import Contents, ReadOptions, Request
from slca_sim.data.formats import detect
from slca_sim.data.formats.faults import decoding
from slca_sim.errors import ArgumentError, FileError, MissingFileError
from slca_sim.storage.files import FilePath

_MOST_NAMES_COMPARED = 2000
_WINDOWS_LONG_PATH = "\\\\?\\"


def read(source: FilePath, options: ReadOptions) -> Contents:
    """Hand the source to its reader."""
    place, key = locate(source)
    if isinstance(place, Path) and not place.is_dir():
        return detect.read(Request(place, key, options))
    options.require_no_columns(source, "a data set" if isinstance(place, str) else "a folder")
    if isinstance(place, str):
        return datasets.read(place, key, options.folder)
    if not is_image_folder(place):
        return datasets.read_idx_set(place, key)
    if key is not None:
        raise ArgumentError(f"{place}: is a folder without IDX files, so ':{key}' means nothing; try {place / key}")
    return image_folders.read(place, grey=options.grey)


def is_image_folder(path: Path) -> bool:
    with decoding(path, "a folder"):
        return path.is_dir() and not datasets.holds_idx_set(path)


def locate(source: FilePath) -> tuple[Path | str, str | None]:
    """An existing path or a data set's name, and the key after its colon."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if not isinstance(text, str) or not text:
        given = repr(source) if isinstance(source, str) else type(source).__name__
        raise ArgumentError(f"source must be a path or the name of a data set, not {given}")
    name, _, part = text.partition(":")
    if name in datasets.list_datasets() and (isinstance(source, str) or not os.path.exists(name)):
        _warn_if_passed_over(name)
        return name, part or None
    path, key = split_source(text)
    if not os.path.exists(path):
        raise _not_found(path)
    return path, key


def split_source(source: str) -> tuple[Path, str | None]:
    """The path and the key of `path:key`, either of which may hold colons.

    The longest path that exists wins. If none does, the last colon divides them.
    """
    text = os.path.expanduser(source)
    colons = [place for place, letter in enumerate(text) if letter == ":" and place and not _is_drive(text, place)]
    ends = [*colons, len(text)]
    existing = [end for end in ends if os.path.exists(text[:end])]
    end = max(existing or colons, default=len(text))
    return Path(text[:end]), text[end + 1 :] or None


def _is_drive(text: str, colon: int) -> bool:
    start = text[:colon].removeprefix(_WINDOWS_LONG_PATH)
    is_letter = len(start) == 1 and start.isalpha()
    return is_letter and (os.name == "nt" or text[colon + 1 : colon + 2] in ("\\", "/"))


def _warn_if_passed_over(name: str) -> None:
    """A local folder may have a data set's name. That is no clash if the folder is where the data set is kept."""
    if not os.path.exists(name):
        return
    if name not in datasets.REMOTES or is_image_folder(Path(name)):
        warn(f"{name}: is taken as the named data set; write ./{name} for the one in this folder")


def _not_found(path: Path) -> FileError:
    if os.path.isdir(path.parent) and not os.access(path.parent, os.X_OK):
        return FileError(f"{path}: can't be read: permission denied")
    return MissingFileError(f"{path}: no such file, folder or data set. {_suggestion(path)}")


def _suggestion(missing: Path) -> str:
    names = {name: name for name in datasets.list_datasets()}
    try:
        neighbours = os.listdir(missing.parent)[:_MOST_NAMES_COMPARED]
    except (OSError, ValueError):
        neighbours = []
    known = {name.lower(): str(missing.parent / name) for name in neighbours} | names
    near = difflib.get_close_matches(missing.name.lower(), known, n=1, cutoff=0.75)
    return f"Did you mean {known[near[0]]}?" if near else f"The data sets are {', '.join(names)}"
