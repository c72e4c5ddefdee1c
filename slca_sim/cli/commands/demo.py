"""Simulate twenty shipped MNIST digits, draw the result, and parse a 7 into its parts.

It needs no network, and compiles nothing. Its files all start with "demo", and running it again replaces them.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import slca_sim as slca
from slca_sim import plots
from slca_sim.analysis.hierarchy.tree import ParseTree
from slca_sim.cli.describe.description import Facts
from slca_sim.cli.flags.general import (
    add_json,
)
from slca_sim.cli.printing import report, shown
from slca_sim.results.run import Run
from slca_sim.storage.files import as_path, check_target
from slca_sim.text_tables import table

EXAMPLES = """
  slca demo
  slca demo --out /tmp/slca
"""
LAYER = "mnist-slca"
HIERARCHY = "mnist-lch"
DIGITS = 20
SPAN = 20.0  # in time constants
SAVED_TIMES = 201
RTOL = 1e-6  # at the default, the integrator's own jitter shows in the figure of the gap


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="runs", metavar="DIR", help="the folder to write to (default: runs)")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    folder = as_path("--out", args.out)
    check_target(folder / "demo.h5", overwrite=True)
    began = time.perf_counter()
    layer = slca.load_model(LAYER)
    images, labels = slca.load_data("digits", labels=True)
    assert labels is not None
    x = images[:DIGITS]

    # NumPy does so little work in less time than the kernels would take to compile.
    _note(f"Simulating {DIGITS} digits with {LAYER} ...")
    result = slca.simulate(
        layer,
        x,
        SPAN * layer.layers[0].tau,
        rtol=RTOL,
        save_at=SAVED_TIMES,
        backend="numpy",
        labels=labels[:DIGITS],
        out=folder / "demo.h5",
        overwrite=True,
    )
    _note(f"Finding their steady states, and parsing a 7 with {HIERARCHY} ...")
    steady = slca.encode(layer, x, start=result.a[-1], backend="numpy")
    tree = slca.parse(slca.load_model(HIERARCHY), _typical(images[labels == 7]), backend="numpy")
    _note("Drawing ...")
    written = {folder / "demo.h5": "the trajectories, for h5py, xarray or MATLAB"}
    written |= _write_pages(folder, result, tree)
    written |= _draw(folder, result, tree)

    facts = _findings(result, x, steady, tree) | {"files": list(written), "seconds": time.perf_counter() - began}
    listing = table(((shown(path), about) for path, about in written.items()), indent=2)
    paragraphs = [_story(facts), f"Wrote, in {facts['seconds']:.0f} s\n{listing}", _next_steps(folder)]
    report(args, facts, "\n" + "\n\n".join(paragraphs))


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _typical(images: np.ndarray) -> np.ndarray:
    """The one nearest to their mean."""
    distances = ((images - images.mean(axis=0)) ** 2).sum(axis=(1, 2))
    return images[np.argmin(distances)]


def _write_pages(folder: Path, result: Run, tree: ParseTree) -> dict[Path, str]:
    """Write the interactive pages, and return what each file shows."""
    of_run = plots.viewer_html(result).save(folder / "demo-view.html", overwrite=True)
    of_tree = plots.viewer_html(tree).save(folder / "demo-parse-tree.html", overwrite=True)
    return {of_run: "open it in a browser: play the run, and click a group", of_tree: "the 7 as a tree to unfold"}


def _draw(folder: Path, result: Run, tree: ParseTree) -> dict[Path, str]:
    """Write the pictures, and return what each file shows."""
    written = {}

    def save(name: str, figure: Figure, about: str) -> None:
        path = folder / f"demo-{name}.png"
        plots.save_figure(figure, path, overwrite=True)
        written[path] = about

    save("overview", plots.overview(result), "potentials, amplitudes, energy and gap")
    save("reconstruction", plots.reconstruction(result), "six digits forming")
    save("basis", plots.basis(result.model), "the atoms, by group")
    save("parse-tree", plots.parse_tree(tree), "the 7 and its parts")
    film = plots.animate(result, folder / "demo-settling.gif", overwrite=True)
    return written | {film: "one digit as the network settles"}


def _findings(result: Run, x: np.ndarray, steady: slca.Code, tree: ParseTree) -> Facts:
    layer = result.model.layers[0]
    energy = result.energy[:].mean(axis=1)
    active = result.active[:].mean(axis=1)
    squared_error = ((x - layer.decode(result.a[-1], like=x)) ** 2).sum()
    variation = ((x - x.mean(axis=0)) ** 2).sum()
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
        "explained": 1 - squared_error / variation,
        "capsules": [len(tree.layer(index)) for index in range(tree.depth)],
    }


def _story(facts: Facts) -> str:
    energy = "{start:.2f} at the start, {end:.3f} at the end; the least is {least:.3f}"
    active = "{peak:.1f} at t = {peak_time:.2g}, {end:.1f} at the end, {steady:.1f} at the steady state"
    means = [
        ("steps", f"{facts['steps']:.0f} of {facts['method']}, on {facts['backend']}"),
        ("energy", energy.format(**facts["energy"])),
        ("active groups", active.format(**facts["active"])),
        ("reconstruction", f"explains {facts['explained']:.1%} of the variance between the digits"),
    ]
    return (
        f"{facts['groups']} groups of {facts['members']} neurons competed to explain each of {facts['samples']} "
        f"digits, until t = {facts['t_end']:g}. On average:\n{table(means, indent=2)}\n"
        f"The 7's active capsules, from strokes up to whole objects: {', '.join(map(str, facts['capsules']))}."
    )


def _next_steps(folder: Path) -> str:
    stored = shown(folder / "demo.h5")
    commands = [
        f"slca analyze {stored}",
        f"slca plot {stored} --figure raster --sample 3",
        f"slca export {stored} --variables energy,gap --out {shown(folder / 'energy.csv')}",
        f"slca simulate {LAYER} digits --first 4 --method euler --noise 0.1 --out {shown(folder / 'noisy.h5')}",
        f"slca parse {HIERARCHY} digits --label 3 --first 1",
        "slca info",
    ]
    return "Try next\n" + "\n".join(f"  {command}" for command in commands)
