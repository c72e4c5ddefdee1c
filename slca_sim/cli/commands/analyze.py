"""Report how a run converged, as one HTML page and as JSON.

It gives settling times, every switch, the spectrum and stable steps, the decay rate, one group's path, synaptic
operations and the cost of imperfections, and says why any of these does not apply to the run.
"""

import argparse

from slca_sim import checks
from slca_sim.analysis.dynamics.report import analyze
from slca_sim.cli import common
from slca_sim.errors import ArgumentError
from slca_sim.plots.report import TITLES, findings, report_html
from slca_sim.storage import files
from slca_sim.storage.plain import json_text
from slca_sim.storage.runfile import load_run, whole_path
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
    add("--samples", type=common.index_list, metavar="I,J:K", help="whose convergence to show (default: the first 8)")
    add("--sample", type=int, metavar="I", help="the sample to examine closely (default: the first of those)")
    add("--layer", type=int, metavar="I", help="one layer of a hierarchy (default: all)")
    add("--group", type=int, metavar="I", help="the group to follow (default: the strongest)")
    add("--tol", type=float, help="the relative distance to the steady state that counts as settled (default: 0.01)")
    common.add_json(parser)
    common.add_overwrite(parser)
    common.add_progress(parser)


def run(args: argparse.Namespace) -> None:
    stored = load_run(args.run)
    source = whole_path(files.as_path("RUN", args.run))
    page = source.parent if args.out is None else files.as_path("--out", args.out)
    if args.out is None or page.is_dir() or args.out.endswith(("/", "\\")) or not page.suffix:
        page = page / f"{source.stem}-report.html"
    if page.suffix.lower() not in (".html", ".htm", ".json"):
        raise ArgumentError(f"--out must be a folder or end in .html, not {args.out}")
    page, data = page.with_suffix(".html") if page.suffix.lower() == ".json" else page, page.with_suffix(".json")
    options = common.given(args, "sample", "group", "tol", "progress")
    if args.samples is not None:
        options["samples"] = common.pick("--samples", args.samples, len(stored.stats.status))
    if args.layer is not None:
        stored = stored.layers[checks.integer("--layer", args.layer, at_least=0, at_most=len(stored.layers) - 1)]
    for path in (page, data):
        files.check_target(path, args.overwrite)
    report = analyze(stored, **options)
    for path, text in ((page, report_html(report)), (data, json_text(report) + "\n")):
        with files.atomic_path(path, overwrite=args.overwrite) as temporary:
            temporary.write_text(text, "utf-8")
    lines = list(report.notes)
    for layer in report.layers:
        said = findings(layer) | {name: f"Does not apply: {reason}" for name, reason in layer.skipped.items()}
        lines += [layer.model, table([(title, said[name]) for name, title in TITLES.items()], indent=2)]
        lines += [f"  Note: {note}" for note in layer.notes]
    common.report(args, report, "\n".join([*lines, f"wrote {page}", f"wrote {data}"]))
