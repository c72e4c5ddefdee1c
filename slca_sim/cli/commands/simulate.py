"""Integrate a model's dynamics on data, and stream the trajectories to an HDF5 file.

Ctrl-C keeps the rows so far. After a kill, `slca recover` rescues them.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from slca_sim import checks
from slca_sim.cli import common, describe
from slca_sim.data.loading import load_stored
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.interventions import Current, Lesion
from slca_sim.model.layers import as_samples
from slca_sim.model.stimulus import Frames
from slca_sim.model.variables import LONG_NAMES
from slca_sim.results.run import Run
from slca_sim.simulation.method import METHODS
from slca_sim.simulation.simulate import simulate
from slca_sim.storage.files import as_path
from slca_sim.storage.runfile import load_run
from slca_sim.storage.tomlfile import read_toml

EXAMPLES = """
  slca simulate mnist-slca digits --first 16 --out runs/a.h5
  slca simulate mnist-slca digits --label 7 --first 4 --method euler --noise 0.05 --out runs/noisy.h5
  slca simulate mnist-slca digits --first 4 --lesions 0:50@5 --lam-schedule 0.3@8 --out runs/lesion.h5
  slca simulate mnist-slca digits --first 1000 --record energy,gap --out runs/light.h5
  slca simulate basis.mat:Phi patches.npy --group-size 4 --lam 0.5 --out runs/own.h5
  slca simulate --resume runs/a.h5 --t-end 30 --out runs/a-continued.h5
"""
DEFAULT_SPAN = 10.0  # in time constants
PLAIN_OPTIONS = (
    *("dt", "rtol", "atol", "settle_tol", "max_steps", "save_at", "record"),
    *("noise", "weight_bits", "mismatch", "seed", "out", "overwrite", "progress"),
)
DATA_FLAGS = ("first", "samples", "label", "grey", "divide_by", "sample_axis", "frame_time")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "slca simulate MODEL DATA --out RUN.h5 [options]\n       slca simulate --resume RUN.h5 --out NEW.h5"
    # With --resume they may be left out. nargs="?" would forbid a flag between the two.
    common.add_model(parser).required = False
    common.add_data(parser, frames=True).required = False
    parser.add_argument("--out", required=True, metavar="RUN.h5", help="the file to write")
    common.add_overwrite(parser)
    common.add_json(parser)
    common.add_progress(parser)

    add = parser.add_argument_group("integration").add_argument
    add("--t-end", type=float, metavar="T", help="when to stop (default: 10 time constants after the last change)")
    add("--method", help=f"{', '.join(METHODS)}, or a Butcher table in a .toml file (default: rk23)")
    add("--dt", type=float, help="the step of a fixed-step method (default: a stable one)")
    add("--rtol", type=float, help="the relative tolerance of an adaptive method (default: 1e-4)")
    add("--atol", type=float, help="its absolute tolerance (default: 1e-6 or less)")
    add("--settle-tol", type=float, metavar="TOL", help="stop each sample once it has settled to this tolerance")
    add("--max-steps", type=int, metavar="N", help="a cap on each sample's steps")
    add("--u0", action="append", type=_event(str, timed=False), metavar="[LAYER=]FILE", help="the starting state")
    add("--resume", metavar="RUN.h5", help="go on from this run, with its model, data and settings unless given")

    add = parser.add_argument_group("what is kept").add_argument
    add("--save-at", type=_save_at, metavar="N|T,T|steps", help="a count of times (default: 101), a list, or all steps")
    add("--record", type=common.name_list, metavar="NAMES", help=f"of {','.join(LONG_NAMES)} (default: u,energy)")
    add("--record-samples", type=common.index_list, metavar="I,J:K", help="only these of the simulated samples")
    groups = _event(common.index_list, timed=False)
    add("--record-groups", action="append", type=groups, metavar="[LAYER=]I,J:K", help="only these groups")

    add = parser.add_argument_group(
        "conditions",
        "@T is when a condition starts, and LAYER= which layer it acts on; both are 0 by default.\n"
        "The first three flags may be repeated.",
    ).add_argument
    repeated = partial(add, action="append")
    schedule = _event(common.number_list, layered=False)
    repeated("--lam-schedule", type=schedule, metavar="LAM[@T]", help="a new threshold; for a hierarchy, one a layer")
    repeated("--lesions", type=_event(common.index_list), metavar="[LAYER=]I,J:K[@T]", help="silence these groups")
    repeated("--currents", type=_event(str), metavar="[LAYER=]VALUE[@T]", help="add a number or a file's array to Φx")
    add("--noise", type=float, metavar="S", help="the strength of membrane noise; needs --method euler")
    add("--weight-bits", type=int, metavar="N", help="round the lateral weights to this many bits")
    add("--mismatch", type=_spreads, metavar="KIND=S,...", help="relative spreads of weights, thresholds and taus")
    add("--seed", type=int, help="keys the noise and the mismatch (default: 0)")
    common.add_backend(parser)


def run(args: argparse.Namespace) -> None:
    before = None if args.resume is None else load_run(args.resume)
    model, x, labels = _inputs(args, before)
    options = common.given(args, *PLAIN_OPTIONS) | common.backend_options(args) | _structured(args, model, x)
    t_end = _default_end(model, x, options, before) if args.t_end is None else args.t_end
    result = simulate(model, x, t_end, labels=labels, resume=before, **options)
    facts = describe.run_facts(result)
    common.report(args, facts, describe.run_text(result, facts))


def _inputs(args: argparse.Namespace, before: Run | None) -> tuple[Model, Any, Any]:
    if args.data is not None:
        return common.read_model_and_data(args)
    if before is None:
        raise ArgumentError("MODEL and DATA are both needed, as in `slca simulate mnist-slca digits --first 16 ...`")
    for name in common.given(args, *DATA_FLAGS):
        raise ArgumentError(f"--{name.replace('_', '-')} needs DATA; without it, the resumed run's own input is used")
    args.model = args.model or str(before.path)
    return common.read_model(args, before.input), before.input, None


def _default_end(model: Model, x: Any, options: dict[str, Any], before: Run | None) -> float:
    """Long enough to see the answer to the last change. A run that was cut short goes on to its own end."""
    if isinstance(options.get("save_at"), list):
        return options["save_at"][-1]
    if before is not None and before.status != "finished":
        return before.config["t_end"]
    changes = [0.0 if before is None else before.config["t_end"], *(x.times[-1:] if isinstance(x, Frames) else ())]
    changes += [time for time, _ in options.get("lam_schedule", ())]
    changes += [event.start for name in ("lesions", "currents") for event in options.get(name, ())]
    return max(changes) + DEFAULT_SPAN * max(layer.tau for layer in model.layers)


def _structured(args: argparse.Namespace, model: Model, x: Any) -> dict[str, Any]:
    """The options that need the model, the data or a file to make sense of their flags."""

    def index(flag: str, layer: int) -> int:
        return checks.integer(f"LAYER of {flag}", layer, at_least=0, at_most=len(model.layers) - 1)

    def groups(flag: str, layer: int, picks: common.Picks) -> Any:
        return common.pick(flag, picks, model.layers[index(flag, layer)].groups)

    def by_layer(flag: str, events: list[tuple[int, Any, float]]) -> dict[int, Any]:
        values = {index(flag, layer): value for layer, value, _ in events}
        if len(values) < len(events):
            raise ArgumentError(f"{flag} is given twice for one layer")
        return values

    options: dict[str, Any] = {}
    if args.method is not None:
        options["method"] = (
            read_toml(as_path("--method", args.method)) if args.method.endswith(".toml") else args.method
        )
    if args.u0:
        states = {layer: load_stored(file) for layer, file in by_layer("--u0", args.u0).items()}
        stacked = isinstance(model, Hierarchy)
        options["u0"] = [states.get(layer) for layer in range(len(model.layers))] if stacked else states[0]
    if args.record_samples:
        count = len(as_samples(model.layers[0], x.frames[0] if isinstance(x, Frames) else x))
        options["record_samples"] = common.pick("--record-samples", args.record_samples, count)
    if args.record_groups:
        chosen = by_layer("--record-groups", args.record_groups)
        options["record_groups"] = {layer: groups("--record-groups", layer, chosen[layer]) for layer in chosen}
    if args.lam_schedule:
        options["lam_schedule"] = sorted((start, lams) for _, lams, start in args.lam_schedule)
    if args.lesions:
        options["lesions"] = [
            Lesion(groups("--lesions", layer, picks), start=start, layer=layer) for layer, picks, start in args.lesions
        ]
    if args.currents:
        options["currents"] = [
            Current(_number_or_file(value), start=start, layer=layer) for layer, value, start in args.currents
        ]
    return options


def _event(convert: Callable[[str], Any], *, layered: bool = True, timed: bool = True) -> Callable[[str], Any]:
    """An argparse type that reads `[LAYER=]VALUE[@T]` as (layer, value, time)."""

    def parse(text: str) -> tuple[int, Any, float]:
        layer = 0
        start = 0.0
        if layered and (match := re.fullmatch(r"(\d+)=(.*)", text)):
            layer = int(match[1])
            text = match[2]
        if timed and (match := re.fullmatch(r"(.*)@([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", text)):
            text = match[1]
            start = float(match[2])
        return layer, convert(text), start

    return parse


def _number_or_file(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return load_stored(text)


def _save_at(text: str) -> Any:
    return text if text == "steps" else int(text) if text.isdecimal() else common.number_list(text)


def _spreads(text: str) -> dict[str, float]:
    try:
        return {kind.strip(): float(spread) for kind, spread in (part.split("=") for part in text.split(","))}
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form weights=0.05,thresholds=0.1,taus=0.1") from None
