"""Writing a figure to a file."""

from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.machine import require_memory
from slca_sim.plots import style
from slca_sim.plots.fonts import text_as_text
from slca_sim.storage import files
from slca_sim.storage.files import FilePath

DPI = 130
PRINT_DPI = 300  # of the pictures within a vector file
VECTOR_SUFFIXES = (".pdf", ".svg", ".svgz", ".eps", ".ps")
LEAST_DPI = 10  # below that, FreeType refuses the smallest text
MOST_PIXELS = 2**16 - 1  # along a side; Matplotlib 3.8 draws no more
BYTES_A_PIXEL = 8  # four channels, and a copy


def picture_path(name: str, value: FilePath) -> Path:
    """A path whose suffix names a format that figures can be written in."""
    path = files.as_path(name, value)
    formats = FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}  # that one needs LaTeX
    if path.suffix[1:].lower() not in formats:
        raise ArgumentError(f"{path} names no picture format; end it in .png, .pdf or .svg")
    return path


def save_figure(figure: Figure, path: FilePath, *, dpi: float | None = None, overwrite: bool = False) -> None:
    """Write any Matplotlib figure whole or not at all, in the format that its suffix names, and release it from pyplot.

    Text stays text in PDF, EPS and SVG, with no Type 3 font. `dpi` is 130 by default, and 300 for the pictures
    within those three.
    """
    if not isinstance(figure, Figure):
        raise ArgumentError(f"figure must be a Matplotlib Figure, not {type(figure).__name__}")
    try:
        path = picture_path("path", path)
        if dpi is None:
            dpi = PRINT_DPI if path.suffix.lower() in VECTOR_SUFFIXES else DPI
        else:
            dpi = _checked_dpi(dpi, figure)
        with files.atomic_path(path, overwrite=overwrite) as temporary, text_as_text():
            figure.savefig(temporary, dpi=dpi)
    finally:
        style.close(figure)


def _checked_dpi(value: object, figure: Figure) -> float:
    dpi = checks.number("dpi", value, at_least=LEAST_DPI)
    width, height = dpi * figure.get_size_inches()
    subject = f"dpi: a picture of {width:,.0f} × {height:,.0f} pixels"
    if max(width, height) > MOST_PIXELS:
        raise ArgumentError(f"{subject} is beyond the limit of {MOST_PIXELS:,} a side")
    require_memory(BYTES_A_PIXEL * width * height, subject, "Use a lower dpi.")
    return dpi
