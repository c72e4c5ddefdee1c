"""The model and the data of each point of a study, and the key that changes whenever they or its settings do."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slca_sim import checks
from slca_sim.analysis.studies.study import DATA_SETTINGS, MODEL_SETTINGS, READER_SETTINGS, Study, canonical
from slca_sim.data.loading import open_data
from slca_sim.data.user_basis import load_basis
from slca_sim.errors import ArgumentError, SlcaError
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import Layer
from slca_sim.model.stimulus import Frames
from slca_sim.storage import files
from slca_sim.storage.modelfile import load_model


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

    def resolve(self, point: Mapping[str, Any]) -> tuple[Problem, str]:
        """The point's problem and its key."""
        data = {name: point[name] for name in DATA_SETTINGS if name in point}
        model = {name: point[name] for name in MODEL_SETTINGS if name in point}
        chosen = self._once(data, lambda: self._data(data))
        problem = self._once(data | model, lambda: Problem(self._model(model, chosen[0]), *chosen))
        contents = self._once(["contents", data | model], lambda: _digest(problem))
        rest = {name: value for name, value in point.items() if name not in data | model}
        return problem, _digest(canonical([contents, rest, self._study.error]))[:24]

    def _once(self, settings: Any, read: Callable[[], Any]) -> Any:
        key = canonical(settings)
        if key not in self._known:
            try:
                self._known[key] = read()
            except SlcaError as error:
                self._known[key] = error
        if isinstance(self._known[key], SlcaError):
            raise self._known[key]
        return self._known[key]

    def _located(self, source: str) -> str:
        """A path is relative to the study file. What is not there is a name, or relative to the working folder."""
        for path in filter(None, (source, source.rpartition(":")[0])):
            beside = self._study.path.absolute().parent / Path(path).expanduser()
            # A study called digits.toml writes its results to a folder called digits.
            if beside.exists() and not (beside / "points").is_dir():
                return str(beside) + source.removeprefix(path)
        return source

    def _data(self, settings: Mapping[str, Any]) -> tuple[Any, np.ndarray | None, np.ndarray]:
        options = {name: settings[name] for name in READER_SETTINGS if name in settings}
        rows, labels = open_data(self._located(settings["data"]), labels=True, **options)
        wanted = settings.get("samples", len(rows))
        if isinstance(wanted, list):
            samples = checks.indices("samples", wanted, len(rows))
        else:
            samples = np.arange(checks.integer("samples", wanted, at_most=len(rows)))
        x = rows[samples]
        if "frame_time" in settings:
            times = checks.number("frame_time", settings["frame_time"], above=0) * np.arange(len(x))
            return Frames(x.reshape(len(x), 1, *(x.shape[1:] or (1,))), times), None, np.arange(1)
        if x.ndim == 1:
            return x[None], None, np.arange(1)
        return x, None if labels is None else labels[samples], samples

    def _model(self, settings: Mapping[str, Any], x: Any) -> Model:
        source = self._located(settings["model"])
        size = settings.get("group_size")
        model: Model
        if _is_bare_basis(source):
            if size is None or "lam" not in settings:
                raise ArgumentError(f"{source} is not a model file. If it holds a basis, give its group_size and lam")
            shape = x.frames.shape[2:] if isinstance(x, Frames) else x.shape[1:]
            model = Layer(load_basis(source, group_size=size, atoms=settings.get("atoms"), input_shape=shape), 0.0)
        else:
            model = self._once(["stored", source], lambda: load_model(source))
            model = model if size is None else _regrouped(model, size)
        layers = list(model.layers)
        for name in (name for name in ("lam", "tau", "threshold") if name in settings):
            value = settings[name]
            values = value if isinstance(value, list) else [value] * (1 if name == "lam" else len(layers))
            if len(values) != len(layers):
                raise ArgumentError(f"{name} needs one value for each of the model's {len(layers)} layers")
            layers = [replace(layer, **{name: one}) for layer, one in zip(layers, values, strict=True)]
        return Hierarchy(layers, links=model.links, info=model.info) if isinstance(model, Hierarchy) else layers[0]


def _is_bare_basis(source: str) -> bool:
    path = Path(source)
    if not path.is_file():
        return ":" in source and Path(source.rpartition(":")[0]).is_file()
    if not h5py.is_hdf5(path):
        return True
    with files.reading(path) as file:
        return not files.kind_of(file)


def _regrouped(model: Model, size: Any) -> Model:
    """The same atoms, in order, in groups of another size."""
    if isinstance(model, Hierarchy):
        raise ArgumentError("group_size can't be changed in a hierarchy, whose upper layers count the groups below")
    size = checks.integer("group_size", size)
    atoms = model.groups * model.members
    if atoms % size:
        raise ArgumentError(f"group_size is {size}, which does not divide the model's {atoms} atoms")
    return replace(model, basis=model.basis.reshape(-1, size, *model.basis.shape[2:]))


def _digest(value: Any) -> str:
    """A hash of the contents of arrays, models and whatever they are made of."""
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(f"{value.dtype.str}{value.shape}".encode())
        digest.update(np.ascontiguousarray(value).view(np.uint8).data)
        return digest.hexdigest()
    if isinstance(value, Hierarchy):
        value = value.layers, value.links
    elif is_dataclass(value):
        value = type(value).__name__, *(getattr(value, field.name) for field in fields(value) if field.name != "info")
    text = " ".join(map(_digest, value)) if isinstance(value, tuple) else repr(value)
    return hashlib.sha256(text.encode()).hexdigest()
