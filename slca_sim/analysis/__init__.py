"""What a run or a code means. The names are imported on first use, which keeps `import slca_sim` quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slca_sim.analysis.compare import Comparison, Trial
    from slca_sim.analysis.costs import ImperfectionCost, SynapticCost, imperfection_cost, synaptic_cost
    from slca_sim.analysis.decoding import reconstruct
    from slca_sim.analysis.gratings import GratingResponses, drifting_gratings
    from slca_sim.analysis.optimisers import OptimiserComparison, compare_optimisers
    from slca_sim.analysis.parsing import Node, ParseTree
    from slca_sim.analysis.parts import atlas, steer
    from slca_sim.analysis.precision import WorkPrecision, work_precision
    from slca_sim.analysis.report import LayerReport, Report, analyze
    from slca_sim.analysis.scores import Evaluation
    from slca_sim.analysis.settling import Convergence, convergence
    from slca_sim.analysis.spectra import DecayRate, Spectrum, decay_rate, spectrum
    from slca_sim.analysis.subspace import GroupPath, group_path
    from slca_sim.analysis.sweep_table import Sweep, load_sweep
    from slca_sim.analysis.sweeping import sweep
    from slca_sim.analysis.switching import Switches, switches

__all__ = [
    "Comparison",
    "Convergence",
    "DecayRate",
    "Evaluation",
    "GratingResponses",
    "GroupPath",
    "ImperfectionCost",
    "LayerReport",
    "Node",
    "OptimiserComparison",
    "ParseTree",
    "Report",
    "Spectrum",
    "Sweep",
    "Switches",
    "SynapticCost",
    "Trial",
    "WorkPrecision",
    "analyze",
    "atlas",
    "compare_optimisers",
    "convergence",
    "decay_rate",
    "drifting_gratings",
    "group_path",
    "imperfection_cost",
    "load_sweep",
    "reconstruct",
    "spectrum",
    "steer",
    "sweep",
    "switches",
    "synaptic_cost",
    "work_precision",
]
_MODULES = {
    "compare": ["Comparison", "Trial"],
    "costs": ["ImperfectionCost", "SynapticCost", "imperfection_cost", "synaptic_cost"],
    "decoding": ["reconstruct"],
    "gratings": ["GratingResponses", "drifting_gratings"],
    "optimisers": ["OptimiserComparison", "compare_optimisers"],
    "parsing": ["Node", "ParseTree"],
    "parts": ["atlas", "steer"],
    "precision": ["WorkPrecision", "work_precision"],
    "report": ["LayerReport", "Report", "analyze"],
    "scores": ["Evaluation"],
    "settling": ["Convergence", "convergence"],
    "spectra": ["DecayRate", "Spectrum", "decay_rate", "spectrum"],
    "subspace": ["GroupPath", "group_path"],
    "sweep_table": ["Sweep", "load_sweep"],
    "sweeping": ["sweep"],
    "switching": ["Switches", "switches"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
