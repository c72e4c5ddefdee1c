"""Brian2's side of benchmarks/spiking.py, run by Brian2's own Python: `python spiking_brian.py FOLDER`.

The form that suits Brian2 best is one network and one compiled program, which is shown the samples in turn. Its
synapses are then built once and stay in the cache. The time is that of its stepping loop alone, by its own clock.
"""

import sys
from pathlib import Path

import brian2
import numpy as np

EQUATIONS = """
dmu/dt = (b - mu) / tau : 1
dv/dt = (mu - lam) / tau : 1
b : 1
"""


def main(folder: Path) -> None:
    problem = np.load(folder / "problem.npz")
    drive = problem["drive"]
    weights = problem["weights"]
    tau = brian2.second
    span = float(problem["t_end"]) * tau
    brian2.set_device("cpp_standalone", directory=str(folder / "program"))
    brian2.prefs.devices.cpp_standalone.extra_make_args_unix = ["-j2"]
    brian2.defaultclock.dt = float(problem["dt"]) * tau

    constants = {"tau": tau, "lam": float(problem["lam"]), "drive": brian2.TimedArray(drive, dt=span)}
    neurons = brian2.NeuronGroup(
        len(weights), EQUATIONS, threshold="v >= 1", reset="v -= 1", method="euler", namespace=constants
    )
    neurons.run_regularly("b = drive(t, i); mu = b; v = 0", dt=span, when="start")
    synapses = brian2.Synapses(neurons, neurons, "w : 1 (constant)", on_pre="mu_post -= w")
    sources, targets = np.nonzero(weights.T)
    synapses.connect(i=sources, j=targets)
    synapses.w = weights[targets, sources]
    monitor = brian2.SpikeMonitor(neurons)
    brian2.Network(neurons, synapses, monitor).run(len(drive) * span, namespace={})

    steps = np.rint(monitor.t[:] / brian2.defaultclock.dt).astype(np.int64)
    seconds = float((folder / "program" / "results" / "last_run_info.txt").read_text().split()[0])
    np.savez(folder / "spikes.npz", step=steps, neuron=monitor.i[:], seconds=seconds, version=brian2.__version__)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
