"""The model and the data of each point of a study, and the key that changes whenever they or its settings do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np

from slca_sim import checks
from slca_sim.analysis.studies.digest import digest
from slca_sim.analysis.studies.study import (
    DATA_SETTINGS,
    MODEL_SETTINGS,
    POINTS_FOLDER,
    READER_SETTINGS,
    Study,
    among,
    canonical,
)
from slca_sim.data.loading import open_data
from slca_sim.data.sources import split_source
from slca_sim.data.user_basis import load_basis
from slca_sim.errors import ArgumentError, SlcaError
from slca_sim.machine import require_memory
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import Layer
from slca_sim.model.stimulus import Frames
from slca_sim.storage import files, hdf5
from slca_sim.storage.modelfile import load_model
from slca_sim.storage.settings import Table

PROBLEM_SETTINGS = (*DATA_SETTINGS, *MODEL_SETTINGS)
KEY_DIGITS = 24

Value = TypeVar("Value")


class ChosenData(NamedTuple):
    x: np.ndarray | Frames
    labels: np.ndarray | None
    samples: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    """What many points share. It is read once, where the sweep starts, so workers need no access to the files."""

    model: Model
    x: np.ndarray | Frames
    labels: np.ndarray | None
    samples: np.ndarray  # indices into the data


class Inputs:
    """Reads each distinct model and each distinct choice of data once."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._known: dict[str, Any] = {}

    def problem(self, point: Table) -> Problem:
        def read() -> Problem:
            data = among(point, DATA_SETTINGS)
            chosen = self._once("data", data, lambda: self._data(data))
            return Problem(self._model(point, chosen.x), chosen.x, chosen.labels, chosen.samples)

        return self._once("problem", among(point, PROBLEM_SETTINGS), read)

    def key(self, point: Table) -> str:
        """The model and the data count by their contents, so that they can be moved or renamed."""
        contents = self._once("contents", among(point, PROBLEM_SETTINGS), lambda: digest(self.problem(point)))
        others = {name: value for name, value in point.items() if name not in PROBLEM_SETTINGS}
        return digest(canonical([contents, others, self._study.error]))[:KEY_DIGITS]

    def _once(self, kind: str, settings: object, read: Callable[[], Value]) -> Value:
        """What `read` gave, or raised, the first time that it was asked for."""
        key = canonical([kind, settings])
        if key not in self._known:
            try:
                self._known[key] = read()
            except SlcaError as error:
                self._known[key] = error
        if isinstance(self._known[key], SlcaError):
            raise self._known[key].with_traceback(None)
        return self._known[key]

    def _located(self, source: str) -> str:
        """A path is relative to the study file. What is not there is a name, or relative to the working folder."""
        beside = str(self._study.path.absolute().parent / files.as_path("a path", source))
        path, _ = split_source(beside)
        # A study called digits.toml writes its results to a folder called digits.
        return beside if path.exists() and not (path / POINTS_FOLDER).is_dir() else source

    def _data(self, settings: Table) -> ChosenData:
        rows, labels = open_data(self._located(settings["data"]), labels=True, **among(settings, READER_SETTINGS))
        wanted = settings.get("samples", len(rows))
        if isinstance(wanted, list):
            samples = checks.indices("samples", wanted, len(rows))
        else:
            samples = np.arange(checks.integer("samples", wanted, at_most=len(rows)))
        x = rows[samples]
        if "frame_time" in settings:
            times = checks.number("frame_time", settings["frame_time"], above=0) * np.arange(len(x))
            frames = x.reshape(len(x), 1, *(x.shape[1:] or (1,)))
            return ChosenData(Frames(frames, times), None, np.arange(1))
        if x.ndim == 1:
            return ChosenData(x[None], None, np.arange(1))
        return ChosenData(x, None if labels is None else labels[samples], samples)

    def _model(self, settings: Table, x: np.ndarray | Frames) -> Model:
        source = self._located(settings["model"])
        bare = _is_bare_basis(source)
        model = (
            _layer_of_basis(source, settings, x) if bare else self._once("model", source, lambda: load_model(source))
        )
        self._once("room", source, lambda: self._require_room(settings["model"], model))
        if "group_size" in settings and not bare:
            return _with_neurons(_regrouped(model, settings["group_size"]), settings)
        return _with_neurons(model, settings)

    def _require_room(self, name: str, model: Model) -> None:
        """Each variant of a model holds a copy of its bases."""
        points = (point for point in self._study.points if point["model"] == name)
        variants = len({canonical(among(point, MODEL_SETTINGS)) for point in points})
        needed = variants * sum(layer.basis.nbytes for layer in model.layers)
        require_memory(needed, f"{self._study.path}: a grid with {variants:,} variants of {name}", "Split the study.")


def _layer_of_basis(source: str, settings: Table, x: np.ndarray | Frames) -> Layer:
    if "group_size" not in settings or "lam" not in settings:
        raise ArgumentError(f"{source} is not a model file. If it holds a basis, give its group_size and lam")
    shape = x.frames.shape[2:] if isinstance(x, Frames) else x.shape[1:]
    basis = load_basis(source, group_size=settings["group_size"], atoms=settings.get("atoms"), input_shape=shape)
    return Layer(basis, lam=0.0)


def _with_neurons(model: Model, settings: Table) -> Model:
    """With the settings' `lam`, `tau` and `threshold`. One value serves every layer, except for `lam`."""
    layers = list(model.layers)
    for name, given in among(settings, ("lam", "tau", "threshold")).items():
        copies = 1 if name == "lam" else len(layers)
        values = given if isinstance(given, list) else [given] * copies
        if len(values) != len(layers):
            raise ArgumentError(f"{name} needs one value for each of the model's {len(layers)} layers")
        layers = [replace(layer, **{name: value}) for layer, value in zip(layers, values, strict=True)]
    return Hierarchy(layers, links=model.links, info=model.info) if isinstance(model, Hierarchy) else layers[0]


def _is_bare_basis(source: str) -> bool:
    path, key = split_source(source)
    if not path.is_file():
        return False
    if key is not None or not h5py.is_hdf5(path):
        return True
    with hdf5.reading(path) as file:
        return not hdf5.kind_of(file)


def _regrouped(model: Model, size: object) -> Model:
    """The same atoms, in order, in groups of another size."""
    if isinstance(model, Hierarchy):
        raise ArgumentError("group_size can't be changed in a hierarchy, whose upper layers count the groups below")
    size = checks.integer("group_size", size)
    atoms = model.groups * model.members
    if atoms % size:
        raise ArgumentError(f"group_size is {size}, which does not divide the model's {atoms} atoms")
    return replace(model, basis=model.basis.reshape(-1, size, *model.basis.shape[2:]))
