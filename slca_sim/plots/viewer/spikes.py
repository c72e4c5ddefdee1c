"""Each sample's spikes, or of very many an even share."""

from typing import Any

import numpy as np

from slca_sim.plots.viewer.packing import exact
from slca_sim.results.run import Run, contents_of
from slca_sim.results.spikes import Spikes, joined_spikes, sending_neurons

MOST_MESSAGES = 10_000  # of one sample


def spike_trains(run: Run, samples: np.ndarray) -> dict[int, dict[str, Any]]:
    """By sample, if the run recorded spikes. The table may not fit in memory, so it is read in blocks."""
    contents = contents_of(run)
    if not contents.recording.spikes:
        return {}
    counts = np.zeros(contents.experiment.samples, np.int64)
    for block in contents.spike_blocks():
        counts += np.bincount(block.sample, minlength=len(counts))
    strides = np.maximum(1, -(-counts // MOST_MESSAGES))

    passed = np.zeros_like(counts)
    parts: dict[int, list[Spikes]] = {sample: [] for sample in samples.tolist()}
    for block in contents.spike_blocks():
        for sample, kept in parts.items():
            own = np.flatnonzero(block.sample == sample)
            kept.append(block[own[-passed[sample] % strides[sample] :: strides[sample]]])
            passed[sample] += len(own)

    members = run.model.layers[0].members
    trains = {}
    for sample, kept in parts.items():
        spikes = joined_spikes(contents.recording, kept)
        trains[sample] = {
            "time": exact(spikes.time),
            "unit": exact(sending_neurons(contents.recording, spikes) // members),
            "sign": exact(np.sign(spikes.size)),
            "count": int(counts[sample]),
            "stride": int(strides[sample]),
        }
    return trains
