"""A small filter on images or signals of any size, with its inverse and its transpose.

Its kernel is (*window, channels, channels), and multiplies a pixel's channels from the right. A periodic image wraps
round. Any other is mirrored at its edges, since zeros beyond them would be a step for whitening to sharpen.

The kernel is even along each axis. So the filter shifts nothing, and it acts on each frequency alone: on those of the
Fourier transform if the image wraps, and of the cosine transform if it is mirrored. That makes it easy to invert.
"""

import math
from dataclasses import dataclass

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape, batches

MOST_UNEVENNESS = 1e-6  # of the kernel's peak: the rounding of float32
LEAST_GAIN = 1e-6  # of the largest; the inverse gives up on a frequency that is passed more weakly


def evened(kernel: np.ndarray) -> np.ndarray:
    """The mean of the kernel and its mirror images."""
    for axis in range(kernel.ndim - 2):
        kernel = (kernel + np.flip(kernel, axis)) / 2
    return kernel


def checked_filter(value: object) -> np.ndarray:
    kernel = checks.frozen_array("whitening_filter", value)
    if kernel.ndim not in (3, 4) or kernel.shape[-1] != kernel.shape[-2] or not kernel.size:
        raise ArgumentError(
            f"whitening_filter has shape {kernel.shape}, but it needs (height, width, channels, channels), or for "
            "signals (length, channels, channels). For one channel, use whitening_filter[..., None, None]."
        )
    if any(size % 2 == 0 for size in kernel.shape[:-2]):
        raise ArgumentError(f"whitening_filter must be of odd size, so that it has a centre, not {kernel.shape[:-2]}")
    if not kernel.any():
        raise ArgumentError("whitening_filter is all zeros, so it would pass nothing")
    if np.abs(kernel - evened(kernel)).max() > MOST_UNEVENNESS * np.abs(kernel).max():
        raise ArgumentError("whitening_filter must equal its mirror image along each axis, so that it shifts nothing")
    return kernel


def check_filter_fits(kernel: np.ndarray, dims: int, channels: int) -> None:
    if (kernel.ndim - 2, kernel.shape[-1]) != (dims, channels):
        window = "length" if dims == 1 else "height, width"
        raise ArgumentError(
            f"whitening_filter has shape {kernel.shape}, but the layer needs ({window}, {channels}, {channels})"
        )


@dataclass(frozen=True, eq=False)
class Filter:
    """A kernel on flat samples of one size, in float64."""

    gains: np.ndarray  # (*size, channels, channels): a matrix for each frequency
    periodic: bool

    @classmethod
    def of(cls, kernel: np.ndarray, shape: Shape | None, features: int, periodic: bool) -> "Filter":
        dims = kernel.ndim - 2
        if shape is None:
            raise ArgumentError("shape is needed, since a whitening_filter must know the size of a sample")
        shape = tuple(checks.integer("shape", length) for length in np.ravel(np.array(shape, object)))
        size = shape[:dims]
        if len(size) < dims or math.prod(shape) != features or math.prod(shape[dims:]) != kernel.shape[-1]:
            raise ArgumentError(
                f"shape is {shape}, which does not fit samples of {features} values under a whitening_filter of shape "
                f"{kernel.shape}"
            )
        gains = kernel
        for axis, length in enumerate(size):
            frequencies = (2 if periodic else 1) * np.pi * np.arange(length) / length
            offsets = np.arange(kernel.shape[axis]) - kernel.shape[axis] // 2
            gains = np.moveaxis(np.tensordot(np.cos(np.outer(frequencies, offsets)), gains, (1, axis)), 0, axis)
        return cls(gains, periodic)

    def transposed(self) -> "Filter":
        return Filter(self.gains.swapaxes(-1, -2), self.periodic)

    def inverse(self) -> "Filter":
        transposed = self.transposed().gains
        ridge = (LEAST_GAIN * np.abs(self.gains).max()) ** 2 + np.finfo(np.float64).tiny
        damped = transposed @ self.gains + ridge * np.eye(self.gains.shape[-1])
        return Filter(np.linalg.solve(damped, transposed), self.periodic)

    def apply(self, x: np.ndarray) -> np.ndarray:
        from scipy import fft

        samples = x.reshape(-1, *self.gains.shape[:-1])
        axes = tuple(range(1, samples.ndim - 1))
        forward, back = (fft.fftn, fft.ifftn) if self.periodic else (fft.dctn, fft.idctn)
        result = np.empty(samples.shape)
        for part in batches(len(samples), x.shape[-1]):
            spectra = np.einsum("n...i,...ij->n...j", forward(samples[part], axes=axes), self.gains)
            result[part] = back(spectra, axes=axes).real
        return result.reshape(x.shape)
