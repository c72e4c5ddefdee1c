"""How large a problem's numbers are: what absolute tolerances follow, and what a dtype can't resolve."""

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.population import Population

ORDINARY_SIZE = 0.01  # of `lam` and of `u`: from here on, the default `atol` is the usual one
NOTABLE_ERROR = 1e-3


def faintest(dtype: np.dtype) -> float:
    """Amplitudes and error norms are sums of squares, which must resolve a rounding error of the value."""
    return float(np.sqrt(np.finfo(dtype).tiny) / np.finfo(dtype).eps)


def tolerance_unit(sizes: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """What multiplies an absolute tolerance: 1, or less for a size that is small but not zero, as in volts."""
    return np.where(sizes > 0, np.clip(sizes / ORDINARY_SIZE, faintest(dtype), 1.0), 1.0)


def refuse_faint(peaks: np.ndarray, population: Population) -> None:
    """Refuse a sample whose input, drive or code is too faint. `peaks` has each one's largest absolute input."""
    dtype = population.rates.dtype
    atom = population.operator.longest_atom or 1.0
    least = faintest(dtype)
    for what, sizes in (("x", peaks), ("x times the basis", peaks * atom), ("x over the basis", peaks / atom)):
        faint = np.flatnonzero((sizes > 0) & (sizes < least))
        if faint.size:
            sample = faint[0]
            where = f" in sample {sample}" if len(peaks) > 1 else ""
            fix = ", or use dtype='float64'" if dtype == np.float32 else ""
            raise ArgumentError(
                f"{what} reaches only {sizes[sample]:.2g}{where}, and below {least:.0e} its squares underflow {dtype}. "
                f"Scale the input and lam up by the same factor{fix}."
            )


def check_resolution(seen: np.ndarray, population: Population) -> None:
    """A trajectory's code is `u` less `lam`, and long atoms make it so small beside `lam` that rounding swamps it.

    `seen` is the input, (frames, samples, inputs).
    """
    dtype = population.rates.dtype
    atom = population.operator.longest_atom
    lengths = np.sqrt(np.einsum("fsi,fsi->fs", seen, seen, dtype=np.float64)).max(axis=0)
    lam = float(np.min(population.lam))
    can_fire = lengths * atom > lam
    if not can_fire.any():
        return
    error = float(np.finfo(dtype).eps * lam * atom / lengths[can_fire].min())
    fix = ", or use dtype='float64'" if dtype == np.float32 else ""
    message = (
        f"basis has atoms as long as {atom:.2g}, so the code is tiny beside lam, and {dtype} resolves it only to "
        f"{error:.0e} of its size. Divide the basis and lam by the same factor{fix}."
    )
    if error >= 1:
        raise ArgumentError(message)
    if error > NOTABLE_ERROR:
        checks.warn(message)
