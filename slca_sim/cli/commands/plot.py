"""Draw a run, a model or a sweep's table. The kind of file decides which figures there are.

a run     overview (the default), membrane, raster, energy, gap, reconstruction, basis,
          convergence and spectrum; with spikes also spike_raster, spike_rates and spike_cost
a model   basis and, if `slca train` wrote it, learning
a sweep   the chart that its study asks for
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from slca_sim import checks, plots
from slca_sim.analysis.dynamics.settling import convergence
from slca_sim.analysis.dynamics.spectra import spectrum
from slca_sim.analysis.dynamics.spikes import spike_cost
from slca_sim.analysis.studies.table import load_sweep
from slca_sim.cli.flags.general import (
    add_overwrite,
    given,
)
from slca_sim.cli.flags.values import index_list, name_list, pick, whole_number
from slca_sim.cli.paths import SWEEP_TABLE, kind_named, names_a_folder, picture_target, stored_kind
from slca_sim.cli.printing import shown
from slca_sim.errors import ArgumentError
from slca_sim.model.clocked.choices import Spiking
from slca_sim.model.layers import BaseLayer
from slca_sim.plots import style
from slca_sim.plots.arguments import layer_number
from slca_sim.results.run import Run, contents_of
from slca_sim.storage import files
from slca_sim.storage.modelfile import load_model, shipped_models
from slca_sim.storage.runs.layout import whole_path
from slca_sim.storage.runs.reader import load_run
from slca_sim.storage.trainingfile import has_history, load_history

EXAMPLES = """
  slca plot runs/a.h5                                   writes runs/a-overview.png
  slca plot runs/a.h5 --figure membrane --sample 3 --out membrane.pdf
  slca plot runs/a.h5 --figure raster,gap --out figures/ --format svg
  slca plot runs/a.h5 --figure energy --excess --log-time --size 3.4x2.6 --out energy.pdf
  slca plot runs/a.h5 --animate                         writes runs/a-settling.gif
  slca plot mnist-slca
"""
CHOICES = ("sample", "layer", "groups", "excess", "log_time", "no_spread")
FOR_STILLS = ("format", "size", "dpi")
FORMATS = ("png", "pdf", "svg", "eps")
LEAST_INCHES = 1
CONVERGING_SAMPLES = 8  # as in `slca analyze`


@dataclass(frozen=True)
class Drawing:
    draw: Callable
    takes: tuple[str, ...]  # which of `CHOICES`


@dataclass(frozen=True)
class Offer:
    """The figures that a file has."""

    figures: dict[str, Drawing]
    usual: list[str]  # those that are drawn unasked
    layers: Sequence[BaseLayer] = ()


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    either = parser.add_mutually_exclusive_group().add_argument
    add("file", metavar="FILE", help="a run file, a model file or shipped name, or a sweep's table")
    either("--figure", type=name_list, metavar="NAMES", help="which figures to draw")
    either("--animate", action="store_true", help="write a GIF of the network settling")
    add("--out", metavar="PATH", help="a .png, .pdf or .svg file for one figure, or a folder (default: beside FILE)")
    add("--sample", type=whole_number, metavar="I", help="the simulated sample to show (default: the first recorded)")
    add("--layer", type=whole_number, metavar="I", help="the layer of a hierarchy to show (default: 0)")
    add("--groups", type=index_list, metavar="I,J:K", help="the groups to show in membrane and basis")
    switch = partial(add, action="store_true", default=None)
    switch("--excess", help="draw the energy as E − E* on a logarithmic axis, where E* is that of the steady state")
    switch("--log-time", help="put time on a logarithmic axis, from the first saved time after 0")
    switch("--no-spread", help="draw a sweep's medians without their quartiles")
    add("--format", choices=FORMATS, help="of the files in a folder (default: png)")
    add("--size", type=_inches, metavar="WxH", help="the figure's width and height in inches, such as 3.4x2.6")
    add("--dpi", type=float, help="pixels an inch (default: 130, and 300 for the pictures in a PDF, SVG or EPS)")
    add_overwrite(parser)


def _inches(text: str) -> style.Size:
    try:
        width, height = map(float, text.lower().split("x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a width and a height, such as 3.4x2.6") from None
    if not all(LEAST_INCHES <= side <= style.MOST_INCHES for side in (width, height)):
        raise argparse.ArgumentTypeError(f"each side of {text} must be {LEAST_INCHES} to {style.MOST_INCHES} inches")
    return width, height


def run(args: argparse.Namespace) -> None:
    offer = _offer(args)
    names = [checks.choice("--figure", name, offer.figures) for name in dict.fromkeys(args.figure or offer.usual)]
    targets = _targets(args, names)
    _check_flags_apply(args, offer, list(targets))
    choices = given(args, *CHOICES)
    if args.groups is not None:
        layer = offer.layers[layer_number("--layer", args.layer or 0, len(offer.layers))]
        choices["groups"] = pick("--groups", args.groups, layer.groups)
    if not args.animate:  # `animate` checks its own
        for path in targets.values():
            picture_target("--out", path, args.overwrite)
    for name, path in targets.items():
        figure = offer.figures[name]
        options = {choice: value for choice, value in choices.items() if choice in figure.takes}
        if args.animate:
            figure.draw(path, overwrite=args.overwrite, **options)
        else:
            _save(figure.draw(**options), path, args)
        print(f"wrote {shown(path)}")


def _save(figure: Figure, path: Path, args: argparse.Namespace) -> None:
    if args.size:
        figure.set_size_inches(args.size)
    plots.save_figure(figure, path, dpi=args.dpi, overwrite=args.overwrite)


def _offer(args: argparse.Namespace) -> Offer:
    kind = kind_named(args.file)
    if kind == "run":
        stored = load_run(args.file)
        return _film_offer(stored) if args.animate else _run_offer(stored)
    offer = _sweep_offer(args.file) if kind == "sweep" else _model_offer(args.file)
    if args.animate:
        raise ArgumentError(f"--animate needs a run, which {args.file} is not")
    return offer


def _film_offer(stored: Run) -> Offer:
    return Offer({"settling": Drawing(partial(plots.animate, stored), ("sample",))}, usual=["settling"])


def _run_offer(stored: Run) -> Offer:
    def of_samples(draw: Callable[..., Figure], sample: int | None = None, **options: int) -> Figure:
        return draw(stored, samples=sample, **options)

    def cost(sample: int | None = None, log_time: bool = False) -> Figure:
        return plots.spike_cost(spike_cost(stored, samples=sample), log_time=log_time)

    def settling(sample: int | None = None, layer: int = 0, excess: bool = False, log_time: bool = False) -> Figure:
        samples = stored.samples[:CONVERGING_SAMPLES] if sample is None else sample
        return plots.convergence(convergence(one_layer(layer), samples=samples), excess=excess, log_time=log_time)

    def modes(sample: int | None = None, layer: int | None = None) -> Figure:
        source = stored if layer is None else one_layer(layer)
        return plots.spectrum(spectrum(source, sample=stored.samples[0] if sample is None else sample))

    def one_layer(layer: int) -> Run:
        return stored.layers[layer_number("--layer", layer, len(stored.layers))]

    figures = {
        "overview": Drawing(partial(plots.overview, stored), ("sample", "excess", "log_time")),
        "membrane": Drawing(partial(plots.membrane, stored), ("sample", "layer", "groups", "log_time")),
        "raster": Drawing(partial(plots.raster, stored), ("sample", "layer", "log_time")),
        "energy": Drawing(partial(of_samples, plots.energy), ("sample", "layer", "excess", "log_time")),
        "gap": Drawing(partial(of_samples, plots.gap), ("sample", "layer", "log_time")),
        "reconstruction": Drawing(partial(of_samples, plots.reconstruction), ("sample",)),
        "basis": Drawing(partial(plots.basis, stored.model), ("layer", "groups")),
    }
    conditions = contents_of(stored).experiment.conditions
    if isinstance(conditions.neuron, Spiking):
        figures["spike_raster"] = Drawing(partial(plots.spike_raster, stored), ("sample", "log_time"))
        figures["spike_rates"] = Drawing(partial(plots.spike_rates, stored), ("sample",))
    if conditions.clocked:
        figures["spike_cost"] = Drawing(cost, ("sample", "log_time"))
    else:
        figures["convergence"] = Drawing(settling, ("sample", "layer", "excess", "log_time"))
        figures["spectrum"] = Drawing(modes, ("sample", "layer"))
    return Offer(figures, usual=["overview"], layers=stored.model.layers)


def _model_offer(name: str) -> Offer:
    def learning(layer: int = 0) -> Figure:
        histories = load_history(name)
        return plots.learning(histories[layer_number("--layer", layer, len(histories))])

    model = load_model(name)
    figures = {"basis": Drawing(partial(plots.basis, model), ("layer", "groups"))}
    path = files.as_path("FILE", name)
    if has_history(path if stored_kind(path) else shipped_models()[name]):
        figures["learning"] = Drawing(learning, ("layer",))
    return Offer(figures, usual=list(figures), layers=model.layers)


def _sweep_offer(name: str) -> Offer:
    result = load_sweep(name)

    def chart(no_spread: bool = False) -> Figure:
        return plots.sweep(result, spread=not no_spread)

    return Offer({"sweep": Drawing(chart, ("no_spread",))}, usual=["sweep"])


def _check_flags_apply(args: argparse.Namespace, offer: Offer, drawn: list[str]) -> None:
    for choice in given(args, *CHOICES):
        takers = [name for name, figure in offer.figures.items() if choice in figure.takes]
        if set(takers).isdisjoint(drawn):
            fix = f" Use it with --figure {','.join(takers)}." if takers else ""
            flag = choice.replace("_", "-")
            raise ArgumentError(f"--{flag} means nothing for the {' and '.join(drawn)} figure.{fix}")
    if args.animate and (flags := list(given(args, *FOR_STILLS))):
        raise ArgumentError(f"--{flags[0]} means nothing for --animate")


def _targets(args: argparse.Namespace, names: list[str]) -> dict[str, Path]:
    """The file for each figure. If --out names one file, only the first of the usual figures is drawn."""
    if args.out is not None and not names_a_folder(args.out):
        if args.figure and len(names) > 1:
            raise ArgumentError(f"--out names one file, but --figure asks for {len(names)}; give a folder")
        path = files.as_path("--out", args.out)
        if args.format and path.suffix.lower() != f".{args.format}":
            raise ArgumentError(f"--out ends in {path.suffix}, but --format is {args.format}")
        return {names[0]: path}
    source = files.as_path("FILE", args.file)
    source = source / SWEEP_TABLE if kind_named(args.file) == "sweep" and source.is_dir() else whole_path(source)
    folder = source.parent if args.out is None else files.as_path("--out", args.out)
    layer = f"-layer{args.layer}" if args.layer else ""
    suffix = ".gif" if args.animate else f".{args.format or 'png'}"
    return {name: folder / f"{source.stem}{layer}-{name}{suffix}" for name in names}
