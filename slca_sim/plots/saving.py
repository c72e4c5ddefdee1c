"""Writing a figure to a file."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.storage import files
from slca_sim.storage.files import FilePath

DPI = 130


def picture_path(name: str, value: FilePath) -> Path:
    """A path whose suffix names a format that figures can be written in."""
    path = files.as_path(name, value)
    formats = FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}  # that one needs LaTeX
    if path.suffix[1:].lower() not in formats:
        raise ArgumentError(f"{path} names no picture format; end it in .png, .pdf or .svg")
    return path


def save_figure(figure: Figure, path: FilePath, *, overwrite: bool = False) -> None:
    """Write a figure whole or not at all, in the format that its suffix names, and release it from pyplot."""
    try:
        with files.atomic_path(picture_path("path", path), overwrite=overwrite) as temporary:
            figure.savefig(temporary, dpi=DPI)
    finally:
        style.close(figure)
