"""Draw a run, a model or a sweep's table. The kind of file decides which figures there are.

a run     overview (the default), membrane, raster, energy, gap, reconstruction, basis
a model   basis and, if `slca train` wrote it, learning
  a sweep   the chart that its study asks for
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from slca_sim import checks, plots
from slca_sim.analysis.studies.table import load_sweep
from slca_sim.cli import common, describe
from slca_sim.errors import ArgumentError
from slca_sim.storage import files
from slca_sim.storage.modelfile import load_model, shipped_models
from slca_sim.storage.runfile import load_run
from slca_sim.storage.trainingfile import has_history, load_history

EXAMPLES = """
  slca plot runs/a.h5                                   writes runs/a-overview.png
  slca plot runs/a.h5 --figure membrane --sample 3 --out membrane.pdf
  slca plot runs/a.h5 --figure raster,gap --out figures/
  slca plot runs/a.h5 --animate                         writes runs/a-settling.gif
  slca plot mnist-slca
"""
CHOICES = ("sample", "layer", "groups")
# A figure's name: what draws it, and which of `CHOICES` that takes.
Figures = dict[str, tuple[Callable[..., Any], tuple[str, ...]]]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    either = parser.add_mutually_exclusive_group().add_argument
    add("file", metavar="FILE", help="a run file, a model file or shipped name, or a sweep's table")
    either("--figure", type=common.name_list, metavar="NAMES", help="which figures to draw")
    either("--animate", action="store_true", help="write a GIF of the network settling")
    add("--out", metavar="PATH", help="a .png, .pdf or .svg file for one figure, or a folder (default: beside FILE)")
    add("--sample", type=int, metavar="I", help="the simulated sample to show (default: the first recorded)")
    add("--layer", type=int, metavar="I", help="the layer of a hierarchy to show (default: 0)")
    add("--groups", type=common.index_list, metavar="I,J:K", help="the groups to show in membrane and basis")
    common.add_overwrite(parser)


def run(args: argparse.Namespace) -> None:
    figures, usual, model = _offer(args.file)
    if args.animate and "overview" not in figures:
        raise ArgumentError(f"--animate needs a run, which {args.file} is not")
    if args.animate:
        figures = {"settling": (partial(plots.animate, load_run(args.file)), ("sample",))}
        usual = ["settling"]
    names = [checks.choice("--figure", name, figures) for name in dict.fromkeys(args.figure or usual)]
    targets = _targets(args, names)
    choices = common.given(args, *CHOICES)
    for choice in choices:
        if not any(choice in figures[name][1] for name in targets):
            takers = [name for name in figures if choice in figures[name][1]]
            fix = f" Use it with --figure {','.join(takers)}." if takers else ""
            raise ArgumentError(f"--{choice} means nothing for the {' and '.join(targets)} figure.{fix}")
    if "groups" in choices:
        layer = checks.integer("--layer", args.layer or 0, at_least=0, at_most=len(model.layers) - 1)
        choices["groups"] = common.pick("--groups", args.groups, model.layers[layer].groups)
    for path in targets.values():
        files.check_target(path, args.overwrite)
    for name, path in targets.items():
        draw, taken = figures[name]
        options = {choice: value for choice, value in choices.items() if choice in taken}
        if args.animate:
            draw(path, overwrite=args.overwrite, **options)
        else:
            plots.save_figure(draw(**options), path, overwrite=args.overwrite)
        print(f"wrote {describe.shown(path)}")


def _offer(file: str) -> tuple[Figures, list[str], Any]:
    """The figures of a file, those that are drawn unasked, and its model."""
    kind = common.kind_named(file)
    if kind == "sweep":
        return {"sweep": (partial(plots.sweep, load_sweep(file)), ())}, ["sweep"], None
    if kind == "run":
        stored = load_run(file)

        def of_samples(draw: Callable[..., Any], sample: int | None = None, **options: Any) -> Any:
            return draw(stored, samples=sample, **options)

        figures: Figures = {
            "overview": (partial(plots.overview, stored), ("sample",)),
            "membrane": (partial(plots.membrane, stored), CHOICES),
            "raster": (partial(plots.raster, stored), ("sample", "layer")),
            "energy": (partial(of_samples, plots.energy), ("sample", "layer")),
            "gap": (partial(of_samples, plots.gap), ("sample", "layer")),
            "reconstruction": (partial(of_samples, plots.reconstruction), ("sample",)),
            "basis": (partial(plots.basis, stored.model), ("layer", "groups")),
        }
        return figures, ["overview"], stored.model
    model = load_model(file)
    figures = {"basis": (partial(plots.basis, model), ("layer", "groups"))}
    if has_history(Path(file).expanduser() if common.stored_kind(file) else shipped_models()[file]):
        figures["learning"] = (partial(_learning, load_history(file)), ("layer",))
    return figures, list(figures), model


def _learning(histories: tuple[Any, ...], layer: int = 0) -> Any:
    return plots.learning(histories[checks.integer("--layer", layer, at_least=0, at_most=len(histories) - 1)])


def _targets(args: argparse.Namespace, names: list[str]) -> dict[str, Path]:
    source = files.as_path("FILE", args.file.removesuffix(".partial"))
    if common.kind_named(args.file) == "sweep" and source.is_dir():
        source /= "results.h5"
    stem = source.stem + (f"-layer{args.layer}" if args.layer else "")
    out = source.parent if args.out is None else files.as_path("--out", args.out)
    if args.out is None or out.is_dir() or args.out.endswith(("/", "\\")) or not out.suffix:
        return {name: out / f"{stem}-{name}{'.gif' if args.animate else '.png'}" for name in names}
    if args.figure and len(names) > 1:
        raise ArgumentError(f"--out names one file, but --figure asks for {len(names)}; give a folder")
    return {names[0]: out}
