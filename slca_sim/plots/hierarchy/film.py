"""Steering as a film."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from slca_sim.analysis.hierarchy.steering import Steering
from slca_sim.errors import ArgumentError
from slca_sim.plots import style
from slca_sim.plots.arguments import expect_several
from slca_sim.plots.hierarchy.parts import image_limits, turn_name
from slca_sim.plots.pictures import show_picture, visible
from slca_sim.storage import files
from slca_sim.storage.files import FilePath

PANEL_INCHES = 1.7
TITLE_INCHES = 0.5
DPI = 100
SWEEP_MILLISECONDS = 1500  # from the first angle to the last
LEAST_FRAME_MILLISECONDS = 20  # browsers slow a quicker film down


def animate_steering(turns: Steering | Sequence[Steering], out: FilePath, *, overwrite: bool = False) -> Path:
    """Write a GIF of one or more results of `analysis.steer`, side by side, which go through their angles and back."""
    turns = expect_several("turns", turns, Steering, "analysis.steer")
    path = files.as_path("out", out)
    if path.suffix.lower() != ".gif":
        raise ArgumentError(f"out must end in .gif, not {path.name!r}")
    count = len(turns[0].angles)
    if any(len(turn.angles) != count for turn in turns):
        raise ArgumentError("turns must have equally many angles, since each angle is a frame")
    with files.atomic_path(path, overwrite=overwrite) as temporary:
        forth = [_frame(turns, index) for index in range(count)]
        first, *rest = forth + forth[-2:0:-1]
        duration = max(SWEEP_MILLISECONDS // count, LEAST_FRAME_MILLISECONDS)
        first.save(temporary, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return path


def _frame(turns: Sequence[Steering], index: int) -> Image.Image:
    height = PANEL_INCHES + TITLE_INCHES
    figure = Figure((PANEL_INCHES * len(turns), height), dpi=DPI)
    room = {"left": 0.01, "right": 0.99, "bottom": 0.02, "top": PANEL_INCHES / height, "wspace": 0.05}
    for ax, turn in zip(figure.subplots(1, len(turns), squeeze=False, gridspec_kw=room)[0], turns, strict=True):
        if turn.of_signals:
            ax.plot(turn.images[index], linewidth=1)
            ax.update_datalim([(0, turn.images.min()), (0, turn.images.max())])
            ax.set(xticks=[], yticks=[])
        else:
            show_picture(ax, visible(turn.images)[index], image_limits(turn))
        style.caption(ax, f"{turn_name(turn)}\n{turn.angles[index]:+.0f}°")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.array(canvas.buffer_rgba())[..., :3])
