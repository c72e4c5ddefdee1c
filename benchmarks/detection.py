"""How many of the digits in a scene `analysis.detect` finds, and how many of its detections are right.

    python benchmarks/detection.py mnist-capsules validation
    python benchmarks/detection.py mnist-capsules test

A detection is right if it is paired, one to one, with a digit whose centre of mass lies within 5 pixels of its own.
"validation" is the last 5,000 training digits, on which the detector's settings were chosen. No label is used.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import combinations

import harness
import numpy as np
from scipy.ndimage import center_of_mass
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import slca_sim as slca

DIGIT = 28  # pixels on a side
SCENE = 84
NEAR_ENOUGH = 5.0
VALIDATION_DIGITS = 5000


def apart(rng: np.random.Generator) -> np.ndarray:
    """The corners of three digits whose frames do not overlap."""
    while True:
        corners = rng.integers(0, SCENE - DIGIT + 1, (3, 2))
        if all(np.abs(one - other).max() >= DIGIT for one, other in combinations(corners, 2)):
            return corners


def pair(rng: np.random.Generator, distance: int) -> np.ndarray:
    """The corners of two digits this far from each other, in any direction."""
    angle = rng.uniform(0, 2 * np.pi)
    first = (SCENE - DIGIT) // 2 + rng.integers(-2, 3, 2)
    return np.array([first, first + np.rint(distance * np.array([np.sin(angle), np.cos(angle)])).astype(int)])


LAYOUTS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "Three digits apart": apart,
    **{f"Two digits, {distance} pixels apart": partial(pair, distance=distance) for distance in (20, 14, 8)},
}


def scene_of(digits: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Where digits overlap, the brighter shows."""
    scene = np.zeros((SCENE, SCENE), digits.dtype)
    for digit, (top, left) in zip(digits, corners, strict=True):
        frame = scene[top : top + DIGIT, left : left + DIGIT]
        np.maximum(frame, digit, out=frame)
    return scene


def right_detections(found: np.ndarray, truth: np.ndarray) -> int:
    is_near = cdist(found.reshape(-1, 2), truth) <= NEAR_ENOUGH
    return int(is_near[linear_sum_assignment(is_near, maximize=True)].sum())


def measure(model: slca.Hierarchy, digits: np.ndarray, name: str, scenes: int) -> None:
    rng = np.random.default_rng(0)
    placed = 0
    detected = 0
    right = 0
    start = time.process_time()
    for _ in range(scenes):
        corners = LAYOUTS[name](rng)
        chosen = digits[rng.choice(len(digits), len(corners), replace=False)]
        found = np.array([one.center for one in slca.analysis.detect(model, scene_of(chosen, corners))])
        placed += len(corners)
        detected += len(found)
        right += right_detections(found, corners + [center_of_mass(digit) for digit in chosen])
    seconds = (time.process_time() - start) / scenes
    harness.print_row(name, f"{right / placed:.1%}", f"{right / max(detected, 1):.1%}", f"{seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a shipped name or a model file")
    parser.add_argument("split", choices=("validation", "test"))
    parser.add_argument("--scenes", type=int, default=100, help="of each kind")
    args = parser.parse_args()
    model = slca.load_model(args.model)
    digits = slca.load_data("mnist:test") if args.split == "test" else slca.load_data("mnist")[-VALIDATION_DIGITS:]

    harness.print_hardware()
    slca.analysis.detect(model, digits[0])  # compiles the kernels
    title = f"{args.scenes} scenes of {SCENE}×{SCENE}"
    harness.print_row(title, "Digits found", "Detections that are right", "CPU time a scene", header=True)
    for name in LAYOUTS:
        measure(model, digits, name, args.scenes)


if __name__ == "__main__":
    main()
