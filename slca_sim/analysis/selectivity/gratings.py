"""Drifting gratings: is a group's amplitude invariant to phase, as a complex cell's response is?"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import ratio
from slca_sim.model.layers import Layer
from slca_sim.simulation.encode import encode

HIGHEST_FREQUENCY = 0.35  # cycles a pixel


@dataclass(frozen=True, eq=False, repr=False)
class GratingResponses:
    """Each group's steady state over a cycle of the grating that it answers most. NaN where there is no response.

    Fk/F0 is the amplitude of a response's k-th harmonic over its mean. A member is half-wave rectified first, as a
    firing rate would be, so a linear one has F1/F0 = π/2. Under the soft and hard thresholds `σ` is the same for a
    grating and its negative, so its F1 is zero for any basis, and F2/F0 is what tells: 0 for perfect invariance,
    and 2/3 for a single linear atom.
    """

    phase: np.ndarray  # (phases,) radians
    orientation: np.ndarray  # (groups,) radians: the direction of drift, from rightwards towards downwards
    frequency: np.ndarray  # (groups,) cycles a pixel
    responsive: np.ndarray  # (groups,) bool: some grating makes it active
    a: np.ndarray  # (groups, phases, members)
    sigma: np.ndarray  # (groups, phases)
    member_f1: np.ndarray  # (groups, members)
    sigma_f1: np.ndarray  # (groups,)
    sigma_f2: np.ndarray  # (groups,)
    circular_variance: np.ndarray  # (groups,) of the tuning at that frequency: 0 for one orientation, 1 for all alike

    def __repr__(self) -> str:
        counts = f"{self.responsive.sum()} of {len(self.responsive)} groups respond"
        if not self.responsive.any():
            return f"GratingResponses({counts})"
        members, first, second = (np.nanmedian(one) for one in (self.member_f1, self.sigma_f1, self.sigma_f2))
        return (
            f"GratingResponses({counts}; median F1/F0 {members:.2f} for members and {first:.2f} for σ, "
            f"whose F2/F0 is {second:.2f})"
        )


def drifting_gratings(
    layer: Layer,
    *,
    strength: float = 8.0,
    orientations: int = 16,
    frequencies: Any = None,
    phases: int = 16,
    backend: str = "auto",
    threads: int | None = None,
) -> GratingResponses:
    """Show a dense layer full-field gratings that drift slowly enough for it to stay settled, with all competition.

    Args:
        strength: The length of each grating after the layer's preprocessing, in units of `lam`.
        orientations, phases: How many, evenly spaced.
        frequencies: In cycles a pixel; by default 8, from one cycle a picture up to 0.35.
        backend, threads: As in `simulate`.
    """
    if not isinstance(layer, Layer) or len(layer.input_shape) not in (2, 3):
        raise ArgumentError("layer must be a dense Layer whose atoms are pictures, (height, width[, channels])")
    strength = checks.number("strength", strength, above=0)
    shape = layer.input_shape
    angles = np.linspace(0, np.pi, checks.integer("orientations", orientations), endpoint=False)
    phase = np.linspace(0, 2 * np.pi, checks.integer("phases", phases, at_least=6), endpoint=False)
    if frequencies is None:
        frequencies = np.linspace(min(1 / max(shape[:2]), HIGHEST_FREQUENCY), HIGHEST_FREQUENCY, 8)
    frequencies = checks.frozen_array("frequencies", frequencies).reshape(-1)
    if not frequencies.size or frequencies.min() <= 0 or frequencies.max() > 0.5:
        raise ArgumentError("frequencies must be above 0 and at most 0.5 cycles a pixel")

    rows, cols = np.indices(shape)[:2].reshape(2, -1)
    along = np.outer(np.cos(angles), cols) + np.outer(np.sin(angles), rows)
    x = np.cos(2 * np.pi * frequencies[:, None, None, None] * along[:, None] - phase[:, None])
    if layer.preprocessing:
        # Gratings modulate about the mean input, which the layer sees as zero.
        x = replace(layer.preprocessing, mean=None).apply(x)
    x *= ratio(strength * layer.lam, np.sqrt((x * x).sum(axis=3).mean(axis=2)))[..., None, None]
    bare = replace(layer, preprocessing=None, info={})
    code = encode(bare, x.reshape(-1, *shape), tol=1e-4, backend=backend, threads=threads)

    groups = np.arange(layer.groups)
    sigma = code.sigma.reshape(*x.shape[:3], layer.groups)
    tuning = sigma.mean(axis=2)
    band, angle = np.unravel_index(tuning.reshape(-1, layer.groups).argmax(axis=0), tuning.shape[:2])
    a = code.a.reshape(*sigma.shape, layer.members)[band, angle, :, groups]
    sigma = sigma[band, angle, :, groups]
    tuning = tuning[band, :, groups]
    responsive = sigma.any(axis=1)
    return GratingResponses(
        phase=phase,
        orientation=np.where(responsive, angles[angle], np.nan),
        frequency=np.where(responsive, frequencies[band], np.nan),
        responsive=responsive,
        a=a,
        sigma=sigma,
        member_f1=_modulation(np.maximum(a, 0).swapaxes(1, 2), 1),
        sigma_f1=_modulation(sigma, 1),
        sigma_f2=_modulation(sigma, 2),
        circular_variance=1 - _modulation(tuning, 1) / 2 if len(angles) > 1 else np.full(layer.groups, np.nan),
    )


def _modulation(response: np.ndarray, harmonic: int) -> np.ndarray:
    """Fk/F0 of cycles along the last axis."""
    spectrum = np.abs(np.fft.rfft(response.astype(np.float64)))
    return 2 * spectrum[..., harmonic] / np.where(spectrum[..., 0] > 0, spectrum[..., 0], np.nan)
