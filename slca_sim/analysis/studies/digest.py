"""A hash of a point's model and data, which stays the same from release to release."""

import hashlib
from dataclasses import fields, is_dataclass

import numpy as np

from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.thresholds.threshold import Threshold, threshold_as_json

# Stored keys rest on these names and their order. Any other field counts only once it has left its default.
FIRST_FIELDS = {
    "Problem": ("model", "x", "labels", "samples"),
    "Layer": ("basis", "lam", "tau", "threshold", "preprocessing"),
    "ConvLayer": ("basis", "lam", "tau", "threshold", "preprocessing", "stride", "padding"),
    "Link": ("pool", "power", "normalize", "soften"),
    "Preprocessing": ("remove_dc", "mean", "whitening", "scale"),
    "Frames": ("frames", "times"),
}


def digest(value: object) -> str:
    """A hash of the contents of arrays, models and whatever they are made of."""
    if isinstance(value, np.ndarray):
        hashed = hashlib.sha256(f"{value.dtype.str}{value.shape}".encode())
        hashed.update(np.ascontiguousarray(value).view(np.uint8).data)
        return hashed.hexdigest()
    parts = _parts(value)
    text = " ".join(map(digest, parts)) if isinstance(parts, tuple) else repr(parts)
    return hashlib.sha256(text.encode()).hexdigest()


def _parts(value: object) -> object:
    if isinstance(value, Hierarchy):
        return value.layers, value.links
    if isinstance(value, Threshold):
        return threshold_as_json(value)  # two rules may have one name
    if not is_dataclass(value):
        return value
    kind = type(value).__name__
    first = FIRST_FIELDS.get(kind, ())
    later = [
        (field.name, getattr(value, field.name))
        for field in fields(value)
        if field.name not in (*first, "info") and digest(getattr(value, field.name)) != digest(field.default)
    ]
    return kind, *(getattr(value, name) for name in first), *later
