"""How each capsule's amplitude divides among the capsules above it, exactly, whatever the link between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from slca_sim.model import link as links
from slca_sim.model.arrays import length, ratio
from slca_sim.model.link import Link
from slca_sim.model.network import Network
from slca_sim.model.operators import Operator

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array


@dataclass(frozen=True, eq=False)
class Level:
    """One layer's active capsules for one sample. The matrices are sparse, so the cost is linear in the image."""

    active: np.ndarray  # flat indices into the layer's `sigma`
    pictures: "csr_array"  # (active, pixels): what each capsule draws, as the lowest layer sees it
    shares: "csr_array | None"  # (active, active below); None in the lowest layer
    residual: np.ndarray  # (active below,): the share that this layer leaves unexplained


def divide(network: Network, codes: Sequence[np.ndarray]) -> list[Level]:
    """The levels of one sample, from each layer's `a`.

    A link's output `y_p` is the pooled amplitude `s_p` times a gain, which holds the power and the normalisation. So
    child `c` supplies `y_p σ_c / s_p` of it, up to the pool's size. A parent whose decoded output is `d` explains the
    fraction `d_p / y_p`, and its share of the child is the mean of those fractions, weighted by what the child
    supplies: `Σ_p d_p/s_p` over `Σ_p y_p/s_p`, for the `p` that pool `c`. That is linear in `d`, and 1 for `d = y`.
    """
    levels: list[Level] = []
    sigma_below = np.empty(0)
    for population, code in zip(network.populations, codes, strict=True):
        operator = population.operator.double
        a = code.astype(np.float64)
        sigma = length(a)
        active = np.flatnonzero(sigma)
        outputs = _outputs(operator, a, active)
        if population.link is None:
            levels.append(Level(active, outputs, None, np.empty(0)))
        else:
            received = population.link.apply(sigma_below[None]).ravel()
            spread = _spread(population.link, sigma_below, levels[-1].active, received)
            shares = outputs @ spread
            residual = (received - operator.trim(operator.synthesise(a.reshape(1, -1)))[0]) @ spread
            levels.append(Level(active, shares @ levels[-1].pictures, shares, residual))
        sigma_below = sigma
    return levels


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


def _spread(link: Link, sigma: np.ndarray, active: np.ndarray, received: np.ndarray) -> "csr_array":
    """The map (inputs, active children) from anything in the units of the link's output to shares."""
    from scipy import sparse

    pooled = links.pooled(link, sigma[None]).ravel()
    weights = sparse.diags_array(ratio(1.0, pooled)) @ _neighbours(sigma.shape, link)[:, active]
    return weights @ sparse.diags_array(ratio(1.0, received @ weights))


@lru_cache(maxsize=8)
def _neighbours(shape: tuple[int, ...], link: Link) -> "csc_array":
    """How often an input pools an amplitude: once, unless the pool goes more than once round a periodic grid."""
    from scipy import sparse

    result = sparse.eye_array(shape[-1])
    for size in reversed(shape[:-1]):
        places = np.repeat(np.arange(size), link.pool)
        near = places + np.tile(np.arange(link.pool) - link.pool // 2, size)
        if isinstance(link, links.WrappingLink):
            near %= size
        inside = (near >= 0) & (near < size)
        band = sparse.csr_array((np.ones(inside.sum()), (places[inside], near[inside])), shape=(size, size))
        result = sparse.kron(band, result, format="csr")
    return sparse.csc_array(result)
