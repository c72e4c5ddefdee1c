"""The weights by sender are the layer's own, and count its synapses."""

import numpy as np
import pytest

from slca_sim.model.clocked.wiring import Wiring
from slca_sim.model.layers import population_of
from tests.support.problems import close, conv_problem

GEOMETRIES = [
    {},
    {"stride": (2, 1), "padding": 1},
    {"stride": 3, "padding": 4},
    {"boundary": "zeros", "padding": 1},
    {"boundary": "periodic"},
    {"boundary": "periodic", "stride": (1, 2), "padding": 1},
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_shared_blocks_spell_out_a_convolutions_weights(geometry):
    layer, x = conv_problem(image=(9, 12), **geometry)
    wiring = Wiring.of(population_of(layer, x.shape[1:], np.float64))
    weights = layer.weights(shape=x.shape[1:])
    close(wiring.matrix(), weights, 1e-14)
    assert wiring.fan_out(1e-9).tolist() == (np.abs(weights) > 1e-9).sum(axis=0).tolist()
    assert wiring.largest_inflow() == pytest.approx(np.abs(weights).sum(axis=1).max())
    assert len(wiring.blocks) < wiring.positions
