"""Converting a run for other tools. A format is one module with a `write` function, and one entry in `WRITERS`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from slca_sim import checks
from slca_sim.checks import Indices
from slca_sim.errors import ArgumentError
from slca_sim.progress import Report, progress_bar
from slca_sim.results.run import Run
from slca_sim.storage import files
from slca_sim.storage.export import matlab, npz, nwb, table
from slca_sim.storage.export.excerpt import Excerpt

WRITERS: dict[str, Callable[[Excerpt, Path, Report], None]] = {
    ".npz": npz.write,
    ".mat": matlab.write,
    ".csv": table.write,
    ".nwb": nwb.write,
}


def export_run(
    run: Run,
    out: files.FilePath,
    *,
    variables: str | Sequence[str] | None = None,
    samples: Indices | None = None,
    times: ArrayLike | slice | None = None,
    layers: Indices | None = None,
    tau_seconds: float | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Path:
    """Write part or all of a run to `out`, whose suffix (.npz, .mat, .csv or .nwb) gives the format.

    Args:
        run: A `Run`, from `simulate` or `load_run`.
        variables: Names of what was recorded or follows from it; by default, what was recorded. "spikes" are
            those within the span of `times`. "integers" are the test vectors of a `FixedPoint` run.
        samples: Indices of simulated samples, as in `run.samples`.
        times: Saved times, or `slice(start, stop)` for all from `start` to `stop`, both included.
        layers: Indices of a hierarchy's layers.
        tau_seconds: For .nwb, whose times are seconds: how long `tau` is, or the shortest if there are several.
        overwrite: Replace `out` if it exists, once the new file is whole.
        progress: Show a progress bar; by default only on a terminal or in a notebook, for long work.
    """
    path = files.as_path("out", out)
    write = WRITERS.get(path.suffix.lower())
    if write is None:
        raise ArgumentError(f"out must end in {', '.join(WRITERS)}, which gives its format, not {path.name!r}")
    excerpt = Excerpt.of(run, variables, samples, times, layers)
    if tau_seconds is not None:
        if write is not nwb.write:
            raise ArgumentError("tau_seconds is for .nwb; the other formats keep the run's own times")
        excerpt = replace(excerpt, tau_seconds=checks.number("tau_seconds", tau_seconds, above=0))
    with files.atomic_path(path, overwrite=overwrite) as temporary, progress_bar(progress, "exporting") as report:
        write(excerpt, temporary, report)
    return path
