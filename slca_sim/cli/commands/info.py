"""Describe a run (also one that is still being written), a model, a sweep or data.

Without FILE, list the back ends, shipped models, recipes and data sets.
"""

import argparse
from typing import Any

from slca_sim.backends import Availability, list_backends
from slca_sim.cli import common, describe
from slca_sim.data.datasets import list_datasets
from slca_sim.data.loading import open_data
from slca_sim.learning.recipe import load_recipe, shipped_recipes
from slca_sim.machine import describe_bytes
from slca_sim.storage import files
from slca_sim.storage.modelfile import load_model, shipped_models
from slca_sim.storage.runfile import load_run
from slca_sim.text_tables import table
from slca_sim.version import __version__

EXAMPLES = """
  slca info
  slca info runs/a.h5 --json
  slca info mnist-slca
  slca info patches.mat:X --sample-axis -1
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a run, a model, or anything that DATA may be")
    common.add_json(parser)
    common.add_reader_flags(parser.add_argument_group("for data"))


def run(args: argparse.Namespace) -> None:
    common.report(args, *(_available() if args.file is None else _described(args)))


def _described(args: argparse.Namespace) -> tuple[describe.Facts, str]:
    kind = common.kind_named(args.file)
    if kind == "run":
        stored = load_run(args.file)
        facts = describe.run_facts(stored)
        return facts, describe.run_text(stored, facts)
    if kind == "model":
        model = load_model(args.file)
        return describe.model_facts(model), describe.model_text(model)
    if kind == "sweep":
        from slca_sim.analysis.studies.table import load_sweep

        facts = describe.sweep_facts(load_sweep(args.file))
        return facts, describe.sweep_text(facts)
    if kind:
        path = files.as_path("FILE", args.file)
        with files.reading(path) as file:
            facts = {"kind": kind, "format_version": int(file.attrs["format_version"]), "bytes": path.stat().st_size}
        size = describe_bytes(path.stat().st_size)
        return facts, f"{describe.shown(path)} is a {kind} file of format {facts['format_version']} ({size})"
    facts = describe.data_facts(*open_data(args.file, labels=True, **common.reader_options(args)))
    return facts, describe.data_text(args.file, facts)


def _available() -> tuple[describe.Facts, str]:
    found = list_backends()
    sections: dict[str, Any] = {
        "backends": {one.name: _readiness(one) for one in found},
        "models": {name: _outline(load_model(path)) for name, path in shipped_models().items()},
        "recipes": {name: load_recipe(path).description for name, path in shipped_recipes().items()},
        "datasets": list_datasets(),
    }
    titles = ("back ends (--backend)", "models (MODEL)", "recipes (slca train RECIPE)", "data sets (DATA)")
    blocks = [
        f"{title}\n{table(entries.items(), indent=2) or '  none'}"
        for title, entries in zip(titles, sections.values(), strict=True)
    ]
    states = {one.name: {"available": one.available, "reason": one.reason, "hardware": one.hardware} for one in found}
    return {"version": __version__, **sections, "backends": states}, "\n\n".join([f"slca_sim {__version__}", *blocks])


def _readiness(backend: Availability) -> str:
    return f"not available: {backend.reason}" if backend.reason else f"ready: {describe.brief(backend.hardware)}"


def _outline(model: Any) -> str:
    sizes = " > ".join(f"{layer.groups} groups of {layer.members}" for layer in model.layers)
    shape = model.layers[0].info.get("input_shape") or getattr(model, "input_shape", ())
    return sizes + f", for {'x'.join(map(str, shape))} inputs" * bool(shape)
