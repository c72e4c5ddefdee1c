"""What the names on a command line stand for."""

import os
from pathlib import Path

import h5py

from slca_sim.storage import files, hdf5
from slca_sim.storage.files import FilePath
from slca_sim.storage.modelfile import shipped_models
from slca_sim.storage.runs.layout import partial_path, whole_path

SWEEP_TABLE = "results.h5"


def stored_kind(path: Path) -> str:
    """What the package stored in this file ("run", "model", ...), or "" if it is anything else."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK) and h5py.is_hdf5(path)):
        return ""
    with hdf5.reading(path) as file:
        return hdf5.kind_of(file)


def kind_named(name: str) -> str:
    """As `stored_kind`, but a shipped name is a model, and a run may still be NAME.partial, or no longer.

    A sweep's folder stands for its table.
    """
    path = files.as_path("FILE", name)
    if name in shipped_models() and not os.path.isfile(path):
        return "model"
    if os.path.isdir(path):
        return "sweep" if stored_kind(path / SWEEP_TABLE) == "sweep" else ""
    if not os.path.exists(path) and (os.path.isfile(partial_path(path)) or os.path.isfile(whole_path(path))):
        return "run"
    return stored_kind(path)


def names_a_folder(out: str) -> bool:
    """Whether an --out that takes either means a folder, which need not exist yet."""
    path = files.as_path("--out", out)
    return os.path.isdir(path) or out.endswith(("/", "\\")) or not path.suffix


def picture_target(flag: str, name: FilePath, overwrite: bool) -> Path:
    """Where a figure will go. It is checked before the work that the figure shows."""
    from slca_sim.plots.saving import picture_path  # loads Matplotlib

    path = picture_path(flag, name)
    files.check_target(path, overwrite)
    return path
