"""One stage of the adjoint on the card, as in backends/numpy/transposes.py. Nothing here waits.

A name that begins with `by_` is the loss's gradient with respect to what follows.
"""

from collections.abc import Sequence

import numpy as np

from slca_sim.backends.cupy.card import DeviceArray
from slca_sim.backends.cupy.convolution import Seen
from slca_sim.backends.cupy.feedback import pull_feedback
from slca_sim.backends.cupy.layers import LayerOnCard
from slca_sim.backends.cupy.links import LinkOnCard
from slca_sim.backends.protocol import Wanted


class Sums:
    """One layer's gradients, summed over samples and steps. Each is None unless it is wanted."""

    def __init__(self, layer: LayerOnCard, wanted: Wanted) -> None:
        cupy = layer.card.cupy
        self.atoms = cupy.zeros(layer.basis.atoms.shape, layer.dtype) if wanted.basis else None
        self.lam = cupy.zeros(layer.operator.groups) if wanted.lam else None


class LayerPull:
    """One layer's share of one batch's pull-back. `weights` is the Butcher table times `dt`."""

    def __init__(
        self, layer: LayerOnCard, sums: Sums, samples: int, stages: int, weights: DeviceArray, rates: DeviceArray
    ) -> None:
        cupy = layer.card.cupy
        operator = layer.operator
        self._layer = layer
        self._sums = sums
        self._samples = samples
        self._stages = stages
        self._stepping = (weights, rates)
        self._by_points = cupy.empty((stages + 1, samples, operator.neurons), layer.dtype)
        self.lam_shares = None if sums.lam is None else cupy.zeros((samples, operator.groups))
        self.sigma = cupy.empty((samples, operator.groups), layer.dtype)

        # What the layer above leaves for `finish`, in each stage.
        self.by_sigma: DeviceArray | None = None
        self.leaks: DeviceArray | None = None

        # The atoms gain `outer(by_target, residual) − outer(a, by_input)`. Stacked, that is one product.
        self._codes = layer.new_codes(2 * samples)
        self._images = cupy.empty((2 * samples, operator.inputs), layer.dtype)
        self.by_target = self._codes[:samples]
        self._a = self._codes[samples:]
        self._residual = self._images[:samples]
        self._negated_by_input = self._images[samples:]

    def start(self, u: DeviceArray, by_code: DeviceArray, penalised: bool) -> None:
        """From the last state, and the gradient with respect to its code."""
        self._launch("finish_pull", u, self._stages, None, by_code, None, None, np.int32(penalised), self.lam_shares)

    def begin(self, u: DeviceArray, stage: int, *, linked: bool) -> None:
        self._launch("begin_pull", u, stage, *self._stepping, self.by_target, self._a, self.sigma if linked else None)

    def residual(self, seen: Seen) -> DeviceArray:
        return self._layer.basis.residual(self._a, seen, self._residual)

    def finish(self, u: DeviceArray, stage: int, seen: Seen, by_residual: DeviceArray | None = None) -> DeviceArray:
        """It returns minus the gradient with respect to the layer's input, with any margin.

        `by_residual` comes from feedback on the layer below, for which `residual` has been called.
        """
        layer = self._layer
        layer.basis.residual(self.by_target, seen.mask_alone(), self._negated_by_input)
        if by_residual is not None:
            self._negated_by_input -= by_residual
        if layer.coupling is None:
            by_inflow = self._through_residual(seen, has_residual=by_residual is not None)
        else:
            by_inflow = self._through_own_weights(layer.coupling, seen, by_residual)
        from_above = (self.by_sigma, self.leaks)
        self._launch("finish_pull", u, stage, self.by_target, by_inflow, *from_above, np.int32(0), self.lam_shares)
        return self._negated_by_input

    def add_lam_shares(self) -> None:
        if self.lam_shares is not None:
            self._sums.lam += self.lam_shares.sum(axis=0)

    def _through_residual(self, seen: Seen, *, has_residual: bool) -> DeviceArray:
        basis = self._layer.basis
        if self._sums.atoms is None:
            return basis.analyse(self._negated_by_input)
        if not has_residual:
            self.residual(seen)
        patches = basis.patches(self._images)
        self._sums.atoms += basis.by_position(self._codes).T @ patches
        return basis.correlate(patches[len(patches) // 2 :])

    def _through_own_weights(self, coupling: DeviceArray, seen: Seen, by_residual: DeviceArray | None) -> DeviceArray:
        basis = self._layer.basis
        by_inflow = self.by_target @ coupling.T
        if self._sums.atoms is not None:
            self._sums.atoms += basis.by_position(self.by_target).T @ basis.patches(basis.image(seen, self._samples))
        if by_residual is not None:
            # Feedback's residual is that of the ideal basis.
            patches = basis.patches(by_residual)
            by_inflow -= basis.correlate(patches)
            if self._sums.atoms is not None:
                self._sums.atoms -= basis.by_position(self._a).T @ patches
        return by_inflow

    def _launch(self, name: str, u: DeviceArray, stage: int, *arguments: object) -> None:
        layer = self._layer
        place = map(np.int32, (self._samples, self._stages, stage))
        layer.launch(name, self._samples, layer.groups, *layer.thresholding, u, self._by_points, *place, *arguments)


def pull_stage(
    pulls: Sequence[LayerPull], links: Sequence[LinkOnCard], u: DeviceArray, stage: int, seen: Seen
) -> DeviceArray:
    """The transpose of `Network.evaluate`. It returns minus the gradient with respect to the input."""
    for pull in pulls:
        pull.begin(u, stage, linked=pull is not pulls[-1])
    for index, link in reversed(list(enumerate(links))):
        below, above = pulls[index : index + 2]
        linked = link.apply(below.sigma, for_transpose=True)
        by_residual = None
        bends = None
        if link.link.feedback:
            residual = above.residual(linked.seen)
            below.leaks, by_residual, bends = pull_feedback(
                link, linked, residual, u, below.by_target, below.lam_shares
            )
        negated = above.finish(u, stage, linked.seen, by_residual)
        below.by_sigma = link.transposed(linked, negated, -1.0, bends).by_sigma
    return pulls[0].finish(u, stage, seen)
