"""The arguments that the analyses of a run share."""

import os
from typing import TypeAlias

import numpy as np

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.results.choosing import check_run
from slca_sim.results.run import Run, contents_of
from slca_sim.storage.files import FilePath
from slca_sim.storage.runs.reader import load_run

RunOrPath: TypeAlias = Run | FilePath


def open_run(run: RunOrPath) -> Run:
    """A `Run` that has rows, from itself or from the path of its file."""
    return check_run(load_run(run) if isinstance(run, str | os.PathLike) else run)


def own_layer(run: Run) -> int:
    layer = contents_of(run).layer
    if layer is None:
        raise ArgumentError("run is of a whole hierarchy, but this analysis is of one layer: pass run.layers[k]")
    return layer


def one_sample(run: Run, sample: object) -> np.ndarray:
    """The index of any simulated sample, as a list of one."""
    last = contents_of(run).experiment.samples - 1
    return np.array([checks.integer("sample", sample, at_least=0, at_most=last)])


def some_samples(run: Run, samples: Indices | None) -> np.ndarray:
    """The indices of any simulated samples; by default, of those that were recorded."""
    if samples is None:
        return run.samples
    return checks.indices("samples", samples, contents_of(run).experiment.samples)


def wants_exact(run: Run, exact: bool | None, default: bool) -> bool:
    """Whether to follow the ODE itself rather than the run's own steps."""
    if not contents_of(run).experiment.conditions.noise:
        return default if exact is None else bool(exact)
    if exact:
        raise ArgumentError("exact is not possible with noise, whose path exists only on the run's own steps")
    return False
