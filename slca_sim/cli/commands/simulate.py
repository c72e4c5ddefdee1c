"""Integrate a model's dynamics on data, and stream the trajectories to an HDF5 file.

Ctrl-C and SIGTERM keep the rows so far. After a kill, `slca recover` rescues them.

--resume takes the model, the data, the mask, the method and the conditions from the earlier run, but not what to
record. It takes a run that was cut short to its planned end, and a finished one 10 time constants further. With new
DATA the mask stays, unless --mask gives another; --mask 1 hides nothing.
"""

import argparse
from typing import Any, NamedTuple

import numpy as np

from slca_sim.cli.describe.runs import describe_run
from slca_sim.cli.flags.conditions import add_conditions, condition_options, last_changes
from slca_sim.cli.flags.data import (
    CHOOSING_FLAGS,
    READER_FLAGS,
    add_data,
    read_data,
    shown_in_turn,
)
from slca_sim.cli.flags.general import (
    add_backend,
    add_json,
    add_overwrite,
    add_progress,
    backend_options,
    given,
)
from slca_sim.cli.flags.layers import once_a_layer, picked_groups
from slca_sim.cli.flags.model import add_model, read_model
from slca_sim.cli.flags.values import index_list, name_list, number_list, pick, placed, whole_number
from slca_sim.cli.printing import report
from slca_sim.data.loading import load_stored
from slca_sim.errors import ArgumentError
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.inputs import as_samples
from slca_sim.model.stimulus import Frames
from slca_sim.model.variables import LONG_NAMES
from slca_sim.results.run import Run
from slca_sim.simulation.method import METHODS
from slca_sim.simulation.simulate import simulate
from slca_sim.storage.files import as_path
from slca_sim.storage.runs.reader import load_run
from slca_sim.storage.tomlfile import read_toml

EXAMPLES = """
  slca simulate mnist-slca digits --first 16 --out runs/a.h5
  slca simulate mnist-slca digits --label 7 --first 4 --method euler --noise 0.05 --out runs/noisy.h5
  slca simulate mnist-slca digits --first 4 --lesions 0:50@5 --lam-schedule 0.3@8 --out runs/lesion.h5
  slca simulate mnist-slca digits --first 4 --threshold scad --currents 0.1@2:3 --out runs/scad.h5
  slca simulate mnist-slca digits --first 1000 --record energy,gap --out runs/light.h5
  slca simulate mnist-slca digits --first 4 --neuron count --dt 0.03125 --t-end 50 --out runs/spiking.h5
  slca simulate basis.mat:Phi patches.npy --group-size 4 --lam 0.5 --out runs/own.h5
  slca simulate --resume runs/a.h5 --t-end 30 --out runs/a-continued.h5
"""
DEFAULT_SPAN = 10.0  # in time constants


class _Input(NamedTuple):
    x: np.ndarray | Frames
    labels: np.ndarray | None = None
    mask: np.ndarray | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "slca simulate MODEL DATA --out RUN.h5 [options]\n       slca simulate --resume RUN.h5 --out NEW.h5"
    # With --resume they may be left out. nargs="?" would forbid a flag between the two.
    add_model(parser).required = False
    add_data(parser, frames=True, mask=True).required = False
    parser.add_argument("--out", required=True, metavar="RUN.h5", help="the file to write")
    add_overwrite(parser)
    add_json(parser)
    add_progress(parser)
    _add_integration(parser)
    _add_recording(parser)
    add_conditions(parser)
    add_backend(parser)


def _add_integration(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("integration").add_argument
    default_end = "the last of a list of save times, or else 10 time constants after the last change"
    add("--t-end", type=float, metavar="T", help=f"when to stop (default: {default_end})")
    add("--method", help=f"{', '.join(METHODS)}, or a Butcher table in a .toml file (default: rk23)")
    add("--dt", type=float, help="the step of a fixed-step method (default: a stable one)")
    add("--rtol", type=float, help="the relative tolerance of an adaptive method (default: 1e-4)")
    add("--atol", type=float, help="its absolute tolerance (default: 1e-6 or less)")
    add("--settle-tol", type=float, metavar="TOL", help="stop each sample once it has settled to this tolerance")
    add("--max-steps", type=int, metavar="N", help="a cap on each sample's steps")
    add("--u0", action="append", type=placed(str, timed=False), metavar="[LAYER=]FILE", help="the starting state")
    add("--resume", metavar="RUN.h5", help="go on from this run, with its model, data and settings unless given")


def _add_recording(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what is kept").add_argument
    times = "a count of times (default: 101), a list, or all steps; write one time with its point, as in 5.0"
    add("--save-at", type=_save_at, metavar="N|T,T|steps", help=times)
    names = ",".join([*LONG_NAMES, "spikes"])
    add("--record", type=_variables, metavar="NAMES", help=f"of {names} (default: u,energy and any spikes)")
    add("--record-samples", type=index_list, metavar="I,J:K", help="only these of the simulated samples")
    groups = placed(index_list, timed=False)
    add("--record-groups", action="append", type=groups, metavar="[LAYER=]I,J:K", help="only these groups")


def _variables(text: str) -> list[str]:
    """With none, a run keeps only its final state."""
    return name_list(text) if text else []


def _save_at(text: str) -> str | int | list[float]:
    if text == "steps":
        return text
    return whole_number(text) if text.isdecimal() else number_list(text)


def run(args: argparse.Namespace) -> None:
    earlier = None if args.resume is None else load_run(args.resume)
    x, labels, mask = _input(args, earlier)
    if args.model is None and earlier is not None:
        args.model = str(earlier.path)
    model = read_model(args, x)
    result = simulate(
        model,
        x,
        _default_end(args, model, x, earlier) if args.t_end is None else args.t_end,
        mask=mask,
        labels=labels,
        resume=earlier,
        **_integration_options(args, model),
        **_recording_options(args, model, x),
        **condition_options(args, model),
        **backend_options(args),
        **given(args, "out", "overwrite", "progress"),
    )
    report(args, *describe_run(result))


def _input(args: argparse.Namespace, earlier: Run | None) -> _Input:
    if args.between is not None and args.frame_time is None:
        raise ArgumentError("--between is for an input that changes; give DATA with --frame-time")
    if args.data is not None:
        samples = read_data(args)
        if args.frame_time is None:
            return _Input(*samples)
        frames, mask = shown_in_turn(samples, args)
        return _Input(frames, mask=mask)
    if earlier is None:
        raise ArgumentError("MODEL and DATA are both needed, as in `slca simulate mnist-slca digits --first 16 ...`")
    if data_flags := list(given(args, *CHOOSING_FLAGS, *READER_FLAGS, "mask")):
        flag = "--" + data_flags[0].replace("_", "-")
        raise ArgumentError(f"{flag} needs DATA; without it, the resumed run's own input is used")
    return _Input(earlier.input)


def _default_end(args: argparse.Namespace, model: Model, x: np.ndarray | Frames, earlier: Run | None) -> float:
    """Long enough to see the answer to the last change. A run that was cut short goes on to its own end."""
    if isinstance(args.save_at, list):
        return args.save_at[-1]
    if earlier is not None and earlier.status != "finished":
        return earlier.config["t_end"]
    start = 0.0 if earlier is None else earlier.config["t_end"]
    last_frame = x.times[-1] if isinstance(x, Frames) else 0.0
    last_change = max(start, last_frame, *last_changes(args))
    return last_change + DEFAULT_SPAN * max(float(np.max(layer.tau)) for layer in model.layers)


def _integration_options(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    options = given(args, "method", "dt", "rtol", "atol", "settle_tol", "max_steps")
    if args.method is not None and args.method.endswith(".toml"):
        options["method"] = read_toml(as_path("--method", args.method))
    if args.u0:
        states = {layer: load_stored(file.value) for layer, file in once_a_layer("--u0", args.u0, model).items()}
        by_layer = [states.get(layer) for layer in range(len(model.layers))]
        options["u0"] = by_layer if isinstance(model, Hierarchy) else by_layer[0]
    return options


def _recording_options(args: argparse.Namespace, model: Model, x: np.ndarray | Frames) -> dict[str, Any]:
    options = given(args, "save_at", "record")
    if args.record_samples:
        samples = as_samples(model.layers[0], x.frames[0] if isinstance(x, Frames) else x)
        options["record_samples"] = pick("--record-samples", args.record_samples, len(samples))
    if args.record_groups:
        options["record_groups"] = {
            layer: picked_groups("--record-groups", groups, model)
            for layer, groups in once_a_layer("--record-groups", args.record_groups, model).items()
        }
    return options
