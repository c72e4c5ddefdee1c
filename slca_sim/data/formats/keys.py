"""Choosing the samples and their labels in a file that holds several named arrays."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from slca_sim.checks import warn
from slca_sim.data.contents import Contents, Request
from slca_sim.data.labels import LABEL_NAMES
from slca_sim.data.rows import Rows
from slca_sim.errors import ArgumentError, FileContentError
from slca_sim.model.arrays import Shape

_MOST_LISTED = 30


@dataclass(frozen=True)
class Entry:
    """A named array that has not been read. `other` says what it holds, if not real numbers."""

    shape: Shape
    other: str | None = None


def describe(dtype: np.dtype) -> str | None:
    """`Entry.other` for a dtype."""
    if dtype.kind in "biuf":
        return None
    kinds = {"O": "Python objects, which are never unpickled", "c": "complex numbers", "V": "records"}
    return "text" if dtype.kind in "SU" else kinds.get(dtype.kind, str(dtype))


def choose(request: Request, entries: Mapping[str, Entry], fetch: Callable[[str], np.ndarray | Rows]) -> Contents:
    """The array called `key`, or else the only one that can be the samples."""
    path = request.path
    if not entries:
        raise FileContentError(f"{path}: holds no arrays")
    key = _only_candidate(path, entries) if request.key is None else request.key.lstrip("/")
    if key not in entries:
        raise ArgumentError(f"{path}: has no array called {key!r}. It holds {_listing(entries)}")
    if entries[key].other:
        raise FileContentError(f"{path}:{key} holds {entries[key].other}; real numbers are needed")
    return Contents(fetch(key), partial(_labels, path, key, entries, fetch))


def _only_candidate(path: Path, entries: Mapping[str, Entry]) -> str:
    if len(entries) == 1:
        return next(iter(entries))
    names = [name for name in entries if name.rpartition("/")[2].lower() not in LABEL_NAMES and not entries[name].other]
    if len(names) == 1 and np.prod(entries[names[0]].shape) > 1:
        # Beside an array that can't be read, such as a cell array, the readable one may be a mere setting.
        others = [name for name in entries if entries[name].other not in (None, "text")]
        if all(name.rpartition("/")[2].lower() in LABEL_NAMES for name in others):
            return names[0]
    example = max(names or entries, key=lambda name: np.prod(entries[name].shape, dtype=float))
    raise FileContentError(f"{path}: holds several arrays: {_listing(entries)}. Pick one, as in {path}:{example}")


def _listing(entries: Mapping[str, Entry]) -> str:
    shown = [
        f"{name} ({entry.other})" if entry.other else f"{name} {entry.shape}"
        for name, entry in list(entries.items())[:_MOST_LISTED]
    ]
    return ", ".join(shown) + (f" and {len(entries) - _MOST_LISTED} more" if len(entries) > _MOST_LISTED else "")


def _labels(
    path: Path, key: str, entries: Mapping[str, Entry], fetch: Callable[[str], np.ndarray | Rows]
) -> np.ndarray | None:
    """The partner of `key` (`test_labels` for `test_images`, `y_test` for `x_test`), or `labels` beside it."""
    group, slash, leaf = key.rpartition("/")
    leaf = leaf.lower()
    wanted = [re.sub("images|data", name, leaf) for name in LABEL_NAMES] + [re.sub("^x_", "y_", leaf), *LABEL_NAMES]
    names = {name.lower(): name for name in entries if name != key}
    for candidate in wanted:
        name = names.get(group.lower() + slash + candidate)
        if name is None:
            continue
        if entries[name].other in (None, "text"):
            return np.asarray(fetch(name))
        warn(f"{path}:{name} holds {entries[name].other}, so the samples come without labels")
        break
    return None
