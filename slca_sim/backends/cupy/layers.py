"""One layer on the card, in the form that the kernels of the array path take."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import layout, structs
from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.convolution import Basis, Seen
from slca_sim.backends.cupy.spread import Spread
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import Lam, Tabulated


class Thresholding(NamedTuple):
    """The kernels' arguments for the threshold that acts."""

    curves: DeviceArray | None
    group_lam: DeviceArray


class LayerOnCard:
    """It computes in `dtype`. Each part is uploaded when it is first needed.

    The layer's `u` starts at `first_neuron` in rows of `network_neurons`. By default the rows are its own.
    """

    def __init__(
        self,
        card: Card,
        population: Population,
        dtype: np.dtype,
        *,
        first_neuron: int = 0,
        network_neurons: int | None = None,
    ) -> None:
        operator = population.operator
        self.card = card
        self.population = population
        self.operator = operator
        self.dtype = dtype
        atoms = card.kept(("atoms", dtype), operator.atoms, lambda: card.upload(operator.atoms.astype(dtype)))
        self.basis = Basis(card, operator, atoms, sparse=population.threshold.silent_up_to > 0)
        self.tabulated = isinstance(population.threshold, Tabulated)

        self._group_lam = _compact(population.group_lam).astype(dtype)
        threshold, self._curves = layout.threshold_alone(population.threshold)
        self.groups = structs.packed(
            structs.GROUPS,
            count=operator.groups,
            members=operator.members,
            lam_step=len(self._group_lam) > 1,
            first_neuron=first_neuron,
            network_neurons=network_neurons or operator.neurons,
            threshold=threshold,
        )

    @cached_property
    def thresholding(self) -> Thresholding:
        curves = self.card.upload(self._curves) if self.tabulated else None
        return Thresholding(curves, self.card.upload(self._group_lam))

    @cached_property
    def penalty(self) -> tuple[object, ...]:
        """The arguments with which the kernels of energy.cu start."""
        struct, table = structs.penalty(self.population.threshold)
        lam = _compact(self.population.lam).astype(np.float64)
        on_card = self.card.upload(table) if self.tabulated else None
        return self.groups, struct, on_card, self.card.upload(lam), np.int32(len(lam) > 1)

    @cached_property
    def coupling(self) -> DeviceArray | None:
        """For own weights, `−(W + I)`, source first. It stands where an ideal layer has `−ΦΦᵀ`."""
        weights = self.population.weights
        if weights is None:
            return None

        def build() -> DeviceArray:
            return self.card.upload((-weights.T - np.eye(len(weights), dtype=weights.dtype)).astype(self.dtype))

        return self.card.kept(("coupling with the diagonal", self.dtype), weights, build)

    def seen(self, x: np.ndarray) -> Seen:
        """The input and any mask in the population's rows."""
        values = self.card.upload(x[:, : self.population.input_width])
        return Seen(values.astype(self.dtype, copy=False), self.population.masked)

    def by_group(self, samples: int) -> Spread:
        return Spread.over(self.card, samples, self.operator.groups)

    def launch(self, name: str, samples: int, *arguments: object) -> None:
        """One of the kernels in which a thread takes a group."""
        self.by_group(samples).launch(name, self.dtype, *arguments, WITH_TABLES=self.tabulated)

    def new_codes(self, samples: int) -> DeviceArray:
        return self.card.cupy.empty((samples, self.operator.neurons), self.dtype)

    def inflow(self, a: DeviceArray, seen: Seen, out: DeviceArray) -> DeviceArray | None:
        """Write the target, less any current and the code itself. It returns the residual, if that was on the way."""
        if self.coupling is None:
            residual = self.basis.residual(a, seen)
            self.basis.analyse(residual, out)
            return residual
        self.basis.analyse(self.basis.image(seen, len(a)), out)
        out += a @ self.coupling
        return None


def _compact(lam: Lam) -> np.ndarray:
    """One value, if all groups have the same. An image has millions of them."""
    values = np.ravel(lam)
    return values[:1] if values.min() == values.max() else values
