"""A model, its input and its conditions, cut into segments over which nothing changes."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.model import times
from slca_sim.model.conditions import Conditions
from slca_sim.model.features import Features
from slca_sim.model.hierarchy import Model, build_network, check_model
from slca_sim.model.layers import BaseLayer, as_samples, preprocessed
from slca_sim.model.magnitudes import refuse_faint, tolerance_unit
from slca_sim.model.network import Network
from slca_sim.model.stimulus import Frames, Input
from slca_sim.model.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Segment:
    """An autonomous ODE from `origin`, the last change, to `end`."""

    origin: float
    end: float
    network: Network
    x: np.ndarray  # (samples, inputs), preprocessed
    final: bool  # no change follows, so samples may settle


class Experiment:
    """Everything that defines `du/dt` at every time. `warn=False` is for an input that has been judged before."""

    def __init__(
        self,
        model: Model,
        x: Input,
        dtype: DTypeLike | None = None,
        conditions: Conditions | None = None,
        *,
        warn: bool = True,
    ) -> None:
        self.model = check_model(model)
        self.dtype = checks.float_dtype(model.dtype if dtype is None else dtype)
        self.conditions = conditions or Conditions()

        lowest = model.layers[0]
        self.frame_times = x.times if isinstance(x, Frames) else None
        self.frames = _as_frames(lowest, x, self.dtype)  # (frames, samples, *input_shape), as given
        if warn:
            _warn_of_range(lowest, self.frames)
        self.samples = self.frames.shape[1]
        self.input_shape = self.frames.shape[2:]
        self.ideal = build_network(model, self.input_shape, self.dtype)

        seen = preprocessed(lowest, self.frames.reshape(-1, *self.input_shape))
        self.seen = seen.reshape(len(self.frames), self.samples, -1)  # (frames, samples, inputs), preprocessed
        if warn:
            refuse_faint(self.peaks, self.ideal.populations[0])

        self._timeline = Timeline(self.ideal, self.conditions)
        self._shortest_tau = 1 / float(self.ideal.rates.max())
        frame_times = np.zeros(1) if self.frame_times is None else self.frame_times
        self.changes = times.distinct([0.0, *self._timeline.times, *frame_times], least=self._shortest_tau)
        self._event_starts = self._change_of(self._timeline.times)
        self._frame_starts = self._change_of(frame_times)
        if warn:
            self._warn_of_lost_frames()

    @property
    def features(self) -> Features:
        """What a path must support to follow the experiment from start to end."""
        return self.ideal.features | self.conditions.features

    @property
    def input(self) -> np.ndarray | Frames:
        """The input in the form that `simulate` takes."""
        return self.frames[0] if self.frame_times is None else Frames(self.frames, self.frame_times)

    @property
    def peaks(self) -> np.ndarray:
        """Each sample's largest absolute input."""
        return np.maximum(self.seen.max(axis=(0, 2)), -self.seen.min(axis=(0, 2))).astype(np.float64)

    @property
    def lam_unit(self) -> float:
        """What absolute tolerances are multiplied by for the sake of a low `lam`."""
        return float(tolerance_unit(np.array([layer.lam for layer in self.model.layers]), self.dtype).min())

    @property
    def drive_sizes(self) -> np.ndarray:
        """For each sample, about how far its input and the currents can drive a neuron."""
        currents = max((np.abs(current.values).max() for current in self.conditions.currents), default=0.0)
        return np.maximum(self.peaks * self.ideal.populations[0].operator.longest_atom, currents)

    @property
    def unit(self) -> float:
        """What an absolute tolerance is multiplied by, to suit `lam` and every sample at once."""
        return min(self.lam_unit, float(tolerance_unit(self.drive_sizes, self.dtype).min()))

    def snapped(self, moments: ArrayLike) -> np.ndarray:
        """The times, with each that is the same as a change replaced by it."""
        return times.snapped(moments, self.changes, least=self._shortest_tau)

    def subset(self, samples: np.ndarray) -> "Experiment":
        """The same experiment on some of its samples. It shares the synapses, which can be slow to spell out."""
        part = copy.copy(self)
        part.frames = self.frames[:, samples]
        part.seen = np.ascontiguousarray(self.seen[:, samples])
        part.samples = len(samples)
        return part

    def network_at(self, time: float) -> Network:
        """The same object until the network itself changes, so that back ends can keep what they derive from it."""
        return self._network_from(self._change_at(time))

    def x_at(self, time: float) -> np.ndarray:
        """The preprocessed input. There is none before the first frame."""
        return self._x_from(self._change_at(time))

    def frames_at(self, moments: np.ndarray) -> np.ndarray:
        """The index of the frame that holds at each time, or -1 before the first."""
        return self._frame_from(self._change_of(self.snapped(moments)))

    def segment_edges(self, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the end of each segment from `start` to `end`: always at least one."""
        first, last = self.snapped([start, end])
        inner = self.changes[(self.changes > first) & (self.changes < last)]
        return np.append(self._change_at(start), inner), np.append(inner, end)

    def segments(self, start: float, end: float) -> Iterator[Segment]:
        origins, ends = self.segment_edges(start, end)
        for origin, last in zip(origins.tolist(), ends.tolist(), strict=True):
            final = origin == self.changes[-1]
            yield Segment(origin, last, self._network_from(origin), self._x_from(origin), final)

    def stretches(self, moments: np.ndarray) -> Iterator[tuple[slice, Network, np.ndarray]]:
        """Runs of consecutive times that share a network and an input. At a change, the new ones hold."""
        origins = self._change_of(self.snapped(moments))
        breaks = (np.flatnonzero(np.diff(origins)) + 1).tolist()
        for first, last in pairwise([0, *breaks, len(moments)]):
            if first < last:
                yield slice(first, last), self._network_from(origins[first]), self._x_from(origins[first])

    def _change_of(self, moments: np.ndarray) -> np.ndarray:
        """The last change at or before each time."""
        return self.changes[np.searchsorted(self.changes, moments, side="right") - 1]

    def _change_at(self, time: float) -> float:
        return float(self._change_of(self.snapped(time)))

    def _network_from(self, change: float) -> Network:
        return self._timeline.network_after(int(np.searchsorted(self._event_starts, change, side="right")))

    def _frame_from(self, change: ArrayLike) -> np.ndarray:
        return np.asarray(np.searchsorted(self._frame_starts, change, side="right")) - 1

    def _x_from(self, change: float) -> np.ndarray:
        index = int(self._frame_from(change))
        return self.seen[index] if index >= 0 else np.zeros_like(self.seen[0])

    def _warn_of_lost_frames(self) -> None:
        lost = np.flatnonzero(np.diff(self._frame_starts) == 0)
        if lost.size:
            checks.warn(
                f"times: {lost.size} frames are never shown, since the next one's time differs only by rounding. The "
                f"first is frame {lost[0]}, at {self._frame_starts[lost[0]]:g}. If the times are float32, use float64."
            )


def _as_frames(layer: BaseLayer, x: Input, dtype: np.dtype) -> np.ndarray:
    """A read-only copy of any input, in which a constant one is a single frame."""
    if isinstance(x, Frames):
        shape = as_samples(layer, x.frames[0], "a frame").shape
        frames = checks.finite_copy("frames", x.frames, dtype, item="frame").reshape(-1, *shape)
    else:
        frames = checks.finite_copy("x", as_samples(layer, x), dtype, item="sample")[None]
    frames.flags.writeable = False
    return frames


def _warn_of_range(layer: BaseLayer, x: np.ndarray) -> None:
    trained_up_to = layer.info.get("input_range", (0, math.inf))[1]
    if 0 < trained_up_to <= 1.5 and x.max() > 10:
        checks.warn(
            f"x reaches {x.max():g}, but the model was trained on values up to {trained_up_to:g}. "
            "If these are pixels in 0-255, divide them by 255 (--divide-by 255)."
        )
