"""What the names of a file's axes say about which one counts the samples."""

from collections.abc import Sequence

from slca_sim.errors import ArgumentError

# In the singular.
_SAMPLES = ("sample", "trial", "example", "observation", "obs", "batch", "image", "stimulus", "stimuli")
_TIMES = ("time", "t", "frame")
_PLACES = ("x", "y", "z", "lat", "lon", "latitude", "longitude", "height", "width", "row", "column", "col", "pixel")


def check_first_axis(name: str, axes: Sequence[str]) -> None:
    """Refuse to take the first axis for the samples if the file names another as theirs."""
    if not axes or _is_one_of(axes[0], _SAMPLES + _TIMES):
        return
    # Signals are often (channel, time), so time counts the samples only where it follows a picture's axes.
    counting = _SAMPLES + _TIMES if _is_one_of(axes[0], _PLACES) else _SAMPLES
    for position, axis in enumerate(axes):
        if _is_one_of(axis, counting):
            raise ArgumentError(
                f"{name}: its axes are named {tuple(axes)}, so the first does not count the samples. Use "
                f"--sample-axis {position} (sample_axis= in Python) for {axis!r}, or {-len(axes)} to keep the first"
            )


def _is_one_of(axis: str, words: Sequence[str]) -> bool:
    return axis.lower() in words or axis.lower().removesuffix("s") in words
