"""A run's analyses as one HTML page that needs no other file, no script and no network."""

import base64
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from slca_sim.analysis.dynamics.report import LayerReport, Report
from slca_sim.plots import settling, style
from slca_sim.plots.scales import expect

MOST_ROWS = 500  # of a table; the JSON has them all
TITLES = {
    "convergence": "Convergence",
    "switches": "Switches",
    "spectrum": "Spectrum at the run's end",
    "decay_rate": "Decay rate",
    "group_path": "One group",
    "synaptic_cost": "Synaptic operations",
    "imperfection_cost": "Cost of imperfections",
}
# Even if some text escaped its quoting, the browser would run and fetch nothing.
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
CSS = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 72rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; } h2 { font-size: 1.3rem; border-bottom: 1px solid #ccc; margin-top: 2.5rem; }
h3 { font-size: 1.05rem; margin: 2rem 0 .3rem; }
section { display: flex; flex-wrap: wrap; gap: .5rem 2.5rem; align-items: flex-start; }
img { max-width: 100%; height: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; margin: .5rem 0; }
th, td { padding: .15rem .8rem; text-align: left; vertical-align: top; border-bottom: 1px solid #e4e4e4; }
th { overflow-wrap: normal; } .number { text-align: right; white-space: nowrap; }
.note { border-left: 3px solid #E69F00; padding-left: .7rem; } .skipped { color: #666; } summary { cursor: pointer; }
"""


def report_html(report: Report) -> str:
    """The page for the result of `slca_sim.analysis.analyze`. Users' names and labels stay text in it."""
    expect(report, Report, "analyze")
    title = f"Convergence of {report.name or 'a run'}"
    config = report.config
    intro = (
        f"{config['method']} on {config['backend']} in {config['dtype']}, from t = {config['t_start']:g} to "
        f"{config['t_end']:g}; {report.status}. Sample {report.sample} is examined closely."
    )
    settings = [(name, value if isinstance(value, str) else json.dumps(value)[:2000]) for name, value in config.items()]
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"{_tag('title', title)}\n<style>{CSS}</style>\n</head>\n<body>",
        _tag("h1", title),
        _tag("p", intro),
        *(_tag("p", note, "note") for note in report.notes),
        *(part for layer in report.layers for part in _layer(report, layer)),
        _tag("h2", "The run"),
        _folded("Its settings", _table(("setting", "value"), settings)),
        "</body>\n</html>\n",
    ]
    return "\n".join(parts)


def findings(layer: LayerReport) -> dict[str, str]:
    """One sentence for each analysis that applies."""
    found = {}
    if course := layer.convergence:
        times = course.settling_time[np.isfinite(course.settling_time)]
        median = (
            f"; the median time of those is {np.median(times):.4g}" if times.size else "; a longer run would tell when"
        )
        median = median if np.isfinite(course.steady_energy).any() else ""
        found["convergence"] = (
            f"{times.size} of {len(course.samples)} samples came within {course.tol:g} of their steady state{median}."
        )
    if (events := layer.switches) is not None:
        last = f"the active set is constant from t = {events.last_switch:.6g} to {events.span[1]:.6g}"
        path = "the exact ODE" if events.exact else "the run's own steps"
        counts = f"{np.count_nonzero(events.on)} on and {np.count_nonzero(~events.on)} off along {path}"
        found["switches"] = f"{counts}; {last if events.complete else f'searched only to t = {events.span[1]:.6g}'}."
    if modes := layer.spectrum:
        found["spectrum"] = (
            f"Rates from {modes.slowest_rate:.4g} to {modes.fastest_rate:.4g}, a stiffness of {modes.stiffness:.3g}; "
            f"Euler is stable here up to dt = {modes.stable_dt['euler']:.3g}."
        )
    if decay := layer.decay_rate:
        found["decay_rate"] = (
            f"Predicted {decay.predicted:.4g}, fitted {decay.fitted:.4g} from t = {decay.window[0]:.4g} to "
            f"{decay.window[1]:.4g}: a ratio of {decay.ratio:.3f}."
        )
    if group := layer.group_path:
        rival = "by no other group"
        if group.rivals.size and group.rival_mean[0] > 0:
            rival = f"most by group {settling.group_name(group.rivals[0], group.rival_positions[0])}"
        found["group_path"] = f"Group {settling.group_name(group.group, group.position)} is inhibited {rival}."
    if cost := layer.synaptic_cost:
        reached = f"a gap of {cost.gap[-1]:.2g}" if np.isfinite(cost.gap[-1]) else f"an energy of {cost.energy[-1]:.4g}"
        found["synaptic_cost"] = f"{cost.operations[-1]:,} operations at dt = {cost.dt:g} reach {reached}."
    if price := layer.imperfection_cost:
        found["imperfection_cost"] = (
            f"The mean energy differs from the ideal network's by {price.excess.mean():+.4g}, from t = "
            f"{price.window[0]:.4g} to {price.window[1]:.4g}."
        )
    return found


def _layer(report: Report, layer: LayerReport) -> Iterator[str]:
    found = findings(layer)
    yield _tag("h2", f"Layer {layer.layer}" if len(report.layers) > 1 or layer.layer else "The layer")
    yield _tag("p", layer.model)
    yield from (_tag("p", note, "note") for note in layer.notes)
    for name, title in TITLES.items():
        yield _tag("h3", title)
        if name in layer.skipped:
            yield _tag("p", f"Does not apply: {layer.skipped[name]}", "skipped")
            continue
        result = getattr(layer, name)
        yield _tag("p", found[name])
        yield f"<section>{_picture(getattr(settling, name)(result), title)}{_details(report, name, result)}</section>"


def _details(report: Report, name: str, result: Any) -> str:
    if name == "convergence":
        columns = {"sample": result.samples} | ({} if report.labels is None else {"label": report.labels.astype(str)})
        columns |= {"settling time": result.settling_time, "last energy": result.energy[-1]}
        columns |= {"steady energy": result.steady_energy, "last gap": result.gap[-1]}
        columns |= {"last distance": result.distance[-1], "active groups": result.active[-1]}
        return _table(list(columns), zip(*columns.values(), strict=True))
    if name == "switches":
        names = map(settling.group_name, result.group, result.position)
        rows = zip(result.t, names, np.where(result.on, "on", "off"), result.active, strict=True)
        return _folded("Every switch", _table(("time", "group", "switches", "active"), rows)) if len(result) else ""
    if name == "spectrum":
        steps = [(method, dt, result.safe_dt[method]) for method, dt in result.stable_dt.items()]
        return _table(("method", "largest stable dt here", "stable at every state"), steps)
    if name == "imperfection_cost":
        costs = zip(result.samples, result.excess, result.relative_excess, strict=True)
        return _table(("sample", "excess energy", "relative to the ideal"), costs)
    return ""


def _tag(name: str, text: Any, kind: str = "") -> str:
    # A file's name may hold bytes that are not text.
    shown = escape(str(text).encode("utf-8", "replace").decode())
    return f'<{name} class="{kind}">{shown}</{name}>' if kind else f"<{name}>{shown}</{name}>"


def _folded(summary: str, html: str) -> str:
    return f"<details>{_tag('summary', summary)}{html}</details>"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    body = list(rows)
    kinds = ["" if isinstance(value, str) else "number" for value in body[0]]

    def line(tag: str, values: Sequence[Any]) -> str:
        shown = [("–" if np.isnan(one) else f"{one:.6g}") if isinstance(one, float) else one for one in values]
        return f"<tr>{''.join(_tag(tag, one, kind) for one, kind in zip(shown, kinds, strict=True))}</tr>\n"

    more = _tag("p", f"The JSON has {len(body) - MOST_ROWS:,} more rows.") if len(body) > MOST_ROWS else ""
    return f"<table>{line('th', header)}{''.join(line('td', row) for row in body[:MOST_ROWS])}</table>{more}"


def _picture(figure: Figure, title: str) -> str:
    buffer = io.BytesIO()
    width = round(96 * figure.get_figwidth())
    try:
        figure.savefig(buffer, format="png", dpi=style.DPI, metadata={"Software": None})
    finally:
        style.close(figure)
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(title)}" width="{width}" src="data:image/png;base64,{data}">'
