"""What this installation offers: back ends, shipped models, recipes and data sets."""

from slca_sim.backends import Availability, list_backends
from slca_sim.cli.describe.description import Description, brief
from slca_sim.data.datasets import list_datasets
from slca_sim.learning.recipe import load_recipe, shipped_recipes
from slca_sim.model.hierarchy import Model
from slca_sim.storage.modelfile import load_model, shipped_models
from slca_sim.text_tables import table
from slca_sim.version import __version__


def describe_installation() -> Description:
    backends = list_backends()
    models = {name: _outline(load_model(path)) for name, path in shipped_models().items()}
    recipes = {name: load_recipe(path).description for name, path in shipped_recipes().items()}
    datasets = list_datasets()
    facts = {
        "version": __version__,
        "backends": {
            backend.name: {"available": backend.available, "reason": backend.reason, "hardware": backend.hardware}
            for backend in backends
        },
        "models": models,
        "recipes": recipes,
        "datasets": datasets,
    }
    sections = {
        "back ends (--backend)": {backend.name: _readiness(backend) for backend in backends},
        "models (MODEL)": models,
        "recipes (slca train RECIPE)": recipes,
        "data sets (DATA)": datasets,
    }
    blocks = [f"{title}\n{table(entries.items(), indent=2) or '  none'}" for title, entries in sections.items()]
    return Description(facts, "\n\n".join([f"slca_sim {__version__}", *blocks]))


def _readiness(backend: Availability) -> str:
    return f"not available: {backend.reason}" if backend.reason else f"ready: {brief(backend.hardware)}"


def _outline(model: Model) -> str:
    sizes = " > ".join(f"{layer.groups} groups of {layer.members}" for layer in model.layers)
    shape = model.layers[0].info.get("input_shape") or getattr(model, "input_shape", ())
    return f"{sizes}, for {'x'.join(map(str, shape))} inputs" if shape else sizes
