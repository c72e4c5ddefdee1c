"""Telling the user why training learns nothing, or nothing good."""

import math

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.learning.recipe import Phase
from slca_sim.learning.samples import Samples
from slca_sim.model.layers import BaseLayer
from slca_sim.model.neurons import describe
from slca_sim.model.population import Population
from slca_sim.storage.trainingfile import History

GLANCE_SAMPLES = 256
PIXEL_PEAKS = (10, 65535)  # data whose largest value lies between these may be pixels of 8 or 16 bits
TINY_LAM = 0.003  # of the length of an atom's input
WORSE = 1.1  # a rise by this factor is more than chance
FAINTEST = {"float32": 1e-12, "float64": 1e-100}  # below this, squares of the input and of the gradient are lost
SENSIBLE_STEPS = (1e-4, 1e2)  # as multiples of a Newton step


def silence(index: int, population: Population, x: np.ndarray, updates: int) -> ArgumentError:
    """The error for a layer that nothing has woken for so many updates, the last of them on `x`."""
    drives = population.threshold.strength(population.grouped(population.drive(x)))
    drive = float(drives.max())
    if drive == 0:
        why = "The input gives no drive at all: check that the data, and any layer below, is not all zero."
    elif (drives <= population.threshold.silent_up_to * population.lam).all():
        why = f"The last batch's strongest drive ‖Φx‖ is {drive:.3g}: go well below that, or scale the data."
    else:
        why = f"The drive reaches {drive:.3g}, but the steps end before u does: use more steps, or a lower lam."
    return ArgumentError(
        f"layers[{index}].lam is {describe(population.lam)}, and no group was active in {updates} updates in a row, "
        f"so nothing can be learned. {why}"
    )


def check_not_faint(index: int, samples: Samples) -> None:
    x = next(samples.first(GLANCE_SAMPLES).blocks())
    peak = float(np.abs(x).max())
    faintest = FAINTEST[x.dtype.name]
    if 0 < peak < faintest:
        raise ArgumentError(
            f"layers[{index}] gets values up to {peak:.3g}, but learning in {x.dtype} needs at least {faintest:g}. "
            "Scale the data nearer to 1 (preprocessing.scale)."
        )


def warn_of_rate(place: str, phase: Phase, power: np.ndarray) -> None:
    """Plain SGD is the one optimiser whose rate has units: those of one over `power`, each group's mean `σ²`."""
    if phase.optimiser != "sgd" or phase.scale_by_code or not power.any():
        return
    newton_rate = 1 / power.max()
    least, most = SENSIBLE_STEPS
    if not least < (phase.learning_rate or 0.0) / newton_rate < most:
        checks.warn(
            f"{place}.learning_rate is {phase.learning_rate:g}, but without scale_by_code it depends on the data's "
            f"units, and these call for about {newton_rate:.1g}. Use that, or scale_by_code = true."
        )


def warn_of_pixels(layer: BaseLayer, samples: Samples) -> None:
    """A recipe made for values in [0, 1] would slowly learn a dense code from pixels in 0-255."""
    _, peak = layer.info["input_range"]
    x = next(samples.first(GLANCE_SAMPLES).blocks())
    input_length = math.sqrt(np.square(x, dtype=np.float64).mean() * layer.basis[0, 0].size)
    if PIXEL_PEAKS[0] < peak <= PIXEL_PEAKS[1] and np.max(layer.lam) < TINY_LAM * input_length:
        checks.warn(
            f"data reaches {peak:g}, and lam = {describe(layer.lam)} is tiny beside inputs of length "
            f"{input_length:.3g}, so the code will not be sparse. "
            "If these are pixels in 0-255, divide them by 255 (--divide-by 255)."
        )


def warn_if_worse(index: int, history: History) -> None:
    if history.error[-1] > WORSE * history.error[0] and history.energy[-1] > WORSE * history.energy[0]:
        checks.warn(
            f"layers[{index}] got worse in training: its error rose from {history.error[0]:.3g} to "
            f"{history.error[-1]:.3g}. Lower its learning_rate, or give it more steps or more data."
        )
