"""What a run or a code means. The names are imported on first use, which keeps `import slca_sim` quick."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slca_sim.analysis.costs import imperfection_cost, synaptic_cost
    from slca_sim.analysis.decoding import reconstruct
    from slca_sim.analysis.gratings import drifting_gratings
    from slca_sim.analysis.optimisers import compare_optimisers
    from slca_sim.analysis.parts import atlas, steer
    from slca_sim.analysis.precision import work_precision
    from slca_sim.analysis.report import analyze
    from slca_sim.analysis.settling import convergence
    from slca_sim.analysis.spectra import decay_rate, spectrum
    from slca_sim.analysis.subspace import group_path
    from slca_sim.analysis.sweep_table import load_sweep
    from slca_sim.analysis.sweeping import sweep
    from slca_sim.analysis.switching import switches

__all__ = [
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
    "costs": ["imperfection_cost", "synaptic_cost"],
    "decoding": ["reconstruct"],
    "gratings": ["drifting_gratings"],
    "optimisers": ["compare_optimisers"],
    "parts": ["atlas", "steer"],
    "precision": ["work_precision"],
    "report": ["analyze"],
    "settling": ["convergence"],
    "spectra": ["decay_rate", "spectrum"],
    "subspace": ["group_path"],
    "sweep_table": ["load_sweep"],
    "sweeping": ["sweep"],
    "switching": ["switches"],
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
