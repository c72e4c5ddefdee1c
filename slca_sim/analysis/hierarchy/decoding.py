"""Images from the code of any layer.

A layer models only the amplitudes below it. To draw its code, the lower layers must lend what the links discard:
each capsule's `θ`, and one number a layer for the overall size of its amplitudes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import length, ratio
from slca_sim.model.hierarchy import Hierarchy, Model, build_network, check_model
from slca_sim.model.inputs import Samples, masked_samples
from slca_sim.model.link import Link, acting_link, pooling_matrix
from slca_sim.model.masks import known_mean
from slca_sim.model.stimulus import Frames, Input
from slca_sim.simulation.encode import Code, encode

UNPOOL_ROUNDS = 10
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
    sizes: tuple[np.ndarray, ...]  # the length of each link's output before it is normalised

    @classmethod
    def own(cls, model: Model, codes: Sequence[Code]) -> Self:
        """Each sample's own."""
        given = model.links if isinstance(model, Hierarchy) else ()
        links = [acting_link(link, below.geometry.boundary) for link, below in zip(given, model.layers, strict=False)]
        lower = codes[:-1]
        outputs = [replace(link, normalize=False).apply(code.sigma) for link, code in zip(links, lower, strict=True)]
        return cls(thetas=tuple(code.theta for code in lower), sizes=tuple(map(_sample_lengths, outputs)))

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
        self.lowest = model.layers[0]
        self.network = build_network(model, x.shape[1:], model.dtype)

    def images(self, layer: int, a: np.ndarray, context: Context) -> np.ndarray:
        """What the codes `a` of this layer draw, in the units of `x`. One sample may have many codes."""
        for index in range(layer, 0, -1):
            population = self.network.populations[index]
            assert population.link is not None
            below = self.network.populations[index - 1].operator.state_shape[:-1]
            operator = population.operator
            output = operator.trim(operator.synthesise(a.reshape(len(a), -1))).reshape(-1, *below)
            sigma = _unlink(population.link, output, context.sizes[index - 1])
            a = sigma[..., None] * context.thetas[index - 1]
        return self.lowest.decode(a, like=self.like).reshape(-1, *self.x.shape[1:])

    def parts(self, seen: np.ndarray) -> np.ndarray:
        """Terms of the preprocessed input in the units of `x`, without any mean, so that they still add up."""
        if self.lowest.preprocessing:
            linear = replace(self.lowest.preprocessing, mean=None)
            seen = linear.invert(seen, shape=self.x.shape[1:], boundary=self.lowest.geometry.boundary)
        return seen.reshape(-1, *self.x.shape[1:])


def _sample_lengths(values: np.ndarray) -> np.ndarray:
    return length(values.reshape(len(values), -1))


def _unlink(link: Link, output: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Amplitudes that the link would turn into `output`, or nearly. It gets back the `size` that the penalty shrank."""
    values = np.maximum(output, 0)
    values *= ratio(size, _sample_lengths(values)).reshape(-1, *[1] * (values.ndim - 1))
    if link.power != 1:
        values = link.soften * ((1 + values / link.soften**link.power) ** (1 / link.power) - 1)
    return values if link.pool == 1 else _unpool(link, values)


def _unpool(link: Link, pooled: np.ndarray) -> np.ndarray:
    """Richardson-Lucy deconvolution of the box mean, which keeps amplitudes non-negative."""
    means = [pooling_matrix(link, size).toarray().astype(pooled.dtype) for size in pooled.shape[1:-1]]

    def blur(array: np.ndarray) -> np.ndarray:
        for axis, mean in enumerate(means, 1):
            array = (mean @ array.reshape(*array.shape[: axis + 1], -1)).reshape(array.shape)
        return array

    sigma = pooled.copy()
    coverage = blur(np.ones_like(pooled[:1]))
    for _ in range(UNPOOL_ROUNDS):
        sigma *= blur(ratio(pooled, blur(sigma))) / coverage
    return sigma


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
    mean_note = "; the image's own mean is put back" if removes_means(model) else ""
    result = []
    for way in _ways(codes, Context.own(model, codes), typical):
        images = decoder.images(way.layer, way.a, way.context)
        scores = psnr(images, x, peak, mask)
        result.append(Reconstruction(way.name, way.uses + mean_note, images, targets, scores, takes_signals(model)))
    return result


def _ways(codes: Sequence[Code], own: Context, typical: Context) -> Iterator[_Way]:
    top = len(codes) - 1
    yield _Way("layer 0", "its own σ and θ", 0, codes[0].a, own)
    for layer in range(1, top + 1):
        lower = "layer 0" if layer == 1 else f"layers 0 to {layer - 1}"
        uses = f"its own σ and θ; from {lower}, every θ and the overall size of σ, but no single σ"
        yield _Way(f"layer {layer}", uses, layer, codes[layer].a, own)
    if top > 0 and len(codes[top].a) > 1:
        uses = "the top σ and θ, and nothing else of this image: the lower θ and sizes are averages over images"
        yield _Way("top code alone", uses, top, codes[top].a, typical)
        uses = "the next image's top σ and θ, with this image's lower θ and sizes"
        yield _Way("another top code", uses, top, np.roll(codes[top].a, -1, axis=0), own)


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

    A higher layer needs the `θ` of the layers below, which says much about the image. So for a hierarchy and several
    samples, two controls follow: the top code with lower `θ` that are averages over `x`, and the next sample's top
    code with this sample's lower `θ`. The PSNR's peak is 1 for values in [0, 1], and otherwise their range.
    Under `remove_dc`, each image gets its own mean back. The options are those of `encode`: under a `mask`, the
    images fill in what is unknown, and the PSNR is of what is known.
    """
    batch = known_samples(model, x, mask)
    codes = encode_layers(model, batch.values, mask=batch.mask, tol=tol, backend=backend, threads=threads)
    known = batch.values if batch.mask is None else batch.values[batch.mask > 0]
    return redraw(model, batch, codes, Context.typical(model, codes), peak_of(known))
