"""How well a code recovers one that is known to be true."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import own_layer
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import Shape, batches, length
from slca_sim.results.choosing import check_run
from slca_sim.results.run import Run, contents_of
from slca_sim.simulation.encode import Code

CODE_AXES = (3, 5)  # (samples, groups, members), and with a convolution's (rows, cols)


@dataclass(frozen=True, eq=False)
class Recovery:
    """The four measures are (samples,), or for a run (times, samples). A share of nothing is NaN."""

    error: np.ndarray  # ‖a − truth‖ / ‖truth‖
    precision: np.ndarray  # the share of the active groups that are active in the truth
    recall: np.ndarray  # the share of the truth's active groups that are active
    exact: np.ndarray  # bool: the two active sets are the same
    samples: np.ndarray
    t: np.ndarray | None  # None unless it is of a run


class _Measures(NamedTuple):
    error: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    exact: np.ndarray


def recovery(result: Run | Code | ArrayLike, truth: Code | ArrayLike, *, active_above: float = 0.0) -> Recovery:
    """The error of a code against the true one, and how far their active groups agree.

    `result` is a `Run`, a `Code` or an `a`, of one layer. `truth` is shaped like a `Code`'s `a`, and for a run has
    every simulated sample. A group of the result is active if its `σ` exceeds `active_above`, which is for thresholds
    that are never silent. A group of the truth is active unless it is 0.
    """
    active_above = checks.number("active_above", active_above, at_least=0)
    if isinstance(result, Run):
        return _of_run(check_run(result), truth, active_above)
    a = _code("result", result)
    if a.ndim not in CODE_AXES:
        raise ArgumentError(f"result has shape {a.shape}, but a code is (samples, [rows, cols,] groups, members)")
    measures = _measure(a, _truth(truth, a.shape), active_above)
    return Recovery(*measures, samples=np.arange(len(a)), t=None)


def _of_run(run: Run, truth: Code | ArrayLike, active_above: float) -> Recovery:
    experiment = contents_of(run).experiment
    operator = experiment.ideal.populations[own_layer(run)].operator
    if len(run.groups) < operator.kernels:
        raise ArgumentError(f"result has {len(run.groups)} of {operator.kernels} groups recorded, but all are needed")
    whole = _truth(truth, (experiment.samples, *operator.state_shape))
    recorded = whole[run.samples][..., run.groups, :]
    a = run.a
    blocks = [_measure(np.asarray(a[rows]), recorded, active_above) for rows in batches(len(run.t), recorded.size)]
    measures = _Measures(*map(np.concatenate, zip(*blocks, strict=True)))
    return Recovery(*measures, samples=run.samples, t=run.t)


def _code(name: str, value: object) -> np.ndarray:
    if isinstance(value, list | tuple) and any(isinstance(one, Code) for one in value):
        raise ArgumentError(f"{name} has a code for each layer of a hierarchy; pass one of them")
    code = checks.frozen_array(name, value.a if isinstance(value, Code) else value, item="sample")
    if not code.size:
        raise ArgumentError(f"{name} is empty: its shape is {code.shape}")
    return code


def _truth(value: Code | ArrayLike, shape: Shape) -> np.ndarray:
    """A lone sample needs no axis of its own."""
    truth = _code("truth", value)
    if shape not in (truth.shape, (1, *truth.shape)):
        raise ArgumentError(f"truth has shape {truth.shape}, but the result's code has {shape}")
    return truth.reshape(shape)


def _measure(a: np.ndarray, truth: np.ndarray, active_above: float) -> _Measures:
    """`a` may have times in front, and is NaN where a sample had reached `max_steps`."""
    by_group = (len(truth), -1, truth.shape[-1])
    a = a.reshape(*a.shape[: -truth.ndim], *by_group).astype(np.float64, copy=False)
    truth = truth.reshape(by_group)
    known = ~np.isnan(a).any(axis=(-2, -1))
    active = length(a) > active_above
    truly_active = truth.any(axis=-1)
    hits = np.where(known, (active & truly_active).sum(axis=-1), np.nan)
    return _Measures(
        error=_share(length(length(a - truth)), length(length(truth))),
        precision=_share(hits, active.sum(axis=-1)),
        recall=_share(hits, truly_active.sum(axis=-1)),
        exact=known & (active == truly_active).all(axis=-1),
    )


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)
