"""The page of one run, or of two side by side."""

import json
from collections.abc import Sequence

from slca_sim.checks import Indices
from slca_sim.plots.viewer import wording
from slca_sim.plots.viewer.packing import exact
from slca_sim.plots.viewer.page import Page, plotly, render
from slca_sim.plots.viewer.samples import TOLERANCES, Packer
from slca_sim.results.run import Run

MOST_BYTES = 10_000_000
FRAME_BYTES = 200_000  # for the template, our scripts and the words
PANELS = ("parting", "forming", "amplitudes", "potentials", "totals", "spikes", "group", "rivals")
SCRIPTS = ("charts.js", "choice.js", *(f"{panel}.js" for panel in PANELS), "run.js")


def run_page(runs: Sequence[Run], samples: Indices | None) -> Page:
    packer = Packer(runs, samples)
    library, _ = plotly()
    layers = [[wording.layer_facts(view) for view in views] for views in zip(*packer.views, strict=True)]
    filling = packer.fill(MOST_BYTES - FRAME_BYTES - len(library) - len(json.dumps(layers)))
    data = {
        "t": exact(packer.overlap.t[filling.times]),
        "sharedTimes": len(packer.overlap.t),
        "tolerances": TOLERANCES,
        "layers": layers,
        "samples": filling.samples,
        "atoms": filling.atoms,
    }
    names = [wording.run_name(run) for run in runs]
    return render(
        "run.html",
        SCRIPTS,
        data,
        charts=True,
        title=wording.title(runs),
        runs=list(zip(wording.LETTERS, names, map(wording.run_summary, runs), strict=False)),
        settings=wording.differing_settings(runs),
        notes=wording.notes(runs, packer, filling),
    )
