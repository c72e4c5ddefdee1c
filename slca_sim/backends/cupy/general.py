"""Any network on the card: convolutions, masks, hierarchies and feedback."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.convolution import Seen
from slca_sim.backends.cupy.feedback import feed_back
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.backends.cupy.links import LinkOnCard
from slca_sim.model.network import Network


class Point(NamedTuple):
    """Where `du/dt` is evaluated, for a batch. The last two have the layers first: see `by_layer`."""

    u: DeviceArray
    a: DeviceArray
    sigma: DeviceArray | None  # of all layers but the highest


class Source(NamedTuple):
    """What a batch keeps of its input."""

    seen: Seen
    currents: DeviceArray | None  # (samples, neurons)


class GeneralWiring:
    """Each layer's inflow goes through its residual, as in `Population.target`."""

    factored = True

    def __init__(self, card: Card, network: Network) -> None:
        self.card = card
        self.network = network
        self.layers = [
            LayerOnCard(card, population, network.dtype, first_neuron=part.start, network_neurons=network.size)
            for population, part in zip(network.populations, network.slices, strict=True)
        ]
        self.links = [
            LinkOnCard(above.population.link, below, above)
            for below, above in pairwise(self.layers)
            if above.population.link is not None
        ]
        self.neurons = [layer.operator.neurons for layer in self.layers]
        self.linked_groups = [link.below.operator.groups for link in self.links]

    def source(self, x: np.ndarray) -> Source:
        return Source(self.layers[0].seen(x), self._currents(x))

    def _currents(self, x: np.ndarray) -> DeviceArray | None:
        network = self.network
        if not any(one.current is not None or one.has_sample_current for one in network.populations):
            return None
        own = network.given(x).current
        currents = np.zeros((len(x), network.size), network.dtype) if own is None else own
        for population, part in zip(network.populations, network.slices, strict=True):
            if population.current is not None:
                currents[:, part] += population.current
        return self.card.upload(currents)

    def drive(self, source: Source) -> DeviceArray | None:
        """The inflow has all of it but the currents."""
        return source.currents

    def drive_ramp(self, source: Source, ramp: np.ndarray) -> DeviceArray:
        """Only the lowest layer sees the input, and its mask stands still."""
        lowest = self.layers[0]
        inputs = lowest.operator.given_inputs
        speed = source.seen.values.copy()
        speed[:, :inputs] = self.card.upload(ramp[:, :inputs])
        image = lowest.basis.image(source.seen._replace(values=speed), len(ramp))
        result = self.card.cupy.zeros((len(ramp), self.network.size), self.network.dtype)
        result[:, self.network.slices[0]] = lowest.basis.analyse(image)
        return result

    def inflow(self, point: Point, source: Source, out: DeviceArray) -> None:
        samples = len(point.u)
        codes = by_layer(point.a, samples, self.neurons)
        inflows = by_layer(out, samples, self.neurons)
        self.layers[0].inflow(codes[0], source.seen, inflows[0])
        if not self.links:
            return
        amplitudes = by_layer(point.sigma, samples, self.linked_groups)
        for lower, link in enumerate(self.links):
            fed_back = bool(link.link.feedback)
            linked = link.apply(amplitudes[lower], for_transpose=fed_back)
            residual = link.above.inflow(codes[lower + 1], linked.seen, inflows[lower + 1])
            if not fed_back:
                continue
            if residual is None:
                # The ideal basis gives it, whatever lateral weights the layer has.
                residual = link.above.basis.residual(codes[lower + 1], linked.seen)
            feed_back(link, linked, residual, point.u, inflows[lower])


def by_layer(array: DeviceArray, samples: int, widths: Sequence[int]) -> list[DeviceArray]:
    """Views of (samples, width), for an array that holds all samples of one layer before those of the next."""
    flat = array.reshape(-1)
    ends = accumulate(widths, initial=0)
    return [flat[samples * start : samples * end].reshape(samples, -1) for start, end in pairwise(ends)]
