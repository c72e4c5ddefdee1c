"""A model, its input and its conditions, cut into segments over which nothing changes."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.conditions import Conditions
from slca_sim.model.features import Features
from slca_sim.model.hierarchy import Model, build_network, check_model
from slca_sim.model.layers import BaseLayer, as_samples, preprocessed
from slca_sim.model.network import Network
from slca_sim.model.stimulus import Frames, Input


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
        self._peaks = np.maximum(self.seen.max(axis=(0, 2)), -self.seen.min(axis=(0, 2)))
        if warn:
            _check_scale(float(self._peaks.max()), self.dtype)

        self.conditions.check(self.ideal)
        self._network_changes = sorted({0.0} | self.conditions.changes)
        self.changes = np.union1d(self._network_changes, [] if self.frame_times is None else self.frame_times)
        self._latest: tuple[int, Network] | None = None

    @property
    def features(self) -> Features:
        """What a path must support to follow the experiment from start to end."""
        return self.ideal.features | self.conditions.features

    @property
    def input(self) -> np.ndarray | Frames:
        """The input in the form that `simulate` takes."""
        return self.frames[0] if self.frame_times is None else Frames(self.frames, self.frame_times)

    @property
    def unit(self) -> float:
        """What absolute tolerances are multiplied by: 1, or less for a faint sample or a low `lam`, as in volts."""
        sizes = np.append(self._peaks, [layer.lam for layer in self.model.layers])
        return max(100 * float(sizes[sizes > 0].min(initial=0.01)), _faintest(self.dtype))

    def subset(self, samples: np.ndarray) -> "Experiment":
        """The same experiment on some of its samples. It shares the synapses, which can be slow to spell out."""
        self.network_at(0.0)
        part = copy.copy(self)
        part.frames = self.frames[:, samples]
        part.seen = np.ascontiguousarray(self.seen[:, samples])
        part.samples = len(samples)
        return part

    def network_at(self, time: float) -> Network:
        """The same object until the network itself changes, so that back ends can keep what they derive from it."""
        index = int(np.searchsorted(self._network_changes, time, side="right"))
        latest = self._latest  # read once, since another thread may replace it
        if latest is None or latest[0] != index:
            latest = (index, self.conditions.acting(self._wired, time))
            self._latest = latest
        return latest[1]

    def x_at(self, time: float) -> np.ndarray:
        """The preprocessed input. There is none before the first frame."""
        if self.frame_times is None:
            return self.seen[0]
        index = int(np.searchsorted(self.frame_times, time, side="right")) - 1
        return self.seen[index] if index >= 0 else np.zeros_like(self.seen[0])

    def segments(self, start: float, end: float) -> Iterator[Segment]:
        """The segments that cover `start` to `end`: always at least one."""
        inner = self.changes[(self.changes > start) & (self.changes < end)].tolist()
        for first, last in pairwise([start, *inner, end]):
            origin = float(self.changes[np.searchsorted(self.changes, first, side="right") - 1])
            yield Segment(origin, last, self.network_at(first), self.x_at(first), final=origin == self.changes[-1])

    def stretches(self, times: np.ndarray) -> Iterator[tuple[slice, Network, np.ndarray]]:
        """Runs of consecutive `times` that share a network and an input. At a change, the new ones hold."""
        changes_so_far = np.searchsorted(self.changes, times, side="right")
        breaks = (np.flatnonzero(np.diff(changes_so_far)) + 1).tolist()
        for first, last in pairwise([0, *breaks, len(times)]):
            if first < last:
                yield slice(first, last), self.network_at(times[first]), self.x_at(times[first])

    @cached_property
    def _wired(self) -> Network:
        return self.conditions.synapses(self.ideal)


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


def _faintest(dtype: np.dtype) -> float:
    """Amplitudes and error norms are sums of squares, which must resolve a rounding error of the input."""
    return float(np.sqrt(np.finfo(dtype).tiny) / np.finfo(dtype).eps)


def _check_scale(peak: float, dtype: np.dtype) -> None:
    least = _faintest(dtype)
    if 0 < peak < least:
        fix = ", or use dtype='float64'" if dtype == np.float32 else ""
        raise ArgumentError(
            f"x reaches only {peak:.2g}, and below {least:.0e} its squares underflow {dtype}. "
            f"Scale the input and lam up by the same factor{fix}."
        )
