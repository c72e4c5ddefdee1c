"""A model, its input and its conditions, cut into segments over which nothing jumps."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model import times
from slca_sim.model.arrays import batches
from slca_sim.model.conditions import Conditions
from slca_sim.model.course import Course, Footage, Standards
from slca_sim.model.features import Features, Stepping
from slca_sim.model.hierarchy import Model, build_network, check_model
from slca_sim.model.inputs import Samples, as_samples, masked_samples, preprocessed
from slca_sim.model.layers import BaseLayer
from slca_sim.model.magnitudes import refuse_faint, tolerance_unit
from slca_sim.model.masks import mask_weights, split_mask
from slca_sim.model.network import Network
from slca_sim.model.stimulus import Frames, Input
from slca_sim.model.timeline import Timeline, is_by_sample

CACHED_NUMBERS = 2**16  # of a video that are preprocessed at a time, so that their float64 copies stay in the cache
EVERY_SAMPLE = slice(None)

# For the size of a course, in which a float64 counts as two numbers.
BOOKKEEPING_NUMBERS = 1024  # of a segment
COPIES_OF_EVENTS = 4
COPIES_OF_RAMPS = 6


@dataclass(frozen=True, eq=False)
class Segment:
    """The ODE from `origin`, the last change, to `end`. Without a ramp it is autonomous."""

    origin: float
    end: float
    network: Network
    x: np.ndarray  # the network's rows at `origin`: the preprocessed input, and any mask and samples' own currents
    final: bool  # no change follows, so samples may settle
    ramp: np.ndarray | None = None  # dx/dt, like `x`; only the input itself moves

    def part(self, samples: slice | np.ndarray) -> "Segment":
        return replace(self, x=self.x[samples], ramp=None if self.ramp is None else self.ramp[samples])

    def x_at(self, t: np.ndarray | float) -> np.ndarray:
        """At one time, or at one for each sample."""
        if self.ramp is None:
            return self.x
        return (self.x + np.reshape(t - self.origin, (-1, 1)) * self.ramp).astype(self.x.dtype, copy=False)


class Experiment:
    """Everything that defines `du/dt` at every time. `warn=False` is for an input that has been judged before."""

    def __init__(
        self,
        model: Model,
        x: Input,
        dtype: DTypeLike | None = None,
        conditions: Conditions | None = None,
        *,
        mask: ArrayLike | None = None,
        warn: bool = True,
    ) -> None:
        self.model = check_model(model)
        self.dtype = checks.float_dtype(model.dtype if dtype is None else dtype)
        self.conditions = conditions or Conditions()

        lowest = model.layers[0]
        self.frame_times = x.times if isinstance(x, Frames) else None
        self.between = x.between if isinstance(x, Frames) else "hold"
        # Both are (frames, samples, *input_shape). The frames are as given, but 0 where the mask is.
        self.frames, self.masks = _as_frames(lowest, x, mask, self.dtype)
        self.samples = self.frames.shape[1]
        self.input_shape = self.frames.shape[2:]
        if warn:
            _warn_of_range(lowest, self.frames)
        self._timeline = Timeline(self._network(), self.conditions, self.samples)
        self.ideal = self._timeline.ideal

        self.seen = _seen(lowest, self.frames, self.masks)  # (frames, samples, inputs), preprocessed
        if warn:
            refuse_faint(self.peaks, self.ideal.populations[0])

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
        ramps = [Stepping.RAMP] if self.has_ramps else []
        return self.ideal.features.union(self.conditions.features, self._timeline.features, ramps)

    @property
    def has_ramps(self) -> bool:
        return self.between == "linear" and len(self.frames) > 1

    @property
    def input(self) -> np.ndarray | Frames:
        """The input in the form that `simulate` takes."""
        if self.frame_times is None:
            return self.frames[0]
        return Frames(self.frames, self.frame_times, between=self.between)

    @property
    def mask(self) -> np.ndarray | None:
        """The mask in the form that `simulate` takes."""
        return self.masks[0] if self.masks is not None and self.frame_times is None else self.masks

    @property
    def peaks(self) -> np.ndarray:
        """Each sample's largest absolute input."""
        return np.maximum(self.seen.max(axis=(0, 2)), -self.seen.min(axis=(0, 2))).astype(np.float64)

    @property
    def lam_unit(self) -> float:
        """What absolute tolerances are multiplied by for the sake of a low `lam`."""
        return float(tolerance_unit(np.hstack([layer.lam for layer in self.model.layers]), self.dtype).min())

    @property
    def drive_sizes(self) -> np.ndarray:
        """For each sample, about how far its input and the currents can drive a neuron."""
        sizes = self.peaks * self.ideal.populations[0].operator.longest_atom
        for current in self.conditions.currents:
            patterns = len(current.values) if is_by_sample(current, self.ideal) else 1
            sizes = np.maximum(sizes, np.abs(current.values).reshape(patterns, -1).max(axis=1))
        return sizes

    @property
    def unit(self) -> float:
        """What an absolute tolerance is multiplied by, to suit `lam` and every sample at once."""
        return min(self.lam_unit, float(tolerance_unit(self.drive_sizes, self.dtype).min()))

    def snapped(self, moments: ArrayLike) -> np.ndarray:
        """The times, with each that is the same as a change replaced by it."""
        return times.snapped(moments, self.changes, least=self._shortest_tau)

    def subset(self, samples: np.ndarray) -> "Experiment":
        """The same experiment on some of its samples. If it can, it shares the synapses, which are slow to build."""
        part = copy.copy(self)
        part.frames = self.frames[:, samples]
        part.masks = None if self.masks is None else self.masks[:, samples]
        part.seen = np.ascontiguousarray(self.seen[:, samples])
        part.samples = len(samples)
        if any(population.has_sample_current for population in self.ideal.populations):
            currents = [
                replace(one, values=one.values[samples % len(one.values)]) if is_by_sample(one, self.ideal) else one
                for one in self.conditions.currents
            ]
            return part.variant(conditions=replace(self.conditions, currents=tuple(currents)))
        return part

    def variant(self, dtype: DTypeLike | None = None, conditions: Conditions | None = None) -> "Experiment":
        """The same model and input in another dtype, or under other conditions."""
        dtype = self.dtype if dtype is None else dtype
        return Experiment(self.model, self.input, dtype, conditions or self.conditions, mask=self.mask, warn=False)

    def network_at(self, time: float) -> Network:
        """The same object until the network itself changes, so that back ends can keep what they derive from it."""
        return self._segment(self._change_at(time), time).network

    def x_at(self, time: float) -> np.ndarray:
        """The network's rows. There is no input before the first frame."""
        return self._segment(self._change_at(time), time).x_at(time)

    def frames_at(self, moments: np.ndarray) -> np.ndarray:
        """The index of the last frame that has begun at each time, or -1 before the first."""
        return self._frame_from(self._change_of(self.snapped(moments)))

    def segment_edges(self, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """The origin and the end of each segment from `start` to `end`: always at least one."""
        first, last = self.snapped([start, end])
        inner = self.changes[(self.changes > first) & (self.changes < last)]
        return np.append(self._change_at(start), inner), np.append(inner, end)

    def segments(self, start: float, end: float) -> Iterator[Segment]:
        origins, ends = self.segment_edges(start, end)
        return map(self._segment, origins.tolist(), ends.tolist())

    def numbers_per_segment(self, samples: int) -> int:
        """About how much each segment adds to the tables of so many samples, and to what a back end makes of those."""
        network = self.ideal
        for_all = BOOKKEEPING_NUMBERS + (COPIES_OF_EVENTS * network.size if len(self._event_starts) else 0)
        for_each = 4  # two counts in int64
        if len(self.frames) > 1:
            copies = 1 + (self.masks is not None) + COPIES_OF_RAMPS * self.has_ramps
            for_each += copies * self.seen.shape[2] + (1 + self.has_ramps) * network.size
        if any(population.has_sample_current for population in network.populations):
            for_each += COPIES_OF_EVENTS * network.size
        return for_all + samples * for_each

    def course(self, origins: np.ndarray, ends: np.ndarray) -> Course:
        """Consecutive segments from `segment_edges`, without the one that no change follows."""
        events = self._events_by(origins)
        shown, frames = np.unique(self._frame_from(origins), return_inverse=True)
        return Course(
            origins=origins,
            ends=ends,
            lengths=self.changes[np.searchsorted(self.changes, origins, side="right")] - origins,
            changes=len(self.changes),
            network=self._timeline.after(int(events[0])).network,
            layers=self._timeline.courses(events),
            footage=self._footage(shown, EVERY_SAMPLE).with_margin(self.ideal.populations[0].operator),
            frames=frames,
        )

    def standards(self, moments: np.ndarray, samples: slice | np.ndarray) -> Standards:
        """At increasing times. At a change, the new ones hold."""
        origins = self._change_of(self.snapped(moments))
        shown, frames = np.unique(self._frame_from(origins), return_inverse=True)
        population = self.ideal.populations[0]
        footage = self._footage(shown, samples).with_margin(population.operator)
        thresholds = self._timeline.thresholds(0, self._events_by(origins))
        if footage.ramp is None:
            return Standards(population, thresholds, footage.x, footage.mask, frames)
        elapsed = (moments - footage.starts[frames])[:, None, None]
        x = (footage.x[frames] + elapsed * footage.ramp.astype(self.dtype)[frames]).astype(self.dtype)
        mask = None if footage.mask is None else footage.mask[frames]
        return Standards(population, thresholds, x, mask, np.arange(len(moments)))

    def stretches(
        self, moments: np.ndarray, samples: slice | np.ndarray = EVERY_SAMPLE
    ) -> Iterator[tuple[slice, Network, np.ndarray]]:
        """Runs of consecutive times that share a network and its rows. At a change, the new ones hold."""
        origins = self._change_of(self.snapped(moments))
        breaks = (np.flatnonzero(np.diff(origins)) + 1).tolist()
        for first, last in pairwise([0, *breaks, len(moments)] if len(moments) else []):
            segment = self._segment(float(origins[first]), float(moments[last - 1]), samples)
            if segment.ramp is None:
                yield slice(first, last), segment.network, segment.x
            else:
                yield from (
                    (slice(row, row + 1), segment.network, segment.x_at(moments[row])) for row in range(first, last)
                )

    def _network(self) -> Network:
        lowest, *upper = build_network(self.model, self.input_shape, self.dtype).populations
        if self.masks is None:
            return Network((lowest, *upper))
        if lowest.weights is not None or self.conditions.alters_synapses:
            raise ArgumentError(
                "mask has no meaning beside lateral, weight_bits or mismatch in weights: "
                "a mask gives each sample lateral weights of its own, and these fix one matrix for all"
            )
        if self.has_ramps and (self.masks != self.masks[0]).any():
            raise ArgumentError(
                "mask must be the same in every frame with between='linear', since a value can't move towards one "
                "that is unknown"
            )
        return Network((replace(lowest, masked=True), *upper))

    def _segment(self, origin: float, end: float, samples: slice | np.ndarray = EVERY_SAMPLE) -> Segment:
        moment = self._timeline.after(int(self._events_by(origin)))
        footage = self._footage(self._frame_from(origin).reshape(1), samples)
        values = footage.x[0]
        speed = None if footage.ramp is None else footage.ramp[0]
        if speed is not None:
            values = (values + (origin - footage.starts[0]) * speed).astype(self.dtype)
        masks = [] if footage.mask is None else [footage.mask[0]]
        extras = masks + moment.sample_currents(self.samples, samples)
        x = np.hstack([values, *extras]) if extras else values
        ramp = None if speed is None else np.pad(speed, ((0, 0), (0, x.shape[1] - speed.shape[1]))).astype(self.dtype)
        return Segment(origin, end, moment.network, x, final=bool(origin == self.changes[-1]), ramp=ramp)

    def _footage(self, shown: np.ndarray, samples: slice | np.ndarray) -> Footage:
        """These increasing frames. Frame -1 is the time before the first, which has no input but the first's mask."""
        frames = np.maximum(shown, 0)
        x = _chosen(self.seen, frames, samples)
        if shown[0] < 0:
            x = np.where(shown[:, None, None] < 0, 0, x)
        starts = self._frame_starts[frames]
        mask = None if self.masks is None else _chosen(self.masks, frames, samples).reshape(x.shape)
        moves = self.has_ramps & (shown >= 0) & (shown < len(self.seen) - 1)
        ramp = None
        if moves.any():
            following = frames[moves] + 1
            change = _chosen(self.seen, following, samples).astype(np.float64) - x[moves]
            ramp = np.zeros(x.shape)
            ramp[moves] = change / (self._frame_starts[following] - starts[moves])[:, None, None]
        return Footage(x, starts, mask, ramp, moves)

    def _events_by(self, change: np.ndarray | float) -> np.ndarray:
        """How many events have come."""
        return np.asarray(np.searchsorted(self._event_starts, change, side="right"))

    def _change_of(self, moments: np.ndarray) -> np.ndarray:
        """The last change at or before each time."""
        return self.changes[np.searchsorted(self.changes, moments, side="right") - 1]

    def _change_at(self, time: float) -> float:
        return float(self._change_of(self.snapped(time)))

    def _frame_from(self, change: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.searchsorted(self._frame_starts, change, side="right")) - 1

    def _warn_of_lost_frames(self) -> None:
        lost = np.flatnonzero(np.diff(self._frame_starts) == 0)
        if lost.size:
            checks.warn(
                f"times: {lost.size} frames are never shown, since the next one's time differs only by rounding. The "
                f"first is frame {lost[0]}, at {self._frame_starts[lost[0]]:g}. If the times are float32, use float64."
            )


def _chosen(video: np.ndarray, frames: np.ndarray, samples: slice | np.ndarray) -> np.ndarray:
    """Some frames of some samples: a view, if both are consecutive."""
    if (np.diff(frames) == 1).all():
        return video[frames[0] : frames[-1] + 1, samples]
    return video[frames, samples] if isinstance(samples, slice) else video[frames[:, None], samples]


def _seen(layer: BaseLayer, frames: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """(frames, samples, inputs), preprocessed."""
    if not layer.preprocessing:
        return frames.reshape(*frames.shape[:2], -1)
    seen = np.empty((*frames.shape[:2], frames[0, 0].size), frames.dtype)
    for part in batches(len(frames), frames[0].size, CACHED_NUMBERS):
        samples = frames[part].reshape(-1, *frames.shape[2:])
        seen[part] = preprocessed(layer, samples, None if masks is None else masks[part]).reshape(seen[part].shape)
    return seen


def _as_frames(layer: BaseLayer, x: Input, mask: ArrayLike | None, dtype: np.dtype) -> Samples:
    """Read-only copies of any input and its mask, in which a constant one is a single frame."""
    if isinstance(x, Frames):
        given = np.ma.getdata(x.frames)
        shape = (len(given), *as_samples(layer, given[0], "a frame").shape)
        weights = mask_weights(mask, split_mask("frames", x.frames).known, given.shape, shape)
        values = given.reshape(shape) if weights is None else np.where(weights > 0, given.reshape(shape), 0)
        # `Frames` has made a copy that nobody can change, and a video may be large.
        will_do = values.dtype == dtype and values.flags.c_contiguous and np.isfinite(values).all()
        frames = values if will_do else checks.finite_copy("frames", values, dtype, item="frame")
    else:
        values, weights = masked_samples(layer, x, mask)
        frames = checks.finite_copy("x", values, dtype, item="sample")[None]
    frames.flags.writeable = False
    return Samples(
        frames, None if weights is None else checks.frozen_array("mask", weights, dtype).reshape(frames.shape)
    )


def _warn_of_range(layer: BaseLayer, x: np.ndarray) -> None:
    trained_up_to = layer.info.get("input_range", (0, math.inf))[1]
    if 0 < trained_up_to <= 1.5 and x.max() > 10:
        checks.warn(
            f"x reaches {x.max():g}, but the model was trained on values up to {trained_up_to:g}. "
            "If these are pixels in 0-255, divide them by 255 (--divide-by 255)."
        )
