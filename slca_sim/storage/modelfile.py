"""Model files, and the same layout inside run files and checkpoints."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slca_sim.errors import ArgumentError, MissingFileError
from slca_sim.model.arrays import image_axes
from slca_sim.model.hierarchy import Hierarchy, Model, check_model, decoder_of, has_feedback
from slca_sim.model.layers import BaseLayer, ConvLayer, Layer
from slca_sim.model.link import Link, link_as_json
from slca_sim.model.preprocessing import Preprocessing
from slca_sim.model.thresholds.threshold import threshold_as_json
from slca_sim.storage import files, hdf5
from slca_sim.storage.labelled import Labelled

# What a layer may have as an array, since version 2. Each is then a dataset, and is left out of the settings.
NEURON_ARRAYS = {
    "lam": "threshold of the group",
    "tau": "time constant",
    "group_sizes": "atoms of the group that are not padding",
    "lateral": "lateral weights",
}
PREPROCESSING_ARRAYS = ("mean", "whitening", "whitening_filter")


def shipped_folder() -> Path:
    """Where the shipped models and recipes are: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "shipped_models"
    return installed if installed.is_dir() else package.parent / "models"


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder().glob("*.h5"))}


def save_model(model: Model, path: files.FilePath, *, overwrite: bool = False) -> None:
    """Write a layer or a hierarchy to HDF5, with every setting. An existing file is replaced only with `overwrite`."""
    check_model(model)
    target = files.atomic_path(files.as_path("path", path), overwrite=overwrite)
    with target as temporary, hdf5.create_hdf5(temporary) as file:
        hdf5.stamp(file, "model", model_version(model))
        write_model(Labelled(file), model)


def load_model(name_or_path: files.FilePath) -> Any:  # noqa: ANN401 (the file decides which kind of model)
    """The `Layer`, `ConvLayer` or `Hierarchy` of a shipped name, a model file, or a run file."""
    path = files.as_path("name_or_path", name_or_path)
    shipped = shipped_models()
    if not path.is_file() and str(path) in shipped:
        path = shipped[str(path)]
    elif not path.exists():
        raise MissingFileError(f"{path} is neither a file nor a shipped model ({', '.join(shipped) or 'none'})")
    with hdf5.reading(path) as file:
        hdf5.check_format(file, "run" if hdf5.kind_of(file) == "run" else "model")
        return read_model(file)


def model_version(model: Model) -> int:
    """The oldest version that can hold the model."""
    if isinstance(model, Hierarchy) and _needs_version_3(model):
        return 3
    return 2 if has_feedback(model) or any(map(_needs_version_2, model.layers)) else 1


def _needs_version_3(model: Hierarchy) -> bool:
    arrays = [*model.decoders, *(link.projection for link in model.links)]
    return any(link.blur > 0 or link.stride > 1 for link in model.links) or any(one is not None for one in arrays)


def _needs_version_2(layer: BaseLayer) -> bool:
    has_filter = layer.preprocessing is not None and layer.preprocessing.whitening_filter is not None
    return has_filter or not isinstance(layer.threshold, str) or bool(_neuron_arrays(layer) or _new_geometry(layer))


def _new_geometry(layer: BaseLayer) -> dict[str, object]:
    """A convolution's settings that came with version 2. Their defaults are left out, as version 1 has it."""
    if not isinstance(layer, ConvLayer):
        return {}
    settings = {"boundary": layer.boundary, "dims": layer.dims}
    return {name: value for name, value in settings.items() if value != getattr(ConvLayer, name)}


def write_model(root: Labelled, model: Model, group_axes: list[str] | None = None) -> list[Labelled]:
    """Store a model, a layer in the root and a hierarchy with a group a layer, and return where each layer went."""
    settings: dict[str, Any] = {"layers": [_settings(layer) for layer in model.layers]}
    if isinstance(model, Hierarchy):
        settings |= {"links": [link_as_json(link) for link in model.links], "info": model.info}
    try:
        root.group.attrs["model"] = json.dumps(settings, default=lambda value: value.tolist())
    except (AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(f"info of the model can't be stored as JSON: {error}") from None
    places = []
    for index, layer in enumerate(model.layers):
        place = Labelled(root.group.create_group(f"layer_{index}"), root.scales) if "links" in settings else root
        # The lowest dense layer's atoms share their axes with the input.
        prefix = "atom_" if index else ""
        if isinstance(layer, ConvLayer):
            prefix = "kernel_"
        atom_axes = image_axes(layer.basis.ndim - 2, prefix, dims=layer.geometry.dims)
        axes = (group_axes[index] if group_axes else "group", "member", *atom_axes)
        place.add("basis", axes, "basis functions", data=layer.basis)
        for name, values in _neuron_arrays(layer).items():
            own_axes = ("target_neuron", "source_neuron") if name == "lateral" else axes[: values.ndim]
            place.add(name, own_axes, NEURON_ARRAYS[name], data=values)
        if layer.preprocessing:
            _write_preprocessing(place, layer.preprocessing)
        if (decoder := decoder_of(model, index)) is not None:
            sample_axes = image_axes(decoder.ndim - 2, "decoded_", dims=model.layers[0].geometry.dims)
            long_name = "linear map from the code to the input"
            place.add("decoder", (*axes[:2], *sample_axes), long_name, data=decoder, shuffle=True, compression="gzip")
        places.append(place)
    if isinstance(model, Hierarchy):
        for place, link in zip(places[1:], model.links, strict=True):
            if link.projection is not None:
                axes = ("link_output", "link_input")
                place.add("projection", axes, "projection of the link from the layer below", data=link.projection)
    return places


def _write_preprocessing(place: Labelled, preprocessing: Preprocessing) -> None:
    if preprocessing.mean is not None:
        place.add("mean", ["mean_feature"], "mean subtracted from the input", data=preprocessing.mean)
    if preprocessing.whitening is not None:
        place.add("whitening", ("raw_feature", "white_feature"), "whitening matrix", data=preprocessing.whitening)
    if (kernel := preprocessing.whitening_filter) is not None:
        dims = kernel.ndim - 2
        axes = (*image_axes(dims, "filter_", dims=dims), "raw_channel", "white_channel")
        place.add("whitening_filter", axes, "whitening filter", data=kernel)


def read_model(root: h5py.Group) -> Model:
    settings = json.loads(root.attrs["model"])
    if "links" not in settings:
        return _layer(root, settings["layers"][0])
    places = [root[f"layer_{index}"] for index in range(len(settings["layers"]))]
    layers = [_layer(place, one) for place, one in zip(places, settings["layers"], strict=True)]
    links = [
        Link(**one, projection=_optional(place, "projection"))
        for place, one in zip(places[1:], settings["links"], strict=True)
    ]
    decoders = [_optional(place, "decoder") for place in places]
    return Hierarchy(layers, links=links, decoders=decoders, info=settings["info"])


def _optional(group: h5py.Group, name: str) -> np.ndarray | None:
    return np.asarray(hdf5.read_whole(group[name])) if name in group else None


def _neuron_arrays(layer: BaseLayer) -> dict[str, np.ndarray]:
    values = {name: getattr(layer, name) for name in NEURON_ARRAYS}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _settings(layer: BaseLayer) -> dict[str, Any]:
    numbers = {name: value for name, value in (("lam", layer.lam), ("tau", layer.tau)) if isinstance(value, float)}
    result: dict[str, Any] = {
        "kind": "dense",
        **numbers,
        "threshold": threshold_as_json(layer.threshold),
        "info": layer.info,
    }
    if isinstance(layer, ConvLayer):
        result |= {"kind": "conv", "stride": layer.stride, "padding": layer.padding} | _new_geometry(layer)
    if layer.preprocessing:
        result["preprocessing"] = {"remove_dc": layer.preprocessing.remove_dc, "scale": layer.preprocessing.scale}
    return result


def _layer(group: h5py.Group, settings: Mapping[str, Any]) -> BaseLayer:
    options: dict[str, Any] = dict(settings) | {
        name: hdf5.read_whole(group[name]) for name in NEURON_ARRAYS if name in group
    }
    if "preprocessing" in options:
        arrays = {name: hdf5.read_whole(group[name]) for name in PREPROCESSING_ARRAYS if name in group}
        options["preprocessing"] = Preprocessing(**options["preprocessing"] | arrays)
    kind = {"dense": Layer, "conv": ConvLayer}[options.pop("kind")]
    return kind(np.asarray(hdf5.read_whole(group["basis"])), **options)
