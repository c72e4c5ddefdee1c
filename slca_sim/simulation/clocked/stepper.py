"""The `Stepper` of a network on a clock. It keeps the state, and has a back end's engine take the steps.

The clock ticks at multiples of `dt`, whatever else happens. A change acts on the whole step in which it falls. Between
ticks, spiking and integer neurons hold their state, and ordinary ones are interpolated.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slca_sim import checks
from slca_sim.backends import paths
from slca_sim.backends.numpy.clocked import DelayedEngine
from slca_sim.backends.protocol import Backend, Events, Leg, Noise, State, Stretch
from slca_sim.errors import ArgumentError, DivergenceError
from slca_sim.integrators.control import grid_slack, whole_steps
from slca_sim.interrupts import uninterrupted
from slca_sim.machine import require_memory
from slca_sim.model.arrays import batches, length
from slca_sim.model.clocked.circuit import Circuit
from slca_sim.model.clocked.integers import MOST_EXACT, IntegerNeurons
from slca_sim.model.clocked.spiking import SpikingNeurons
from slca_sim.model.experiment import Experiment, Segment
from slca_sim.model.features import Clocked, Stepping
from slca_sim.model.noise import sample_keys
from slca_sim.model.times import same_time
from slca_sim.results.record import Ending, Snapshot
from slca_sim.simulation.method import Method

# One call of an engine, which Ctrl-C waits for, and whose spikes are held at once.
MOST_CALL_NUMBERS = 2**23  # neuron updates
# While few neurons send, the kernel goes further with each sample, whose senders' weights then stay in the cache.
MOST_QUIET_CALL_NUMBERS = 2**26
QUIET_SHARE = 0.01  # of the neurons, in a step
MOST_CALL_STEPS = 1024
# In a stable network `‖u‖` grows no faster than the drive pushes it. This is so many times faster.
RUNAWAY = 1e3

# Takes spikes as they are sent: their times, their senders as indices into the flat (samples, neurons), and sizes.
Listener = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


class _Prepared(NamedTuple):
    double: Segment
    drive: np.ndarray  # at its start


class ClockedStepper:
    def __init__(self, experiment: Experiment, method: Method, backend: Backend, start: Ending) -> None:
        assert method.table and method.dt
        conditions = experiment.conditions
        self.experiment = experiment
        self.dt = method.dt
        self.circuit = Circuit(
            conditions.neuron, experiment.network_at(0.0), method.dt, conditions.delay, method.table.stages
        )
        needs = experiment.features | {Stepping.FIXED} | ({Clocked.STAGES} if method.table.stages > 1 else set())
        self.path = paths.choose(backend, needs, backend.clocked_paths)
        require_memory(
            3 * 8 * experiment.samples * self.circuit.planes * experiment.ideal.size,  # with a copy to resume from
            f"x: the state of {experiment.samples:,} samples, with a delay of {self.circuit.delay_steps:,} steps,",
            "Simulate fewer samples at a time, or use a shorter delay or a longer step.",
        )
        self.listener: Listener | None = None
        self._engine = backend.clocked_engine(self.path, self.circuit, method.table)
        self._interpolator = DelayedEngine(self.circuit, method.table)
        self._noise_keys = sample_keys(conditions.seed, experiment.samples)
        self._prepared: _Prepared | None = None
        self._messages = 0.0
        self._is_quiet = False
        self._codes: list[np.ndarray] = []
        self._push = float(length(start.u).max())  # the largest that the state has been given
        self.steps = 0 if start.snapshot is None else start.snapshot.steps
        self.state = self._first_state(start.u) if start.snapshot is None else start.snapshot.state.copy()
        self._warn_of_rounding()

    def advance(self, segment: Segment, state: State, leg: Leg) -> None:
        # With no step to take, this only compiles, which Ctrl-C must be able to end.
        self._engine.advance(self.state, self._stretch(segment, 0))
        for time, row in zip(leg.times.tolist(), leg.out, strict=True):
            self._run(segment, state, time, leg.tick)
            row[:] = self._u_at(segment, time)
            if self.circuit.neurons is not None:
                self._codes.append(self.code(segment, time).astype(row.dtype))
        self._run(segment, state, leg.until, leg.tick)
        is_last_row = len(leg.times) and leg.times[-1] == leg.until
        u = leg.out[-1] if is_last_row else self._u_at(segment, leg.until)
        with uninterrupted():
            state.u[:] = u
            state.t[:] = leg.until

    def take_codes(self) -> np.ndarray:
        """The reported code at each save time since this was last called: (times, samples, neurons)."""
        codes = np.array(self._codes)
        self._codes = []
        return codes

    def snapshot(self) -> Snapshot:
        return Snapshot(self.steps, self.state.copy())

    def code(self, segment: Segment, time: float) -> np.ndarray:
        """The code that the neurons report now. At a change, the new thresholds hold."""
        assert self.circuit.neurons is not None
        network = self.experiment.network_at(time) if same_time(time, segment.end) else segment.network
        population = self.circuit.as_held(network.populations[0])
        return self.circuit.neurons.code(self.circuit.named(self.state), population, self.steps)

    def coming_potentials(self, segment: Segment, count: int) -> np.ndarray:
        """`u` now and after each of the next steps, which are not taken: (count + 1, samples, neurons)."""
        state = self.state.copy()
        potentials = [self.circuit.potential(state).copy()]
        for index in range(self.steps, self.steps + count):
            self._engine.advance(state, self._stretch(segment, 0)._replace(steps=range(index, index + 1), noise=None))
            potentials.append(self.circuit.potential(state).copy())
        return np.array(potentials)

    def _run(self, segment: Segment, state: State, until: float, tick: Callable[[], None]) -> None:
        """Take every step that ends by `until`."""
        last = whole_steps(until, self.dt)
        while self.steps < last:
            stretch = self._stretch(segment, min(self._steps_at_once(segment), last - self.steps))
            # An unstable run overflows before it is reported as such.
            with uninterrupted(), np.errstate(over="ignore", invalid="ignore"):
                events = self._engine.advance(self.state, stretch._replace(listed=self.listener is not None))
                self.steps = stretch.steps.stop
                state.u[:] = self.circuit.potential(self.state)
                state.t[:] = min(self.steps * self.dt, until)
                state.steps[:] = self.steps
                self._check_bounded(state.u)
                self._announce(events, stretch.steps.start)
            self._note_traffic(len(stretch.steps))
            tick()

    def _note_traffic(self, steps: int) -> None:
        """Ordinary neurons count no messages, and are never quiet."""
        messages = self.circuit.named(self.state).get("messages")
        if messages is not None:
            before = self._messages
            self._messages = messages.sum()
            self._is_quiet = self._messages - before < QUIET_SHARE * steps * messages.size

    def _steps_at_once(self, segment: Segment) -> int:
        if segment.ramp is not None:
            return 1  # each has a drive of its own
        goes_far = self.path is paths.EVENT_DRIVEN and self._is_quiet and not self.experiment.conditions.noise
        numbers = MOST_QUIET_CALL_NUMBERS if goes_far else MOST_CALL_NUMBERS
        return int(np.clip(numbers // self.state[:, 0].size, 1, MOST_CALL_STEPS))

    def _announce(self, events: Events, first_step: int) -> None:
        if self.listener is None or not len(events.keys):
            return
        order = np.argsort(events.keys, kind="stable")
        step, sender = np.divmod(events.keys[order], self.state[:, 0].size)
        self.listener((first_step + step + 1) * self.dt, sender, events.sizes[order])

    def _u_at(self, segment: Segment, time: float) -> np.ndarray:
        fraction = time / self.dt - self.steps
        if self.circuit.neurons is None and fraction > grid_slack(time, self.dt):
            return self._interpolator.between(self.state, self._stretch(segment, 1), fraction)
        return self.circuit.potential(self.state)

    def _stretch(self, segment: Segment, count: int) -> Stretch:
        """The next steps. The host makes their drive, so that it is the same on every back end."""
        if self._prepared is None or self._prepared.double.origin != segment.origin:
            double = _in_double(segment)
            self._prepared = _Prepared(double, self._drive(double, double.x))
        double, drive = self._prepared
        if segment.ramp is not None:
            drive = self._drive(double, double.x_at(max(self.steps * self.dt, segment.origin)))
        return Stretch(double, range(self.steps, self.steps + count), drive, self._noise(double))

    def _drive(self, segment: Segment, x: np.ndarray) -> np.ndarray:
        """Of the lowest layer."""
        network = segment.network
        rows = network.input_of(0, x, x)
        drive = np.vstack([network.populations[0].drive(rows[part]) for part in batches(len(x), network.footprint)])
        self._push = max(self._push, float(length(drive).max()))
        held = drive if self.circuit.neurons is None else self.circuit.neurons.held(drive)
        if isinstance(self.circuit.neurons, IntegerNeurons) and np.abs(held).max() > MOST_EXACT:
            raise ArgumentError(f"x drives a neuron to {np.abs(drive).max():g}, but FixedPoint saturates at 16")
        return held

    def _noise(self, segment: Segment) -> Noise | None:
        network = segment.network
        strength = self.experiment.conditions.noise
        return Noise(self._noise_keys, strength * np.sqrt(network.rates * self.dt) * network.real) if strength else None

    def _first_state(self, u: np.ndarray) -> np.ndarray:
        state = np.zeros((len(u), self.circuit.planes, u.shape[1]))
        first = {"u": u.astype(np.float64)}
        if self.circuit.neurons is not None:
            drive = self._stretch(next(self.experiment.segments(0.0, 0.0)), 0).drive
            first = self.circuit.neurons.start(first["u"], drive)
        variables = self.circuit.named(state)
        for name, values in first.items():
            variables[name][:] = values
        return state

    def _check_bounded(self, u: np.ndarray) -> None:
        peaks = np.maximum(u.max(axis=1), -u.min(axis=1))
        neurons = self.circuit.neurons
        most = np.inf
        if isinstance(neurons, SpikingNeurons):
            push = self._push + self.experiment.conditions.noise * np.sqrt(u.shape[1])
            most = RUNAWAY * push * (1 + self.steps * self.dt / neurons.tau) + RUNAWAY * neurons.size
        for sample in np.flatnonzero(~np.isfinite(peaks) | (peaks > most)):
            verb = "spikes" if isinstance(neurons, SpikingNeurons) else "grew"
            raise DivergenceError(
                f"sample {sample} {verb} without bound, and the run was stopped at t={self.steps * self.dt:g}. "
                + remedies(self.circuit)
            )

    def _warn_of_rounding(self) -> None:
        delay = self.circuit.delay
        if delay and not self.circuit.delay_steps:
            checks.warn(f"delay={delay:g} is less than half a step of {self.dt:g}, so there is none. Use a shorter dt.")
        changes = self.experiment.changes
        lost = np.flatnonzero(np.diff(np.floor(changes / self.dt + grid_slack(changes, self.dt))) == 0)
        if lost.size:
            checks.warn(
                f"dt: what holds from t={changes[lost[0]]:g} never acts, since the next change falls within the same "
                f"step of {self.dt:g}. Use a shorter dt."
            )


def remedies(circuit: Circuit) -> str:
    """For a network that is unstable."""
    has_own_weights = any(population.weights is not None for population in circuit.network.populations)
    helps = {
        "more weight_bits": isinstance(circuit.neurons, IntegerNeurons),
        "weights that are nearer the ideal ones": has_own_weights,
        "a shorter delay": circuit.delay_steps > 0,
        "smaller spikes": isinstance(circuit.neurons, SpikingNeurons),
        "a shorter dt": True,
    }
    return f"Try {', or '.join(remedy for remedy, applies in helps.items() if applies)}."


def _in_double(segment: Segment) -> Segment:
    def double(array: np.ndarray) -> np.ndarray:
        return array.astype(np.float64, copy=False)

    ramp = None if segment.ramp is None else double(segment.ramp)
    return replace(segment, network=segment.network.mapped(double), x=double(segment.x), ramp=ramp)
