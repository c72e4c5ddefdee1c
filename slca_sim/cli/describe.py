"""What commands say about runs, models and data: facts for --json, and the same as text."""

import math
import os
import shlex
import subprocess
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from slca_sim.machine import describe_bytes
from slca_sim.model.arrays import batches
from slca_sim.model.conditions import CONDITION_OPTIONS
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import BaseLayer, ConvLayer
from slca_sim.model.variables import TOTALS
from slca_sim.results.run import Run, contents_of
from slca_sim.text_tables import cell, table

Facts = dict[str, Any]
SCANNED_NUMBERS = 2**26  # of a data file, for its range of values
ADVICE = {
    "running": "another process is writing it",
    "killed": "its writer is gone; rescue it with `slca recover {path}`",
    "interrupted": "go on with `slca simulate --resume {path} --out NEW.h5`",
    "recovered": "go on with `slca simulate --resume {path} --out NEW.h5`",
    "unstable": "start again with a smaller --dt",
}


def model_facts(model: Model) -> Facts:
    facts: Facts = {"kind": "model", "layers": [_layer_facts(layer) for layer in model.layers]}
    if isinstance(model, Hierarchy):
        facts |= {"links": [asdict(link) for link in model.links], "info": model.info}
    return facts


def _layer_facts(layer: BaseLayer) -> Facts:
    facts = {name: getattr(layer, name) for name in ("groups", "members", "lam", "tau", "threshold", "dtype")}
    geometry = {"stride": layer.stride, "padding": layer.padding} if isinstance(layer, ConvLayer) else {}
    kind = {"kind": "conv" if geometry else "dense", "atom_shape": layer.basis.shape[2:]}
    preprocessing = repr(layer.preprocessing) if layer.preprocessing else None
    return kind | facts | geometry | {"preprocessing": preprocessing, "info": layer.info}


def model_text(model: Model) -> str:
    if not isinstance(model, Hierarchy):
        return table([("model", repr(model)), *_notes(model.info)])
    rows = []
    for index, layer in enumerate(model.layers):
        rows += [("link", repr(model.links[index - 1]))] if index else []
        rows.append((f"layer {index}", repr(layer)))
    return table(rows + _notes(model.info or model.layers[0].info))


def _notes(info: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(str(key), brief(value)) for key, value in info.items() if brief(value)]


def brief(value: Any) -> str:
    """A note on one line. A long one, such as a training history, is left to --json."""
    if isinstance(value, Mapping):
        text = ", ".join(f"{key}={brief(item)}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        text = f"[{', '.join(map(brief, value))}]" if len(value) <= 6 else f"[{len(value)} values]"
    else:
        text = " ".join(cell(value).split())
    return text if len(text) <= 110 else f"{text[:92]}... (see --json)"


def run_facts(run: Run) -> Facts:
    stats = run.stats
    rows = len(run.t)
    known = bool((stats.steps >= 0).all())
    return {
        "kind": "run",
        "path": run.path,
        "bytes": run.path.stat().st_size if run.path and run.path.exists() else None,
        "status": run.status,
        "saved_times": rows,
        "last_time": run.t[-1] if rows else None,
        "samples": len(stats.status),
        "recorded_samples": len(run.samples),
        "sample_status": Counter(stats.status.tolist()),
        **{f"mean_{name}": stats[name].mean() if known else None for name in ("steps", "rejected", "evaluations")},
        "last_means": [{name: _last_mean(layer, name) for name in TOTALS} for layer in run.layers],
        "model": model_facts(run.model),
        "config": run.config,
    }


def _last_mean(layer: Run, name: str) -> float | None:
    """Over the recorded samples that have a value in the last row; capped ones have none."""
    values = getattr(layer, name)[-1] if len(layer.t) and contents_of(layer).has(name) else np.empty(0)
    return float(np.nanmean(values)) if np.isfinite(values).any() else None


def run_text(run: Run, facts: Facts) -> str:
    config = run.config
    path = shown(run.path)
    advice = f": {ADVICE[run.status].format(path=path)}" if run.status in ADVICE else ""
    settings = {name: config[name] for name in ("dt", "rtol", "atol", "settle_tol") if config[name] is not None}
    ended = ", ".join(f"{count:,} {status}" for status, count in facts["sample_status"].items() if status != "unknown")
    conditions = {name: config[name] for name in CONDITION_OPTIONS if name != "seed" and _acts(config[name])}
    span = f" from t = {run.t[0]:g} to {run.t[-1]:g}" if len(run.t) else ""
    short = f", of a run to {config['t_end']:g}" if not len(run.t) or run.t[-1] < config["t_end"] else ""
    some = [f"{len(run.samples):,} of the samples"] * (config["record_samples"] is not None)
    some += ["some groups"] * any(groups is not None for groups in config["record_groups"])
    frames = contents_of(run).experiment.frame_times
    rows = [
        ("run", path + (f" ({describe_bytes(facts['bytes'])})" if facts["bytes"] else "")),
        ("status", run.status + advice),
        *(("" if index else "model", repr(layer)) for index, layer in enumerate(run.model.layers)),
        ("samples", f"{facts['samples']:,}" + f" ({ended})" * bool(ended)),
        ("input", "" if frames is None else f"{len(frames):,} frames"),
        ("times", f"{len(run.t):,} saved{span}{short}"),
        ("recorded", (", ".join(config["record"]) or "nothing") + f" ({' and '.join(some)})" * bool(some)),
        ("method", ", ".join([config["method"], *(f"{name}={value:g}" for name, value in settings.items())])),
        *((name, _condition(name, value)) for name, value in conditions.items()),
        ("seed", str(config["seed"]) if conditions.keys() & {"noise", "mismatch"} else ""),
        ("back end", f"{config['backend']}, {config['dtype']}, {brief(config['hardware'])}"),
    ]
    if facts["mean_steps"] is not None:
        cost = (f"{cell(facts[f'mean_{name}'])} {name}" for name in ("steps", "rejected", "evaluations"))
        rows.append(("mean cost", ", ".join(cost)))
    for index, means in enumerate(facts["last_means"]):
        names = {"energy": "energy", "gap": "gap", "active": "active groups"}
        text = ", ".join(f"{names[name]} {cell(value)}" for name, value in means.items() if value is not None)
        layer = f"layer {index}: " * (len(run.layers) > 1 and bool(text))
        rows.append(("" if index else "last means", layer + text))
    return table(row for row in rows if row[1])


def _condition(name: str, value: Any) -> str:
    if name == "lam_schedule":
        return brief("; ".join(f"{', '.join(map(cell, lams))} from t = {time:g}" for time, lams in value))
    if name == "lesions":
        return brief("; ".join(f"groups {brief(one['groups'])}{_onset(one)}" for one in value))
    if name == "currents":
        return brief("; ".join(brief(np.ravel(one["values"]).tolist()) + _onset(one) for one in value))
    return brief(value)


def _onset(event: Mapping[str, Any]) -> str:
    return f" of layer {event['layer']}" * bool(event["layer"]) + f" from t = {event['start']:g}"


def _acts(condition: Any) -> bool:
    return any(condition.values()) if isinstance(condition, Mapping) else bool(condition)


def data_facts(rows: Any, labels: np.ndarray | None) -> Facts:
    """Of samples that `open_data` reads on demand. The values of a large file are those of its first samples."""
    size = math.prod(rows.shape[1:])
    scanned = min(len(rows), max(1, SCANNED_NUMBERS // size))
    low = math.inf
    high = -math.inf
    total = 0.0
    for part in batches(scanned, size):
        block = rows[part]
        low = min(low, block.min())
        high = max(high, block.max())
        total = total + block.sum(dtype=np.float64)
    return {
        "kind": "data",
        "samples": len(rows),
        "sample_shape": rows.shape[1:],
        "dtype": rows.dtype,
        "values": {"min": low, "max": high, "mean": total / (scanned * size), "samples": scanned},
        "labels": None if labels is None else dict(zip(*np.unique(labels, return_counts=True), strict=True)),
    }


def data_text(name: str, facts: Facts) -> str:
    values = facts["values"]
    labels = facts["labels"] or {}
    part = f", in the first {values['samples']:,} samples" if values["samples"] < facts["samples"] else ""
    counts = [f"{label} ({count:,})" for label, count in list(labels.items())[:12]]
    return table(
        [
            ("data", name),
            ("samples", f"{facts['samples']:,} of shape {facts['sample_shape']}, read as {facts['dtype']}"),
            ("values", f"{cell(values['min'])} to {cell(values['max'])}, mean {cell(values['mean'])}{part}"),
            ("labels", ", ".join(counts) + f", ... ({len(labels):,} in all)" * (len(labels) > 12) or "none"),
        ]
    )


def sweep_facts(sweep: Any) -> Facts:
    facts = {"kind": "sweep", "title": sweep.title, "axes": sweep.axes, "points": len(sweep.points)}
    return facts | {"failures": sweep.failures, "rows": len(sweep.table["point"]), "columns": list(sweep.table)}


def sweep_text(facts: Facts) -> str:
    return table(
        [
            ("sweep", facts["title"]),
            ("points", f"{facts['points']:,} over {', '.join(facts['axes'])}; {len(facts['failures'])} failed"),
            ("table", f"{facts['rows']:,} rows of {', '.join(facts['columns'])}"),
        ]
    )


def shown(path: Any) -> str:
    """A path as it can be pasted into a command: short, and quoted if it must be."""
    path = Path(path)
    here = Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)
