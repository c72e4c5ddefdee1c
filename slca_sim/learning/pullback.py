"""`vjp`, and `linearise` beneath it: a model's code, with a pull-back to the input, the basis and `lam`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.backends import get_backend, limited_blas
from slca_sim.backends.numpy.backend import NumpyBackend
from slca_sim.backends.numpy.transposes import through_link
from slca_sim.backends.protocol import SADDLE, SINGULAR, Backend, Derivatives, Differentiator, FixedSteps, Rest, Wanted
from slca_sim.backends.workload import Job
from slca_sim.errors import ArgumentError, DivergenceError
from slca_sim.learning.gradient import MOST_TRAINING_STEPS, fixed_step_table
from slca_sim.learning.joint_rest import pull_back_jointly
from slca_sim.machine import require_memory
from slca_sim.model.arrays import Shape, length
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Hierarchy, Model, check_model, has_feedback
from slca_sim.model.layers import BaseLayer
from slca_sim.model.masks import split_mask
from slca_sim.model.preprocessing import preprocessing_transposed
from slca_sim.model.stimulus import Frames
from slca_sim.simulation import stability
from slca_sim.simulation.encode import Code, Start, encode, joint_rest, starting_codes, warn_of_joint_shortfall
from slca_sim.simulation.method import MethodChoice, stable_dt
from slca_sim.simulation.start import flat_states

KEPT_BYTES = 2**29  # of steps, between the forward pass and the pull-back; the others are taken again
DEFAULT_TOLS = {"float32": 1e-6, "float64": 1e-10}
# The linear solve follows `tol` within these. A looser one could not tell a singular matrix from a sound one.
FINEST_SOLVE = 1e-13
COARSEST_SOLVE = 1e-6
# A gap can be the square of the code's error, so that none certifies a code as fine as this. Newton's method goes on.
POLISHED_BELOW = 1e-8

EVERYTHING = Wanted()
INPUT_ALONE = Wanted(x=True, basis=False, lam=False)

# Shaped like `a`, or like one sample's. For a hierarchy, a list with one of those, or None, a layer.
Cotangent: TypeAlias = ArrayLike | Sequence[ArrayLike | None]


@dataclass(frozen=True, eq=False)
class Gradients:
    """The gradients of `Σ cotangent·a`. For a hierarchy, `basis` and `lam` are tuples with one entry a layer."""

    x: np.ndarray  # shaped like `x` as it was given
    basis: np.ndarray | tuple[np.ndarray, ...]
    lam: float | np.ndarray | tuple[float | np.ndarray, ...]
    converged: np.ndarray  # (samples,) bool: False where a warning said that the sample's share can't be trusted


@dataclass(frozen=True, kw_only=True)
class Differentiation:
    """Which code to differentiate, and where. The options are those of `vjp`."""

    steps: int | None = None
    dt: float | None = None
    method: MethodChoice = "euler"
    tol: float | None = None
    backend: str = "auto"
    dtype: DTypeLike | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        fixed_step_table(self.method)
        if self.steps is not None:
            checks.set_fields(self, steps=checks.integer("steps", self.steps, at_most=MOST_TRAINING_STEPS))
        elif self.dt is not None:
            raise ArgumentError("dt is the length of a step, but without steps the code is the steady state")
        for name, value in checks.given(dt=self.dt, tol=self.tol).items():
            checks.set_fields(self, **{name: checks.number(name, value, above=0)})


class Pulled(NamedTuple):
    """What `Linearised.pull_back` returns. What was not wanted is None, and a tuple has one entry a layer."""

    x: np.ndarray | None
    basis: tuple[np.ndarray, ...] | None
    lam: tuple[float | np.ndarray, ...] | None
    converged: np.ndarray


# From a flat cotangent to the derivatives, and which samples converged.
_FlatPullBack: TypeAlias = Callable[[np.ndarray, Wanted], tuple[Derivatives, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Linearised:
    """A forward pass. It holds its own copy of the model and the input, so later changes to those don't reach it."""

    a: tuple[np.ndarray, ...]  # one a layer, also for a lone one: (samples, [rows, cols,] groups, members)
    _experiment: Experiment
    _given_shape: Shape
    _dtype: np.dtype
    _threads: int | None
    _pull_back: _FlatPullBack

    def pull_back(self, cotangent: Cotangent, wanted: Wanted = EVERYTHING) -> Pulled:
        """The gradients of `Σ cotangent·a`, for a cotangent as `vjp` takes it. It may be called many times."""
        experiment = self._experiment
        if cotangent is None:
            raise ArgumentError("cotangent must be an array shaped like the code, not None")
        flat = flat_states(experiment, cotangent, "cotangent")
        with limited_blas(self._threads), np.errstate(over="ignore", invalid="ignore"):
            found, converged = self._pull_back(flat, wanted)
            layers = experiment.model.layers
            pulled = Pulled(
                x=None if found.x is None else self._by_given_input(found.x),
                basis=None if found.atoms is None else tuple(map(self._by_basis, layers, found.atoms)),
                lam=None if found.lam is None else tuple(map(self._by_lam, layers, found.lam)),
                converged=converged,
            )
        _require_finite(pulled, self._dtype)
        return pulled

    def _by_given_input(self, by_seen: np.ndarray) -> np.ndarray:
        preprocessing = self._experiment.model.layers[0].preprocessing
        mask = self._experiment.mask
        if preprocessing:
            weights = None if mask is None else mask.reshape(by_seen.shape)
            boundary = self._experiment.model.layers[0].geometry.boundary
            by_seen = preprocessing_transposed(preprocessing, by_seen, weights, self._experiment.input_shape, boundary)
        return by_seen.reshape(self._given_shape).astype(self._dtype, copy=False)

    def _by_basis(self, layer: BaseLayer, by_atoms: np.ndarray) -> np.ndarray:
        return by_atoms.reshape(layer.basis.shape).astype(self._dtype, copy=False)

    def _by_lam(self, layer: BaseLayer, by_groups: np.ndarray) -> float | np.ndarray:
        summed = by_groups.reshape(-1, layer.groups).sum(axis=0)
        return summed if np.ndim(layer.lam) else float(summed.sum())


def vjp(
    model: Model,
    x: ArrayLike,
    cotangent: Cotangent,
    *,
    steps: int | None = None,
    dt: float | None = None,
    method: MethodChoice = "euler",
    tol: float | None = None,
    mask: ArrayLike | None = None,
    backend: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
) -> Gradients:
    """The gradients of `Σ cotangent·a`, summed over the samples, as `.x`, `.basis` and `.lam`.

    `.x` is with respect to `x` as it is given, before any preprocessing. The others are shaped like the layer's own.
    For a hierarchy, `cotangent`, `.basis` and `.lam` have one entry a layer, and a cotangent may be None.

    A sample whose steady state was not reached, or has no derivative, is warned of and is False in `.converged`.

    Args:
        model, x, mask: As in `simulate`.
        cotangent: Shaped like `a`, or like one sample's.
        steps: `a` is the code after so many steps from `u = 0`. Left out, it is the steady state.
        dt: The length of a step. By default, that of `simulate`, which is stable at every state.
        method: "euler", "heun", "rk4" or a fixed-step `ButcherTable`.
        tol: As in `encode`, for the steady state, which is found in float64. By default it is 1e-6 for results in
            float32, and 1e-10 for float64.
        backend, dtype, threads: As in `simulate`.
    """
    options = Differentiation(steps=steps, dt=dt, method=method, tol=tol, backend=backend, dtype=dtype, threads=threads)
    by_x, basis, lam, converged = linearise(model, x, options, mask=mask).pull_back(cotangent)
    assert by_x is not None and basis is not None and lam is not None
    if isinstance(model, Hierarchy):
        return Gradients(by_x, basis, lam, converged)
    return Gradients(by_x, basis[0], lam[0], converged)


def linearise(
    model: Model,
    x: ArrayLike,
    options: Differentiation,
    *,
    mask: ArrayLike | None = None,
    start: Start = None,
    keep: bool = True,
) -> Linearised:
    """Run the forward pass once, and return the code `.a` with a `.pull_back` that takes the cotangent later.

        forward = linearise(layer, x, Differentiation(tol=1e-5), start=earlier.a[0])
        by_x = forward.pull_back(loss_gradient(forward.a[0]), INPUT_ALONE).x

    `start` is as in `encode`: an earlier code, from which the steady state is sought. Steps always start from `u = 0`.
    `keep=False` is for a pass that will hardly be pulled back: it keeps no step, so a pull-back takes them again.
    """
    if isinstance(x, Frames):
        raise ArgumentError("x must be constant for a gradient; pass one frame")
    dtype = checks.float_dtype(check_model(model).dtype if options.dtype is None else options.dtype)
    choose_backend = partial(get_backend, options.backend, options.threads)
    tol = options.tol or DEFAULT_TOLS[dtype.name]
    if options.steps is None and has_feedback(model):
        experiment = Experiment(model, x, np.float64, mask=mask)
        with limited_blas(options.threads):
            a, pull_back = _at_joint_rest(choose_backend(), experiment, start, tol)
    elif options.steps is None:
        engine = choose_backend()
        codes = encode(
            model,  # type: ignore[arg-type]
            x,
            mask=mask,
            start=start,
            tol=tol,
            backend=engine.name,
            dtype=np.float64,
            threads=options.threads,
            progress=False,
        )
        experiment = Experiment(model, x, np.float64, mask=mask, warn=False)
        with limited_blas(options.threads):
            by_layer = codes if isinstance(codes, tuple) else (codes,)
            a, pull_back = _at_rest(_differentiator(engine), experiment, by_layer, tol)
    else:
        experiment = Experiment(model, x, dtype, mask=mask)
        table = fixed_step_table(options.method)
        steps = FixedSteps(table, options.steps, options.dt or stable_dt(experiment.ideal, table))
        engine = choose_backend(job=Job.gradient(experiment.ideal, experiment.samples, steps.steps * table.stages))
        with limited_blas(options.threads):
            a, pull_back = _through_steps(_differentiator(engine), experiment, steps, KEPT_BYTES if keep else 0)
    shapes = [(experiment.samples, *population.operator.state_shape) for population in experiment.ideal.populations]
    shaped = tuple(np.array(code, dtype).reshape(shape) for code, shape in zip(a, shapes, strict=True))
    given_shape = np.shape(split_mask("x", x).values)
    return Linearised(shaped, experiment, given_shape, dtype, options.threads, pull_back)


def _differentiator(engine: Backend) -> Differentiator:
    return engine if isinstance(engine, Differentiator) else NumpyBackend()


def _through_steps(
    engine: Differentiator, experiment: Experiment, steps: FixedSteps, kept_bytes: int
) -> tuple[list[np.ndarray], _FlatPullBack]:
    network = experiment.ideal
    one_tape = steps.steps * steps.table.stages * network.size * network.dtype.itemsize
    require_memory(one_tape, f"steps: unrolling {steps.steps:,} steps", "Use fewer, or the steady state.")
    stability.check_leak(network, steps.table, steps.dt)
    unrolled = engine.unroll(network, experiment.x_at(0.0), steps, kept_bytes)
    if not unrolled.finite.all():
        raise stability.overflow(network, steps.table, steps.dt, int(np.argmin(unrolled.finite)))
    taken = np.full(experiment.samples, steps.steps)
    stability.check_oscillation(network, steps.table, steps.dt, unrolled.unstable_steps, taken)

    def pull_back(cotangent: np.ndarray, wanted: Wanted) -> tuple[Derivatives, np.ndarray]:
        return unrolled.pull_back(cotangent, wanted), np.ones(experiment.samples, bool)

    return [unrolled.a[:, part] for part in network.slices], pull_back


def _at_rest(
    engine: Differentiator, experiment: Experiment, codes: tuple[Code, ...], tol: float
) -> tuple[list[np.ndarray], _FlatPullBack]:
    """Each layer rests on the one below alone, so the pull-back goes down through them one at a time."""
    network = experiment.ideal
    populations = network.populations
    layers = [engine.at_rest(population) for population in populations]
    a: list[np.ndarray] = []
    rows = [experiment.x_at(0.0)]
    for index, (population, code) in enumerate(zip(populations, codes, strict=True)):
        if population.link is not None:
            sigma = length(a[-1].reshape(codes[index - 1].a.shape))
            rows.append(population.link.apply(sigma).reshape(experiment.samples, -1))
        flat = code.a.reshape(experiment.samples, -1)
        a.append(layers[index].polish(rows[index], flat) if tol < POLISHED_BELOW else flat)
    settled = np.all([code.converged for code in codes], axis=0)
    solve_tol = min(max(tol, FINEST_SOLVE), COARSEST_SOLVE)

    def pull_back(cotangent: np.ndarray, wanted: Wanted) -> tuple[Derivatives, np.ndarray]:
        converged = settled.copy()
        found: list[Derivatives] = []
        from_above: np.ndarray | float = 0.0
        for index, population in reversed(list(enumerate(populations))):
            rest = Rest(rows[index], a[index], cotangent[:, network.slices[index]] + from_above)
            needed = wanted._replace(x=True) if index else wanted
            own, outcomes = layers[index].pull_back(rest, needed, solve_tol)
            converged &= _judged(outcomes, f" in layer {index}" if len(populations) > 1 else "")
            found.insert(0, own)
            if population.link is not None and own.x is not None:
                from_above = through_link(population.link, populations[index - 1], a[index - 1], own.x)
        atoms = [one.atoms[0] for one in found if one.atoms]
        lam = [one.lam[0] for one in found if one.lam]
        return Derivatives(found[0].x, atoms or None, lam or None), converged

    return a, pull_back


def _at_joint_rest(
    engine: Backend, experiment: Experiment, start: Start, tol: float
) -> tuple[list[np.ndarray], _FlatPullBack]:
    """Under feedback the layers rest together, as `encode` finds them."""
    network = experiment.ideal
    u, settled = joint_rest(experiment, starting_codes(experiment, start), tol, engine)
    warn_of_joint_shortfall(network, settled, tol)
    solve_tol = min(max(tol, FINEST_SOLVE), COARSEST_SOLVE)

    def pull_back(cotangent: np.ndarray, wanted: Wanted) -> tuple[Derivatives, np.ndarray]:
        found, outcomes = pull_back_jointly(network, u, experiment.x_at(0.0), cotangent, wanted, solve_tol)
        return found, settled & _judged(outcomes, "")

    a = network.activate(u)
    return [a[:, part] for part in network.slices], pull_back


_FAULTS = {
    SINGULAR: (
        "have a steady state with no derivative{where}: its Hessian is singular, or too nearly so to solve. Their "
        "gradient through it is taken as 0. The code is not unique when active atoms repeat or outnumber the known "
        "inputs; use a larger lam, a smaller tol, the elastic threshold, or steps."
    ),
    SADDLE: (
        "rest on a saddle of the energy{where}. Their gradient is that of the saddle, but the least change may lead "
        "the network to another steady state. Atoms that repeat can cause this; remove them, or use steps."
    ),
}


def _judged(outcomes: np.ndarray, where: str) -> np.ndarray:
    """Warn of the samples whose solve went wrong, and return which did not."""
    for outcome, fault in _FAULTS.items():
        samples = np.flatnonzero(outcomes == outcome)
        if samples.size:
            checks.warn(
                f"x: {samples.size} of {len(outcomes)} samples (the first is sample {samples[0]}) "
                + fault.format(where=where)
            )
    return ~np.isin(outcomes, list(_FAULTS))


def _require_finite(pulled: Pulled, dtype: np.dtype) -> None:
    parts = [pulled.x, *(pulled.basis or ()), *(pulled.lam or ())]
    if not all(part is None or np.isfinite(part).all() for part in parts):
        raise DivergenceError(
            f"cotangent: the gradient overflowed {dtype}. Scale the cotangent down, or use fewer or shorter steps."
        )
