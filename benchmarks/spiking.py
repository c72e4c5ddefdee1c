"""Race the integrate-and-fire network against Brian2's compiled C++, and check every spike against it.

    python -m venv brian && brian/bin/pip install brian2 "numpy<2.3"
    python benchmarks/spiking.py --brian brian/bin/python

Each atom of the workload is a group of one. Both sides use float64 and one thread, and record every spike. Brian2's
build and the loading of its synapses are not counted; our time is that of the whole call.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import harness
import numpy as np
from workloads import SAMPLES, SHIPPED, load_workload

import slca_sim as slca

DT = 1 / 32
T_END = 100.0
REPEATS = 3


def brian_spikes(python: str, layer: slca.Layer, x: np.ndarray) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        drive = x @ layer.basis[:, 0].T
        np.savez(folder / "problem.npz", drive=drive, weights=layer.weights(), lam=layer.lam, dt=DT, t_end=T_END)
        subprocess.run([python, Path(__file__).with_name("spiking_brian.py"), folder], check=True)
        with np.load(folder / "spikes.npz") as result:
            return dict(result)


def require_same_spikes(ours: slca.Run, theirs: dict[str, np.ndarray]) -> None:
    """Brian2 dates a spike by the start of its step, and its clock runs on from sample to sample."""
    spikes = ours.spikes
    steps = np.rint(spikes.time / DT).astype(np.int64) - 1 + round(T_END / DT) * spikes.sample.astype(np.int64)
    neurons = ours.model.groups
    differing = np.setxor1d(steps * neurons + spikes.group, theirs["step"] * neurons + theirs["neuron"])
    if differing.size or not len(spikes) or (spikes.size != 1).any():
        raise SystemExit(f"{differing.size:,} spikes are not on both sides, of our {len(spikes):,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", nargs="?", default="digits", help=f"{' or '.join(SHIPPED)}, or an .npz")
    parser.add_argument("--brian", required=True, metavar="PYTHON", help="a Python that has Brian2, or its environment")
    parser.add_argument("--samples", type=int, default=SAMPLES)
    arguments = parser.parse_args()
    python = Path(arguments.brian)

    work = load_workload(arguments.workload)
    atoms = work.basis.reshape(-1, 1, work.basis.shape[-1]).astype(np.float64)
    layer = slca.Layer(atoms, work.lam, threshold="nonnegative")
    x = work.x[: arguments.samples].astype(np.float64)

    def ours() -> slca.Run:
        options = {"dt": DT, "save_at": 1, "record": ("spikes",), "backend": "numba", "threads": 1}
        return slca.simulate(layer, x, T_END, neuron=slca.Spiking("rate"), **options)

    theirs = brian_spikes(str(python / "bin" / "python" if python.is_dir() else python), layer, x)
    require_same_spikes(ours(), theirs)
    our_time = harness.seconds(ours, REPEATS)
    their_time = float(theirs["seconds"])

    harness.print_hardware()
    print(f"All {len(theirs['step']):,} spikes fall on the same steps. Each side has one thread.\n")
    harness.print_row("Workload", "Samples", "slca_sim", f"Brian2 {theirs['version']}", "Ratio", header=True)
    times = map(harness.milliseconds, (our_time, their_time))
    harness.print_row(work.name, len(x), *times, f"{their_time / our_time:.1f}")


if __name__ == "__main__":
    main()
