"""Simulate twenty shipped MNIST digits on the Numba back end, draw the result, and parse a 7 into its parts.

It needs no network. Its files all start with "demo", and running it again replaces them.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import slca_sim as slca
from slca_sim import plots
from slca_sim.cli import common, describe
from slca_sim.storage.files import as_path
from slca_sim.text_tables import table

EXAMPLES = """
  slca demo
  slca demo --out /tmp/slca
"""
LAYER = "mnist-slca"
HIERARCHY = "mnist-lch"
DIGITS, SPAN, SAVED_TIMES = 20, 20.0, 201  # the span is in time constants


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="runs", metavar="DIR", help="the folder to write to (default: runs)")
    common.add_json(parser)


def run(args: argparse.Namespace) -> None:
    folder = as_path("--out", args.out)
    began = time.perf_counter()
    layer = slca.load_model(LAYER)
    hierarchy = slca.load_model(HIERARCHY)
    images, labels = slca.load_data("digits", labels=True)
    assert labels is not None
    x = images[:DIGITS]
    seven = _typical(images[labels == 7])

    _note(f"Simulating {DIGITS} digits with {LAYER}. The first time, Numba compiles for up to a minute ...")
    # At the default tolerance, the integrator's own jitter shows in the figure of the gap.
    options: dict[str, Any] = {"backend": "numba", "rtol": 1e-6, "save_at": SAVED_TIMES, "labels": labels[:DIGITS]}
    result = slca.simulate(layer, x, SPAN * layer.tau, out=folder / "demo.h5", overwrite=True, **options)
    _note(f"Finding their steady states, and parsing a 7 with {HIERARCHY} ...")
    # NumPy solves so few samples in less time than more kernels would take to compile.
    steady = slca.encode(layer, x, backend="numpy")
    tree = slca.parse(hierarchy, seven, backend="numpy")

    _note("Drawing ...")
    figures: dict[str, tuple[str, Callable[[], Any]]] = {
        "overview": ("potentials, amplitudes, energy and gap", partial(plots.overview, result)),
        "reconstruction": ("six digits forming", partial(plots.reconstruction, result)),
        "basis": ("the atoms, by group", partial(plots.basis, layer)),
        "parse-tree": ("the 7 and its parts", partial(plots.parse_tree, tree)),
    }
    written = {folder / "demo.h5": "the trajectories, for h5py, xarray or MATLAB"}
    for name, (about, draw) in figures.items():
        plots.save_figure(draw(), path := folder / f"demo-{name}.png", overwrite=True)
        written[path] = about
    written[plots.animate(result, folder / "demo-settling.gif", overwrite=True)] = "one digit as the network settles"

    facts = _findings(result, steady, tree) | {"files": list(written), "seconds": time.perf_counter() - began}
    listing = table(((describe.shown(path), about) for path, about in written.items()), indent=2)
    common.report(args, facts, f"\n{_story(facts)}\n\nWrote, in {facts['seconds']:.0f} s\n{listing}\n\n{_next(folder)}")


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _typical(images: np.ndarray) -> np.ndarray:
    """The one nearest to their mean."""
    return images[np.argmin(((images - images.mean(axis=0)) ** 2).sum(axis=(1, 2)))]


def _findings(result: slca.Run, steady: slca.Code, tree: Any) -> describe.Facts:
    layer = result.model
    energy = result.energy[:].mean(axis=1)
    active = result.active[:].mean(axis=1)
    residual = result.input - layer.decode(result.a[-1])
    return {
        "backend": result.config["backend"],
        "method": result.config["method"],
        "samples": len(result.samples),
        "groups": layer.groups,
        "members": layer.members,
        "t_end": result.t[-1],
        "steps": result.stats.steps.mean(),
        "energy": {"start": energy[0], "end": energy[-1], "least": steady.energy.mean()},
        "active": {
            "peak": active.max(),
            "peak_time": result.t[active.argmax()],
            "end": active[-1],
            "steady": np.count_nonzero(steady.sigma) / len(steady.sigma),
        },
        "explained": 1 - (residual**2).sum() / ((result.input - result.input.mean(axis=0)) ** 2).sum(),
        "capsules": [len(tree.layer(index)) for index in range(tree.depth)],
    }


def _story(facts: describe.Facts) -> str:
    energy = facts["energy"]
    active = facts["active"]
    means = [
        ("steps", f"{facts['steps']:.0f} of {facts['method']}, on {facts['backend']}"),
        (
            "energy",
            f"{energy['start']:.2f} at the start, {energy['end']:.3f} at the end; the least is {energy['least']:.3f}",
        ),
        (
            "active groups",
            f"{active['peak']:.1f} at t = {active['peak_time']:.2g}, {active['end']:.1f} at the end, "
            f"{active['steady']:.1f} at the steady state",
        ),
        ("reconstruction", f"explains {facts['explained']:.1%} of the variance between the digits"),
    ]
    return (
        f"{facts['groups']} groups of {facts['members']} neurons competed to explain each of {facts['samples']} "
        f"digits, until t = {facts['t_end']:g}. On average:\n{table(means, indent=2)}\n"
        f"The 7's active capsules, from strokes up to whole objects: {', '.join(map(str, facts['capsules']))}."
    )


def _next(folder: Any) -> str:
    stored, noisy, sheet = (describe.shown(folder / name) for name in ("demo.h5", "noisy.h5", "energy.csv"))
    commands = [
        f"slca analyze {stored}",
        f"slca plot {stored} --figure raster --sample 3",
        f"slca export {stored} --variables energy,gap --out {sheet}",
        f"slca simulate {LAYER} digits --first 4 --method euler --noise 0.1 --out {noisy}",
        f"slca parse {HIERARCHY} digits --label 3 --first 1",
        "slca info",
    ]
    return "Try next\n" + "\n".join(f"  {command}" for command in commands)
