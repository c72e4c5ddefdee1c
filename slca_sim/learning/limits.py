"""Refusing, before any work, a layer that is too large for its data. The recipe has the limits that need no data."""

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.learning.gradient import require_tape
from slca_sim.learning.recipe import MOST_UPDATES, LayerRecipe
from slca_sim.machine import require_memory
from slca_sim.model.operators import Operator


def check_work(settings: LayerRecipe, index: int, operator: Operator, samples: int) -> None:
    samples = min(samples, settings.samples or samples)
    updates = sum(phase.length(samples) for phase in settings.phases)
    if updates > MOST_UPDATES:
        raise ArgumentError(
            f"layers[{index}] would take {updates:,} updates on {samples:,} samples; the most is {MOST_UPDATES:,}"
        )
    sample_bytes = operator.footprint * np.dtype(operator.atoms.dtype).itemsize
    require_memory(
        sample_bytes, f"layers[{index}], on one sample,", "Use fewer groups, less padding or a longer stride."
    )
    for phase_index, phase in enumerate(settings.phases):
        place = f"layers[{index}].phases[{phase_index}]"
        batch_size = min(phase.batch_size, samples)
        require_memory(batch_size * sample_bytes, f"{place}, on a batch of {batch_size:,},", "Lower batch_size.")
        if phase.rule == "unrolled" and phase.steps:
            require_tape(f"{place}.steps", phase.steps, TABLEAUS[phase.method], operator)
