"""From a gradient to a step: SGD with momentum, Adam, and the schedules of the learning rate."""

import math

import numpy as np

from slca_sim.learning.recipe import Phase

POWER_DECAY = 0.9
POWER_FLOOR = 0.1  # of the mean over the groups: one that barely fired must not leap
ADAM_DECAY = 0.99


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
    phase: Phase, update: int, gradient: np.ndarray, power: np.ndarray, memory: dict[str, np.ndarray]
) -> np.ndarray:
    """What to subtract from the basis, for a learning rate of 1. It updates `memory`, which is empty at first.

    `power` is each group's mean `σ²`, the curvature of the fixed-code loss. Dividing by it lets rare and common
    groups learn at one pace, whatever the scale of the data.
    """

    def average(name: str, value: np.ndarray, decay: float) -> float:
        """Move a running mean towards `value`, and return the weight that it has gathered."""
        if name not in memory:
            memory[name] = np.zeros_like(value)
        memory[name] *= decay
        memory[name] += (1 - decay) * value
        if update % 16 == 0:
            # The mean of a pixel that is never lit decays into subnormal numbers, which are very slow.
            memory[name][np.abs(memory[name]) < 1e-30] = 0
        return 1 - decay ** (update + 1)

    if phase.scale_by_code:
        weight = average("power", power, POWER_DECAY)
        curvature = np.maximum(memory["power"] / weight, power)
        curvature += POWER_FLOOR * curvature.mean()
        gradient = gradient / np.where(curvature > 0, curvature, 1).astype(gradient.dtype)[:, None, None]
    weight = average("velocity", gradient, phase.momentum or 0.0)
    if phase.optimiser == "sgd":
        return memory["velocity"]
    square_weight = average("square", gradient * gradient, ADAM_DECAY)
    return memory["velocity"] / (weight * (np.sqrt(memory["square"] / square_weight) + 1e-8))
