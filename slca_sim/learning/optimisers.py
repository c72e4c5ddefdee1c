"""From a gradient to a step: SGD with momentum, Adam, and the schedules of the learning rate."""

import math
from typing import TypeAlias

import numpy as np

from slca_sim.learning.recipe import Phase
from slca_sim.model.arrays import ratio

POWER_DECAY = 0.9
POWER_FLOOR = 0.1  # of the mean over the groups: one that barely fired must not leap
ADAM_DECAY = 0.99
ADAM_FLOOR = 1e-6  # times lam², which has the gradient's units; for lam = 0.1 that is the customary 1e-8

# The mean of a pixel that is never lit decays into subnormal numbers, which are very slow. So it is flushed to zero.
FLUSH_EVERY = 16  # updates
FLUSH_BELOW = {"float32": 1e-30, "float64": 1e-300}

# Running means by name, each with the groups first: "velocity", and as needed "power" and "square".
Memory: TypeAlias = dict[str, np.ndarray]


def learning_rate(phase: Phase, update: int, updates: int) -> float:
    """Falls from `learning_rate` at the phase's first update to `final_rate` times that at its last."""
    done = update / max(1, updates - 1)
    final = phase.final_rate
    factors = {
        "constant": 1.0,
        "linear": 1 - (1 - final) * done,
        "cosine": final + (1 - final) * (1 + math.cos(math.pi * done)) / 2,
        "exponential": final**done,
    }
    return (phase.learning_rate or 0.0) * factors[phase.schedule]


def direction(
    phase: Phase, update: int, gradient: np.ndarray, power: np.ndarray, memory: Memory, lam: float
) -> np.ndarray:
    """What to subtract from the basis, for a learning rate of 1. It replaces the arrays in `memory`, empty at first.

    `power` is each group's mean `σ²`, the curvature of the fixed-code loss. Dividing by it lets rare and common
    groups learn at one pace, whatever the scale of the data.
    """

    def remember(name: str, value: np.ndarray, decay: float) -> float:
        """Move a running mean towards `value`, and return the weight that it has gathered."""
        mean = decay * memory.get(name, 0.0) + (1 - decay) * value
        if update % FLUSH_EVERY == 0:
            mean[np.abs(mean) < FLUSH_BELOW[mean.dtype.name]] = 0
        memory[name] = mean
        return 1 - decay ** (update + 1)

    if phase.scale_by_code:
        power_weight = remember("power", power, POWER_DECAY)
        curvature = np.maximum(memory["power"] / power_weight, power)
        curvature += POWER_FLOOR * curvature.mean()
        gradient = gradient / np.where(curvature > 0, curvature, 1).astype(gradient.dtype)[:, None, None]
    velocity_weight = remember("velocity", gradient, phase.momentum or 0.0)
    if phase.optimiser == "sgd":
        return memory["velocity"]
    # The square goes with the fourth power of the data's scale, and would soon leave float32's range.
    square_weight = remember("square", np.square(gradient, dtype=np.float64), ADAM_DECAY)
    spread = np.sqrt(memory["square"] / square_weight) + ADAM_FLOOR * lam**2
    return ratio(memory["velocity"], velocity_weight * spread).astype(gradient.dtype)


def forget(memory: Memory, groups: np.ndarray) -> None:
    """Start these groups afresh. Adam's mean square starts at the average, since zero would make them leap."""
    for name, mean in memory.items():
        mean[groups] = mean.mean() if name == "square" else 0
