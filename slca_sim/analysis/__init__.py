"""What a run or a code means."""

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
