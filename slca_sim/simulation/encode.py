"""`encode`: the steady state, without the trajectory that leads to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.backends import limited_blas, paths
from slca_sim.backends.protocol import Backend, Polar, Solution
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import batches, length
from slca_sim.model.experiment import EVERY_SAMPLE, Experiment
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import BaseLayer
from slca_sim.model.link import linked_rows
from slca_sim.model.network import Network
from slca_sim.model.population import Population
from slca_sim.model.stimulus import Frames
from slca_sim.progress import progress_bar
from slca_sim.simulation import settling, stability
from slca_sim.simulation.brief_jobs import encoding_backend
from slca_sim.simulation.start import flat_states

HEAD_START_TOL = 1e-4
BATCH_NUMBERS = 2**25


@dataclass(frozen=True, eq=False, repr=False)
class Code:
    """A steady state, with the samples first. A `ConvLayer` has (rows, cols) before the groups."""

    a: np.ndarray  # (samples, groups, members)
    sigma: np.ndarray  # (samples, groups)
    theta: np.ndarray  # (samples, groups, members); a silent group has the direction of its `u`
    energy: np.ndarray  # (samples,)
    gap: np.ndarray  # (samples,): bounds `(energy − least energy) / energy`; NaN if it is not convex, or is fed back to
    converged: np.ndarray  # (samples,) bool

    def __repr__(self) -> str:
        active = np.count_nonzero(self.sigma) / len(self.a)
        return (
            f"Code(shape {self.a.shape}, {active:.3g} active groups a sample, largest gap {self.gap.max():.1e}, "
            f"{self.converged.sum()} of {len(self.a)} converged)"
        )


# A `Code` or its `a`. For a hierarchy, a list with one of those, or None, a layer.
Start: TypeAlias = Code | ArrayLike | Sequence[Code | ArrayLike | None] | None


@overload
def encode(
    model: BaseLayer,
    x: ArrayLike,
    *,
    mask: ArrayLike | None = ...,
    start: Start = ...,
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
    mask: ArrayLike | None = ...,
    start: Start = ...,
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
    mask: ArrayLike | None = None,
    start: Start = None,
    tol: float = 1e-5,
    backend: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Code | tuple[Code, ...]:
    """The steady state as a `Code`, or for a hierarchy a tuple of them, lowest layer first.

    A convex energy is minimised directly, until the relative duality gap of the returned code, computed in float64, is
    at most `tol`. Under any other threshold, with `lateral` weights, or where some groups' `lam` is 0, the ODE is run
    until `tau·‖du/dt‖ ≤ tol·‖Φx‖`. So it is for all layers at once in a hierarchy with feedback.
    Samples that fall short are marked, and a warning says why.

    `start` is a `Code` or an `a` to start from, such as that of a similar input; for a hierarchy, one a layer.
    The other options are those of `simulate`.
    """
    if isinstance(x, Frames):
        raise ArgumentError("x changes over time, so it has no steady state; pass one frame, or use simulate")
    tol = checks.number("tol", tol, above=0)
    experiment = Experiment(model, x, dtype, mask=mask)
    populations = experiment.ideal.populations
    if any(_lacks_a_penalty(population) for population in populations):
        raise ArgumentError(
            "lam is 0, where the duality gap certifies nothing; use lam > 0, or simulate with settle_tol"
        )
    engine = encoding_backend(backend, threads, experiment)
    starts = starting_codes(experiment, start)
    codes: dict[int, Code] = {}
    network = experiment.ideal
    solve = _settle_jointly if network.fed_back else _solve_in_turn
    with limited_blas(threads), progress_bar(progress, "encoding") as report:
        for part in batches(experiment.samples, 4 * network.size, BATCH_NUMBERS):
            first = None if starts is None else starts[part]
            for index, code in enumerate(solve(experiment, part, first, tol, engine)):
                codes[index] = _gathered(codes.get(index), code, part, experiment.samples)
            report(part.stop / experiment.samples)
    if network.fed_back:
        warn_of_joint_shortfall(network, codes[0].converged, tol)
    else:
        _warn_of_layers(populations, list(codes.values()), tol, engine)
    return tuple(codes.values()) if isinstance(model, Hierarchy) else codes[0]


def _solve_in_turn(
    experiment: Experiment, samples: slice, starts: np.ndarray | None, tol: float, backend: Backend
) -> list[Code]:
    """Each layer rests on the one below alone."""
    network = experiment.ideal
    seen = experiment.x_at(0.0)[samples]
    codes: list[Code] = []
    for layer, population, part in zip(experiment.model.layers, network.populations, network.slices, strict=True):
        if population.link is not None:
            seen = linked_rows(population.link, codes[-1].sigma)
        problem = _Problem(layer, population, seen, None if starts is None else starts[:, part], tol)
        solve = _settle if paths.steady_path(backend, population) is paths.SETTLING else _minimise
        codes.append(_code_of(population, *solve(problem, backend)))
    return codes


class _Problem(NamedTuple):
    """One layer's steady state for some samples."""

    layer: BaseLayer
    population: Population
    x: np.ndarray  # the population's rows
    start: np.ndarray | None  # a code
    tol: float


def _lacks_a_penalty(population: Population) -> bool:
    return population.threshold.convex and population.weights is None and not np.any(population.lam)


def starting_codes(experiment: Experiment, start: Start) -> np.ndarray | None:
    """(samples, neurons), moved to the nearest codes that the thresholds can give."""
    if start is None:
        return None
    given: object = start.a if isinstance(start, Code) else start
    if isinstance(experiment.model, Hierarchy) and isinstance(start, list | tuple):
        given = [one.a if isinstance(one, Code) else one for one in start]
    network = experiment.ideal
    a = flat_states(experiment, given, "start")
    parts = zip(network.populations, network.slices, strict=True)
    return np.hstack([population.threshold.rectify(a[:, part]) for population, part in parts])


def _minimise(problem: _Problem, backend: Backend) -> tuple[Solution, np.ndarray]:
    """The solution, and which samples reached `tol`."""
    _, population, x, start, tol = problem
    solution = backend.solve(population, x, tol, start)
    # The gap compares `Φr` with `lam`, and `r` is no better than the rounding of `x`.
    drives = length(population.given(x).x) * population.operator.longest_atom
    rounding = np.finfo(np.float64).eps * drives / np.min(population.lam)
    gap = np.where(rounding > tol / 2, np.maximum(solution.gap, 2 * rounding), solution.gap)
    return replace(solution, gap=gap), gap <= tol


def _settle(problem: _Problem, backend: Backend) -> tuple[Solution, np.ndarray]:
    """Run the ODE, in float64. Where there are several fixed points, which is reached depends on the path."""
    layer, population, x, start, tol = problem
    operator = population.operator
    given = population.given(x)
    shape = (len(x), -1) if operator.dense else (len(x), *operator.given_image[-1 - operator.dims :])
    mask = None if given.mask is None else operator.trim(given.mask).reshape(shape)
    bare = replace(layer, preprocessing=None, info={})
    experiment = Experiment(bare, operator.trim(given.x).reshape(shape), np.float64, mask=mask, warn=False)
    u, settled = settling.settle(experiment, start, tol, backend)
    a = experiment.ideal.populations[0].activate(u).astype(x.dtype)
    energy, gap, _ = population.certificate(a, x)
    # With weights of its own, a silent group's `u` is not `Φr`.
    return Solution(a, energy, gap, u), settled


def _settle_jointly(
    experiment: Experiment, samples: slice, starts: np.ndarray | None, tol: float, backend: Backend
) -> list[Code]:
    """Feedback makes all layers one problem. It is not convex, so the ODE decides which of its minima is reached."""
    experiment = experiment.subset(np.arange(experiment.samples)[samples])
    u, settled = joint_rest(experiment.variant(np.float64), starts, tol, backend)
    network = experiment.ideal
    x = experiment.x_at(0.0)
    codes = []
    for index, (population, part) in enumerate(zip(network.populations, network.slices, strict=True)):
        a = population.activate(u[:, part]).astype(x.dtype)
        energy, gap, _ = population.certificate(a, network.input_of(index, u, x))
        if index in network.fed_back:
            gap = np.full_like(gap, np.nan)
        codes.append(_code_of(population, Solution(a, energy, gap, u[:, part]), settled.copy()))
    return codes


def joint_rest(
    experiment: Experiment, starts: np.ndarray | None, tol: float, backend: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """The flat state at which a hierarchy with feedback rests, and which samples reached `tol`.

    A link that normalises gives the faintest code a whole residual, so from zero its feedback can hold the layer below
    all but silent. With such a link, the ODE starts from the code that the layers have without feedback.
    """
    links = [population.link for population in experiment.ideal.populations]
    if starts is None and any(link and link.feedback and link.normalize for link in links):
        codes = _solve_in_turn(experiment, EVERY_SAMPLE, None, HEAD_START_TOL, backend)
        starts = np.hstack([code.a.reshape(experiment.samples, -1) for code in codes])
    return settling.settle(experiment, starts, tol, backend)


def _code_of(population: Population, solution: Solution, converged: np.ndarray) -> Code:
    shape = (len(converged), *population.operator.state_shape)
    directions = solution.directions
    polar = directions if isinstance(directions, Polar) else _polar_of(population, solution.a, directions)
    return Code(
        a=solution.a.reshape(shape),
        sigma=polar.sigma.reshape(shape[:-1]),
        theta=polar.theta.reshape(shape),
        energy=solution.energy,
        gap=solution.gap,
        converged=converged,
    )


def _polar_of(population: Population, code: np.ndarray, correlation: np.ndarray) -> Polar:
    """On flat arrays, since NumPy's broadcasting along the members rivals the solver's time."""
    members = population.operator.members
    a = code.reshape(-1, members)
    sigma = _lengths(a)

    theta = population.threshold.rectify(correlation).astype(a.dtype, order="C").reshape(-1)
    directions = theta.reshape(-1, members)
    # An active group's direction comes from its code, so that `a = σθ` holds however loose the tolerance.
    active = np.flatnonzero(sigma > 0)
    directions[active] = a[active]
    sizes = _lengths(directions)
    sizes[sizes == 0] = np.inf
    theta /= np.repeat(sizes, members)
    return Polar(sigma.reshape(len(code), -1), theta.reshape(code.shape))


def _gathered(whole: Code | None, code: Code, part: slice, samples: int) -> Code:
    """The code of all samples, with this part filled in. If it is the only part, nothing is copied."""
    if len(code.a) == samples:
        return code
    arrays = vars(code)
    if whole is None:
        whole = Code(**{name: np.empty((samples, *array.shape[1:]), array.dtype) for name, array in arrays.items()})
    for name, array in arrays.items():
        getattr(whole, name)[part] = array
    return whole


def _lengths(rows: np.ndarray) -> np.ndarray:
    """`length`, by columns where that is quicker."""
    return length(rows) if rows.shape[1] > 4 else np.sqrt(reduce(np.add, np.square(rows).T))


def _why_unsettled(population: Population) -> str:
    cause = f"They had not settled after {settling.most_steps(population.threshold.jumps):,} steps."
    if population.threshold.jumps:
        return f"{cause} {stability.CHATTER}"
    return (
        f"{cause} With lateral weights of its own, a network may never rest."
        if population.weights is not None
        else cause
    )


def _why_stalled(code: Code) -> str:
    fix = "use dtype='float64' or a larger tol" if code.a.dtype == np.float32 else "use a larger tol or lam"
    return f"The largest gap is {code.gap.max():.1e}, where progress stopped in {code.a.dtype}; {fix}."


def _warn_of_layers(populations: Sequence[Population], codes: list[Code], tol: float, backend: Backend) -> None:
    for index, (population, code) in enumerate(zip(populations, codes, strict=True)):
        if not code.converged.all():
            by_settling = paths.steady_path(backend, population) is paths.SETTLING
            cause = _why_unsettled(population) if by_settling else _why_stalled(code)
            _warn_of_shortfall(code.converged, tol, f" in layer {index}" if len(codes) > 1 else "", cause)


def warn_of_joint_shortfall(network: Network, settled: np.ndarray, tol: float) -> None:
    if not settled.all():
        cause = f"Under feedback, they had not settled after {settling.most_steps(network.can_chatter):,} steps."
        _warn_of_shortfall(settled, tol, "", f"{cause} {stability.CHATTER}" if network.can_chatter else cause)


def _warn_of_shortfall(converged: np.ndarray, tol: float, where: str, cause: str) -> None:
    short = np.flatnonzero(~converged)
    checks.warn(
        f"tol: {short.size} of {len(converged)} samples{where} are not converged to {tol:g} "
        f"(the first is sample {short[0]}). {cause}"
    )
