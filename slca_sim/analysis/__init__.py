"""What a run or a code means."""

from slca_sim.analysis.decoding import reconstruct
from slca_sim.analysis.gratings import GratingResponses, drifting_gratings
from slca_sim.analysis.parsing import Node, ParseTree
from slca_sim.analysis.parts import atlas, steer
from slca_sim.analysis.scores import Evaluation

__all__ = [
    "Evaluation",
    "GratingResponses",
    "Node",
    "ParseTree",
    "atlas",
    "drifting_gratings",
    "reconstruct",
    "steer",
]
