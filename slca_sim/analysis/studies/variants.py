"""A model as a point's settings change it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from slca_sim import checks
from slca_sim.analysis.studies.study import NEURON_SETTINGS, among
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import PLACEMENT, Hierarchy, Model, with_feedback, with_layers, with_placement
from slca_sim.model.layers import BaseLayer
from slca_sim.model.neurons import grouped_atoms, is_real
from slca_sim.storage.settings import Table

ArrayReader: TypeAlias = Callable[[str, object], np.ndarray]  # from a setting's name and its path

BY_GROUP = ("lam", "tau", "lateral")  # what a layer may hold for its own groups, and no others


def variant(model: Model, settings: Table, read: ArrayReader) -> Model:
    count = len(model.layers)
    changes: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, given in among(settings, NEURON_SETTINGS).items():
        for change, value in zip(changes, _by_layer(name, given, count), strict=True):
            change[name] = _lateral(value, read) if name == "lateral" else value
    if "groups" in settings or "group_size" in settings:
        changes[0] |= _regrouping(model, settings, read)
    layers = [replace(layer, **change) for layer, change in zip(model.layers, changes, strict=True)]
    changed = with_layers(model, layers)
    if "feedback" in settings:
        strengths = settings["feedback"]
        changed = with_feedback(changed, strengths if isinstance(strengths, list) else [strengths])
    placement = {name: _by_convolution(model, given) for name, given in among(settings, PLACEMENT).items()}
    return with_placement(changed, placement)


def _by_convolution(model: Model, given: object) -> list[object]:
    """A hierarchy's list has one value a convolution, and a lone layer's is its (vertical, horizontal) pair."""
    return given if isinstance(given, list) and isinstance(model, Hierarchy) else [given]


def _by_layer(name: str, given: object, layers: int) -> list[object]:
    """A list has one value a layer, except that a lone layer's may be one a group."""
    if not isinstance(given, list):
        values = [given] * (1 if name in ("lam", "lateral") else layers)
    elif layers == 1 and len(given) > 1 and name in ("lam", "tau"):
        values = [given]
    else:
        values = given
    if len(values) != layers:
        raise ArgumentError(f"{name} needs one value for each of the model's {layers} layers")
    return values


def _lateral(value: object, read: ArrayReader) -> np.ndarray | None:
    return None if value is False else read("lateral", value)


def _regrouping(model: Model, settings: Table, read: ArrayReader) -> dict[str, object]:
    """The fields of a layer that has the same atoms in other groups."""
    name = "groups" if "groups" in settings else "group_size"
    if isinstance(model, Hierarchy):
        raise ArgumentError(f"{name} can't be changed in a hierarchy, whose upper layers count the groups below")
    atoms = model.basis[is_real(model.sizes, model.members)]
    if name == "groups":
        labels = settings[name] if isinstance(settings[name], list) else read(name, settings[name])
    else:
        labels = _consecutive_labels(len(atoms), settings[name])
    if not np.array_equal(labels, np.repeat(np.arange(model.groups), model.sizes)):
        _refuse_stale_values(model, name, settings)
    basis, sizes = grouped_atoms(atoms, labels)
    return {"basis": basis, "group_sizes": sizes if np.ptp(sizes) else None}


def _consecutive_labels(atoms: int, size: object) -> np.ndarray:
    size = checks.integer("group_size", size)
    if atoms % size:
        raise ArgumentError(f"group_size is {size}, which does not divide the model's {atoms} atoms")
    return np.arange(atoms) // size


def _refuse_stale_values(layer: BaseLayer, cause: str, settings: Table) -> None:
    for name in BY_GROUP:
        if isinstance(getattr(layer, name), np.ndarray) and name not in settings:
            raise ArgumentError(f"{cause} makes new groups, but the model's {name} is for its own; give {name} too")
