"""What feedback does to a hierarchy: its settling time, and its accuracy on noisy and on partly hidden images.

    python benchmarks/feedback.py mnist-capsules --split held-out --samples 100

One linear probe on all layers scores every row. It learns from clean training images, coded without feedback.
The held-out split is the last 5,000 training images. Each hidden part is a band over a third of the rows or columns:
"blanked" shows the model zeros there, and "masked" tells it that those pixels are unknown.

A settling time is in time constants: from then on, a layer's `σ` stays within 5% of where it is at t = 40. Each run
starts from the end of another image's, since feedback through a link that normalises can trap a start from zero.
"""

import argparse
import time
from typing import NamedTuple

import harness
import numpy as np

import slca_sim as slca
from slca_sim.analysis.hierarchy.decoding import encode_layers, psnr
from slca_sim.analysis.scoring.probes import Probe
from slca_sim.analysis.scoring.robustness import disturb
from slca_sim.analysis.scoring.sources import TYPICAL_SAMPLES, ModelSource
from slca_sim.analysis.scoring.splitting import Labelled, mixed_order
from slca_sim.model.hierarchy import with_feedback

HELD_OUT = 5000
GAP = 1e-3
SETTLING_TOL = 1e-2  # under feedback, which has no gap
NOISES = (0.3, 0.5)
NEAR = 0.05
T_END = 40.0
SAVE_TIMES = np.r_[0, np.geomspace(0.1, T_END, 124)]  # 5% apart


class Condition(NamedTuple):
    name: str
    x: np.ndarray
    mask: np.ndarray | None = None


class Reader:
    """The probe, and the features that it reads."""

    def __init__(self, model: slca.Hierarchy, train: Labelled) -> None:
        self.source = ModelSource(model, lambda one, x: encode_layers(one, x, tol=GAP), train.x[:TYPICAL_SAMPLES])
        self.machine = Probe(self.source.features(train.x), train.classes).machine(0, len(train.x))

    def predict(self, codes: tuple[slca.Code, ...]) -> np.ndarray:
        blocks = [pooling.features(code.sigma) for pooling, code in zip(self.source.poolings, codes, strict=True)]
        return self.machine.scores(blocks).argmax(axis=1)


def known_two_thirds(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask. The images take turns to lose rows and columns."""
    mask = np.ones_like(x)
    for index, image in enumerate(mask):
        lines = image.swapaxes(0, index % 2)
        width = round(len(lines) / 3)
        first = rng.integers(len(lines) - width + 1)
        lines[first : first + width] = 0
    return mask


def conditions_of(x: np.ndarray) -> list[Condition]:
    mask = known_two_thirds(x, np.random.default_rng(0))
    noisy = [Condition(f"noise {amount}", disturb(x, "noise", amount, peak=1, seed=0)) for amount in NOISES]
    return [Condition("clean", x), *noisy, Condition("blanked", x * mask), Condition("masked", x, mask)]


def print_accuracies(models: dict[float, slca.Hierarchy], reader: Reader, test: Labelled) -> None:
    """Mended and spoiled count the answers that differ from those without feedback, and so show what is chance."""
    harness.print_row("Input", "k", "Right", "Mended; spoiled", "PSNR (dB)", "Active", "CPU ms an image", header=True)
    for name, x, mask in conditions_of(test.x):
        right = {}
        for strength, model in models.items():
            start = time.process_time()
            codes = slca.encode(model, x, mask=mask, tol=SETTLING_TOL if strength else GAP)
            duration = time.process_time() - start
            right[strength] = reader.predict(codes) == test.classes
            drawn = model.layers[0].decode(codes[0].a, like=x).reshape(x.shape)
            harness.print_row(
                name,
                f"{strength:g}",
                f"{right[strength].mean():.1%}",
                f"{np.sum(right[strength] & ~right[0])}; {np.sum(right[0] & ~right[strength])}",
                f"{psnr(drawn, test.x, peak=1).mean():.2f}",
                "; ".join(f"{np.count_nonzero(code.sigma) / len(x):.1f}" for code in codes),
                f"{1000 * duration / len(x):.0f}",
            )


def settling_times(sigma: np.ndarray) -> np.ndarray:
    """For each sample, from amplitudes (times, samples, ...)."""
    flat = sigma.reshape(*sigma.shape[:2], -1)
    far = np.linalg.norm(flat - flat[-1], axis=2) > NEAR * np.linalg.norm(flat[-1], axis=1)
    far_again = np.logical_or.accumulate(far[::-1])
    return SAVE_TIMES[far_again.sum(axis=0)]


def print_settling(models: dict[float, slca.Hierarchy], x: np.ndarray) -> None:
    """A longest time near `T_END` would mean that a run has not come to rest."""
    layers = [f"Layer {index}" for index in range(len(models[0].layers))]
    harness.print_row("k", *layers, "Longest", "Steps", header=True)
    before = slca.simulate(models[0], np.roll(x, 1, axis=0), T_END, save_at=1, record="sigma")
    start = [layer.final_u for layer in before.layers]
    for strength, model in models.items():
        run = slca.simulate(model, x, T_END, u0=start, save_at=SAVE_TIMES, record="sigma")
        times = np.array([settling_times(layer.sigma[:]) for layer in run.layers])
        medians = [f"{median:.1f}" for median in np.median(times, axis=1)]
        harness.print_row(f"{strength:g}", *medians, f"{times.max():.1f}", f"{np.median(run.stats.steps):.0f}")


def mixed(samples: Labelled, count: int) -> Labelled:
    return samples.part(mixed_order(samples.classes, np.random.default_rng(0))[:count])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a hierarchy: a file, or the name of a shipped one")
    parser.add_argument("--data", choices=["mnist", "fashion-mnist"], default="mnist")
    parser.add_argument("--split", choices=["held-out", "test"], default="held-out")
    parser.add_argument("--samples", type=int, default=100, help="to score")
    parser.add_argument("--settling-samples", type=int, default=16, help="of those, to time")
    parser.add_argument("--labels", type=int, default=5000, help="for the probe")
    parser.add_argument("--feedback", type=float, nargs="+", default=[0.3, 1.0], metavar="K", help="in every link")
    arguments = parser.parse_args()

    model = slca.load_model(arguments.model)
    models = {strength: with_feedback(model, [strength]) for strength in [0, *arguments.feedback]}
    whole = Labelled(*slca.load_data(arguments.data, labels=True))
    if arguments.split == "test":
        test = Labelled(*slca.load_data(f"{arguments.data}:test", labels=True))
    else:
        test = whole.part(slice(-HELD_OUT, None))
    test = mixed(test, arguments.samples)
    train = mixed(whole.part(slice(-HELD_OUT)), arguments.labels)

    harness.print_hardware()
    print("Median settling times\n")
    print_settling(models, test.x[: arguments.settling_samples])
    print()
    print_accuracies(models, Reader(models[0], train), test)


if __name__ == "__main__":
    main()
