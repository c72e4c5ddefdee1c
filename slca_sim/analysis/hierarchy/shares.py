"""How each capsule's amplitude divides among the capsules above it, exactly, whatever the link between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from slca_sim.analysis.hierarchy.decoding import Decoder
from slca_sim.model import link as links
from slca_sim.model.arrays import length, ratio
from slca_sim.model.link import Link
from slca_sim.model.operators import Operator

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

EVENNESS = 0.03  # the ridge on the fractions behind a projection, relative to the mean eigenvalue


@dataclass(frozen=True, eq=False)
class Level:
    """One layer's active capsules for one sample. The matrices are sparse, so the cost is linear in the image."""

    active: np.ndarray  # flat indices into the layer's `sigma`
    pictures: "csr_array"  # (active, pixels): what each capsule draws, as the lowest layer sees it
    shares: "csr_array | None"  # (active, active below); None in the lowest layer
    residual: np.ndarray  # (active below,): the share that this layer leaves unexplained


def divide(decoder: Decoder, codes: Sequence[np.ndarray]) -> list[Level]:
    """The levels of one sample, from each layer's `a`."""
    from scipy import sparse

    levels: list[Level] = []
    sigma_below = np.empty(0)
    for layer, (population, code) in enumerate(zip(decoder.network.populations, codes, strict=True)):
        operator = population.operator.double
        a = code.astype(np.float64)
        sigma = length(a)
        active = np.flatnonzero(sigma)
        outputs = _outputs(operator, a, active)
        if population.link is None:
            level = Level(active, outputs, None, np.empty(0))
        else:
            shares, residual = _shares(population.link, sigma_below, outputs)
            level = Level(active, shares @ levels[-1].pictures, shares, residual)
        own_pictures = decoder.own_pictures(layer, a, active)
        levels.append(level if own_pictures is None else replace(level, pictures=sparse.csr_array(own_pictures)))
        sigma_below = sigma
    return levels


def _shares(link: Link, sigma: np.ndarray, outputs: "csr_array") -> tuple["csr_array", np.ndarray]:
    """Each parent's share of each active child, from the parents' decoded outputs, and the share that none has.

    Before any projection, a link's output `y_p` is the pooled amplitude `s_p` times a gain, which holds the power and
    the normalisation. So child `c` supplies `y_p w_pc σ_c / s_p` of it, where `w` is the pool's weight. A parent whose
    output is `d` explains the fraction `d_p / y_p`, and its share of the child is the mean of those fractions, weighted
    by what the child supplies: `Σ_p w_pc d_p/s_p` over `Σ_p w_pc y_p/s_p`. That is linear in `d`, and 1 for `d = y`.
    """
    from scipy import sparse

    received = links.unprojected(link, sigma[None]).ravel()
    pooled = links.pooled(link, sigma[None]).ravel()
    weights = sparse.diags_array(ratio(1.0, pooled)) @ _pooling(sigma.shape, link)[:, np.flatnonzero(sigma)]
    spread = weights @ sparse.diags_array(ratio(1.0, received @ weights))
    if link.projection is not None:
        outputs = _before_the_projection(link, sigma, received, outputs.toarray())
    shares = sparse.csr_array(outputs @ spread)
    return shares, 1 - shares.sum(axis=0)


def _before_the_projection(link: Link, sigma: np.ndarray, received: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Each parent's output `d` as parts `f·v` of what the projection `P` received, `v`.

    Many fractions `f` would project to `d`. The part of `d` that lies along the link's output is the same fraction of
    every `v_p`. The rest is made up by the departures from that fraction with the least `Σ v_p f_p²`, under a ridge.
    """
    assert link.projection is not None
    linked = link.apply(sigma[None])[0]
    if not linked.any():
        return np.zeros((len(outputs), len(received)))
    even = outputs @ linked / (linked @ linked)
    rest = outputs - np.outer(even, linked)

    present = np.flatnonzero(received)
    projection = link.projection[:, present].astype(np.float64)
    projection *= length(linked) / length(projection @ received[present])  # any second normalisation
    gram = (projection * received[present]) @ projection.T
    gram[np.diag_indices_from(gram)] += EVENNESS * np.trace(gram) / len(gram)
    fractions = np.zeros((len(outputs), len(received)))
    fractions[:, present] = even[:, None] + np.linalg.solve(gram, rest.T).T @ projection
    return fractions * received


def _outputs(operator: Operator, a: np.ndarray, active: np.ndarray) -> "csr_array":
    """Each active capsule's decoded output, as (active, inputs), without any margin."""
    from scipy import sparse

    row, col, group = np.unravel_index(active, (operator.rows, operator.cols, operator.kernels))
    kernels = operator.atoms.reshape(operator.kernels, operator.members, -1)
    values = np.einsum("nm,nmk->nk", a.reshape(-1, operator.members)[active], kernels[group])
    height, width, channels = operator.given_image
    down, across, channel = np.indices((*operator.window, channels)).reshape(3, -1)
    down = down + (row * operator.stride[0] - operator.overhang[0])[:, None]
    across = across + (col * operator.stride[1] - operator.overhang[1])[:, None]
    if operator.periodic:
        down %= height
        across %= width
    inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
    columns = (down * width + across) * channels + channel
    starts = np.append(0, inside.sum(axis=1).cumsum())
    return sparse.csr_array((values[inside], columns[inside], starts), shape=(len(active), operator.given_inputs))


@lru_cache(maxsize=8)
def _pooling(shape: tuple[int, ...], link: Link) -> "csc_array":
    """The weight of each amplitude in each pooled one."""
    from scipy import sparse

    result = sparse.eye_array(shape[-1])
    for size in reversed(shape[:-1]):
        result = sparse.kron(links.pooling_matrix(link, size), result, format="csr")
    return sparse.csc_array(result)
