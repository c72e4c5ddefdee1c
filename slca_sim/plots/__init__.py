"""Figures. Each function takes data and, where it draws one panel, an optional `ax`, and returns the Figure."""

from slca_sim.plots.compare import comparison
from slca_sim.plots.methods import optimisers, sweep, work_precision
from slca_sim.plots.parsing import parse_tree
from slca_sim.plots.parts import atlas, layer_reconstructions, steering
from slca_sim.plots.pictures import basis, reconstruction
from slca_sim.plots.report import report_html
from slca_sim.plots.scores import evaluation
from slca_sim.plots.settling import (
    convergence,
    decay_rate,
    group_path,
    imperfection_cost,
    spectrum,
    switches,
    synaptic_cost,
)
from slca_sim.plots.style import save_figure
from slca_sim.plots.summaries import animate, overview
from slca_sim.plots.training import gratings, learning
from slca_sim.plots.trajectories import energy, gap, membrane, raster

__all__ = [
    "animate",
    "atlas",
    "basis",
    "comparison",
    "convergence",
    "decay_rate",
    "energy",
    "evaluation",
    "gap",
    "gratings",
    "group_path",
    "imperfection_cost",
    "layer_reconstructions",
    "learning",
    "membrane",
    "optimisers",
    "overview",
    "parse_tree",
    "raster",
    "reconstruction",
    "report_html",
    "save_figure",
    "spectrum",
    "steering",
    "sweep",
    "switches",
    "synaptic_cost",
    "work_precision",
]
