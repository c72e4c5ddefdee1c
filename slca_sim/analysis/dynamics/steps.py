"""One sample's path as a polynomial in each step, in which events can be located whatever was saved."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slca_sim.analysis.dynamics.replay import MOST_STEPS, Replay, advance
from slca_sim.backends.protocol import CAPPED, RUNNING
from slca_sim.errors import ArgumentError
from slca_sim.model.arrays import batches
from slca_sim.model.network import Network
from slca_sim.simulation.clock import step_clock

SCIPY_DEGREE = 7  # that of DOP853's interpolant
BLOCK_NUMBERS = 2**20


class Knots(NamedTuple):
    times: np.ndarray  # between the steps, from the start to the last one's end
    complete: bool  # they reach as far as the run did
    last_state: np.ndarray  # flat, at or just before their end


@dataclass(frozen=True, eq=False)
class Steps:
    """Consecutive steps within one segment, each a polynomial in Bernstein form."""

    knots: np.ndarray  # (steps + 1,) times
    control: np.ndarray  # (steps, degree + 1, neurons)
    network: Network


def find_knots(replay: Replay) -> Knots:
    """Where the steps of a replay of one sample end."""
    dt = replay.method.dt
    driver = replay.driver(logged_steps=0 if dt else MOST_STEPS)
    end = float(replay.ends[0])
    advance(driver, np.array([end]))
    state = driver.state
    complete = bool(replay.faithful or state.status[0] != CAPPED)
    if state.status[0] != RUNNING:
        end = float(state.t[0])
    if dt:
        inner = step_clock(replay.experiment, replay.t_start, end, dt).times(slice(None))
    elif state.steps[0] > MOST_STEPS:
        raise ArgumentError(f"run takes {state.steps[0]:,} adaptive steps; the most to follow is {MOST_STEPS:,}")
    else:
        inner = state.step_times[0, : state.steps[0]].copy()
    last_state = state.u[0].astype(np.float64)
    replay.verify(driver)
    return Knots(np.unique([replay.t_start, *inner[inner < end], end]), complete, last_state)


def polynomials(replay: Replay, knots: np.ndarray) -> Iterator[Steps]:
    """The method's own interpolant in each step, recovered from as many states as it has coefficients."""
    table = replay.method.table
    degree = table.dense.shape[1] if table else SCIPY_DEGREE
    nodes = (1 - np.cos(np.linspace(0, np.pi, degree + 1))) / 2  # Chebyshev's, which keep the fit well conditioned
    to_control = np.linalg.inv(_bernstein(nodes))
    neurons = replay.experiment.ideal.size
    driver = replay.driver()
    previous = driver.state.u[0].astype(np.float64)
    for stretch, network, _ in replay.experiment.stretches(knots[:-1]):
        for part in batches(stretch.stop - stretch.start, neurons * len(nodes), BLOCK_NUMBERS):
            edges = knots[stretch.start + part.start : stretch.start + part.stop + 1]
            later = advance(driver, _within(edges, nodes[1:]).ravel()).reshape(-1, degree, neurons)
            starts = np.vstack([previous, later[:-1, -1]])
            values = np.concatenate([starts[:, None], later], axis=1)
            control = to_control @ values
            control[:, [0, -1]] = values[:, [0, -1]]  # neighbours must agree exactly where they meet
            previous = later[-1, -1]
            yield Steps(edges, control, network)


def _bernstein(nodes: np.ndarray) -> np.ndarray:
    """The Bernstein polynomials at as many nodes, as (nodes, polynomials)."""
    degree = len(nodes) - 1
    columns = [math.comb(degree, power) * nodes**power * (1 - nodes) ** (degree - power) for power in range(len(nodes))]
    return np.transpose(columns)


def _within(edges: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Times (steps, fractions), of which each step's last is exactly its end."""
    times = np.minimum(edges[:-1, None] + np.diff(edges)[:, None] * fractions, edges[1:, None])
    times[:, -1] = edges[1:]
    return times
