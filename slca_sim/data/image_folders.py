"""Folders of images, whose sub-folders may be classes."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np

from slca_sim.checks import warn
from slca_sim.data.contents import Contents
from slca_sim.data.formats import images
from slca_sim.data.formats.faults import decoding
from slca_sim.data.formats.known import IMAGE
from slca_sim.errors import FileContentError

_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".dng", ".cr2", ".nef", ".psd", ".exr")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def read(folder: Path, *, grey: bool) -> Contents:
    """The pictures, which must have one size and are decoded on demand."""
    frames = images.frames_of(_image_files(folder))
    rows = images.stacked(str(folder), frames, grey=grey)
    return Contents(rows, partial(_labels, folder.absolute(), frames), missing_marks=images.MISSING_MARKS)


def read_each(folder: Path, *, grey: bool) -> list[np.ndarray]:
    """The pictures, whatever their sizes."""
    return images.listed(str(folder), images.frames_of(_image_files(folder)), grey=grey)


def _natural(path: Path) -> tuple[list[str | int], str]:
    """Sorts img2 before img10."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's images and its sub-folders, without what operating systems leave there."""
    with decoding(folder, "a folder"):
        names = [name for name in os.listdir(folder) if not name.startswith(".") and name not in _SYSTEM_FOLDERS]
        paths = sorted((folder / name for name in names), key=_natural)
        folders = [path for path in paths if path.is_dir()]
        files = [path for path in paths if not path.is_dir()]
    if unread := [path for path in files if path.suffix.lower() in _UNREAD_SUFFIXES]:
        warn(f"{folder}: skipped {len(unread)} images such as {unread[0].name}; convert them to PNG or TIFF")
    return [path for path in files if path.suffix.lower() in IMAGE.suffixes], folders


def _image_files(folder: Path) -> list[Path]:
    loose, classes = _listing(folder)
    listings = [_listing(subfolder) for subfolder in classes]
    classed = [file for files, _ in listings for file in files]
    if loose and classed:
        warn(f"{folder}: read its own {len(loose)} images, and not the {len(classed)} in its sub-folders")
    if loose:
        return loose
    deeper = next((subfolder for _, subfolders in listings for subfolder in subfolders if _listing(subfolder)[0]), None)
    if deeper:
        raise FileContentError(
            f"{folder}: has images two levels down, in {deeper}. Give a folder whose sub-folders are the classes, "
            f"such as {deeper.parent}"
        )
    if not classed:
        raise FileContentError(
            f"{folder}: has no images ({', '.join(IMAGE.suffixes)}) and no IDX files with MNIST's names; "
            "for other data, give the file itself"
        )
    return classed


def _labels(folder: Path, frames: list[images.Frame]) -> np.ndarray | None:
    if frames[0].path.parent.parent != folder:
        return None
    return np.array([frame.path.parent.name for frame in frames])
