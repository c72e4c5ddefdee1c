"""Images from the code of any layer.

A layer models only the amplitudes below it. To draw its code, the lower layers must lend what the links discard:
each capsule's `θ`, and one number a layer for the overall size of its amplitudes. A layer that has a decoder
borrows nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.hierarchy.unlinking import sample_lengths, unlinked
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import length, ratio
from slca_sim.model.hierarchy import Hierarchy, Model, build_network, check_model, decoder_of
from slca_sim.model.inputs import Samples, masked_samples
from slca_sim.model.link import acting_link, unprojected
from slca_sim.model.masks import known_mean
from slca_sim.model.stimulus import Frames, Input
from slca_sim.simulation.encode import Code, encode

LEAST_SQUARED_ERROR = 1e-30  # relative to the peak's square: 300 dB


def known_samples(model: Model, x: Input, mask: ArrayLike | None = None, name: str = "x") -> Samples:
    """Finite samples in the model's dtype, which are 0 where any mask is.

    A flat model's samples keep their shape, so that images stay images.
    """
    if isinstance(x, Frames):
        raise ArgumentError(f"{name} changes over time, so it has no steady state; pass one frame")
    values, weights = masked_samples(check_model(model).layers[0], x, mask, name)
    given = np.shape(x)
    shape = given if values.ndim == 2 and len(given) > 2 else values.shape
    finite = checks.finite_copy(name, values.reshape(shape), model.dtype, item="sample")
    return Samples(finite, None if weights is None else weights.reshape(shape))


def checked_samples(model: Model, x: Input, name: str = "x") -> np.ndarray:
    """`known_samples` where every value is needed, as it is to probe the pixels or to shift an image."""
    values, mask = known_samples(model, x, name=name)
    if mask is not None:
        raise ArgumentError(f"{name} has masked entries, but evaluations and attacks need every value; fill them first")
    return values


def one_image(model: Model, image: ArrayLike, mask: ArrayLike | None) -> Samples:
    """`image` as a batch of one."""
    batch = known_samples(model, image, mask, "image")
    if len(batch.values) > 1:
        raise ArgumentError(f"image holds {len(batch.values)} samples, but one is needed; pass image[0]")
    return batch


def with_unknown(x: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """The samples, with NaN where nothing is known."""
    return x if mask is None else np.where(mask > 0, x, np.nan)


def decoding_like(x: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """What `decode` takes as `like`: samples of this shape, with the means that the neurons were spared."""
    if mask is None:
        return x
    means = known_mean(x.reshape(len(x), -1), mask.reshape(len(x), -1))
    return np.broadcast_to(means, (len(x), x[0].size)).reshape(x.shape)


def removes_means(model: Model) -> bool:
    """Whether no code holds a sample's own mean, which every picture then takes from the sample."""
    preprocessing = model.layers[0].preprocessing
    return bool(preprocessing and preprocessing.remove_dc)


def takes_signals(model: Model) -> bool:
    """Whether the samples are (length[, channels]), which their shape alone does not tell."""
    return model.layers[0].geometry.dims == 1


def layer_index(layer: object, depth: int) -> int:
    """A layer's index from 0, where -1 is the top."""
    return checks.integer("layer", layer, at_least=-depth, at_most=depth - 1) % depth


def encode_layers(
    model: Model,
    x: np.ndarray,
    *,
    mask: np.ndarray | None = None,
    tol: float = 1e-5,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> tuple[Code, ...]:
    """One code a layer, for a single layer too."""
    codes = encode(model, x, mask=mask, tol=tol, backend=backend, threads=threads, progress=progress)
    return codes if isinstance(codes, tuple) else (codes,)


def psnr(images: np.ndarray, targets: np.ndarray, peak: float, mask: np.ndarray | None = None) -> np.ndarray:
    """Each image's peak signal-to-noise ratio in dB, unclipped. An exact copy gets 300 dB, not infinity.

    A mask weights the errors, and an image of which nothing is known gets NaN.
    """
    squares = (images - targets).reshape(len(images), -1).astype(np.float64) ** 2
    weights = np.ones((1, squares.shape[1])) if mask is None else mask.reshape(squares.shape)
    known = weights.sum(axis=1)
    error = (weights * squares).sum(axis=1) / np.where(known > 0, known, np.nan)
    return -10 * np.log10(np.maximum(error / peak**2, LEAST_SQUARED_ERROR))


def peak_of(x: np.ndarray) -> float:
    """1 for images in [0, 1], and otherwise the range of the values."""
    if not x.size:
        return 1.0
    low = float(x.min())
    high = float(x.max())
    within_unit = low >= 0 and high <= 1
    return 1.0 if within_unit or low == high else high - low


@dataclass(frozen=True, eq=False)
class Context:
    """What the layers below the top lend to a picture, for each sample or for all alike."""

    thetas: tuple[np.ndarray, ...]
    sizes: tuple[np.ndarray, ...]  # the length of each link's output before it is normalised or projected

    @classmethod
    def own(cls, model: Model, codes: Sequence[Code]) -> Self:
        """Each sample's own."""
        given = model.links if isinstance(model, Hierarchy) else ()
        links = [acting_link(link, below.geometry.boundary) for link, below in zip(given, model.layers, strict=False)]
        lower = codes[:-1]
        links = [replace(link, normalize=False, projection=None) for link in links]
        outputs = [unprojected(link, code.sigma) for link, code in zip(links, lower, strict=True)]
        return cls(thetas=tuple(code.theta for code in lower), sizes=tuple(map(sample_lengths, outputs)))

    @classmethod
    def typical(cls, model: Model, codes: Sequence[Code]) -> Self:
        """The samples' mean, in which each part's `θ` is weighted by its amplitude and is the same at all positions."""
        thetas = []
        for code in codes[:-1]:
            a = code.a.reshape(-1, *code.a.shape[-2:])
            thetas.append(ratio(a.sum(axis=0), length(a).sum(axis=0)[:, None]))
        sizes = tuple(size.mean(keepdims=True) for size in cls.own(model, codes).sizes)
        return cls(tuple(thetas), sizes)


class Decoder:
    """A model's way down, for the codes of the samples `x`."""

    def __init__(self, model: Model, x: np.ndarray, mask: np.ndarray | None = None) -> None:
        self.x = x
        self.like = decoding_like(x, mask)
        self.model = model
        self.lowest = model.layers[0]
        self.network = build_network(model, x.shape[1:], model.dtype)

    def images(self, layer: int, a: np.ndarray, context: Context) -> np.ndarray:
        """What the codes `a` of this layer draw, in the units of `x`. One sample may have many codes."""
        if (decoder := self._fitting_decoder(layer)) is not None:
            return (a.reshape(len(a), -1) @ decoder.reshape(-1, decoder.shape[2])).reshape(-1, *self.x.shape[1:])
        if layer == 0:
            return self.lowest.decode(a, like=self.like).reshape(-1, *self.x.shape[1:])
        below, above = self.network.populations[layer - 1 : layer + 1]
        assert above.link is not None
        output = above.operator.trim(above.operator.synthesise(a.reshape(len(a), -1)))
        sigma = unlinked(above.link, output, below.operator.state_shape[:-1], context.sizes[layer - 1])
        return self.images(layer - 1, sigma[..., None] * context.thetas[layer - 1], context)

    def own_pictures(self, layer: int, a: np.ndarray, groups: np.ndarray) -> np.ndarray | None:
        """What these groups of one code draw through the layer's decoder, if it has one: the inverse of `parts`."""
        decoder = self._fitting_decoder(layer)
        if decoder is None:
            return None
        pictures = np.einsum("gm,gmi->gi", a[groups], decoder[groups])
        if not (self.lowest.preprocessing and len(groups)):
            return pictures
        linear = replace(self.lowest.preprocessing, mean=None)
        return linear.apply(pictures, shape=self.x.shape[1:], boundary=self.lowest.geometry.boundary)

    def parts(self, seen: np.ndarray) -> np.ndarray:
        """Terms of the preprocessed input in the units of `x`, without any mean, so that they still add up."""
        if self.lowest.preprocessing:
            linear = replace(self.lowest.preprocessing, mean=None)
            seen = linear.invert(seen, shape=self.x.shape[1:], boundary=self.lowest.geometry.boundary)
        return seen.reshape(-1, *self.x.shape[1:])

    def _fitting_decoder(self, layer: int) -> np.ndarray | None:
        """As (groups, members, inputs). A stride lets a hierarchy take several sizes of image, but it draws one."""
        decoder = decoder_of(self.model, layer)
        if decoder is None:
            return None
        is_other_image = self.lowest.geometry.dims > 0 and decoder.shape[2] != self.x.shape[1]
        if is_other_image or decoder[0, 0].size != self.x[0].size:
            raise ArgumentError(
                f"the samples have shape {self.x.shape[1:]}, but the decoder of layer {layer} draws "
                f"{decoder.shape[2:]}. Crop or pad them to that."
            )
        return decoder.reshape(*decoder.shape[:2], -1)


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """Some images as one code draws them."""

    name: str
    uses: str  # the information that went into them, in words
    images: np.ndarray
    targets: np.ndarray  # NaN where a mask is 0
    psnr: np.ndarray  # (samples,) dB against what is known of the targets
    of_signals: bool = False


class _Way(NamedTuple):
    """What one reconstruction is drawn from."""

    name: str
    uses: str
    layer: int
    a: np.ndarray
    context: Context


def redraw(model: Model, batch: Samples, codes: Sequence[Code], typical: Context, peak: float) -> list[Reconstruction]:
    """The reconstructions of `reconstruct`, from codes at hand."""
    x, mask = batch
    decoder = Decoder(model, x, mask)
    targets = with_unknown(x, mask)
    result = []
    for way in _ways(model, codes, Context.own(model, codes), typical):
        images = decoder.images(way.layer, way.a, way.context)
        scores = psnr(images, x, peak, mask)
        result.append(Reconstruction(way.name, way.uses, images, targets, scores, takes_signals(model)))
    return result


def _ways(model: Model, codes: Sequence[Code], own: Context, typical: Context) -> Iterator[_Way]:
    top = len(codes) - 1
    for layer, code in enumerate(codes):
        yield _Way(f"layer {layer}", _information(model, layer), layer, code.a, own)
    if top == 0 or len(codes[top].a) == 1:
        return
    alone = "the top σ and θ, and nothing else of this image: the lower θ and sizes are averages over images"
    swapped = "the next image's top σ and θ, with this image's lower θ and sizes"
    if decoder_of(model, top) is not None:
        alone = _information(model, top)
        swapped = "the next image's top σ and θ, through the decoder"
    yield _Way("top code alone", alone + _mean_note(model, top), top, codes[top].a, typical)
    yield _Way("another top code", swapped + _mean_note(model, top), top, np.roll(codes[top].a, -1, axis=0), own)


def _last_on_the_way_down(model: Model, layer: int) -> int:
    """The first layer from this one down that draws by itself."""
    return next((index for index in range(layer, 0, -1) if decoder_of(model, index) is not None), 0)


def _information(model: Model, layer: int) -> str:
    """What goes into the picture of a layer's code, in words."""
    last = _last_on_the_way_down(model, layer)
    if last == layer:
        uses = "its own σ and θ" if decoder_of(model, layer) is None else "its own σ and θ alone, through its decoder"
    else:
        lower = f"layer {last}" if last == layer - 1 else f"layers {last} to {layer - 1}"
        uses = f"its own σ and θ; from {lower}, every θ and the overall size of σ, but no single σ"
    return uses + _mean_note(model, layer)


def _mean_note(model: Model, layer: int) -> str:
    by_decoder = decoder_of(model, _last_on_the_way_down(model, layer)) is not None
    return "; the image's own mean is put back" if removes_means(model) and not by_decoder else ""


def reconstruct(
    model: Model,
    x: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    tol: float = 1e-3,
    backend: str = "auto",
    threads: int | None = None,
) -> list[Reconstruction]:
    """The samples as each layer's code draws them, lowest layer first, each with the information that it uses.

    A layer that has a decoder draws by itself. Any other higher layer needs the `θ` of the layers below, which says
    much about the image. So for a hierarchy and several samples, two controls follow: the top code with lower `θ` that
    are averages over `x`, and the next sample's top code with this sample's lower `θ`.

    The PSNR's peak is 1 for values in [0, 1], and otherwise their range. Under `remove_dc`, each image that the lowest
    layer draws gets its own mean back. The options are those of `encode`: under a `mask`, the images fill in what is
    unknown, and the PSNR is of what is known.
    """
    batch = known_samples(model, x, mask)
    codes = encode_layers(model, batch.values, mask=batch.mask, tol=tol, backend=backend, threads=threads)
    known = batch.values if batch.mask is None else batch.values[batch.mask > 0]
    return redraw(model, batch, codes, Context.typical(model, codes), peak_of(known))
