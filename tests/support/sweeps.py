"""A sweep's result with values of the test's choosing."""

from pathlib import Path

import numpy as np

from slca_sim.analysis.studies.study import Chart
from slca_sim.analysis.studies.table import Sweep


def sweep_of(energies, *, x="lam", log=()):
    """`energies` maps each value of the setting `lam` to those of its samples. `steps` is ten times the energy."""
    counts = [len(values) for values in energies.values()]
    energy = np.concatenate(list(energies.values()), dtype=float)
    settings = np.array(list(energies), object if isinstance(next(iter(energies)), str) else None)
    table = {
        "point": np.repeat(np.arange(len(counts)), counts),
        "lam": np.repeat(settings, counts),
        "layer": np.zeros(len(energy), int),
        "status": np.full(len(energy), "finished", object),
        "message": np.full(len(energy), "", object),
        "energy": energy,
        "steps": 10 * energy,
    }
    points = tuple({"lam": lam} for lam in energies)
    return Sweep("A study", table, ("lam",), Chart(x, ("energy",), (), log), Path(), points, reused=0)
