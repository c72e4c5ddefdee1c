"""From the `save_at` of `simulate` to a clock, which for "steps" depends on the method."""

import numpy as np

from slca_sim.errors import ArgumentError
from slca_sim.simulation.clock import Clock, SaveTimes, listed_clock, save_clock, step_clock, tick_clock
from slca_sim.simulation.driver import Driver

MOST_SAVED_STEPS = 2**24  # of an adaptive method


def clock_for(save_at: SaveTimes, driver: Driver) -> Clock:
    """For a driver that has not started."""
    t_start = float(driver.start.t.max())
    if not (isinstance(save_at, str) and save_at == "steps"):
        return save_clock(save_at, t_start, driver.t_end)
    if driver.method.dt and driver.experiment.conditions.clocked:
        return tick_clock(t_start, driver.t_end, driver.method.dt)
    if driver.method.dt:
        return step_clock(driver.experiment, t_start, driver.t_end, driver.method.dt)
    return listed_clock(np.append(t_start, _adaptive_step_times(driver)))


def _adaptive_step_times(driver: Driver) -> np.ndarray:
    """A first pass finds the steps, which saving at them then leaves as they are."""
    experiment = driver.experiment
    method = driver.method
    if experiment.samples > 1:
        raise ArgumentError(
            f"save_at='steps' needs a fixed step or one sample: with {method.name!r}, each of the "
            f"{experiment.samples} samples takes steps of its own"
        )
    before = int(driver.start.steps[0])
    room = before + min(method.max_steps or MOST_SAVED_STEPS, MOST_SAVED_STEPS)
    scout = Driver(experiment, method, driver.backend, driver.start, driver.t_end, logged_steps=room)
    scout.finish()
    steps = int(scout.state.steps[0])
    if steps > room:
        raise ArgumentError(f"save_at='steps' would save {steps:,} adaptive steps; the most is {MOST_SAVED_STEPS:,}")
    return scout.state.step_times[0, before:steps]
