"""Drifting gratings: is a group's amplitude invariant to phase, as a complex cell's response is?"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks, machine
from slca_sim.analysis.selectivity.screen import Screen
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape, batches, length
from slca_sim.model.layers import ConvLayer, Layer
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import encode

DEFAULT_FREQUENCIES = 8
HIGHEST_FREQUENCY = 0.35  # of those, in cycles a pixel
NYQUIST = 0.5
FEWEST_PHASES = 6  # for a second harmonic
MOST_ANGLES = 10_000  # orientations, and phases
GAP = 1e-4
COPIES = 3  # of the gratings and their codes that are held at once


@dataclass(frozen=True, eq=False, repr=False)
class GratingResponses:
    """Each group's steady state over a cycle of the grating that it answers most. NaN where there is no response.

    Fk/F0 is the amplitude of a response's k-th harmonic over its mean. A member is half-wave rectified first, as a
    firing rate would be, so a linear one has F1/F0 = π/2. Unless the threshold is non-negative, `σ` is the same for a
    grating and its negative, so its F1 is zero for any basis, and F2/F0 is what tells: 0 for perfect invariance,
    and 2/3 for a single linear atom. The ratios are good to about 1e-3, since the steady states are solved to a gap
    of 1e-4.
    """

    phase: np.ndarray  # (phases,) radians
    orientation: np.ndarray  # (groups,) radians: the direction of drift, from rightwards towards downwards
    frequency: np.ndarray  # (groups,) cycles a pixel
    responsive: np.ndarray  # (groups,) bool: some grating makes it active
    a: np.ndarray  # (groups, phases, members); 0 for padding
    sigma: np.ndarray  # (groups, phases)
    member_f1: np.ndarray  # (groups, members); NaN for padding
    sigma_f1: np.ndarray  # (groups,)
    sigma_f2: np.ndarray  # (groups,)
    circular_variance: np.ndarray  # (groups,) of the tuning at that frequency: 0 for one orientation, 1 for all alike

    def __repr__(self) -> str:
        counts = f"{self.responsive.sum()} of {len(self.responsive)} groups respond"
        if not self.responsive.any():
            return f"GratingResponses({counts})"
        return (
            f"GratingResponses({counts}; median F1/F0 {np.nanmedian(self.member_f1):.2f} for members and "
            f"{np.nanmedian(self.sigma_f1):.2f} for σ, whose F2/F0 is {np.nanmedian(self.sigma_f2):.2f})"
        )


def drifting_gratings(
    layer: Layer | ConvLayer,
    *,
    strength: float = 8.0,
    orientations: int = 16,
    frequencies: ArrayLike | None = None,
    phases: int = 16,
    shape: Shape | None = None,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> GratingResponses:
    """Show a layer full-field gratings that drift slowly enough for it to stay settled, with all competition.

    A `ConvLayer` is read at the middle position of an image, without its own padding and boundary, while its groups
    at the other positions compete. A layer on signals gets sinusoids, which have one orientation.

    Args:
        strength: The length of each grating after the layer's preprocessing, within one atom's window, in units of
            `lam`; if groups differ in that, of the median among those that are not 0.
        orientations, phases: How many, evenly spaced.
        frequencies: In cycles a pixel; by default 8, from one cycle a window up to 0.35.
        shape: The (height, width) or (length,) of a `ConvLayer`'s input. By default it holds every position that
            overlaps the middle one, and all that overlap those. Competition reaches further, so a single group's
            response can change with the size, while medians over groups change little.
        backend, threads, progress: As in `simulate`.
    """
    screen = Screen.of(layer, shape)
    if not np.any(layer.lam):
        raise ArgumentError("layer has a lam of 0, which leaves the gratings' strength without a unit")
    strength = checks.number("strength", strength, above=0)
    orientations = checks.integer("orientations", orientations, at_most=MOST_ANGLES)
    phases = checks.integer("phases", phases, at_least=FEWEST_PHASES, at_most=MOST_ANGLES)
    gratings = _Gratings(
        frequency=_checked_frequencies(frequencies, screen.window),
        orientation=np.linspace(0, np.pi, 1 if len(screen.window) == 1 else orientations, endpoint=False),
        phase=np.linspace(0, 2 * np.pi, phases, endpoint=False),
    )
    cycles = list(product(gratings.frequency, gratings.orientation))
    count = len(cycles) * phases
    numbers = count * layer.groups * layer.members + phases * screen.numbers
    needed = COPIES * numbers * np.dtype(np.float64).itemsize
    machine.require_memory(needed, f"showing {count:,} gratings", "Use fewer frequencies, orientations or phases.")

    lams = np.atleast_1d(layer.lam)
    length_in_window = strength * float(np.median(lams[lams > 0]))
    codes = []
    with progress_bar(progress, "showing gratings") as report:
        for part in batches(len(cycles), phases * screen.numbers):
            x = np.concatenate([screen.cycle(*cycle, gratings.phase, length_in_window) for cycle in cycles[part]])
            code = encode(screen.bare_layer, x, tol=GAP, backend=backend, threads=threads, progress=False)
            codes.append(screen.read(code.a))
            report(part.stop / len(cycles))
    by_grating = (len(gratings.frequency), len(gratings.orientation), phases)
    return _responses(gratings, np.concatenate(codes).reshape(*by_grating, layer.groups, layer.members))


@dataclass(frozen=True, eq=False)
class _Gratings:
    """Every combination of these."""

    frequency: np.ndarray
    orientation: np.ndarray
    phase: np.ndarray


def _checked_frequencies(frequencies: ArrayLike | None, window: Shape) -> np.ndarray:
    if frequencies is None:
        lowest = min(1 / max(window), HIGHEST_FREQUENCY)
        return np.linspace(lowest, HIGHEST_FREQUENCY, DEFAULT_FREQUENCIES)
    checked = checks.frozen_array("frequencies", frequencies).reshape(-1)
    if not checked.size or checked.min() <= 0 or checked.max() > NYQUIST:
        raise ArgumentError(f"frequencies must be above 0 and at most {NYQUIST} cycles a pixel")
    return checked


def _responses(gratings: _Gratings, codes: np.ndarray) -> GratingResponses:
    """From codes (frequencies, orientations, phases, groups, members)."""
    groups = np.arange(codes.shape[3])
    mean_sigma = length(codes).mean(axis=2)
    best = mean_sigma.reshape(-1, len(groups)).argmax(axis=0)
    best_frequency, best_orientation = np.unravel_index(best, mean_sigma.shape[:2])
    a = codes[best_frequency, best_orientation, :, groups]
    sigma = length(a)
    responsive = sigma.max(axis=1) > 0

    circular_variance = np.full(len(groups), np.nan)
    if len(gratings.orientation) > 1:
        circular_variance = 1 - _modulation(mean_sigma[best_frequency, :, groups], 1) / 2
    return GratingResponses(
        phase=gratings.phase,
        orientation=np.where(responsive, gratings.orientation[best_orientation], np.nan),
        frequency=np.where(responsive, gratings.frequency[best_frequency], np.nan),
        responsive=responsive,
        a=a,
        sigma=sigma,
        member_f1=_modulation(np.maximum(a, 0).swapaxes(1, 2), 1),
        sigma_f1=_modulation(sigma, 1),
        sigma_f2=_modulation(sigma, 2),
        circular_variance=circular_variance,
    )


def _modulation(response: np.ndarray, harmonic: int) -> np.ndarray:
    """Fk/F0 of cycles along the last axis."""
    spectrum = np.abs(np.fft.rfft(response.astype(np.float64)))
    return 2 * spectrum[..., harmonic] / np.where(spectrum[..., 0] > 0, spectrum[..., 0], np.nan)
