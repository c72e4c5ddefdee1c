"""Flags whose value is typed out as numbers, or stands in an array file."""

import os
from argparse import ArgumentTypeError
from typing import TypeAlias

import numpy as np

from slca_sim.data.loading import load_stored
from slca_sim.data.sources import split_source
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model

Entry: TypeAlias = float | str  # a number, or the name of an array file


def number_or_file(text: str) -> Entry:
    try:
        return float(text)
    except ValueError:
        return text


def entry_list(text: str) -> list[Entry]:
    """Numbers or files with commas between them."""
    if _names_a_file(text):
        return [number_or_file(text)]
    entries = [number_or_file(part) for part in text.split(",")]
    for entry in entries:
        if isinstance(entry, str) and not _names_a_file(entry):
            raise ArgumentTypeError(f"{entry!r} is not a number, nor an array file that exists")
    return entries


def _names_a_file(text: str) -> bool:
    path, _ = split_source(text)
    return os.path.isfile(path)


def read_vector(entry: Entry) -> float | np.ndarray:
    """Tables and MATLAB keep a list as one row or one column, which is flattened here. A matrix stays as it is."""
    if not isinstance(entry, str):
        return entry
    array = load_stored(entry)
    if array.size == 1:
        return float(array.item())
    return array.ravel() if array.size == max(array.shape) else array


def by_layer(flag: str, entries: list[Entry], model: Model) -> list[float | np.ndarray]:
    """A hierarchy takes one entry a layer. For a single layer, several numbers are one array."""
    layers = len(model.layers)
    if layers == 1 and len(entries) > 1:
        if any(isinstance(entry, str) for entry in entries):
            raise ArgumentError(f"{flag} takes numbers or one file, since the model has one layer")
        return [np.array(entries)]
    return [read_vector(entry) for entry in one_a_layer(flag, entries, model)]


def one_a_layer(flag: str, values: list, model: Model) -> list:
    layers = len(model.layers)
    if len(values) != layers:
        raise ArgumentError(f"{flag} needs one value for each of the model's {layers} layers, not {len(values)}")
    return values
