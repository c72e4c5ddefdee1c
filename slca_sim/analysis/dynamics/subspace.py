"""One group up close: its path, the forces on it, and its rivals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.replay import Replay, as_run, one_sample, own_layer
from slca_sim.analysis.dynamics.spectra import outgoing
from slca_sim.analysis.dynamics.switching import locate
from slca_sim.errors import ArgumentError
from slca_sim.model.operators import Operator

NEGLIGIBLE = 1e-6  # relative to the leak; orthogonal groups act on each other this much through rounding


@dataclass(frozen=True, eq=False)
class GroupPath:
    """`drive + inhibition + leak` is `du/dt`, apart from noise. Those and `u` are (times, members)."""

    t: np.ndarray
    u: np.ndarray
    radius: np.ndarray  # (times,) the group's threshold; infinite while it is lesioned
    drive: np.ndarray  # Φx/τ, with any injected current
    inhibition: np.ndarray  # −W a/τ
    leak: np.ndarray  # −u/τ
    rivals: np.ndarray  # the other groups that ever act on it, the most inhibiting first
    rival_positions: np.ndarray  # (rivals, 2) in a `ConvLayer`; (rivals, 0) in a dense one
    rival_inhibition: np.ndarray  # (times, rivals): `θ·W a/τ` from each, the rate at which it shortens `u`
    rival_mean: np.ndarray  # (rivals,) its mean over time; negative for a group that excites
    threshold: str
    group: int
    position: tuple[int, ...]
    sample: int


def group_path(
    run: Any, group: int | None = None, *, position: Any = None, sample: int = 0, times: Any = None
) -> GroupPath:
    """A group's path in its own subspace, its `du/dt` in three parts, and which groups inhibit it most.

    Left out, `group` is the one that is strongest at the run's end, and so is `position`, the (row, column) in a
    `ConvLayer`. `times` is a count or a list, by default the save times. The group need not have been recorded.
    """
    run = as_run(run)
    layer = own_layer(run)
    replay = Replay(run, one_sample(run, sample))
    times = replay.checked_times(times)
    ideal = replay.experiment.ideal
    if replay.ending and replay.ending.status[sample] == "capped":
        times = times[times <= replay.ends[0]]
    if not len(times):
        raise ArgumentError(f"times are all after t={replay.ends[0]:g}, where sample {sample} reached max_steps")
    own = ideal.slices[layer]
    operator = ideal.populations[layer].operator
    threshold = ideal.populations[layer].threshold
    strength = threshold.strength(replay.final_states()[0, own].reshape(operator.state_shape))
    index = choose_group(operator, strength, group, position)
    neurons = index * operator.members + np.arange(operator.members)
    weights = outgoing(replay.experiment.network_at(0.0).populations[layer], neurons, transposed=True)
    path, drive, inhibition, leak = np.empty((4, len(times), operator.members))
    radius = np.empty(len(times))
    pressure = np.empty((len(times), operator.groups))
    for block, states in replay.blocks(times):
        for rows, network, x in replay.experiment.stretches(times[block]):
            population = network.populations[layer]
            u = states[rows, 0]
            at = np.arange(block.start, block.stop)[rows]
            rates = population.rates[neurons]
            a = population.activate(u[:, own])
            path[at] = u[:, own][:, neurons]
            fed = operator.double.analyse(network.input_of(layer, u, x.astype(np.float64)))[:, neurons]
            drive[at] = (fed + (0 if population.current is None else population.current[neurons])) * rates
            inhibition[at] = -(a @ weights.T) * rates
            leak[at] = -path[at] * rates
            radius[at] = population.group_lam[index]
            pressure[at] = population.grouped((threshold.theta(path[at]) * rates) @ weights * a).sum(axis=2)
    pressure[:, index] = 0
    spans = np.diff(times, prepend=times[0]) + np.diff(times, append=times[-1]) if len(times) > 1 else np.ones(1)
    mean = spans @ pressure / spans.sum()
    rivals = np.flatnonzero(np.abs(pressure).max(axis=0) > NEGLIGIBLE * np.abs(leak).max())
    rivals = rivals[np.argsort(-mean[rivals], kind="stable")]
    *place, kernel = (int(one) for one in np.unravel_index(index, operator.state_shape[:-1]))
    forces = (drive, inhibition, leak)
    rivalry = (*locate(operator, rivals), pressure[:, rivals], mean[rivals])
    return GroupPath(times, path, radius, *forces, *rivalry, threshold.name, kernel, tuple(place), int(sample))


def choose_group(operator: Operator, strength: np.ndarray, group: Any, position: Any) -> int:
    """The flat index of the strongest group among those that the arguments leave open."""
    candidates = np.arange(operator.groups).reshape(strength.shape)
    if group is not None:
        candidates = candidates[..., [checks.integer("group", group, at_least=0, at_most=operator.kernels - 1)]]
    if position is not None:
        if operator.dense or np.shape(position) != (2,):
            raise ArgumentError("position must be a (row, column) pair, and is only for a ConvLayer")
        sizes = zip(position, operator.grid, strict=True)
        candidates = candidates[tuple(checks.integer("position", one, at_least=0, at_most=n - 1) for one, n in sizes)]
    return int(candidates.ravel()[strength.ravel()[candidates.ravel()].argmax()])
