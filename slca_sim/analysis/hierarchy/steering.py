"""`steer`: how an image deforms as one capsule's `θ` turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks, machine
from slca_sim.analysis.hierarchy.decoding import (
    Context,
    Decoder,
    encode_layers,
    known_samples,
    layer_index,
    one_image,
    takes_signals,
)
from slca_sim.analysis.hierarchy.poses import POSES
from slca_sim.analysis.hierarchy.turning import tangent_of, turned
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import batches
from slca_sim.model.hierarchy import Model

ANGLES = (-60.0, -40.0, -20.0, 0.0, 20.0, 40.0, 60.0)
USES_TOL = 1e-2
ENCODED_NUMBERS = 2**18  # of `among` at a time, since the lowest layer's codes are far larger


@dataclass(frozen=True, eq=False)
class Steering:
    """One capsule turned along a great circle, while every amplitude of its layer stays as it is."""

    layer: int
    group: int
    position: tuple[int, ...]
    angles: np.ndarray  # (angles,) degrees
    theta: np.ndarray  # (angles, members), without padding
    images: np.ndarray  # (angles, *input_shape): what the layer's code draws
    unturned: np.ndarray  # the same at 0 degrees
    of_signals: bool = False
    direction: int | str = 0


def steer(
    model: Model,
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    layer: int = -1,
    capsule: int | Sequence[int] | None = None,
    direction: int | str = 0,
    among: ArrayLike | None = None,
    angles: ArrayLike = ANGLES,
    tol: float = 1e-4,
    backend: str = "auto",
    threads: int | None = None,
) -> Steering:
    """Turn one capsule's `θ`, and draw the image from that layer's code as `reconstruct` does.

    Args:
        layer: 0 is the lowest and -1 the top.
        capsule: Its index in the layer's `sigma`: `group`, `(position, group)` or `(row, col, group)`.
            By default the strongest that has more than one member.
        direction: Which of the `members − 1` ways to turn, ranked by how much they change the image. Or the turn that
            best gives the image more "slant", "width" or "height", or moves it "across" or "down".
        among: Samples like those that the model learned from. The turn then keeps to the directions in which this
            capsule's `θ` varies among them.
        angles: In degrees, from the capsule's own `θ`.
        mask, tol, backend, threads: As in `encode`.
    """
    x, mask = one_image(model, image, mask)
    layer = layer_index(layer, len(model.layers))
    sizes = model.layers[layer].sizes
    if sizes.max() == 1:
        raise ArgumentError(f"layer {layer} has groups of one member, whose θ can't be turned")
    degrees = np.atleast_1d(checks.frozen_array("angles", angles))
    if degrees.ndim > 1 or not degrees.size:
        raise ArgumentError(f"angles must be a list of degrees, not an array of shape {degrees.shape}")
    codes = encode_layers(model, x, mask=mask, tol=tol, backend=backend, threads=threads)
    code = codes[layer]
    decoder = Decoder(model, x, mask)
    context = Context.own(model, codes)
    needed = len(degrees) * decoder.network.footprint * code.a.itemsize
    machine.require_memory(needed, f"angles: drawing {len(degrees):,} images", "Ask for fewer.")
    place = _place(capsule, code.sigma[0], sizes, layer)
    members = int(sizes[place[-1]])
    if members == 1:
        raise ArgumentError(f"capsule {place} of layer {layer} has one member, whose θ can't be turned")
    direction = _checked_direction(direction, members, model, x)
    uses = None if among is None else _uses(model, among, layer, place[-1], backend=backend, threads=threads)
    start = code.theta[0][place][:members]

    def draw(theta: np.ndarray) -> np.ndarray:
        a = np.repeat(code.a, len(theta), axis=0)
        np.moveaxis(a, 0, -2)[place][:, :members] = code.sigma[0][place] * theta
        return decoder.images(layer, a, context)

    turns = np.radians(degrees)[:, None]
    theta = turned(start, tangent_of(start, direction, draw, uses), turns)
    return Steering(
        layer=layer,
        group=place[-1],
        position=place[:-1],
        angles=degrees,
        theta=theta,
        images=draw(theta),
        unturned=draw(start[None])[0],
        of_signals=takes_signals(model),
        direction=direction,
    )


def _checked_direction(direction: int | str, members: int, model: Model, x: np.ndarray) -> int | str:
    if not isinstance(direction, str):
        return checks.integer("direction", direction, at_least=0, at_most=members - 2)
    checks.choice("direction", direction, POSES)
    if x.ndim < 3 or takes_signals(model) or min(x.shape[1:3]) < 2:
        raise ArgumentError(f"direction {direction!r} is for images, but the sample has shape {x.shape[1:]}")
    return direction


def _uses(model: Model, among: ArrayLike, layer: int, group: int, **encoding: Any) -> np.ndarray:  # noqa: ANN401
    """A group's `a` wherever it is active among these samples, without padding."""
    x, mask = known_samples(model, among, name="among")
    members = model.layers[layer].sizes[group]
    found = []
    for part in batches(len(x), x[0].size, ENCODED_NUMBERS):
        codes = encode_layers(model, x[part], mask=None if mask is None else mask[part], tol=USES_TOL, **encoding)
        a = codes[layer].a[..., group, :members].reshape(-1, members)
        found.append(a[a.any(axis=1)])
    uses = np.concatenate(found)
    if len(uses) < members:
        raise ArgumentError(
            f"among has {len(uses)} uses of group {group}, but at least {members} are needed to see how its θ varies. "
            "Pass more samples."
        )
    return uses


def _place(capsule: int | Sequence[int] | None, sigma: np.ndarray, sizes: np.ndarray, layer: int) -> tuple[int, ...]:
    """The index of an active capsule."""
    if not sigma.any():
        raise ArgumentError(f"image leaves every capsule of layer {layer} silent, so there is none to turn")
    turnable = sigma * (sizes > 1)
    candidates = turnable if turnable.any() else sigma
    strongest = tuple(map(int, np.unravel_index(candidates.argmax(), sigma.shape)))
    if capsule is None:
        return strongest
    given = np.ravel(np.array(capsule, object))
    if len(given) != sigma.ndim:
        form = ("a group's number", "(position, group)", "(row, col, group)")[sigma.ndim - 1]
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
