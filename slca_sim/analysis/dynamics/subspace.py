"""One group up close: its path, the forces on it, and its rivals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.analysis.dynamics.arguments import RunOrPath, one_sample, open_run, own_layer
from slca_sim.analysis.dynamics.crossings import silent_radius
from slca_sim.analysis.dynamics.replay import Replay
from slca_sim.analysis.dynamics.switching import locate
from slca_sim.analysis.dynamics.synapses import Synapses, real_neurons
from slca_sim.errors import ArgumentError
from slca_sim.model.operators import Operator
from slca_sim.simulation.clock import SaveTimes

NEGLIGIBLE = 1e-6  # relative to the leak; orthogonal groups act on each other this much through rounding


@dataclass(frozen=True, eq=False)
class GroupPath:
    """`drive + inhibition + leak` is `du/dt`, apart from noise. Those and `u` are (times, members), without padding."""

    t: np.ndarray
    u: np.ndarray
    radius: np.ndarray  # (times,) where the group's silent zone ends; infinite while it is lesioned
    drive: np.ndarray  # Φx/τ, with any injected current and any feedback from the layer above
    inhibition: np.ndarray  # −W a/τ
    leak: np.ndarray  # −u/τ
    rivals: np.ndarray  # the other groups that ever act on it, the most inhibiting first
    rival_positions: np.ndarray  # (rivals, dims) in a `ConvLayer`; (rivals, 0) in a dense one
    rival_inhibition: np.ndarray  # (times, rivals): `θ·W a/τ` from each, the rate at which it shortens `u`
    rival_mean: np.ndarray  # (rivals,) its mean over time; negative for a group that excites
    threshold: str
    group: int
    position: tuple[int, ...]
    sample: int
    nonnegative: bool = False  # only the positive part of `u` counts towards `radius`


class _Course(NamedTuple):
    """The curves of a `GroupPath`, over some of its times."""

    u: np.ndarray
    radius: np.ndarray
    drive: np.ndarray
    inhibition: np.ndarray
    leak: np.ndarray
    by_group: np.ndarray  # (times, groups): the inhibition along `θ` from each


def group_path(
    run: RunOrPath,
    group: int | None = None,
    *,
    position: int | Sequence[int] | None = None,
    sample: int = 0,
    times: SaveTimes | None = None,
) -> GroupPath:
    """A group's path in its own subspace, its `du/dt` in three parts, and which groups inhibit it most.

    Left out, `group` is the one that is strongest at the run's end, and so is `position`, the (row, column) in a
    `ConvLayer`. `times` is a count or a list, by default the save times. The group need not have been recorded.
    """
    run = open_run(run)
    layer = own_layer(run)
    replay = Replay(run, one_sample(run, sample))
    network = replay.experiment.ideal
    population = network.populations[layer]
    operator = population.operator
    times = _before_cap(replay, replay.checked_times(times, numbers_a_row=3 * operator.neurons))

    candidates = candidate_groups(operator, group, position)
    final = population.grouped(replay.final_states()[:, network.slices[layer]])[0]
    index = int(candidates[population.threshold.strength(final[candidates]).argmax()])
    course = _Course(*map(np.concatenate, zip(*_follow(replay, layer, index, times), strict=True)))

    mean = _time_average(times, course.by_group)
    acts = np.abs(course.by_group).max(axis=0) > NEGLIGIBLE * np.abs(course.leak).max()
    acts[index] = False
    rivals = np.flatnonzero(acts)[np.argsort(-mean[acts], kind="stable")]
    rival_groups, rival_positions = locate(operator, rivals)
    own_group, own_position = locate(operator, np.array([index]))
    return GroupPath(
        t=times,
        u=course.u,
        radius=course.radius,
        drive=course.drive,
        inhibition=course.inhibition,
        leak=course.leak,
        rivals=rival_groups,
        rival_positions=rival_positions,
        rival_inhibition=course.by_group[:, rivals],
        rival_mean=mean[rivals],
        threshold=str(run.model.layers[0].threshold),
        group=int(own_group[0]),
        position=tuple(own_position[0].tolist()),
        sample=int(sample),
        nonnegative=population.threshold.nonnegative,
    )


def candidate_groups(operator: Operator, group: int | None, position: int | Sequence[int] | None) -> np.ndarray:
    """The groups that the arguments leave open, numbered through all positions."""
    candidates = np.arange(operator.groups).reshape(operator.state_shape[:-1])
    if group is not None:
        candidates = candidates[..., [checks.integer("group", group, at_least=0, at_most=operator.kernels - 1)]]
    if position is not None:
        indices = np.atleast_1d(np.array(position, object))
        if operator.dense or indices.shape != (operator.dims,):
            raise ArgumentError(
                "position must be a (row, column) pair, or one number along a signal, and is only for a ConvLayer"
            )
        for index, size in zip(indices, operator.grid, strict=True):
            candidates = candidates[checks.integer("position", index, at_least=0, at_most=size - 1)]
    return candidates.ravel()


def _before_cap(replay: Replay, times: np.ndarray) -> np.ndarray:
    sample = replay.samples[0]
    if replay.capped[0]:
        times = times[times <= replay.ends[0]]
    if not len(times):
        raise ArgumentError(f"times are all after t={replay.ends[0]:g}, where sample {sample} reached max_steps")
    return times


def _follow(replay: Replay, layer: int, index: int, times: np.ndarray) -> Iterator[_Course]:
    """`du/dt` is linear in `u` and in its target, so the population's own slope gives each part."""
    ideal = replay.experiment.ideal.populations[layer]
    slots = index * ideal.operator.members + np.arange(ideal.operator.members)
    neurons = slots[real_neurons(ideal)[slots]]
    for block, states in replay.blocks(times):
        for rows, network, x in replay.experiment.stretches(times[block]):
            synapses = Synapses(network, layer, x)
            population = synapses.population
            seen = network.input_of(layer, states[rows, 0], x.astype(np.float64))
            u = states[rows, 0, network.slices[layer]]
            a = population.activate(u)
            drive = population.drive(seen)
            if layer in network.fed_back:
                drive = drive + network.feedback(layer, states[rows, 0], network.activate(states[rows, 0])).term
            zero = np.zeros_like(u)
            along_theta = population.threshold.theta(u[:, neurons]) * population.rates[neurons]
            yield _Course(
                u=u[:, neurons],
                radius=np.full(len(u), silent_radius(population.threshold, population.group_lam)[index]),
                drive=population.slope(zero, drive)[:, neurons],
                inhibition=population.slope(zero, -synapses.inhibition(a))[:, neurons],
                leak=population.slope(u, zero)[:, neurons],
                by_group=population.grouped(along_theta @ synapses.incoming(neurons) * a).sum(axis=2),
            )


def _time_average(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """By the trapezoidal rule."""
    if len(times) == 1:
        return values[0]
    spans = np.diff(times, prepend=times[0]) + np.diff(times, append=times[-1])
    return spans @ values / spans.sum()
