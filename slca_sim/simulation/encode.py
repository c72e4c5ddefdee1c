"""`encode`: the steady state, without the trajectory that leads to it."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.backends import get_backend, limited_blas, paths
from slca_sim.backends.protocol import SETTLED, Backend, Solution
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import batches, length
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import BaseLayer
from slca_sim.model.population import Population
from slca_sim.model.stimulus import Frames
from slca_sim.progress import progress_bar
from slca_sim.simulation import stability
from slca_sim.simulation.driver import Driver
from slca_sim.simulation.method import MethodOptions, resolve_method
from slca_sim.simulation.start import initial_state

SETTLING_HORIZON = 10_000.0  # in time constants
SETTLING_STEPS = 10_000
BATCH_NUMBERS = 2**25


@dataclass(frozen=True, eq=False, repr=False)
class Code:
    """A steady state, with the samples first. A `ConvLayer` has (rows, cols) before the groups."""

    a: np.ndarray  # (samples, groups, members)
    sigma: np.ndarray  # (samples, groups)
    theta: np.ndarray  # (samples, groups, members); a silent group has the direction of its `u`
    energy: np.ndarray  # (samples,)
    gap: np.ndarray  # (samples,): bounds `(energy − least energy) / energy`; NaN for the hard threshold
    converged: np.ndarray  # (samples,) bool

    def __repr__(self) -> str:
        active = np.count_nonzero(self.sigma) / len(self.a)
        return (
            f"Code(shape {self.a.shape}, {active:.3g} active groups a sample, largest gap {self.gap.max():.1e}, "
            f"{self.converged.sum()} of {len(self.a)} converged)"
        )


@overload
def encode(
    model: BaseLayer,
    x: ArrayLike,
    *,
    tol: float = ...,
    backend: str = ...,
    dtype: DTypeLike | None = ...,
    threads: int | None = ...,
    progress: bool | None = ...,
) -> Code: ...


@overload
def encode(
    model: Hierarchy,
    x: ArrayLike,
    *,
    tol: float = ...,
    backend: str = ...,
    dtype: DTypeLike | None = ...,
    threads: int | None = ...,
    progress: bool | None = ...,
) -> tuple[Code, ...]: ...


def encode(
    model: Model,
    x: ArrayLike,
    *,
    tol: float = 1e-5,
    backend: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Code | tuple[Code, ...]:
    """The steady state as a `Code`, or for a hierarchy a tuple of them, lowest layer first.

    Under the soft and non-negative thresholds it minimises the energy directly, until the relative duality gap of
    the returned code, computed in float64, is at most `tol`. The hard threshold has no gap, so the ODE is run until
    `tau·‖du/dt‖ ≤ tol·‖Φx‖` or for 10,000 steps. Samples that fall short are marked, and a warning says why.
    The other options are those of `simulate`.
    """
    if isinstance(x, Frames):
        raise ArgumentError("x changes over time, so it has no steady state; pass one frame, or use simulate")
    tol = checks.number("tol", tol, above=0)
    experiment = Experiment(model, x, dtype)
    populations = experiment.ideal.populations
    if any(population.lam == 0 and population.threshold.convex for population in populations):
        raise ArgumentError(
            "lam is 0, where the duality gap certifies nothing; use lam > 0, or simulate with settle_tol"
        )
    engine = get_backend(backend, threads)
    codes = [_empty(population, experiment.samples) for population in populations]
    with limited_blas(threads), progress_bar(progress, "encoding") as report:
        for part in batches(experiment.samples, 4 * experiment.ideal.size, BATCH_NUMBERS):
            seen = experiment.seen[0, part]
            for index, (population, code) in enumerate(zip(populations, codes, strict=True)):
                if population.link is not None:
                    seen = population.link.apply(codes[index - 1].sigma[part]).reshape(len(seen), -1)
                solution, code.converged[part] = _solve(model.layers[index], population, seen, tol, engine)
                _fill(code, part, population, solution)
            report(part.stop / experiment.samples)
    for index, (population, code) in enumerate(zip(populations, codes, strict=True)):
        _warn_if_short(code, population, tol, f" in layer {index}" if len(codes) > 1 else "")
    return tuple(codes) if isinstance(model, Hierarchy) else codes[0]


def _solve(
    layer: BaseLayer, population: Population, x: np.ndarray, tol: float, backend: Backend
) -> tuple[Solution, np.ndarray]:
    """One layer's steady state, and which samples reached `tol`."""
    if paths.steady_path(backend, population) is paths.SETTLING:
        return _settle(layer, population, x, tol, backend)
    solution = backend.solve(population, x, tol)
    # The gap compares `Φr` with `lam`, and `r` is no better than the rounding of `x`.
    rounding = np.finfo(np.float64).eps * length(x) * population.operator.longest_atom / np.min(population.lam)
    gap = np.where(rounding > tol / 2, np.maximum(solution.gap, 2 * rounding), solution.gap)
    return replace(solution, gap=gap), gap <= tol


def _settle(
    layer: BaseLayer, population: Population, x: np.ndarray, tol: float, backend: Backend
) -> tuple[Solution, np.ndarray]:
    """Run the ODE, in float64: which of the hard threshold's fixed points is reached depends on the path."""
    operator = population.operator
    images = x if operator.dense else x.reshape(-1, *operator.image)
    experiment = Experiment(replace(layer, preprocessing=None, info={}), images, np.float64)
    span = SETTLING_HORIZON * layer.tau
    method = resolve_method(experiment, span, MethodOptions(settle_tol=tol, max_steps=SETTLING_STEPS))
    driver = Driver(experiment, method, backend, initial_state(experiment, None), span)
    driver.finish()
    a = experiment.ideal.populations[0].activate(driver.state.u).astype(x.dtype)
    return Solution(a, *population.certificate(a, x)), driver.state.status == SETTLED


def _empty(population: Population, samples: int) -> Code:
    shape = (samples, *population.operator.state_shape)
    dtype = population.rates.dtype
    return Code(
        a=np.empty(shape, dtype),
        sigma=np.empty(shape[:-1], dtype),
        theta=np.empty(shape, dtype),
        energy=np.empty(samples),
        gap=np.empty(samples),
        converged=np.empty(samples, bool),
    )


def _fill(code: Code, part: slice, population: Population, solution: Solution) -> None:
    """Written in place and on flat arrays, since NumPy's broadcasting along the members rivals the solver's time."""
    code.a[part] = solution.a.reshape(code.a[part].shape)
    code.energy[part] = solution.energy
    code.gap[part] = solution.gap

    members = population.operator.members
    a = solution.a.reshape(-1, members)
    sigma = code.sigma[part].reshape(-1)
    sigma[:] = _lengths(a)

    theta = code.theta[part].reshape(-1)
    theta[:] = population.threshold.rectify(solution.correlation).reshape(-1)
    directions = theta.reshape(-1, members)
    # An active group's direction comes from its code, so that `a = σθ` holds however loose the tolerance.
    active = np.flatnonzero(sigma > 0)
    directions[active] = a[active]
    sizes = _lengths(directions)
    sizes[sizes == 0] = np.inf
    theta /= np.repeat(sizes, members)


def _lengths(rows: np.ndarray) -> np.ndarray:
    """`length`, by columns where that is quicker."""
    return length(rows) if rows.shape[1] > 4 else np.sqrt(reduce(np.add, np.square(rows).T))


def _warn_if_short(code: Code, population: Population, tol: float, where: str) -> None:
    short = np.flatnonzero(~code.converged)
    if not short.size:
        return
    if population.threshold.convex:
        fix = "use dtype='float64' or a larger tol" if code.a.dtype == np.float32 else "use a larger tol or lam"
        cause = f"The largest gap is {code.gap.max():.1e}, where progress stopped in {code.a.dtype}; {fix}."
    else:
        cause = f"They had not settled after {SETTLING_STEPS:,} steps. {stability.CHATTER}"
    checks.warn(
        f"tol: {short.size} of {len(code.a)} samples{where} are not converged to {tol:g} "
        f"(the first is sample {short[0]}). {cause}"
    )
