"""Which groups inhibit a group, and by how much.

Group `j` inhibits group `i` by `θ_i · W_ij a_j`, which is its share of the fall in `τ d‖u_i‖/dt`. A "unit" is one group
at one position, numbered as in the layer's flat state.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from slca_sim.model.experiment import Experiment
from slca_sim.model.operators import Operator

if TYPE_CHECKING:
    from scipy.sparse import csc_array

NOBODY = -1


class Rivals(NamedTuple):
    """Of some receiving units. Inhibition that is negative excites."""

    units: np.ndarray  # (receivers, count): by their mean inhibition, and `NOBODY` once that is not positive
    inhibition: np.ndarray  # (times, receivers, count)
    total: np.ndarray  # (times, receivers): by all other units together


class _Neighbourhood(NamedTuple):
    """The weights onto the receivers at one position, over some times for which they hold."""

    rows: slice
    places: np.ndarray  # among the receivers
    senders: np.ndarray  # places among the senders
    weights: np.ndarray  # (places, members, senders, members), with none from a unit to itself


def rivals(
    experiment: Experiment,
    layer: int,
    sample: int,
    t: np.ndarray,
    a: np.ndarray,
    receivers: np.ndarray,
    theta: np.ndarray,
    count: int,
) -> Rivals:
    """The `count` strongest rivals of each receiver, under the weights and the mask that acted in the run.

    `a` is the code, (times, units, members), and `theta` holds the receivers' directions, (times, receivers, members).
    """
    reached = np.isfinite(a).all(axis=(1, 2))  # a capped sample has NaN from its cap on
    senders = np.flatnonzero(a[reached].any(axis=(0, 2)))
    sent = np.where(reached[:, None, None], a[:, senders], 0).astype(np.float64)
    theta = np.where(reached[:, None, None], theta, 0).astype(np.float64)
    synapses = _Synapses(experiment, layer, sample, t, receivers, senders)

    summed = np.zeros((len(receivers), len(senders)))
    total = np.zeros(theta.shape[:2])
    for rows, places, near, weights in synapses:
        directions = theta[rows][:, places]
        codes = sent[rows][:, near]
        together = np.tensordot(directions, codes, (0, 0))
        summed[np.ix_(places, near)] += np.einsum("imjn,imjn->ij", together, weights)
        arriving = np.tensordot(codes, weights, ((1, 2), (2, 3)))
        total[rows, places] = (directions * arriving).sum(axis=2)

    strongest = np.argsort(-summed, axis=1, kind="stable")[:, :count]
    inhibits = np.take_along_axis(summed, strongest, axis=1) > 0
    inhibition = np.zeros((len(t), *strongest.shape))
    for rows, places, near, weights in synapses:
        # One that is not near does not inhibit, so it does not matter which weights it is given.
        among_near = np.searchsorted(near, strongest[places]).clip(max=len(near) - 1)
        theirs = weights[np.arange(len(places))[:, None], :, among_near]
        arriving = np.einsum("ikmn,tikn->tikm", theirs, sent[rows][:, strongest[places]], optimize=True)
        inhibition[rows, places] = np.einsum("tim,tikm->tik", theta[rows][:, places], arriving) * inhibits[places]

    inhibition[~reached] = np.nan
    total[~reached] = np.nan
    return Rivals(np.where(inhibits, senders[strongest], NOBODY), inhibition, total)


class _Synapses:
    """The part of `W` between some units, piece by piece, since a convolution's is too large to spell out."""

    def __init__(
        self, experiment: Experiment, layer: int, sample: int, t: np.ndarray, receivers: np.ndarray, senders: np.ndarray
    ) -> None:
        population = experiment.network_at(0.0).populations[layer]
        self.operator = population.operator.double
        self.own_weights = population.weights
        self.receivers = receivers
        self.senders = senders
        self.masks = _masks(experiment, sample, t) if population.masked else [(slice(None), None)]
        # The input that each tap of each position meets, or −1 beyond the image.
        self.pixels = self.operator.patches(np.arange(1.0, self.operator.inputs + 1)[None]).astype(np.int64) - 1
        self.drawn = _placed_atoms(self.operator, self.pixels, senders)

    def __iter__(self) -> Iterator[_Neighbourhood]:
        for rows, places, near, weights in self._overlaps() if self.own_weights is None else self._own():
            itself, among_near = np.nonzero(self.receivers[places, None] == self.senders[near])
            weights[itself, :, among_near] = 0
            if weights.size:
                yield _Neighbourhood(rows, places, near, weights)

    def _own(self) -> Iterator[_Neighbourhood]:
        assert self.own_weights is not None
        members = np.arange(self.operator.members)
        by_unit = self.own_weights.reshape(self.operator.groups, len(members), self.operator.groups, len(members))
        weights = by_unit[np.ix_(self.receivers, members, self.senders, members)].astype(np.float64)
        yield _Neighbourhood(slice(None), np.arange(len(self.receivers)), np.arange(len(self.senders)), weights)

    def _overlaps(self) -> Iterator[_Neighbourhood]:
        """`Φ diag(mask) Φᵀ`, from what the senders draw within each receiving window."""
        operator = self.operator
        members = operator.members
        atoms = operator.atoms.reshape(operator.kernels, members, -1)
        positions, groups = np.divmod(self.receivers, operator.kernels)
        for position in np.unique(positions):
            places = np.flatnonzero(positions == position)
            inside = self.pixels[position] >= 0
            window = self.pixels[position, inside]
            drawn = self.drawn[:, window]
            near = np.unique(drawn.indices // members)
            neurons = (members * near[:, None] + np.arange(members)).ravel()
            sending = drawn[neurons].toarray().reshape(len(near), members, len(window))
            receiving = atoms[groups[places]][:, :, inside]
            for rows, mask in self.masks:
                weighted = receiving if mask is None else receiving * mask[window]
                yield _Neighbourhood(rows, places, near, np.tensordot(weighted, sending, (2, 2)))


def _masks(experiment: Experiment, sample: int, t: np.ndarray) -> list[tuple[slice, np.ndarray | None]]:
    """Each stretch of rows over which the sample's mask stays the same, with that mask."""
    assert experiment.masks is not None
    given = experiment.masks[np.maximum(experiment.frames_at(t), 0), sample].reshape(len(t), -1)
    masks = experiment.ideal.populations[0].operator.extend(given, fill=1)
    changes = 1 + np.flatnonzero(np.diff(masks, axis=0).any(axis=1))
    return [(slice(start, stop), masks[start]) for start, stop in pairwise([0, *changes.tolist(), len(t)])]


def _placed_atoms(operator: Operator, pixels: np.ndarray, units: np.ndarray) -> "csc_array":
    """These units' rows of `Φ`: (units · members, inputs)."""
    from scipy import sparse

    positions, groups = np.divmod(units, operator.kernels)
    taps = pixels.shape[1]
    values = operator.atoms.reshape(operator.kernels, -1)[groups].reshape(-1, taps)
    columns = np.repeat(pixels[positions], operator.members, axis=0)
    inside = columns >= 0
    starts = np.append(0, inside.sum(axis=1).cumsum())
    return sparse.csr_array((values[inside], columns[inside], starts), shape=(len(values), operator.inputs)).tocsc()
