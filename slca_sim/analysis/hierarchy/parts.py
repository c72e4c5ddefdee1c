"""What capsules stand for: an atlas of each layer's parts."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import Decoder, encode_layers, known_samples, takes_signals
from slca_sim.analysis.hierarchy.shares import divide
from slca_sim.model.hierarchy import Model
from slca_sim.model.link import blur_weights
from slca_sim.model.network import Network


@dataclass(frozen=True, eq=False)
class Parts:
    """One layer's page of the atlas."""

    pictures: np.ndarray  # (groups, *field): the mean of what each part draws in its strongest uses
    usage: np.ndarray  # (groups,) the fraction of the samples in which it is active
    of_signals: bool = False


class _Use(NamedTuple):
    """A part in one of the samples in which it is strongest."""

    layer: int
    group: int
    place: int  # its flat position
    among: int  # how many uses make up the part's picture


def atlas(
    model: Model,
    x: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    uses: int = 8,
    tol: float = 1e-3,
    backend: str = "auto",
    threads: int | None = None,
) -> list[Parts]:
    """Each layer's parts, lowest layer first, as they appear in the parse trees of `x`.

    A part's picture is the mean over the `uses` samples in which it is strongest, cut to its receptive field.
    A part that is never active stays blank. The other options are those of `encode`.
    """
    x, mask = known_samples(model, x, mask)
    uses = checks.integer("uses", uses)
    codes = encode_layers(model, x, mask=mask, tol=tol, backend=backend, threads=threads)
    decoder = Decoder(model, x)
    # Amplitudes as (samples, positions, groups).
    sigmas = [code.sigma.reshape(len(x), -1, code.sigma.shape[-1]) for code in codes]
    fields = [_Field(decoder.network, layer, x.shape[1:]) for layer in range(len(codes))]
    pages = [
        Parts(
            pictures=np.zeros((sigma.shape[2], *field.shape)),
            usage=sigma.any(axis=1).mean(axis=0),
            of_signals=takes_signals(model),
        )
        for sigma, field in zip(sigmas, fields, strict=True)
    ]
    for sample, sample_uses in _strongest_uses(sigmas, uses).items():
        levels = divide(decoder, [code.a[sample] for code in codes])
        for use in sample_uses:
            level = levels[use.layer]
            pictures = pages[use.layer].pictures
            row = np.searchsorted(level.active, use.place * len(pictures) + use.group)
            picture = decoder.parts(level.pictures[[row]].toarray())[0]
            pictures[use.group] += fields[use.layer].cut(picture, use.place) / use.among
    return pages


def _strongest_uses(sigmas: list[np.ndarray], most: int) -> dict[int, list[_Use]]:
    """By sample, so that each is parsed once."""
    by_sample = defaultdict(list)
    for layer, sigma in enumerate(sigmas):
        places = sigma.argmax(axis=1)
        for group, strongest in enumerate(sigma.max(axis=1).T):
            among = min(most, int(np.count_nonzero(strongest)))
            for sample in np.argsort(-strongest)[:among]:
                by_sample[sample].append(_Use(layer, group, places[sample, group], among))
    return by_sample


class _Field:
    """The pixels that a capsule of one layer can reach. A dense layer's are the whole sample.

    Where this layer or one below is periodic, the field wraps round the image, and is no larger than that.
    """

    def __init__(self, network: Network, layer: int, shape: tuple[int, ...]) -> None:
        self.operator = network.populations[layer].operator
        self.periodic = any(population.operator.periodic for population in network.populations[: layer + 1])
        self.shape = shape
        dims = self.operator.dims
        if self.operator.dense:
            return
        self.jump = np.ones(dims, int)  # in pixels, from one position to the next
        self.start = np.zeros(dims, int)  # the first position's top left pixel
        size = np.ones(dims, int)
        for population in network.populations[: layer + 1]:
            operator = population.operator
            if link := population.link:
                reach = link.pool // 2 + len(blur_weights(link.blur)) // 2
                self.start -= self.jump * reach
                size += self.jump * 2 * reach
                self.jump *= link.stride
            self.start -= self.jump * np.array(operator.overhang[-dims:])
            size += self.jump * (np.array(operator.window[-dims:]) - 1)
            self.jump *= operator.stride[-dims:]
        if self.periodic:
            self.start += np.maximum(size - shape[:dims], 0) // 2
            size = np.minimum(size, shape[:dims])
        self.shape = (*size.tolist(), *shape[dims:])

    def cut(self, picture: np.ndarray, place: int) -> np.ndarray:
        if self.operator.dense:
            return picture
        corner = self.start + self.jump * np.unravel_index(place, self.operator.grid)
        for axis, first in enumerate(corner):
            pixels = first + np.arange(self.shape[axis])
            if self.periodic:
                pixels %= picture.shape[axis]
            outside = (pixels < 0) | (pixels >= picture.shape[axis])
            picture = picture.take(pixels, axis=axis, mode="clip")
            np.moveaxis(picture, axis, 0)[outside] = 0
        return picture
