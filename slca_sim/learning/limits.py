"""Refusing, before any work, a layer that is too large for its data. The recipe has the limits that need no data."""

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.learning.gradient import require_tape
from slca_sim.learning.recipe import LayerRecipe
from slca_sim.learning.recipe_values import MOST_UPDATES
from slca_sim.learning.samples import Samples
from slca_sim.machine import require_memory
from slca_sim.model.operators import Operator

MOMENT_MATRICES = 10  # of float64, that learning a projection or a decoder holds at once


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


def check_moments(settings: LayerRecipe, index: int, linked: int, samples: Samples) -> None:
    """For a layer's projection and decoder. Its link gives `linked` values a sample before the projection."""
    projection = settings.projection
    widths = {}
    if projection:
        place = f"layers[{index}].projection"
        for kind in ("slow", "principal", "pictorial"):
            if getattr(projection, kind) >= linked:
                raise ArgumentError(f"{place}.{kind} must be less than the {linked:,} values that the link gives")
        if projection.pictorial > samples.size:
            raise ArgumentError(f"{place}.pictorial must be at most the {samples.size:,} values of a sample")
        widths[place] = max(linked, samples.size if projection.pictorial else 0)
    if settings.decoder:
        widths[f"layers[{index}].decoder"] = settings.groups * settings.members
    for place, width in widths.items():
        needed = MOMENT_MATRICES * width**2 * np.dtype(np.float64).itemsize
        require_memory(needed, f"{place}, on {width:,} values,", "Use fewer groups, a stride, or smaller samples.")
