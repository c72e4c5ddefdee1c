"""Figures. Each function takes data and, where it draws one panel, an optional `ax`, and returns the Figure."""

from slca_sim.plots.parsing import parse_tree
from slca_sim.plots.parts import atlas, layer_reconstructions, steering
from slca_sim.plots.pictures import basis, reconstruction
from slca_sim.plots.scores import evaluation
from slca_sim.plots.style import save_figure
from slca_sim.plots.summaries import animate, overview
from slca_sim.plots.training import gratings, learning
from slca_sim.plots.trajectories import energy, gap, membrane, raster

__all__ = [
    "animate",
    "atlas",
    "basis",
    "energy",
    "evaluation",
    "gap",
    "gratings",
    "layer_reconstructions",
    "learning",
    "membrane",
    "overview",
    "parse_tree",
    "raster",
    "reconstruction",
    "save_figure",
    "steering",
]
