"""Choosing the samples and their labels in a file that holds several named arrays."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from slca_sim.checks import warn
from slca_sim.data.contents import LABEL_NAMES, Contents, Request
from slca_sim.errors import ArgumentError, FileContentError
from slca_sim.model.arrays import Shape

TEXT = "text"
_MOST_LISTED = 30


@dataclass(frozen=True)
class Entry:
    """A named array that has not been read."""

    shape: Shape
    other: str | None = None  # what it holds, if not real numbers
    is_remark: bool = False  # as with text, nobody would keep samples in it

    @property
    def may_be_samples(self) -> bool:
        """A single number is a setting, but a cell array may well be the data, though it can't be read."""
        if self.other:
            return self.other != TEXT and not self.is_remark
        return math.prod(self.shape) > 1


def describe(dtype: np.dtype) -> str | None:
    """`Entry.other` for a dtype."""
    if dtype.kind in "biuf":
        return None
    kinds = {"O": "Python objects, which are never unpickled", "c": "complex numbers", "V": "records"}
    return TEXT if dtype.kind in "SU" else kinds.get(dtype.kind, str(dtype))


def choose(
    request: Request, entries: Mapping[str, Entry], fetch: Callable[[str], Contents], separator: str = "/"
) -> Contents:
    """The array that the key names, or else the only one in its group or in the file that can be the samples.

    `separator` stands between the name of a group or struct and those of its members.
    """
    path = request.path
    if not entries:
        raise FileContentError(f"{path}: holds no arrays")
    key = (request.key or "").lstrip("/")
    if key not in entries:
        prefix = key.removesuffix(separator) + separator if key else ""
        members = {name: entry for name, entry in entries.items() if name.startswith(prefix)}
        if not members:
            raise ArgumentError(f"{path}: has no array called {key!r}. It holds {_listing(entries)}")
        key = _only_candidate(path, members, separator)
    if entries[key].other:
        raise FileContentError(f"{path}:{key} holds {entries[key].other}; real numbers are needed")
    partner = _partner(key, entries, separator)
    if partner is None:
        return fetch(key)
    return replace(fetch(key), labels=partial(_labels, path, partner, entries[partner], fetch))


def _only_candidate(path: Path, entries: Mapping[str, Entry], separator: str) -> str:
    if len(entries) == 1:
        return next(iter(entries))
    unlabelled = [name for name in entries if name.rpartition(separator)[2].lower() not in LABEL_NAMES]
    candidates = [name for name in unlabelled if entries[name].may_be_samples]
    readable = [name for name in unlabelled if not entries[name].other]
    if len(candidates) == 1 and candidates[0] in readable:
        return candidates[0]
    example = max(readable or entries, key=lambda name: math.prod(entries[name].shape))
    raise FileContentError(f"{path}: holds several arrays: {_listing(entries)}. Pick one, as in {path}:{example}")


def _listing(entries: Mapping[str, Entry]) -> str:
    shown = [
        f"{name} ({entry.other})" if entry.other else f"{name} {entry.shape}"
        for name, entry in list(entries.items())[:_MOST_LISTED]
    ]
    return ", ".join(shown) + (f" and {len(entries) - _MOST_LISTED} more" if len(entries) > _MOST_LISTED else "")


def _partner(key: str, entries: Mapping[str, Entry], separator: str) -> str | None:
    """The name of the labels: `test_labels` for `test_images`, `y_test` for `x_test`, or `labels` beside it."""
    leaf = key.lower().rpartition(separator)[2]
    group = key.lower().removesuffix(leaf)
    wanted = [re.sub("images|data", name, leaf) for name in LABEL_NAMES] + [re.sub("^x_", "y_", leaf), *LABEL_NAMES]
    names = {name.lower(): name for name in entries if name != key}
    return next((names[group + candidate] for candidate in wanted if group + candidate in names), None)


def _labels(path: Path, name: str, entry: Entry, fetch: Callable[[str], Contents]) -> np.ndarray | None:
    if entry.other in (None, TEXT):
        return np.asarray(fetch(name).values)
    warn(f"{path}:{name} holds {entry.other}, so the samples come without labels")
    return None
