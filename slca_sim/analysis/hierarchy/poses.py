"""How a picture begins to change as what it shows is slanted, stretched or moved."""

import numpy as np

from slca_sim.model.arrays import ratio

POSES = ("slant", "width", "height", "across", "down")


def change_with(pose: str, picture: np.ndarray) -> np.ndarray:
    """The derivative of a picture (height, width[, channels]) by one of `POSES`, about its centre of mass."""
    rows, columns = np.indices(picture.shape)[:2]
    mass = ratio(np.abs(picture), np.abs(picture).sum())
    rows = rows - (mass * rows).sum()
    columns = columns - (mass * columns).sum()
    speeds = {
        "slant": (0, -rows),  # the top goes to the right
        "width": (0, columns),
        "height": (rows, 0),
        "across": (0, 1),
        "down": (1, 0),
    }
    speed_down, speed_across = speeds[pose]
    slope_down, slope_across = np.gradient(picture, axis=(0, 1))
    return -(speed_down * slope_down + speed_across * slope_across)
