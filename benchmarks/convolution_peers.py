"""SPORCO and lca-pytorch, on our arrays: a basis (kernels, 1, height, width, 1) and one grey image.

Each is imported where it is used, so that either may be missing.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from slca_sim import machine

DICTIONARY = "G:12x12x36"
RELAXATION = 1.95  # ADMM's limit is 2, and SPORCO's default of 1.8 takes a few more iterations


def sporco_kernels() -> np.ndarray:
    """The dictionary that SPORCO's authors learned from photographs, as a basis.

    SPORCO convolves each map of coefficients with its kernel, whose origin is the corner: a coefficient draws the
    kernel, as it stands, with its corner at the coefficient's own pixel. Our `Φ` correlates, so `Φᵀ` does just that at
    `padding=0`. Nothing is flipped or shifted: only the axis of the kernels moves.
    """
    from sporco.util import convdicts

    return np.moveaxis(convdicts()[DICTIONARY], 2, 0)[:, None, :, :, None].astype(np.float32)


@dataclass(frozen=True)
class Admm:
    """ConvBPDN in float32, with FFTW on all cores and no statistics.

    SPORCO's other solver, PGM, is left out: its iterations cost nearly as much, and after twice as many it is still
    more than ten times as far from the least energy.
    """

    basis: np.ndarray
    x: np.ndarray
    lam: float
    rho: float | None  # None adapts it

    @property
    def name(self) -> str:
        return "adaptive rho" if self.rho is None else f"rho {self.rho:g}"

    def solve(self, iterations: int, is_done: Callable[[np.ndarray], bool] | None = None) -> tuple[np.ndarray, int]:
        """The code, shaped like one sample of ours, and the iterations taken. `is_done` sees each iteration's code."""
        import sporco.fft
        from sporco.admm.cbpdn import ConvBPDN

        sporco.fft.pyfftw_threads = machine.thread_count()
        options = {
            "FastSolve": True,
            "HighMemSolve": True,
            "MaxMainIter": iterations,
            "RelStopTol": 0.0,
            "RelaxParam": RELAXATION,
            "rho": self.rho,
            "AutoRho": {"Enabled": self.rho is None},
            "Callback": None if is_done is None else lambda solver: is_done(self._code(solver.Y)),
        }
        dictionary = np.moveaxis(self.basis[:, 0, :, :, 0], 0, 2)
        solver = ConvBPDN(dictionary, self.x, self.lam, ConvBPDN.Options(options), dimK=0)
        return self._code(solver.solve()), solver.k

    def _code(self, maps: np.ndarray) -> np.ndarray:
        return maps.reshape(*self.x.shape, *self.basis.shape[:2])


@dataclass(frozen=True)
class LcaPytorch:
    """Euler steps of `LCAConv2D` with 'same' padding, which is our `boundary="zeros"` with half a kernel of padding.

    It takes only odd kernels there. It also leaves out each neuron's weight on itself, where we subtract 1, so the
    kernels must have unit length. Its step is `1 / tau`.
    """

    basis: np.ndarray
    x: np.ndarray
    lam: float
    dt: float

    def simulate(self, steps: int) -> np.ndarray:
        """The final `u`, shaped like one sample of ours."""
        import torch
        from lcapt.lca import LCAConv2D

        torch.set_num_threads(machine.thread_count())
        with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
            network = LCAConv2D(
                out_neurons=len(self.basis),
                in_neurons=1,
                result_dir=folder,
                kernel_size=self.basis.shape[2:4],
                lambda_=self.lam,
                tau=1 / self.dt,
                lca_iters=steps,
                pad="same",
                return_vars=["states"],
                nonneg=False,
                input_zero_mean=False,
                input_unit_var=False,
            )
            network.assign_weight_values(torch.tensor(self.basis[..., 0]), normalize=False)
            # It convolves volumes one frame deep, in the layout of the first state. With its own, channels first,
            # oneDNN has only a reference loop for such wide lateral weights, which is many times slower.
            start = torch.zeros(1, len(self.basis), 1, *self.x.shape).contiguous(memory_format=torch.channels_last_3d)
            u = network(torch.tensor(self.x)[None, None], initial_states=start)
        return u[0].permute(1, 2, 0).numpy()[..., None]
