"""Simulate the Subspace Locally Competitive Algorithm and Local Capsule Hierarchies.

The names in `__all__`, here and in `analysis`, `plots` and `sklearn`, are the public interface; nothing else is.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from slca_sim.analysis.hierarchy.parsing import parse
from slca_sim.analysis.methods.compare import compare
from slca_sim.analysis.scoring.evaluation import evaluate
from slca_sim.data.loading import load_data
from slca_sim.errors import SlcaError, SlcaWarning
from slca_sim.integrators.tableau import ButcherTable
from slca_sim.learning.gradient import basis_gradient
from slca_sim.learning.recipe import Recipe, load_recipe
from slca_sim.learning.train import train
from slca_sim.model.hierarchy import Hierarchy
from slca_sim.model.interventions import Current, Lesion, Mismatch
from slca_sim.model.layers import ConvLayer, Layer
from slca_sim.model.link import Link
from slca_sim.model.preprocessing import Preprocessing
from slca_sim.model.stimulus import Frames
from slca_sim.results.run import Run
from slca_sim.simulation.encode import Code, encode
from slca_sim.simulation.simulate import simulate
from slca_sim.storage.export import export_run
from slca_sim.storage.modelfile import load_model, save_model
from slca_sim.storage.runfile import load_run
from slca_sim.storage.trainingfile import load_history
from slca_sim.version import __version__

__all__ = [
    "ButcherTable",
    "Code",
    "ConvLayer",
    "Current",
    "Frames",
    "Hierarchy",
    "Layer",
    "Lesion",
    "Link",
    "Mismatch",
    "Preprocessing",
    "Recipe",
    "Run",
    "SlcaError",
    "SlcaWarning",
    "__version__",
    "basis_gradient",
    "compare",
    "encode",
    "evaluate",
    "export_run",
    "load_data",
    "load_history",
    "load_model",
    "load_recipe",
    "load_run",
    "parse",
    "save_model",
    "simulate",
    "train",
]

if TYPE_CHECKING:
    from slca_sim import analysis as analysis
    from slca_sim import plots as plots
else:

    def __getattr__(name: str) -> ModuleType:
        """`slca_sim.plots` loads on first use, since Matplotlib takes longer to import than all the rest."""
        if name != "plots":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module("slca_sim.plots")
