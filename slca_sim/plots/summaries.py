"""A whole run at a glance: on one sheet, or as a film."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from slca_sim.errors import ArgumentError, NotRecordedError
from slca_sim.plots import pictures, style, trajectories
from slca_sim.plots.view import View
from slca_sim.progress import progress_bar
from slca_sim.results.choosing import check_run
from slca_sim.results.run import Run, contents_of
from slca_sim.storage import files

PANELS = ("membrane", "raster", "energy", "gap")
FILM_FRAMES = 50
FRAME_MS = 80
LAST_FRAME_MS = 1500


def overview(run: Run, *, sample: int | None = None) -> Figure:
    """Every figure of this run that its recorded variables allow, on one sheet. A hierarchy has a row a layer."""
    views = [View.of(run, layer) for layer in range(len(check_run(run).layers))]
    column = views[0].column(sample)
    rows = [[(layer, name) for name in PANELS if view.drawable(name)] for layer, view in enumerate(views)]
    rows = [rows[0][:2], rows[0][2:]] if len(rows) == 1 and len(rows[0]) == 4 else [row for row in rows if row]
    if not rows:
        raise NotRecordedError("run holds none of u, a, sigma, energy and gap, so there is nothing to draw")
    across = max(map(len, rows))
    top = int(views[0].drawable("reconstruction"))
    figure = style.new_figure((max(6.0, 4.8 * across), 3.3 * len(rows) + 2.0 * top))
    try:
        grid = figure.add_gridspec(top + len(rows), across, height_ratios=[0.6] * top + [1] * len(rows))
        if top:
            pictures.reconstruction(run, samples=[run.samples[column]], ax=figure.add_subplot(grid[0, :]))
        for down, row in enumerate(rows, top):
            for place, (layer, name) in enumerate(row):
                chosen = {"sample": sample} if name in ("membrane", "raster") else {}
                ax = style.dress(figure.add_subplot(grid[down, place]))
                getattr(trajectories, name)(run, layer=layer, ax=ax, **chosen)
    except BaseException:
        style.close(figure)
        raise
    return figure


def animate(
    run: Run, out: Any, *, sample: int | None = None, overwrite: bool = False, progress: bool | None = None
) -> Path:
    """Write a GIF of one sample as the network settles: the input, its reconstruction, and each layer's amplitudes."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    path = files.as_path("out", out)
    if path.suffix.lower() != ".gif":
        raise ArgumentError(f"out must end in .gif, not {path.name!r}")
    views = [View.of(run, layer) for layer in range(len(check_run(run).layers))]
    column = views[0].column(sample)
    steady = len(contents_of(run).experiment.changes) == 1
    # Under a constant input, slow motion at first, where most happens.
    rows = np.unique(np.round(np.linspace(0, 1, FILM_FRAMES) ** (1 + steady) * (len(run.t) - 1)).astype(int))
    with files.atomic_path(path, overwrite=overwrite) as temporary, progress_bar(progress, "drawing") as report:
        figure = Figure(layout="constrained", dpi=100)
        canvas = FigureCanvasAgg(figure)
        film = _scene(figure, views, rows, column)
        canvas.draw()
        # Only what moves is drawn again.
        backdrop = canvas.copy_from_bbox(figure.bbox)
        frames = []
        for index in range(len(rows)):
            canvas.restore_region(backdrop)
            for artist, update, values in film:
                update(values[index])
                figure.draw_artist(artist)
            frames.append(Image.fromarray(np.array(canvas.buffer_rgba())[..., :3]))
            report((index + 1) / len(rows))
        durations = [FRAME_MS] * (len(frames) - 1) + [LAST_FRAME_MS]
        timing = durations if len(frames) > 1 else LAST_FRAME_MS
        frames[0].save(temporary, "GIF", save_all=True, append_images=frames[1:], duration=timing, loop=0)
    return path


def _scene(figure: Figure, views: list[View], rows: np.ndarray, column: int) -> list[tuple[Any, Any, Any]]:
    """Lay out the film. Each moving artist comes with the method that updates it and its value in every frame."""
    lowest = views[0]
    film = list[tuple[Any, Any, Any]]()
    left = 2 * lowest.drawable("reconstruction")
    figure.set_size_inches(4.6 + 2.2 * left, max(2.8, 1.5 * len(views)))
    grid = figure.add_gridspec(len(views), left + 1, width_ratios=[1] * left + [2])
    if left:
        given, made = map(pictures.visible, lowest.pictures(rows, column))
        low = given.min()
        span = np.ptp(given) or 1
        whole = len(lowest.run.groups) == lowest.run.model.groups
        titles = ("input", "reconstruction" if whole else "the recorded groups' share")
        for place, (stack, title) in enumerate(zip((given, made), titles, strict=True)):
            ax = figure.add_subplot(grid[:, place])
            scaled = np.clip((stack - low) / span, 0, 1)
            image = style.show_picture(ax, scaled[0], limits=(0, 1))
            style.caption(ax, title)
            film.append((image, image.set_data, scaled))
    for down, view in enumerate(views):
        sigma = np.nan_to_num(view.sigma(rows, column))
        ax = style.dress(figure.add_subplot(grid[down, left]))
        # One line that rises and falls at each group is far quicker to draw than a bar for each.
        heights = np.zeros((len(rows), 3 * sigma.shape[1]))
        heights[:, 1::3] = sigma
        dense = view.population.operator.dense
        places = view.run.groups if dense else np.arange(sigma.shape[1])
        (line,) = ax.plot(np.repeat(places, 3), heights[0], linewidth=1 if sigma.shape[1] > 40 else 3)
        ax.set_ylim(0, 1.05 * sigma.max() or 1)
        ax.locator_params(axis="x", integer=True)
        style.caption(ax, view.title("Amplitudes"), "group" if dense else "group and position", "σ")
        film.append((line, line.set_ydata, heights))
    clock = [style.plain(f"{lowest.sample_name(column)}    t = {time:.3g}") for time in lowest.run.t[rows]]
    figure.suptitle(" ", fontsize=10)  # keeps the clock's place free
    text = figure.text(0.01, 0.98, "", va="top", fontsize=10)
    film.append((text, text.set_text, clock))
    for artist, _, _ in film:
        artist.set_animated(True)
    return film
