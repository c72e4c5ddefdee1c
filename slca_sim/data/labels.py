"""Labels: one a sample, in one of three types whatever the file's format."""

from pathlib import Path

import numpy as np

from slca_sim.checks import warn
from slca_sim.data.contents import Contents
from slca_sim.data.formats.faults import decoding
from slca_sim.data.rows import Rows

LABEL_NAMES = ("label", "labels")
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
        return _tidy(labels.ravel())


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
