"""Writing a whole run file from rows that already exist, in memory or in another file."""

from pathlib import Path

from slca_sim.machine import require_disk
from slca_sim.model.arrays import batches
from slca_sim.results.record import Header, Source
from slca_sim.results.spikes import BLOCK_SPIKES, SPIKE_BYTES
from slca_sim.storage import files, hdf5
from slca_sim.storage.runs.layout import Destination, Layout
from slca_sim.storage.runs.snapshots import SLOTS

BLOCK_BYTES = 2**25


SMALLER = (
    "fewer save times (save_at), fewer variables (record=('energy', 'gap')), only some samples or groups "
    "(record_samples, record_groups), or dtype='float32'"
)


def check_space(path: Path, header: Header, rows: int, spikes: int = 0) -> None:
    experiment = header.recording.experiment
    fixed = 2 * experiment.frames.nbytes + sum(layer.basis.nbytes for layer in experiment.model.layers)
    states = 2 * experiment.samples * experiment.ideal.size * experiment.dtype.itemsize
    if header.circuit is not None:
        states += SLOTS * 8 * experiment.samples * header.circuit.planes * experiment.ideal.size
    growing = rows * header.recording.row_bytes + spikes * SPIKE_BYTES
    needed = 1.02 * growing + fixed + states + 2**16  # with room for HDF5's own tables
    require_disk(needed, path.parent, f"out: the run in {path}", f"Use another disk, {SMALLER}.")


def write_whole(source: Source, destination: Destination) -> Path:
    """The file appears only once it is whole. A run whose writer never ended it is marked as recovered."""
    recording = source.header.recording
    times = source.times()
    with files.atomic_path(destination.path, overwrite=destination.overwrite) as temporary:
        check_space(destination.path, source.header, source.rows, source.spike_count())
        with hdf5.create_hdf5(temporary) as file:
            layout = Layout(file, source.header, source.rows)
            for rows in batches(source.rows, recording.row_bytes, BLOCK_BYTES):
                layout.append(times[rows], {key: source.read(*key, (rows,)) for key in recording.keys})
            for part in batches(source.spike_count(), 1, BLOCK_SPIKES):
                layout.add_spikes(source.spikes(part))
            layout.commit_clock(source.last_snapshot())
            layout.finish("recovered" if source.status in ("running", "killed") else source.status, source.ending())
    return destination.path
