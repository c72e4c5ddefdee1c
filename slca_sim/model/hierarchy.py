"""Local Capsule Hierarchies: layers that each decompose the amplitudes of the one below."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape
from slca_sim.model.layers import BaseLayer, ConvLayer, Layer, population_of
from slca_sim.model.link import Link, acting_link, mapped_link, output_shape, uses_grid
from slca_sim.model.network import Network
from slca_sim.model.thresholds.threshold import activation_of

PLACEMENT = ("stride", "padding", "boundary")  # of a convolution's atoms; flags and studies may change it


class Hierarchy:
    """A stack of layers, lowest first, which goes wherever a layer goes.

    Args:
        layers: The model's preprocessing is that of the lowest.
        links: `links[k]` turns the amplitudes of `layers[k]` into the input of `layers[k + 1]`. By default it passes
            them on as they are.
        decoders: For each layer None, or for a dense one an array (groups, members, *sample_shape): a linear map from
            its `a` alone to the input as given. It serves pictures, and has no part in the dynamics.
        info: Notes that are saved with the model; they must be JSON-serialisable.
    """

    def __init__(
        self,
        layers: Sequence[BaseLayer],
        *,
        links: Sequence[Link | None] | None = None,
        decoders: Sequence[ArrayLike | None] | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(layers, Sequence) or not layers or not all(isinstance(one, BaseLayer) for one in layers):
            raise ArgumentError("layers must be a non-empty list of Layer and ConvLayer objects")
        links = [None] * (len(layers) - 1) if links is None else links
        if not isinstance(links, Sequence) or not all(isinstance(link, Link | None) for link in links):
            raise ArgumentError("links must be a list of Link objects")
        if len(links) != len(layers) - 1:
            raise ArgumentError(f"links needs {len(layers) - 1} entries for {len(layers)} layers, not {len(links)}")
        self.layers = tuple(layers)
        self.links = tuple(link or Link() for link in links)
        self.info = dict(info or {})
        for index, link in enumerate(self.links, 1):
            _check_joint(index, self.layers[index - 1], link, self.layers[index])
        self.decoders = _checked_decoders(self.layers, decoders)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(layer.dtype for layer in self.layers))

    @property
    def energy_weights(self) -> np.ndarray:
        """Each layer's weight in the joint energy: the product of the feedbacks of the links below it."""
        return np.cumprod([1.0, *(link.feedback for link in self.links)])

    def __repr__(self) -> str:
        return "Hierarchy(\n" + "".join(f"  {layer!r},\n" for layer in self.layers) + ")"


Model: TypeAlias = BaseLayer | Hierarchy


def check_model(model: object) -> Model:
    if not isinstance(model, BaseLayer | Hierarchy):
        fix = " Read it with load_model first." if isinstance(model, str) or hasattr(model, "suffix") else ""
        raise ArgumentError(f"model must be a Layer, ConvLayer or Hierarchy, not {type(model).__name__}.{fix}")
    return model


def with_layers(model: Model, layers: Sequence[BaseLayer]) -> Model:
    """With these in place of its own layers, and all else kept. If they are fewer, the model loses its top."""
    if not isinstance(model, Hierarchy):
        return layers[0]
    count = len(layers)
    return Hierarchy(layers, links=model.links[: count - 1], decoders=model.decoders[:count], info=model.info)


def decoder_of(model: Model, layer: int) -> np.ndarray | None:
    return model.decoders[layer] if isinstance(model, Hierarchy) else None


def with_placement(model: Model, placement: Mapping[str, Sequence[object]]) -> Model:
    """With other values for some of `PLACEMENT`: each has one value for all of the convolutions, or one for each."""
    if not placement:
        return model
    convolutions = [index for index, layer in enumerate(model.layers) if isinstance(layer, ConvLayer)]
    changes: list[dict[str, Any]] = [{} for _ in model.layers]
    for name, values in placement.items():
        if not convolutions:
            raise ArgumentError(f"{name} is for a convolution, but the model is dense. A bare basis needs dims.")
        if len(values) not in (1, len(convolutions)):
            raise ArgumentError(
                f"{name} needs one value, or one for each of the model's {len(convolutions)} convolutional layers, "
                f"not {len(values)}"
            )
        for index, value in zip(convolutions, cycle(values)):
            changes[index][name] = value
    layers = [replace(layer, **change) for layer, change in zip(model.layers, changes, strict=True)]
    return with_layers(model, layers)


def with_feedback(model: Model, strengths: Sequence[Any]) -> Hierarchy:
    """With another `feedback` in its links: one value for all of them, or one for each."""
    if not isinstance(model, Hierarchy) or not model.links:
        raise ArgumentError("feedback is for the links of a hierarchy, but the model has one layer")
    if len(strengths) not in (1, len(model.links)):
        raise ArgumentError(f"feedback needs one value, or one for each of the model's {len(model.links)} links")
    links = [replace(link, feedback=strength) for link, strength in zip(model.links, cycle(strengths))]
    return Hierarchy(model.layers, links=links, decoders=model.decoders, info=model.info)


def has_feedback(model: Model) -> bool:
    return isinstance(model, Hierarchy) and any(link.feedback for link in model.links)


def highest_acting_on(model: Hierarchy, layer: int) -> int:
    """The highest layer on which this one's dynamics depend. Those above it can be left out."""
    while layer < len(model.links) and model.links[layer].feedback:
        layer += 1
    return layer


def build_network(model: Model, shape: Shape, dtype: DTypeLike) -> Network:
    """The model's ideal network for samples of this shape."""
    populations = [population_of(model.layers[0], shape, dtype)]
    links = model.links if isinstance(model, Hierarchy) else ()
    for index, link in enumerate(links, 1):
        below = populations[-1].operator.state_shape[:-1]
        acting = acting_link(link, populations[-1].operator.boundary)
        acting = mapped_link(acting, lambda projection: projection.astype(dtype, copy=False))
        try:
            below = output_shape(link, below)
        except ArgumentError as error:
            raise ArgumentError(
                f"x has samples of shape {shape}, which don't fit links[{index - 1}]: its {error}. {_advice(model)}"
            ) from None
        try:
            populations.append(replace(population_of(model.layers[index], below, dtype), link=acting))
        except ArgumentError as error:
            if model.layers[index].geometry.boundary == "periodic":
                raise ArgumentError(f"layers[{index}] is given amplitudes of shape {below}: {error}") from None
            raise ArgumentError(
                f"x has samples of shape {shape}, which give layers[{index}] amplitudes of shape {below}; "
                f"these don't fit its basis of shape {model.layers[index].basis.shape}. {_advice(model)}"
            ) from None
    return Network(tuple(populations))


def _advice(model: Model) -> str:
    shape = model.layers[0].info.get("input_shape")
    size = f", {tuple(shape)}" if shape else ""
    return f"Use images of the size that the hierarchy was made for{size}."


def _check_joint(index: int, below: BaseLayer, link: Link, above: BaseLayer) -> None:
    if above.preprocessing is not None:
        raise ArgumentError(f"layers[{index}] has preprocessing, but only the lowest layer may; use a Link")
    if link.projection is not None:
        _check_projection(index, below, link.projection, above)
    if isinstance(above, ConvLayer) and above.basis.shape[-1] != below.groups:
        raise ArgumentError(
            f"layers[{index}] has {above.basis.shape[-1]} channels, but the layer below has {below.groups} groups"
        )
    if isinstance(above, ConvLayer) and isinstance(below, ConvLayer) and above.dims != below.dims:
        raise ArgumentError(f"layers[{index}] has dims={above.dims}, but the layer below has dims={below.dims}")
    if link.feedback:
        _check_can_be_fed_back(index - 1, below)
    if not isinstance(below, Layer):
        return
    if isinstance(above, ConvLayer) or uses_grid(link):
        raise ArgumentError(f"layers[{index - 1}] is dense, so its amplitudes have no grid to convolve or pool over")
    if link.projection is None and above.basis[0, 0].size != below.groups:
        raise ArgumentError(
            f"layers[{index}] takes {above.basis[0, 0].size} inputs, but the layer below has {below.groups} groups"
        )


def _check_projection(index: int, below: BaseLayer, projection: np.ndarray, above: BaseLayer) -> None:
    outputs, inputs = projection.shape
    link = f"links[{index - 1}]"
    if isinstance(above, ConvLayer):
        raise ArgumentError(f"{link} has a projection, which leaves no grid, so layers[{index}] must be dense")
    fits_below = inputs == below.groups if isinstance(below, Layer) else inputs % below.groups == 0
    if not fits_below:
        where = "" if isinstance(below, Layer) else " at each position"
        raise ArgumentError(
            f"{link} projects {inputs} inputs, but the layer below has {below.groups} groups{where}. "
            "A projection is (outputs, inputs)."
        )
    if above.basis[0, 0].size != outputs:
        raise ArgumentError(
            f"layers[{index}] takes {above.basis[0, 0].size} inputs, but {link} projects to {outputs}. "
            "A projection is (outputs, inputs)."
        )


def _checked_decoders(
    layers: Sequence[BaseLayer], decoders: Sequence[ArrayLike | None] | None
) -> tuple[np.ndarray | None, ...]:
    if decoders is None:
        return (None,) * len(layers)
    if not isinstance(decoders, Sequence) or len(decoders) != len(layers):
        raise ArgumentError(f"decoders must be a list with an array, or None, for each of the {len(layers)} layers")
    return tuple(None if one is None else _checked_decoder(layers, index, one) for index, one in enumerate(decoders))


def _checked_decoder(layers: Sequence[BaseLayer], index: int, value: ArrayLike) -> np.ndarray:
    name = f"decoders[{index}]"
    layer = layers[index]
    if not isinstance(layer, Layer):
        raise ArgumentError(f"{name} must be None, since layers[{index}] is not dense")
    decoder = checks.frozen_floats(name, value, item="group")
    if decoder.ndim < 3 or decoder.shape[:2] != layer.basis.shape[:2]:
        raise ArgumentError(
            f"{name} has shape {decoder.shape}, but it needs ({layer.groups}, {layer.members}, *sample_shape)"
        )
    try:
        layers[0].geometry.operator(decoder.shape[2:], layers[0].dtype)
    except ArgumentError:
        raise ArgumentError(f"{name} draws samples of shape {decoder.shape[2:]}, which don't fit layers[0]") from None
    return decoder


def _check_can_be_fed_back(index: int, layer: BaseLayer) -> None:
    """Wherever the feedback would jump, a group could chatter for ever."""
    threshold = activation_of(layer.threshold)
    if threshold.jumps:
        raise ArgumentError(
            f"feedback needs a threshold that does not jump in layers[{index}]: a group that switches on would be "
            "switched off by its own residual, again and again. Use a continuous one, such as firm or scad."
        )
    if not np.all(threshold.silent_up_to * layer.lam):
        raise ArgumentError(
            f"feedback needs a silent zone in every group of layers[{index}], since without one it would jump at "
            "u = 0, and a group could chatter there for ever. Use lam > 0 and a threshold that is 0 for weak input."
        )
