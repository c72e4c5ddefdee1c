"""Redraw the manual's pictures of steering and detection, from the shipped digits nearest to their class's mean.

python benchmarks/hierarchy_figures.py mnist-capsules docs/images
"""

import argparse
from pathlib import Path

import numpy as np

import slca_sim as slca

STEERED_LABEL = 4
DIRECTIONS = ("slant", "width", "height", "across")
SCENE_SHAPE = (70, 100)
CORNERS = {2: (3, 5), 7: (38, 30), 5: (10, 66)}  # by label


def typical(label: int) -> np.ndarray:
    x, labels = slca.load_data("digits", labels=True)
    digits = x[labels == label]
    return digits[np.square(digits - digits.mean(axis=0)).sum(axis=(1, 2)).argmin()]


def draw_steering(model: slca.Hierarchy, folder: Path, angle: float) -> None:
    def turns(count: int) -> list:
        angles = np.linspace(-angle, angle, count)
        return [slca.analysis.steer(model, typical(STEERED_LABEL), direction=way, angles=angles) for way in DIRECTIONS]

    slca.plots.save_figure(slca.plots.steering(turns(7)), folder / "steering.png", overwrite=True)
    slca.plots.animate_steering(turns(11), folder / "steering.gif", overwrite=True)


def draw_detection(model: slca.Hierarchy, folder: Path) -> None:
    scene = np.zeros(SCENE_SHAPE, np.float32)
    for label, (top, left) in CORNERS.items():
        scene[top : top + 28, left : left + 28] = typical(label)
    figure = slca.plots.detections(scene, slca.analysis.detect(model, scene))
    slca.plots.save_figure(figure, folder / "detection.png", overwrite=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a shipped name or a model file")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--angle", type=float, default=60, help="of the turn, in degrees to each side")
    args = parser.parse_args()
    model = slca.load_model(args.model)
    draw_steering(model, args.folder, args.angle)
    draw_detection(model, args.folder)


if __name__ == "__main__":
    main()
