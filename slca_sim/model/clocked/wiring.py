"""The lateral weights as a chip holds them: by the neuron that sends, and shared between positions."""

from dataclasses import dataclass

import numpy as np

from slca_sim.machine import require_memory
from slca_sim.model.operators import Operator
from slca_sim.model.population import Population

ABSENT = 1e-6  # relative to an atom's squared length: a smaller weight is rounding, not a synapse


@dataclass(frozen=True, eq=False)
class Wiring:
    """A link joins two positions whose windows overlap, and has one of a few blocks of weights.

    A dense layer is one position with one link to itself, and so is any layer whose weights are its own.
    """

    blocks: np.ndarray  # (kinds, width, width) in float64, sender first
    first_links: np.ndarray  # (positions + 1,) the links that leave each position
    targets: np.ndarray  # (links,) positions
    kinds: np.ndarray  # (links,)

    @classmethod
    def of(cls, population: Population) -> "Wiring":
        """Those that hold without a mask. Padding is not built, and has none."""
        operator = population.operator
        if operator.dense or population.weights is not None:
            _require_room(operator.neurons**2)
            weights = operator.weights() if population.weights is None else population.weights
            single = np.zeros(1, np.int64)
            wiring = cls(np.array(weights.T[None], np.float64, order="C"), np.arange(2), targets=single, kinds=single)
        else:
            wiring = _of_convolution(operator.double)
        if population.real is not None:
            wiring.blocks[:] *= population.real[: wiring.width, None]
        return wiring

    @property
    def width(self) -> int:
        """The neurons at one position."""
        return self.blocks.shape[1]

    @property
    def positions(self) -> int:
        return len(self.first_links) - 1

    @property
    def sources(self) -> np.ndarray:
        """The position that each link leaves."""
        return np.repeat(np.arange(self.positions), np.diff(self.first_links))

    def matrix(self) -> np.ndarray:
        """`W` spelt out, target first."""
        neurons = self.positions * self.width
        _require_room(neurons**2)
        result = np.zeros((self.positions, self.width, self.positions, self.width))
        result[self.targets, :, self.sources, :] = self.blocks.swapaxes(1, 2)[self.kinds]
        return result.reshape(neurons, neurons)

    def fan_out(self, least: float) -> np.ndarray:
        """For each neuron, the weights that leave it and are stronger than `least`."""
        return self._summed((np.abs(self.blocks) > least).sum(axis=2), self.sources).ravel()

    def largest_inflow(self) -> float:
        """The greatest sum of the sizes of the weights that reach one neuron."""
        return float(self._summed(np.abs(self.blocks).sum(axis=1), self.targets).max())

    def _summed(self, by_kind: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For each position, the sum over the links that have this end there."""
        from scipy.sparse import csr_array

        uses = csr_array((np.ones_like(ends), (ends, self.kinds)), shape=(self.positions, len(self.blocks)))
        return uses @ by_kind


def _of_convolution(operator: Operator) -> Wiring:
    """Two links have the same block if the same pairs of taps meet. The operator's patches tell, for any boundary."""
    from scipy.sparse import csr_array, identity

    numbered = np.arange(1.0, operator.inputs + 1)[None]
    pixels = operator.patches(numbered).astype(np.int64) - 1  # (positions, taps); −1 beyond the image
    positions, taps = np.nonzero(pixels >= 0)

    def tagged(tags: np.ndarray) -> csr_array:
        return csr_array((tags[taps], (positions, pixels[positions, taps])), shape=(len(pixels), operator.inputs))

    # A sum of products of random tags, modulo 2^64, tells one set of pairs from another.
    sender_tags, receiver_tags = np.random.default_rng(0).integers(2**64, size=(2, pixels.shape[1]), dtype=np.uint64)
    links = csr_array(tagged(sender_tags) @ tagged(receiver_tags).T + identity(len(pixels), np.uint64))
    _, examples, kinds = np.unique(links.data, return_index=True, return_inverse=True)

    width = len(operator.atoms)
    _require_room(len(examples) * width**2)
    blocks = np.empty((len(examples), width, width))
    for block, link in zip(blocks, examples, strict=True):
        source = np.searchsorted(links.indptr, link, side="right") - 1
        target = links.indices[link]
        shared, sending, receiving = np.intersect1d(pixels[source], pixels[target], return_indices=True)
        inside = shared >= 0
        block[:] = operator.atoms[:, sending[inside]] @ operator.atoms[:, receiving[inside]].T
        block[np.diag_indices(width)] -= source == target
    return Wiring(blocks, links.indptr.astype(np.int64), links.indices.astype(np.int64), kinds.astype(np.int64))


def _require_room(weights: int) -> None:
    copies = 3  # while they are made or rounded
    require_memory(8 * copies * weights, f"model: a table of {weights:,} lateral weights", "Use fewer neurons.")
