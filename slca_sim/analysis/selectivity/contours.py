"""Contours of equal response in the plane of two atoms: how competition sharpens a group's selectivity."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from slca_sim import checks, machine
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape, length
from slca_sim.model.layers import BaseLayer, ConvLayer, population_of
from slca_sim.simulation.encode import encode

FEWEST_POINTS = 11
MOST_POINTS = 1001
LEVEL_PLACES = (0.3, 0.5, 0.7)  # where the measured contours cross the group's own atom, as shares of the reach
FITTED_WIDTH = 0.7  # to either side of that atom, as a share of the contour's distance from the origin
FEWEST_FITTED_POINTS = 5
WINDOWS_A_SIDE = 3  # of a convolution's image, so that every rival that overlaps the centre is there
LEAST_SINE = 1e-4  # of the angle between two atoms that span a plane
GAP = 1e-7
COPIES = 4  # of the stimuli and their codes that are held at once


class Atom(NamedTuple):
    group: int
    member: int


@dataclass(frozen=True, eq=False, repr=False)
class IsoResponse:
    """A group's `σ` over a plane of inputs. The first axis of the plane is its atom; the second is at right angles.

    A curvature is one over the radius of the circle that fits a contour near the first axis. It is positive if the
    contour bends away from the origin, so that the group is more selective than a linear filter, and negative if it
    bends round the origin, so that the group is invariant. It is NaN where there is no such contour.
    """

    atom: Atom
    other: Atom
    angle: float  # between the two, in radians
    axis: np.ndarray  # (points,) the coordinates of both axes, in the units of the input as the neurons see it
    response: np.ndarray  # (second axis, first axis) at the steady state
    feedforward: np.ndarray  # the same without competition: the thresholded drive
    distances: np.ndarray  # (contours,) from the origin, at which the measured contours cross the first axis
    levels: np.ndarray  # (contours,) their responses
    curvature: np.ndarray  # (contours,)
    feedforward_curvature: np.ndarray  # of its contours through the same points

    def __repr__(self) -> str:
        middle = len(self.distances) // 2
        return (
            f"IsoResponse(atoms {tuple(self.atom)} and {tuple(self.other)}, {np.degrees(self.angle):.0f}° apart; "
            f"curvature {self.curvature[middle]:.3g}, and {self.feedforward_curvature[middle]:.3g} without competition)"
        )


def iso_response(
    layer: BaseLayer,
    group: int,
    *,
    member: int = 0,
    other: tuple[int, int] | None = None,
    reach: float = 8.0,
    points: int = 61,
    backend: str = "auto",
    threads: int | None = None,
) -> IsoResponse:
    """Show the whole layer a grid of mixtures of two atoms, and measure how one group's contours bend.

    The mixtures are what the neurons see, so no preprocessing is applied. In a `ConvLayer` both atoms stand at the
    centre of an image three kernels wide.

    Args:
        group, member: The first atom, whose group's response is measured.
        other: The second atom, as `(group, member)`. By default, the atom of another group that is most like the first.
        reach: The grid's half-width, in units of the input that just brings the group to its `lam`.
        points: On each side of the grid; odd, so that the first atom lies on it.
        backend, threads: As in `simulate`.
    """
    if not isinstance(layer, BaseLayer):
        raise ArgumentError(f"layer must be a Layer or a ConvLayer, not a {type(layer).__name__}")
    atom = _checked_atom("", layer, group, member)
    rival = _likest(layer, atom) if other is None else _checked_other(layer, other)
    reach = checks.number("reach", reach, above=0)
    points = checks.integer("points", points, at_least=FEWEST_POINTS, at_most=MOST_POINTS)
    if points % 2 == 0:
        raise ArgumentError(f"points must be odd, so that the first atom lies on the grid, not {points}")
    lam = np.broadcast_to(layer.lam, layer.groups)[atom.group]
    if not lam:
        raise ArgumentError(f"group {atom.group} has a lam of 0, which leaves the reach without a unit")

    probe = _Probe(replace(layer, basis=layer.basis.astype(np.float64), preprocessing=None, info={}))
    needed = COPIES * points**2 * probe.numbers * np.dtype(np.float64).itemsize
    machine.require_memory(needed, f"showing {points**2:,} stimuli", "Use fewer points.")
    plane = _Plane.spanned_by(probe, atom, rival)
    axis = np.linspace(-1, 1, points) * reach * lam / plane.atom_length
    stimuli = (axis[None, :, None] * plane.first + axis[:, None, None] * plane.second).reshape(points**2, -1)
    response = probe.settled(stimuli, atom.group, backend, threads).reshape(points, points)
    feedforward = probe.unopposed(stimuli, atom.group).reshape(points, points)

    distances = axis[-1] * np.array(LEVEL_PLACES)
    return IsoResponse(
        atom=atom,
        other=rival,
        angle=plane.angle,
        axis=axis,
        response=response,
        feedforward=feedforward,
        distances=distances,
        levels=levels_at(axis, response, distances),
        curvature=_curvatures(axis, response, distances),
        feedforward_curvature=_curvatures(axis, feedforward, distances),
    )


def levels_at(axis: np.ndarray, response: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The responses at these distances along the first axis."""
    return np.interp(distances, axis, response[len(axis) // 2])


class _Probe:
    """A layer without preprocessing, bound to one size of input, and read at its central position."""

    def __init__(self, layer: BaseLayer) -> None:
        self.layer = layer
        self.shape = _input_shape(layer)
        self.population = population_of(layer, self.shape, np.float64)
        operator = self.population.operator
        self.centre = tuple(size // 2 for size in operator.state_shape[:-2])
        self.numbers = operator.footprint

    def picture(self, atom: Atom) -> np.ndarray:
        """The atom as a flat input."""
        code = np.zeros(self.population.operator.state_shape)
        code[*self.centre, *atom] = 1
        return self.layer.decode(code, shape=self.shape).ravel()

    def settled(self, stimuli: np.ndarray, group: int, backend: str, threads: int | None) -> np.ndarray:
        code = encode(self.layer, stimuli.reshape(-1, *self.shape), tol=GAP, backend=backend, threads=threads)
        return code.sigma[:, *self.centre, group]

    def unopposed(self, stimuli: np.ndarray, group: int) -> np.ndarray:
        return self.population.sigma(self.population.drive(stimuli))[:, *self.centre, group]


class _Plane(NamedTuple):
    first: np.ndarray  # unit vectors
    second: np.ndarray
    atom_length: float
    angle: float

    @classmethod
    def spanned_by(cls, probe: _Probe, atom: Atom, other: Atom) -> "_Plane":
        own = probe.picture(atom)
        atom_length = float(length(own))
        first = own / atom_length
        rival = probe.picture(other)
        shared = rival @ first
        rest = rival - shared * first
        if length(rest) <= LEAST_SINE * length(rival):
            raise ArgumentError(f"atoms {tuple(atom)} and {tuple(other)} are parallel, so they span no plane")
        angle = float(np.arctan2(length(rest), shared))
        return cls(first=first, second=rest / length(rest), atom_length=atom_length, angle=angle)


def _input_shape(layer: BaseLayer) -> Shape:
    if not isinstance(layer, ConvLayer):
        return layer.basis.shape[2:]
    window = np.array(layer.basis.shape[2:-1])
    strides = np.ceil(WINDOWS_A_SIDE * window / layer.stride).astype(int)
    return (*(strides * layer.stride).tolist(), layer.basis.shape[-1])


def _checked_atom(prefix: str, layer: BaseLayer, group: object, member: object) -> Atom:
    group = checks.integer(f"{prefix}group", group, at_least=0, at_most=layer.groups - 1)
    member = checks.integer(f"{prefix}member", member, at_least=0, at_most=layer.sizes[group] - 1)
    if not layer.basis[group, member].any():
        raise ArgumentError(f"atom {group, member} is all zeros, so it has no direction")
    return Atom(group, member)


def _checked_other(layer: BaseLayer, other: object) -> Atom:
    if not isinstance(other, tuple | list) or len(other) != 2:
        raise ArgumentError(f"other must be a pair, (group, member), not {other!r}")
    return _checked_atom("other's ", layer, *other)


def _likest(layer: BaseLayer, atom: Atom) -> Atom:
    """The atom of another group at the smallest angle to this one's line, short of lying on it."""
    atoms = layer.basis.reshape(layer.groups, layer.members, -1).astype(np.float64)
    lengths = length(atoms)
    likeness = np.abs(atoms @ atoms[atom]) / np.where(lengths > 0, lengths * lengths[atom], 1)
    eligible = (lengths > 0) & (1 - likeness**2 > LEAST_SINE**2)
    eligible[atom.group] = False
    if not eligible.any():
        raise ArgumentError("no other group has an atom that spans a plane with this one; give other=(group, member)")
    group, member = np.unravel_index(np.argmax(np.where(eligible, likeness, -1)), likeness.shape)
    return Atom(int(group), int(member))


def _curvatures(axis: np.ndarray, response: np.ndarray, distances: np.ndarray) -> np.ndarray:
    levels = levels_at(axis, response, distances)
    return np.array([_curvature(axis, response, *contour) for contour in zip(distances, levels, strict=True)])


def _curvature(axis: np.ndarray, response: np.ndarray, distance: float, level: float) -> float:
    """Fit `p = A (p² + q²) + B q + C`, which is any circle or line near the point where the contour has `p = q = 0`."""
    rows = np.flatnonzero(np.abs(axis) <= FITTED_WIDTH * distance)
    along = np.array([_first_crossing(axis, response[row], level) for row in rows]) - distance
    found = np.isfinite(along)
    if found.sum() < FEWEST_FITTED_POINTS:
        return np.nan
    along = along[found] / distance
    across = axis[rows[found]] / distance
    terms = np.stack([along**2 + across**2, across, np.ones_like(along)], axis=1)
    bend, tilt, offset = np.linalg.lstsq(terms, along, rcond=None)[0]
    return float(2 * bend / np.sqrt(1 + tilt**2 - 4 * bend * offset) / distance)


def _first_crossing(axis: np.ndarray, responses: np.ndarray, level: float) -> float:
    """Where one row of the grid first rises through the level, on the side of the atom. NaN if it never does."""
    rises = np.flatnonzero((axis[:-1] >= 0) & (responses[:-1] < level) & (responses[1:] >= level))
    if not rises.size:
        return np.nan
    cell = slice(rises[0], rises[0] + 2)
    return float(np.interp(level, responses[cell], axis[cell]))
