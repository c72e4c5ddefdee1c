"""Finding the layer and the groups that a flag's `LAYER=` stands for."""

import numpy as np

from slca_sim.cli.flags.values import Picks, Placed, pick
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Model
from slca_sim.plots.arguments import layer_number


def layer_of(flag: str, value: Placed, model: Model) -> int:
    return layer_number(f"LAYER of {flag}", value.layer, len(model.layers))


def picked_groups(flag: str, groups: Placed[Picks], model: Model) -> np.ndarray:
    return pick(flag, groups.value, model.layers[layer_of(flag, groups, model)].groups)


def once_a_layer(flag: str, values: list[Placed], model: Model) -> dict[int, Placed]:
    """The values of a repeated flag, by their layers."""
    by_layer = {layer_of(flag, value, model): value for value in values}
    if len(by_layer) < len(values):
        raise ArgumentError(f"{flag} is given twice for one layer")
    return by_layer
