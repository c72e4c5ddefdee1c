"""Report how a run converged, as one HTML page and as JSON.

It gives settling times, every switch, the spectrum and stable steps, the decay rate, one group's path, synaptic
operations and the cost of imperfections, and says why any of these does not apply to the run. For a run with --neuron
or --delay, it gives the excess energy, its cost and the spikes instead.
"""

import argparse
from pathlib import Path

from slca_sim import plots
from slca_sim.analysis.dynamics.report import Report, analyze
from slca_sim.cli.flags.general import (
    add_json,
    add_overwrite,
    add_progress,
    given,
)
from slca_sim.cli.flags.values import index_list, pick, whole_number
from slca_sim.cli.paths import names_a_folder
from slca_sim.cli.printing import report
from slca_sim.errors import ArgumentError
from slca_sim.plots.arguments import layer_number
from slca_sim.plots.dynamics.findings import findings
from slca_sim.storage import files
from slca_sim.storage.plain import json_text
from slca_sim.storage.runs.layout import whole_path
from slca_sim.storage.runs.reader import load_run
from slca_sim.text_tables import table

EXAMPLES = """
  slca analyze runs/a.h5                                writes runs/a-report.html and runs/a-report.json
  slca analyze runs/a.h5 --sample 3 --group 17 --out report.html
  slca analyze runs/a.h5 --samples 0:32 --tol 0.001 --json
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a run file")
    add("--out", metavar="PATH", help="a .html file, or a folder; the JSON goes beside it (default: beside RUN)")
    add("--samples", type=index_list, metavar="I,J:K", help="whose convergence to show (default: the first 8)")
    add("--sample", type=whole_number, metavar="I", help="the sample to examine closely (default: the first of those)")
    add("--layer", type=whole_number, metavar="I", help="one layer of a hierarchy (default: all)")
    add("--group", type=whole_number, metavar="I", help="the group to follow (default: the strongest)")
    add("--tol", type=float, help="the relative distance to the steady state that counts as settled (default: 0.01)")
    add_json(parser)
    add_overwrite(parser)
    add_progress(parser)


def run(args: argparse.Namespace) -> None:
    stored = load_run(args.run)
    page_path = _page_path(args)
    json_path = page_path.with_suffix(".json")
    options = given(args, "sample", "group", "tol", "progress")
    if args.samples is not None:
        options["samples"] = pick("--samples", args.samples, len(stored.stats.status))
    if args.layer is not None:
        stored = stored.layers[layer_number("--layer", args.layer, len(stored.layers))]
    files.check_target(page_path, args.overwrite)
    files.check_target(json_path, args.overwrite)

    result = analyze(stored, **options)
    _write(page_path, plots.report_html(result), args.overwrite)
    _write(json_path, json_text(result) + "\n", args.overwrite)
    report(args, result, f"{_summary(result)}\nwrote {page_path}\nwrote {json_path}")


def _page_path(args: argparse.Namespace) -> Path:
    source = whole_path(files.as_path("RUN", args.run))
    name = f"{source.stem}-report.html"
    if args.out is None:
        return source.with_name(name)
    out = files.as_path("--out", args.out)
    if names_a_folder(args.out):
        return out / name
    if out.suffix.lower() == ".json":
        return out.with_suffix(".html")
    if out.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError(f"--out must be a folder or end in .html, not {args.out}")
    return out


def _write(path: Path, text: str, overwrite: bool) -> None:
    with files.atomic_path(path, overwrite=overwrite) as temporary:
        temporary.write_text(text, "utf-8")


def _summary(result: Report) -> str:
    lines = list(result.notes)
    for layer in result.layers:
        lines.append(layer.model)
        lines.append(table([(finding.title, finding.sentence) for finding in findings(layer)], indent=2))
        lines += [f"  Note: {note}" for note in layer.notes]
    return "\n".join(lines)
