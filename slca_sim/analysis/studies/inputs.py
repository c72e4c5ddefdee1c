"""The model and the data of each point of a study, and the key that changes whenever they or its settings do."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np

from slca_sim import checks
from slca_sim.analysis.studies import synthetic
from slca_sim.analysis.studies.digest import digest
from slca_sim.analysis.studies.study import (
    DATA_SETTINGS,
    MODEL_SETTINGS,
    POINTS_FOLDER,
    READER_SETTINGS,
    SPREAD,
    Study,
    among,
    canonical,
    has,
)
from slca_sim.analysis.studies.variants import variant
from slca_sim.data.loading import load_stored, open_data
from slca_sim.data.sources import split_source
from slca_sim.data.user_basis import load_basis
from slca_sim.data.user_kernels import load_kernels
from slca_sim.errors import ArgumentError, SlcaError
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.inputs import as_samples
from slca_sim.model.layers import ConvLayer, Layer
from slca_sim.model.masks import mask_weights
from slca_sim.model.stimulus import Frames
from slca_sim.storage import files, hdf5
from slca_sim.storage.modelfile import load_model
from slca_sim.storage.settings import Table

PROBLEM_SETTINGS = (*DATA_SETTINGS, *MODEL_SETTINGS)
KEY_DIGITS = 24
MOST_PLANTED = 10**6  # samples

Value = TypeVar("Value")


class ChosenData(NamedTuple):
    x: np.ndarray
    labels: np.ndarray | None
    samples: np.ndarray
    mask: np.ndarray | None
    truth: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Problem:
    """What many points share. It is read once, where the sweep starts, so workers need no access to the files."""

    model: Model
    x: np.ndarray | Frames
    labels: np.ndarray | None
    samples: np.ndarray  # indices into the data
    mask: np.ndarray | None = None  # like `x`
    truth: np.ndarray | None = None  # the code to recover


class Inputs:
    """Reads each distinct model and each distinct choice of data once."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._known: dict[str, Any] = {}

    def problem(self, point: Table) -> Problem:
        make = self._planted_problem if has(point, "planted") else self._read_problem
        return self._once("problem", among(point, PROBLEM_SETTINGS), lambda: make(point))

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

    def _array(self, name: str, source: object) -> np.ndarray:
        """What the file of a setting holds."""
        if not isinstance(source, str) or not source:
            raise ArgumentError(f"{name} must be a path in quotes, not {source!r}")
        return self._once("array", source, lambda: load_stored(self._located(source)))

    def _read_problem(self, point: Table) -> Problem:
        data = among(point, DATA_SETTINGS)
        chosen = self._once("data", data, lambda: self._data(data))
        model = self._model(point, chosen.x.shape[1:] or (1,))
        if "frame_time" in point:
            return _as_frames(model, chosen, point)
        if chosen.truth is not None:
            _check_truth(model, chosen.x, chosen.truth)
        return Problem(model, chosen.x, chosen.labels, chosen.samples, chosen.mask, chosen.truth)

    def _planted_problem(self, point: Table) -> Problem:
        model = self._model(point, None)
        if not isinstance(model, Layer):
            raise ArgumentError(f"planted needs a dense layer, not a {type(model).__name__}; give data and truth")
        # The code is planted in what the neurons see.
        layer = replace(model, preprocessing=None, info={})
        samples = _chosen_samples(point["samples"], MOST_PLANTED)
        numbers = len(samples) * (2 * math.prod(layer.input_shape) + layer.groups * layer.members)
        needed = len(self._study.points) * numbers * synthetic.NUMBER_BYTES
        require_memory(needed, f"{self._study.path}: planting {len(samples):,} samples", "Use fewer points or samples.")
        x, truth = synthetic.planted(layer, point, samples)
        return Problem(layer, x, None, samples, self._mask(point, samples, (samples.max() + 1, *x.shape[1:])), truth)

    def _data(self, settings: Table) -> ChosenData:
        rows, labels = open_data(self._located(settings["data"]), labels=True, **among(settings, READER_SETTINGS))
        samples = _chosen_samples(settings.get("samples", len(rows)), len(rows))
        x = rows[samples]
        mask = self._mask(settings, samples, rows.shape)
        truth = self._array("truth", settings["truth"]) if "truth" in settings else None
        if x.ndim == 1 and "frame_time" not in settings:  # the data is one sample
            return ChosenData(x[None], None, np.arange(1), None if mask is None else mask[None], truth)
        if truth is not None and len(truth) != len(rows):
            raise ArgumentError(f"truth has {len(truth)} samples, but data has {len(rows)}")
        return ChosenData(
            x, None if labels is None else labels[samples], samples, mask, None if truth is None else truth[samples]
        )

    def _mask(self, settings: Table, samples: np.ndarray, shape: Shape) -> np.ndarray | None:
        """That of the chosen samples, where all the data has this shape."""
        source = settings.get("mask", False)
        given = None if source is False else mask_weights(self._array("mask", source), None, shape, shape)
        weights = None if given is None else given[samples]
        if not has(settings, "missing"):
            return weights
        known = synthetic.known_values(settings, samples, shape[1:])
        return known if weights is None else weights * known

    def _model(self, settings: Table, input_shape: Shape | None) -> Model:
        """`input_shape` is that of the data, unless that is yet to be planted."""
        model: Model
        if has(settings, "random_basis"):
            drawing = among(settings, SPREAD["random_basis"])
            model = self._once("model", drawing, lambda: Layer(synthetic.random_basis(drawing), lam=0.0))
        elif _is_bare_basis(source := self._located(settings["model"])):
            model = _layer_of_basis(source, settings, input_shape)
        elif names := list(among(settings, ("dims", "layout"))):
            raise ArgumentError(f"{names[0]} is for a bare basis, but {source} is a whole model")
        else:
            model = self._once("model", source, lambda: load_model(source))
        name = settings.get("model")
        self._once("room", name, lambda: self._require_room(name, model))
        return variant(model, settings, self._array)

    def _require_room(self, name: str | None, model: Model) -> None:
        """Each variant of a model holds a copy of its bases. A random one has no name."""
        points = (point for point in self._study.points if point.get("model") == name)
        variants = len({canonical(among(point, MODEL_SETTINGS)) for point in points})
        needed = variants * sum(layer.basis.nbytes for layer in model.layers)
        grid = f"a grid with {variants:,} variants of {name or 'random_basis'}"
        require_memory(needed, f"{self._study.path}: {grid}", "Split the study.")


def _chosen_samples(wanted: object, count: int) -> np.ndarray:
    if isinstance(wanted, list):
        return checks.indices("samples", wanted, count)
    return np.arange(checks.integer("samples", wanted, at_most=count))


def _as_frames(model: Model, chosen: ChosenData, settings: Table) -> Problem:
    """The samples in turn, as one input that changes."""
    times = checks.number("frame_time", settings["frame_time"], above=0) * np.arange(len(chosen.x))
    shape = (len(chosen.x), 1, *(chosen.x.shape[1:] or (1,)))
    frames = Frames(chosen.x.reshape(shape), times, **among(settings, ("between",)))
    return Problem(model, frames, None, np.arange(1), None if chosen.mask is None else chosen.mask.reshape(shape))


def _check_truth(model: Model, x: np.ndarray, truth: np.ndarray) -> None:
    if isinstance(model, Hierarchy):
        raise ArgumentError("truth is the code of one layer, but the model is a hierarchy")
    operator = model.geometry.operator(as_samples(model, x, "data").shape[1:], model.dtype)
    if truth.shape != (len(x), *operator.state_shape):
        raise ArgumentError(
            f"truth has codes of shape {truth.shape[1:]}, but the model's have {operator.state_shape}, "
            "and there must be one for each sample"
        )


def _layer_of_basis(source: str, settings: Table, input_shape: Shape | None) -> Layer | ConvLayer:
    if not among(settings, ("group_size", "groups")) or "lam" not in settings:
        raise ArgumentError(
            f"{source} is not a model file. If it holds a basis, give its group_size and lam, or its groups and lam"
        )
    size = settings.get("group_size", 1)
    if among(settings, ("dims", "layout")):
        storage = among(settings, ("dims", "atoms", "layout"))
        basis = load_kernels(source, group_size=size, input_shape=input_shape, **storage)
        return ConvLayer(basis, 0.0, **among(settings, ("dims",)))
    return Layer(load_basis(source, group_size=size, atoms=settings.get("atoms"), input_shape=input_shape), lam=0.0)


def _is_bare_basis(source: str) -> bool:
    path, key = split_source(source)
    if not path.is_file():
        return False
    if key is not None or not h5py.is_hdf5(path):
        return True
    with hdf5.reading(path) as file:
        return not hdf5.kind_of(file)
