"""What capsules stand for: an atlas of each layer's parts, and steering."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import Context, Decoder, as_samples, encode_layers, layer_index, one_sample
from slca_sim.analysis.hierarchy.shares import divide
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import length
from slca_sim.model.hierarchy import Model
from slca_sim.model.network import Network

ANGLES = (-60.0, -40.0, -20.0, 0.0, 20.0, 40.0, 60.0)
PROBE_ANGLE = 0.3  # radians: the turn at which directions are ranked by their effect


@dataclass(frozen=True, eq=False)
class Parts:
    """One layer's page of the atlas."""

    pictures: np.ndarray  # (groups, *field): the mean of what each part draws in its strongest uses
    usage: np.ndarray  # (groups,) the fraction of the samples in which it is active


def atlas(
    model: Model, x: Any, *, uses: int = 8, tol: float = 1e-3, backend: str = "auto", threads: int | None = None
) -> list[Parts]:
    """Each layer's parts, lowest layer first, as they appear in the parse trees of `x`.

    A part's picture is the mean over the `uses` samples in which it is strongest, cut to its receptive field.
    A part that is never active stays blank. The other options are those of `encode`.
    """
    x = as_samples(model, x)
    uses = checks.integer("uses", uses)
    codes = encode_layers(model, x, tol=tol, backend=backend, threads=threads)
    decoder = Decoder(model, x.shape[1:])
    wanted: dict[int, list[tuple[int, int, int]]] = {}
    usage = []
    for layer, code in enumerate(codes):
        sigma = code.sigma.reshape(len(x), -1, code.sigma.shape[-1])
        strongest = sigma.max(axis=1)
        places = sigma.argmax(axis=1)
        usage.append((strongest > 0).mean(axis=0))
        for group, column in enumerate(strongest.T):
            for sample in np.argsort(-column)[: min(uses, np.count_nonzero(column))]:
                wanted.setdefault(sample, []).append((layer, group, places[sample, group]))
    fields = [_Field(decoder.network, layer, x.shape[1:]) for layer in range(len(codes))]
    totals = [np.zeros((len(used), *field.shape)) for used, field in zip(usage, fields, strict=True)]
    for sample, capsules in wanted.items():
        levels = divide(decoder.network, [code.a[sample] for code in codes])
        for layer, group, place in capsules:
            row = np.searchsorted(levels[layer].active, place * len(usage[layer]) + group)
            picture = decoder.parts(levels[layer].pictures[[row]].toarray())[0]
            totals[layer][group] += fields[layer].cut(picture, place) / min(uses, usage[layer][group] * len(x))
    return [Parts(*page) for page in zip(totals, usage, strict=True)]


class _Field:
    """The pixels that a capsule of one layer can reach. A dense layer's are the whole sample."""

    def __init__(self, network: Network, layer: int, shape: tuple[int, ...]) -> None:
        self.operator = network.populations[layer].operator
        self.jump = np.ones(2, int)
        self.start = np.zeros(2, int)
        self.size = np.ones(2, int)
        for population in network.populations[: layer + 1]:
            operator = population.operator
            reach = population.link.pool // 2 if population.link else 0
            self.start -= self.jump * (np.array(operator.padding) + reach)
            self.size += self.jump * (np.array(operator.window) - 1 + 2 * reach)
            self.jump *= operator.stride
        self.shape = shape if self.operator.dense else (*self.size, *shape[2:])

    def cut(self, picture: np.ndarray, place: int) -> np.ndarray:
        if self.operator.dense:
            return picture
        corner = self.start + self.jump * np.array(divmod(place, self.operator.cols))
        rows, cols = (corner[axis] + np.arange(self.size[axis]) for axis in (0, 1))
        result = picture.take(rows, axis=0, mode="clip").take(cols, axis=1, mode="clip")
        result[(rows < 0) | (rows >= picture.shape[0])] = 0
        result[:, (cols < 0) | (cols >= picture.shape[1])] = 0
        return result


@dataclass(frozen=True, eq=False)
class Steering:
    """One capsule turned along a great circle, while every amplitude of its layer stays as it is."""

    layer: int
    group: int
    position: tuple[int, ...]
    angles: np.ndarray  # (angles,) degrees
    theta: np.ndarray  # (angles, members)
    images: np.ndarray  # (angles, *input_shape): what the layer's code draws
    unturned: np.ndarray  # the same at 0 degrees


def steer(
    model: Model,
    image: Any,
    *,
    layer: int = -1,
    capsule: Any = None,
    direction: int = 0,
    angles: Any = ANGLES,
    tol: float = 1e-4,
    backend: str = "auto",
    threads: int | None = None,
) -> Steering:
    """Turn one capsule's `θ`, and draw the image from that layer's code as `reconstruct` does.

    Args:
        layer: 0 is the lowest and -1 the top.
        capsule: Its index in the layer's `sigma`: `group`, or `(row, col, group)`. By default the strongest.
        direction: Which of the `members − 1` ways to turn, ranked by how much they change the image.
        angles: In degrees, from the capsule's own `θ`.
        tol, backend, threads: As in `encode`.
    """
    x = one_sample(model, image)
    layer = layer_index(layer, len(model.layers))
    members = model.layers[layer].members
    if members == 1:
        raise ArgumentError(f"layer {layer} has groups of one member, whose θ can't be turned")
    direction = checks.integer("direction", direction, at_least=0, at_most=members - 2)
    angles = np.atleast_1d(checks.frozen_array("angles", angles))
    if angles.ndim > 1 or not angles.size:
        raise ArgumentError(f"angles must be a list of degrees, not an array of shape {angles.shape}")
    codes = encode_layers(model, x, tol=tol, backend=backend, threads=threads)
    code = codes[layer]
    decoder = Decoder(model, x.shape[1:])
    context = Context.own(model, codes)
    place = _place(capsule, code.sigma[0], layer)
    start = code.theta[0][place]

    def draw(theta: np.ndarray) -> np.ndarray:
        a = np.repeat(code.a, len(theta), axis=0)
        np.moveaxis(a, 0, -2)[place] = code.sigma[0][place] * theta
        return decoder.images(layer, a, context)

    tangents = np.linalg.svd(start[None])[2][1:]
    ahead, behind = (draw(np.cos(PROBE_ANGLE) * start + sign * np.sin(PROBE_ANGLE) * tangents) for sign in (1, -1))
    effects = (ahead - behind).reshape(len(tangents), -1)
    tangent = np.linalg.eigh(effects @ effects.T)[1][:, -1 - direction] @ tangents
    # An eigenvector's sign is arbitrary.
    tangent *= np.sign(tangent[abs(tangent).argmax()]) / length(tangent)
    turns = np.radians(angles)[:, None]
    theta = np.cos(turns) * start + np.sin(turns) * tangent
    return Steering(layer, place[-1], place[:-1], angles, theta, draw(theta), draw(start[None])[0])


def _place(capsule: Any, sigma: np.ndarray, layer: int) -> tuple[int, ...]:
    """The index of an active capsule."""
    if not sigma.any():
        raise ArgumentError(f"image leaves every capsule of layer {layer} silent, so there is none to turn")
    strongest = tuple(map(int, np.unravel_index(sigma.argmax(), sigma.shape)))
    if capsule is None:
        return strongest
    given = tuple(capsule) if np.iterable(capsule) else (capsule,)
    if len(given) != sigma.ndim:
        form = "a group's number" if sigma.ndim == 1 else "(row, col, group)"
        raise ArgumentError(f"capsule must be {form} in layer {layer}, not {capsule!r}")
    place = tuple(
        checks.integer("capsule", index, at_least=0, at_most=size - 1)
        for index, size in zip(given, sigma.shape, strict=True)
    )
    if sigma[place] == 0:
        raise ArgumentError(
            f"capsule {place} of layer {layer} is silent for this image, so turning it changes nothing; "
            f"the strongest is {strongest}"
        )
    return place
