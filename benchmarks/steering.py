"""What turning the strongest top capsule does to the digit that the top code draws, and whether it stays that digit.

    python benchmarks/steering.py mnist-capsules

The digits are the last of MNIST's training set. Each is turned both ways in each direction, and a row gives the median
change from one end to the other. The pictures are measured here and not by the moments that `steer` follows: the ink is
what exceeds 0.4 of the peak. A support vector machine on pixels names the digit; it learns from other training digits.
"""

import argparse

import harness
import numpy as np
from sklearn.svm import SVC

import slca_sim as slca

DIRECTIONS = ("slant", "width", "height", "across", "down")
HEADER = ("Slant, degrees", "Width, pixels", "Height, pixels", "Centre, across", "Centre, down")
INK_LEVEL = 0.4
CLASSIFIER_DIGITS = 10_000


def measures(picture: np.ndarray) -> np.ndarray:
    """In the order of `DIRECTIONS`. A size is that of an evenly filled box with the same spread, set upright."""
    rows, columns = np.nonzero(picture > INK_LEVEL * picture.max())
    lean = -np.polyfit(rows, columns, 1)[0]
    sizes = np.sqrt(12) * np.array([np.std(columns + lean * rows), np.std(rows)])
    return np.array([np.degrees(np.arctan(lean)), *sizes, columns.mean(), rows.mean()])


def named(classifier: SVC, pictures: np.ndarray) -> np.ndarray:
    flat = pictures.reshape(len(pictures), -1)
    return classifier.predict(np.maximum(flat / flat.max(axis=1, keepdims=True), 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a shipped name or a model file")
    parser.add_argument("--digits", type=int, default=200)
    parser.add_argument("--angle", type=float, default=60, help="in degrees, to each side")
    args = parser.parse_args()
    model = slca.load_model(args.model)
    x, labels = slca.load_data("mnist", labels=True)
    classifier = SVC().fit(x[:CLASSIFIER_DIGITS].reshape(CLASSIFIER_DIGITS, -1), labels[:CLASSIFIER_DIGITS])
    angles = [-args.angle, 0, args.angle]

    harness.print_row(f"±{args.angle:g}°", *HEADER, "Goes the right way", "Label kept", header=True)
    for index, direction in enumerate(DIRECTIONS):
        turns = [slca.analysis.steer(model, digit, direction=direction, angles=angles) for digit in x[-args.digits :]]
        changes = np.array([measures(turn.images[2]) - measures(turn.images[0]) for turn in turns])
        names = np.array([named(classifier, turn.images) for turn in turns])
        medians = [f"{median:+.1f}" for median in np.median(changes, axis=0)]
        kept = np.mean(names[:, [0, 2]] == names[:, [1]])
        harness.print_row(direction, *medians, f"{np.mean(changes[:, index] > 0):.0%}", f"{kept:.1%}")
    print(f"\nUnturned, {np.mean(names[:, 1] == labels[-args.digits :]):.1%} of the pictures have their digit's label.")


if __name__ == "__main__":
    main()
