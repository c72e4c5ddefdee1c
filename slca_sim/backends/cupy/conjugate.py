"""The conjugate gradients of backends/numpy/implicit.py, in six launches and products an iteration."""

import numpy as np

from slca_sim.backends.cupy.card import Card, DeviceArray
from slca_sim.backends.cupy.convolution import Basis, Seen
from slca_sim.backends.cupy.energy import DOUBLE, downloaded
from slca_sim.backends.cupy.spread import Spread
from slca_sim.backends.numpy.implicit import System
from slca_sim.backends.protocol import SADDLE, SINGULAR, SOLVED
from slca_sim.model.population import Population

ROUND = 12  # iterations between two looks at which samples have finished
STEP_SUMS = 2  # as in conjugate.cu


def conjugate_gradients(
    card: Card, population: Population, system: System, tol: float
) -> tuple[DeviceArray, DeviceArray]:
    """An `implicit.Solver`, once it is given the card. The population and the system are there already."""
    search = _Search(card, population, system, tol)
    longest_y = card.download(system.longest_y)
    most_iterations = card.download(system.most_iterations)
    outcome = np.full(len(longest_y), SINGULAR)
    going = np.ones(len(longest_y), bool)
    iterations = 0
    while going.any():
        for _ in range(ROUND):
            search.iterate()
        iterations += ROUND
        sums, curves_down = downloaded(card, search.sums, search.curves_down)
        square, y_square = sums.sum(axis=2).T
        met = going & (square <= search.aims)
        outcome[met] = np.where(curves_down[met], SADDLE, SOLVED)
        going &= (square > search.aims) & (np.sqrt(y_square) <= longest_y) & (most_iterations > iterations)
    return search.y, card.upload(outcome)


class _Search:
    """All samples of a batch. One that has met its aim stands still."""

    def __init__(self, card: Card, population: Population, system: System, tol: float) -> None:
        cupy = card.cupy
        operator = population.operator
        shape = system.right.shape
        self._basis = Basis(card, operator, operator.atoms, sparse=population.threshold.silent_up_to > 0)
        self._mask = Seen()
        if population.masked:
            self._mask = Seen(cupy.ascontiguousarray(system.x[:, : population.input_width]), masked=True).mask_alone()
        self._root = (np.int32(operator.groups), np.int32(operator.members), *map(cupy.ascontiguousarray, system.root))
        self._spread = Spread.over(card, shape[0], operator.groups)

        self.y = cupy.zeros(shape)
        self.curves_down = cupy.zeros(shape[0])
        self._residual = system.right.copy()
        self._direction = cupy.zeros(shape)
        self._p = cupy.empty(shape)
        self.sums = self._old_sums = self._stepped(None, None, None, None, None)
        self.aims = tol**2 * card.download(self.sums)[:, 0].sum(axis=1)
        self._aims = card.upload(self.aims)

    def iterate(self) -> None:
        spread = self._spread
        turning = (self._old_sums, self.sums, self._residual, self._direction, self._p)
        spread.launch("turn_direction", DOUBLE, *self._root, *turning)
        image = self._basis.analyse(self._basis.residual(self._p, self._mask))
        curvatures = spread.parts(DOUBLE)
        spread.launch("find_curvature", DOUBLE, *self._root, self._direction, self._p, image, curvatures)
        self._old_sums = self.sums
        self.sums = self._stepped(self._aims, self._old_sums, curvatures, self._direction, image)

    def _stepped(self, *step: DeviceArray | None) -> DeviceArray:
        """Move `y` and the residual, and return the parts of their squared lengths."""
        sums = self._spread.parts(DOUBLE, STEP_SUMS)
        neurons = np.int32(self.y.shape[1])
        self._spread.launch("take_step", DOUBLE, neurons, *step, self.y, self._residual, sums, self.curves_down)
        return sums
