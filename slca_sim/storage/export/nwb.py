"""Neurodata Without Borders: trajectories as time series, and spikes as units."""

import json
import math
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError, BackendError
from slca_sim.machine import require_disk
from slca_sim.model.arrays import Shape
from slca_sim.model.variables import LONG_NAMES
from slca_sim.progress import Report
from slca_sim.results.spikes import FIELDS, SPIKE_BYTES
from slca_sim.storage.export.excerpt import CHOOSE_LESS, Excerpt
from slca_sim.version import __version__

if TYPE_CHECKING:
    from hdmf.common import DynamicTable
    from pynwb import NWBFile, TimeSeries
    from pynwb.misc import Units

MOST_AXES = 4  # of a time series
UNTOLD_TAU_SECONDS = 1.0


def write(excerpt: Excerpt, path: Path, report: Report) -> None:
    try:
        from pynwb import NWBHDF5IO
    except ImportError:
        raise BackendError("out: writing .nwb needs pynwb: pip install pynwb") from None
    if excerpt.integers is not None:
        raise ArgumentError("variables has 'integers', which are not a recording; export them to .npz or .mat")
    variables = excerpt.variables()
    spike_bytes = 0 if excerpt.spike_span is None else len(excerpt.spikes) * SPIKE_BYTES
    require_disk(sum(one.nbytes for one in variables.values()) + spike_bytes, path.parent, "out", CHOOSE_LESS)

    file, series = _laid_out(excerpt)
    with NWBHDF5IO(str(path), "x") as stream:
        stream.write(file)
        # The series were made empty, and are filled a block at a time.
        for index, (key, (values, shape)) in enumerate(variables.items()):
            dataset = series[key].data.dataset
            for block in excerpt.blocks(math.prod(shape[2:])):
                part = excerpt.read(values, block)
                dataset[block] = part.reshape(_within_axes(part.shape))
                report((index + excerpt.fraction_before(block)) / len(variables))


def _laid_out(excerpt: Excerpt) -> tuple["NWBFile", dict[str, "TimeSeries"]]:
    from pynwb import NWBFile

    run = excerpt.run
    tau_seconds = excerpt.tau_seconds or UNTOLD_TAU_SECONDS
    if excerpt.tau_seconds is None:
        checks.warn("tau_seconds was not given, so the file takes tau for 1 second. Pass tau_seconds= (--tau-seconds).")
    shortest_tau = min(float(np.min(layer.tau)) for layer in excerpt.layers[0].experiment.model.layers)
    seconds = tau_seconds / shortest_tau  # in one unit of the run's time
    file = NWBFile(
        session_description=f"A simulation by slca_sim {__version__}, {run.status}, with tau = {tau_seconds:g} s",
        identifier=run.config["id"],
        session_start_time=datetime.fromisoformat(run.config["created"]),
        experiment_description=repr(run.model),
        notes=json.dumps(run.config),
    )
    module = file.create_processing_module("slca", "The simulated samples, which the series have on their second axis")
    module.add(_samples(excerpt))
    series = _series(excerpt, seconds)
    for one in series.values():
        file.add_acquisition(one)
    if excerpt.spike_span is not None and len(excerpt.spikes):
        file.units = _units(excerpt, seconds)
    return file, series


def _samples(excerpt: Excerpt) -> "DynamicTable":
    from hdmf.common import DynamicTable, VectorData

    run = excerpt.run
    status = run.stats.status[excerpt.samples].tolist()
    columns = [VectorData(name="status", description="how the sample ended", data=status)]
    if run.labels is not None:
        labels = run.labels[excerpt.samples].tolist()
        columns.append(VectorData(name="label", description="label of the sample", data=labels))
    return DynamicTable(name="samples", description="The id is the index", id=excerpt.samples, columns=columns)


def _series(excerpt: Excerpt, seconds: float) -> dict[str, "TimeSeries"]:
    from pynwb import H5DataIO, TimeSeries

    series: dict[str, TimeSeries] = {}
    times = seconds * excerpt.run.t[excerpt.rows]
    variables = excerpt.variables()
    for layer in excerpt.layers:
        for name in excerpt.names:
            key = excerpt.key(layer, name)
            values, shape = variables[key]
            axes = excerpt.axes(layer, name)
            layout = {"axes": ["time", "sample", *axes], "shape": shape}
            series[key] = TimeSeries(
                name=key,
                description=LONG_NAMES[name],
                comments=json.dumps(layout | ({"group": axes["group"].tolist()} if "group" in axes else {})),
                data=H5DataIO(shape=_within_axes(shape), dtype=values.dtype),
                unit="a.u.",
                timestamps=next(iter(series.values()), times),  # the later ones link to the first's
            )
    return series


def _within_axes(shape: Shape) -> Shape:
    """A convolution's positions and groups share the third axis. A series's comments have the whole shape."""
    return shape if len(shape) <= MOST_AXES else (*shape[:2], math.prod(shape[2:-1]), shape[-1])


def _units(excerpt: Excerpt, seconds: float) -> "Units":
    """One for each neuron of each sample in which it fires."""
    from hdmf.common import VectorData, VectorIndex
    from pynwb.misc import Units

    naming = [name for name in dict(excerpt.spikes) if name not in ("time", "size")]
    spikes = excerpt.spikes[np.lexsort([excerpt.spikes[name] for name in reversed(naming)])]
    is_last = np.append(np.any([np.diff(spikes[name]) for name in naming], axis=0), True)
    ends = np.flatnonzero(is_last) + 1
    times = VectorData(name="spike_times", description=FIELDS["time"][1], data=seconds * spikes.time)
    sizes = VectorData(name="spike_sizes", description=FIELDS["size"][1], data=spikes.size)
    columns = [VectorData(name=name, description=FIELDS[name][1], data=spikes[name][is_last]) for name in naming]
    for ragged in (times, sizes):
        columns += [ragged, VectorIndex(name=f"{ragged.name}_index", data=ends, target=ragged)]
    return Units(
        name="units",
        description="Each neuron of each sample in which it fires",
        id=np.arange(len(ends)),
        columns=columns,
        resolution=seconds * excerpt.run.config["dt"],
    )
