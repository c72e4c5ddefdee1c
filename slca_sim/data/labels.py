"""Labels: one a sample, in one of three types whatever the file's format."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from slca_sim.checks import warn
from slca_sim.data.contents import Contents
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Rows

_EXACT_IN_FLOAT64 = 2**53


def labels_of(rows: Rows, contents: Contents) -> np.ndarray | None:
    """The labels of `rows`, if the source has one for each."""
    labels = contents.labels()
    if labels is None:
        return None
    if labels.size != len(rows) or max(labels.shape, default=1) != len(rows):
        warn(f"{rows.name}: has {len(rows)} samples but labels of shape {labels.shape}, so it comes without labels")
        return None
    with decoding(Path(rows.name), "labelled data"):
        labels = _tidy(labels.ravel())
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        warn(f"{rows.name}: the label of sample {np.isnan(labels).argmax()} is missing, and comes as NaN")
    warn_of_near_twins(rows.name, labels)
    return labels


def warn_of_near_twins(name: str, labels: np.ndarray) -> None:
    """Warn of labels that differ only in case or spaces, and so are probably one class. `name` starts the message."""
    if labels.dtype.kind != "U":
        return
    spellings = defaultdict(list)
    for label in np.unique(labels).tolist():
        spellings["".join(label.casefold().split())].append(label)
    twins = [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    if twins:
        more = f" (and {len(twins) - 1} more such sets)" if len(twins) > 1 else ""
        warn(f"{name}: the labels {twins[0]} differ only in case or spaces{more}, but count as separate classes")


def _tidy(labels: np.ndarray) -> np.ndarray:
    """int64 if all are whole numbers, whether stored as numbers or as text; otherwise floats or strings."""
    if labels.dtype.kind in "biu":
        return labels.astype(np.int64)
    if labels.dtype.kind in "OS":
        labels = np.array([item.decode() if isinstance(item, bytes) else str(item) for item in labels.tolist()])
    try:
        numbers = labels.astype(np.float64)
    except ValueError:
        return labels
    if labels.dtype.kind == "U" and len(np.unique(numbers)) < len(np.unique(labels)):
        return labels  # "1" and "01" are two classes
    whole = (numbers == np.round(numbers)) & (np.abs(numbers) < _EXACT_IN_FLOAT64)
    return numbers.astype(np.int64) if whole.all() else numbers
