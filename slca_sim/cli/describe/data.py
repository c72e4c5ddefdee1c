"""A user's data."""

import math
from collections.abc import Mapping
from itertools import islice

import numpy as np

from slca_sim.cli.describe.description import Description, Facts
from slca_sim.data.rows import Rows
from slca_sim.model.arrays import batches
from slca_sim.text_tables import cell, table

SCANNED_NUMBERS = 2**26
MOST_LISTED_LABELS = 12


def describe_data(name: str, rows: Rows, labels: np.ndarray | None) -> Description:
    values = _values(rows)
    counts = None if labels is None else dict(zip(*np.unique(labels, return_counts=True), strict=True))
    facts = {
        "kind": "data",
        "samples": len(rows),
        "sample_shape": rows.shape[1:],
        "dtype": rows.dtype,
        "values": values,
        "labels": counts,
    }
    part = f", in the first {values['samples']:,} samples" if values["samples"] < len(rows) else ""
    missing = f"; {values['missing']:,} missing" if values["missing"] else ""
    lines = [
        ("data", name),
        ("samples", f"{len(rows):,} of shape {rows.shape[1:]}, read as {rows.dtype}"),
        ("values", f"{cell(values['min'])} to {cell(values['max'])}, mean {cell(values['mean'])}{missing}{part}"),
        ("labels", _listed(counts) if counts else "none"),
    ]
    return Description(facts, table(lines))


def _values(rows: Rows) -> Facts:
    """Their range and mean. Those of a large file are of its first samples."""
    size = math.prod(rows.shape[1:])
    scanned = min(len(rows), max(1, SCANNED_NUMBERS // size))
    low = math.inf
    high = -math.inf
    total = 0.0
    known = 0
    for part in batches(scanned, size):
        block = np.ma.compressed(rows[part])
        known += block.size
        low = min(low, block.min(initial=np.inf))
        high = max(high, block.max(initial=-np.inf))
        total += block.sum(dtype=np.float64)
    spread = {"min": low, "max": high, "mean": total / known} if known else dict.fromkeys(("min", "max", "mean"))
    return spread | {"samples": scanned, "missing": scanned * size - known}


def _listed(counts: Mapping[object, int]) -> str:
    first = ", ".join(f"{label} ({count:,})" for label, count in islice(counts.items(), MOST_LISTED_LABELS))
    return f"{first}, ... ({len(counts):,} in all)" if len(counts) > MOST_LISTED_LABELS else first
