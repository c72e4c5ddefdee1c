"""A run as a film."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.plots.curves import widest_limits
from slca_sim.plots.pictures import distinct_limits, known_limits, mark_unknown, show_picture, visible, with_opacity
from slca_sim.plots.runs.view import View
from slca_sim.progress import progress_bar
from slca_sim.results.run import Run
from slca_sim.storage import files
from slca_sim.storage.files import FilePath

MOST_FRAMES = 50
FRAME_MILLISECONDS = 80
LAST_FRAME_MILLISECONDS = 1500
DPI = 100
MOST_THICK_BARS = 40


@dataclass(frozen=True, eq=False)
class Motion:
    """An artist that moves, the method that updates it, and that method's argument in each frame."""

    artist: Artist
    update: Callable[..., None]
    values: Sequence[str] | np.ndarray


def animate(
    run: Run, out: FilePath, *, sample: int | None = None, overwrite: bool = False, progress: bool | None = None
) -> Path:
    """Write a GIF of one sample as the network settles: the input, its reconstruction, and each layer's amplitudes."""
    path = files.as_path("out", out)
    if path.suffix.lower() != ".gif":
        raise ArgumentError(f"out must end in .gif, not {path.name!r}")
    views = View.of_each_layer(run)
    column = views[0].column(sample)
    rows = _filmed_rows(views[0])
    with files.atomic_path(path, overwrite=overwrite) as temporary, progress_bar(progress, "drawing") as report:
        canvas = FigureCanvasAgg(Figure(layout="constrained", dpi=DPI))
        motions = _scene(canvas.figure, views, rows, column)
        frames = []
        for frame in _frames(canvas, motions, len(rows)):
            frames.append(frame)
            report(len(frames) / len(rows))
        write_gif(temporary, frames)
    return path


def _filmed_rows(view: View) -> np.ndarray:
    fractions = np.linspace(0, 1, MOST_FRAMES)
    if not view.changes_midway:
        fractions = fractions**2  # slow motion at first, where most happens
    return np.unique(np.round(fractions * (len(view.run.t) - 1)).astype(int))


def _scene(figure: Figure, views: list[View], rows: np.ndarray, column: int) -> list[Motion]:
    """Lay out the film: two pictures on the left if the run allows them, and a row of amplitudes for each layer."""
    lowest = views[0]
    pictures = 2 if lowest.can_reconstruct else 0
    figure.set_size_inches(4.6 + 2.2 * pictures, max(2.8, 1.5 * len(views)))
    grid = figure.add_gridspec(len(views), pictures + 1, width_ratios=[1] * pictures + [2])
    motions: list[Motion] = []
    if pictures and lowest.of_signals:
        motions += _curves(style.dress(figure.add_subplot(grid[:, :pictures])), lowest, rows, column)
    elif pictures:
        axes = [figure.add_subplot(grid[:, place]) for place in range(pictures)]
        motions += _pictures(axes, lowest, rows, column)
    for down, view in enumerate(views):
        ax = style.dress(figure.add_subplot(grid[down, pictures]))
        motions.append(_amplitudes(ax, view, rows, column))
    motions.append(_clock(figure, lowest, rows, column))
    return motions


def _pictures(axes: list[Axes], view: View, rows: np.ndarray, column: int) -> Iterator[Motion]:
    given, made = map(visible, view.input_and_reconstruction(rows, column))
    low, high = distinct_limits(*known_limits(given))
    titles = ("input", _name_of_reconstruction(view))
    for ax, stack, title in zip(axes, (given, made), titles, strict=True):
        scaled = np.clip((stack - low) / (high - low), 0, 1)
        image = show_picture(ax, scaled[0], (0, 1))
        mark_unknown(ax, given)
        style.caption(ax, title)
        in_colour = scaled.ndim == 4
        yield Motion(image, image.set_data, with_opacity(scaled) if in_colour else scaled)


def _curves(ax: Axes, view: View, rows: np.ndarray, column: int) -> Iterator[Motion]:
    """A signal's reconstruction over the signal itself."""
    given, made = (stack.reshape(*stack.shape[:2], -1) for stack in view.input_and_reconstruction(rows, column))
    low, high = widest_limits(np.array([given, made]))
    ax.update_datalim([(0, low), (0, high)])
    style.caption(ax, f"input (grey) and {_name_of_reconstruction(view)}", "place along the signal")
    for channel in range(given.shape[2]):
        (line,) = ax.plot(given[0, :, channel], color=style.FAINT, linewidth=2)
        yield Motion(line, line.set_ydata, given[..., channel])
    for channel in range(made.shape[2]):
        (line,) = ax.plot(made[0, :, channel], color=style.colour(channel), linewidth=1)
        yield Motion(line, line.set_ydata, made[..., channel])


def _name_of_reconstruction(view: View) -> str:
    whole = len(view.run.groups) == view.run.model.layers[0].groups
    return "reconstruction" if whole else "the recorded groups' share"


def _amplitudes(ax: Axes, view: View, rows: np.ndarray, column: int) -> Motion:
    sigma = np.nan_to_num(view.sigma(rows, column))
    units = sigma.shape[1]
    dense = view.population.operator.dense
    places = view.run.groups if dense else np.arange(units)
    # One line that rises and falls at each unit is far quicker to draw than a bar for each.
    heights = np.zeros((len(rows), 3 * units))
    heights[:, 1::3] = sigma
    (line,) = ax.plot(np.repeat(places, 3), heights[0], linewidth=3 if units <= MOST_THICK_BARS else 1)
    ax.set_ylim(0, 1.05 * sigma.max() or 1)
    ax.locator_params(axis="x", integer=True)
    style.caption(ax, view.title("Amplitudes"), "group" if dense else "group and position", "σ")
    return Motion(line, line.set_ydata, heights)


def _clock(figure: Figure, view: View, rows: np.ndarray, column: int) -> Motion:
    figure.suptitle(" ", fontsize=10)  # keeps the clock's place free
    text = figure.text(0.01, 0.98, "", va="top", fontsize=10)
    name = view.sample_name(column)
    return Motion(text, text.set_text, [style.plain(f"{name}    t = {time:.3g}") for time in view.run.t[rows]])


def _frames(canvas: FigureCanvasAgg, motions: list[Motion], count: int) -> Iterator[Image.Image]:
    """Only what moves is drawn again."""
    for motion in motions:
        motion.artist.set_animated(True)
    canvas.draw()
    backdrop = canvas.copy_from_bbox(canvas.figure.bbox)
    for index in range(count):
        canvas.restore_region(backdrop)
        for motion in motions:
            motion.update(motion.values[index])
            canvas.figure.draw_artist(motion.artist)
        yield Image.fromarray(np.array(canvas.buffer_rgba())[..., :3])


def write_gif(path: Path, frames: list[Image.Image]) -> None:
    first, *rest = frames
    durations = [FRAME_MILLISECONDS] * len(rest) + [LAST_FRAME_MILLISECONDS]
    # Pillow takes no list for a single frame.
    first.save(path, "GIF", save_all=True, append_images=rest, duration=durations if rest else durations[0], loop=0)
