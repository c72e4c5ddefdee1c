"""`detect`: the objects in a scene.

A window holds an object if the picture that its top code draws is really there. The window whose picture explains the
most is taken first, and its ink is rubbed out, so that its neighbours are judged by what is left.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.hierarchy.decoding import one_image
from slca_sim.analysis.hierarchy.parsing import parse
from slca_sim.analysis.hierarchy.tree import ParseTree
from slca_sim.analysis.hierarchy.windows import Readings, WindowReader
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import ratio
from slca_sim.model.hierarchy import Model

SEARCH_TOL = 3e-2
SURVEY_STEPS = 7  # across one window, in the first pass
SURVEYED_AT_ONCE = 24  # windows along each axis
SURVEY_LENIENCY = 0.75  # of the least match, since a window of the first pass may be off centre
LEAST_CONTRAST = 0.4  # of an object, against the picture that is drawn of it
INK_LEVEL = 0.3  # of a picture's peak: what is above it claims the pixels near by
CLAIM_REACH = 1  # pixels


@dataclass(frozen=True, eq=False, repr=False)
class Detection:
    """One object in a scene."""

    center: tuple[float, float]  # (row, column) of its centre of mass, in pixels
    sigma: float  # the amplitude of its strongest top capsule
    group: int  # that capsule
    match: float  # the correlation of its window with the picture that the top code draws
    corner: tuple[int, int]  # (row, column) of the window's first pixel, which may lie outside the scene
    tree: ParseTree  # of the window, without the ink of the other objects

    def __repr__(self) -> str:
        row, column = self.center
        return f"Detection(group {self.group} at ({row:.1f}, {column:.1f}), σ {self.sigma:.3g}, match {self.match:.2f})"


class _Find(NamedTuple):
    place: np.ndarray
    ink: np.ndarray  # the part of its window that it claims
    match: float


def detect(
    model: Model,
    image: ArrayLike,
    *,
    least_match: float = 0.6,
    tol: float = 1e-3,
    backend: str = "auto",
    threads: int | None = None,
) -> list[Detection]:
    """The objects in an image of any size, strongest first. Neither labels nor their number are needed.

    The objects must be about as large as those that the model learned from, on a background of zeros.

    Args:
        model: A hierarchy with a convolution at the bottom and a dense layer on top, at best with a decoder.
        image: (height, width[, channels]).
        least_match: The correlation with the top code's picture that a window needs. Raise it for fewer false objects.
        tol: As in `encode`, for the parse trees.
        backend: As in `encode`.
        threads: As in `encode`.
    """
    least_match = checks.number("least_match", least_match, above=0)
    if least_match > 1:
        raise ArgumentError(f"least_match is a correlation, so it must be at most 1, not {least_match:g}")
    tol = checks.number("tol", tol, above=0)
    reader = WindowReader(model, tol=SEARCH_TOL, backend=backend, threads=threads, progress=False)
    x, mask = one_image(model, image, None)
    if mask is not None:
        raise ArgumentError("image has masked entries, but detection needs every value; fill them first")

    # An object may be centred anywhere in the image, and the last window reaches at least as far as the first.
    margin = np.array(reader.shape[:2]) // 2
    padding = [*zip(margin, margin + reader.stride, strict=True), *[(0, 0)] * (len(reader.shape) - 2)]
    scene = np.pad(x.reshape(*x.shape[1:3], *reader.shape[2:]), padding)
    finds = list(_finds(reader, scene, least_match))

    objects = []
    for find in finds:
        window = scene[reader.region(find.place, find.place)] + find.ink
        tree = parse(model, window[None], tol=tol, backend=backend, threads=threads)
        if tree.roots:
            objects.append(_detection(find, tree, corner=find.place * reader.stride - margin))
    return sorted(objects, key=lambda one: -one.sigma)


def _detection(find: _Find, tree: ParseTree, corner: np.ndarray) -> Detection:
    from scipy.ndimage import center_of_mass

    row, column = corner + center_of_mass(np.abs(find.ink))[:2]
    strongest = max(tree.roots, key=lambda node: node.sigma)
    return Detection(
        center=(float(row), float(column)),
        sigma=strongest.sigma,
        group=strongest.group,
        match=find.match,
        corner=(int(corner[0]), int(corner[1])),
        tree=tree,
    )


class _Fit(NamedTuple):
    """How well some windows hold their pictures."""

    explained: np.ndarray  # the energy that the picture takes from the window, at its best contrast
    needed: np.ndarray  # the same if it had the least contrast
    match: np.ndarray

    @classmethod
    def of(cls, readings: Readings) -> "_Fit":
        pixels = readings.pixels.reshape(len(readings.pixels), -1).astype(np.float64)
        pictures = readings.pictures.reshape(pixels.shape).astype(np.float64)
        energies = np.square(pictures).sum(axis=1)
        overlaps = np.maximum((pixels * pictures).sum(axis=1), 0)
        covariances = (pixels * pictures).mean(axis=1) - pixels.mean(axis=1) * pictures.mean(axis=1)
        match = ratio(covariances, pixels.std(axis=1) * pictures.std(axis=1))
        return cls(ratio(overlaps**2, energies), LEAST_CONTRAST**2 * energies, match)

    def worth(self, least_match: float) -> np.ndarray:
        """What is explained where there is an object, and otherwise 0."""
        return self.explained * ((self.explained > self.needed) & (self.match >= least_match))


def _finds(reader: WindowReader, scene: np.ndarray, least_match: float) -> Iterator[_Find]:
    """Each find is rubbed out of `scene`."""
    last_place = (np.array(scene.shape[:2]) - reader.shape[:2]) // reader.stride
    step = np.maximum(reader.shape[:2] // (SURVEY_STEPS * reader.stride), 1)
    reach = (step + 1) // 2
    around = _places(-reach, reach)
    places, promise, needed = _survey(reader, scene, last_place, step, SURVEY_LENIENCY * least_match)
    while (promise > needed).any():
        best = np.argmax(promise * (promise > needed))
        promise[best] = 0
        nearby = np.clip(places[best] + around, 0, last_place)
        readings = reader.read(scene, nearby)
        fit = _Fit.of(readings)
        worth = fit.worth(least_match)
        if not worth.any():
            continue
        chosen = worth.argmax()
        place = nearby[chosen]
        ink = readings.pixels[chosen] * _claimed(readings.pictures[chosen])
        scene[reader.region(place, place)] -= ink
        yield _Find(place, ink, float(fit.match[chosen]))

        # No picture explains more of a window than is left in it.
        overlapping = (np.abs(places - place) * reader.stride < reader.shape[:2]).all(axis=1)
        for index in np.flatnonzero(overlapping):
            left = np.square(scene[reader.region(places[index], places[index])]).sum()
            promise[index] = min(promise[index], left)


def _survey(
    reader: WindowReader, scene: np.ndarray, last_place: np.ndarray, step: np.ndarray, least_match: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of a coarse grid that may hold an object, what each explains, and what it needs to."""
    span = step * SURVEYED_AT_ONCE
    found = [(np.empty((0, 2), int), np.empty(0), np.empty(0))]
    for first in _places(np.zeros(2, int), last_place, span):
        last = np.minimum(first + span - 1, last_place)
        places = np.array([place for place in _places(first, last, step) if _middle(reader, scene, place).any()])
        if not places.size:
            continue
        fit = _Fit.of(reader.read(scene, places))
        likely = fit.worth(least_match) > 0
        found.append((places[likely], fit.explained[likely], fit.needed[likely]))
    places, explained, needed = map(np.concatenate, zip(*found, strict=True))
    return places, explained, needed


def _middle(reader: WindowReader, scene: np.ndarray, place: np.ndarray) -> np.ndarray:
    """Of a window. An object that is centred on the window has some ink there."""
    height, width = reader.shape[:2]
    return scene[reader.region(place, place)][height // 4 : height - height // 4, width // 4 : width - width // 4]


def _places(first: np.ndarray, last: np.ndarray, step: np.ndarray | int = 1) -> np.ndarray:
    """Every (row, column) of a grid."""
    return np.array(list(product(*map(range, first, last + 1, np.broadcast_to(step, 2)))))


def _claimed(picture: np.ndarray) -> np.ndarray:
    """The pixels on or beside what a picture draws, in all channels."""
    from scipy.ndimage import maximum_filter

    strength = np.abs(picture).max(axis=tuple(range(2, picture.ndim)), keepdims=True)
    return maximum_filter(strength, 2 * CLAIM_REACH + 1) > INK_LEVEL * strength.max()
