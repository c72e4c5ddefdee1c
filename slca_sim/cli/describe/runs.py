"""A run, finished or not."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from slca_sim.cli.describe.description import Description, Facts, Row, brief
from slca_sim.cli.describe.models import model_facts
from slca_sim.cli.printing import shown
from slca_sim.machine import describe_bytes
from slca_sim.model.clocked.choices import as_neuron
from slca_sim.model.conditions import CONDITION_OPTIONS
from slca_sim.model.neurons import describe
from slca_sim.model.variables import TOTALS
from slca_sim.results.run import NEURON_COUNTS, Run, contents_of
from slca_sim.text_tables import cell, table

COSTS = ("steps", "rejected", "evaluations")
TOTAL_NAMES = {"energy": "energy", "gap": "gap", "active": "active groups"}
ADVICE = {
    "running": "another process is writing it",
    "killed": "its writer is gone; rescue it with `slca recover {path}`",
    "interrupted": "go on with `slca simulate --resume {path} --out NEW.h5`",
    "recovered": "go on with `slca simulate --resume {path} --out NEW.h5`",
    "unstable": "start again with a smaller --dt",
}


def describe_run(run: Run) -> Description:
    facts = _facts(run)
    config = run.config
    rows = [
        *_file_rows(run, facts),
        *_under("model", [repr(layer) for layer in run.model.layers]),
        ("samples", _samples(facts)),
        ("input", _frames(facts)),
        ("mask", _mask(facts["mask"])),
        ("times", _times(run)),
        ("recorded", _recorded(run)),
        ("method", _method(config)),
        *_condition_rows(config),
        ("back end", f"{config['backend']}, {config['dtype']}, {brief(config['hardware'])}"),
        ("mean cost", _cost(facts)),
        ("mean counts", _counts(facts)),
        *_under("last means", _last_means(facts)),
    ]
    return Description(facts, table((heading, text) for heading, text in rows if text))


def _facts(run: Run) -> Facts:
    stats = run.stats
    experiment = contents_of(run).experiment
    costs_known = (stats.steps >= 0).all()
    return {
        "kind": "run",
        "path": run.path,
        "bytes": run.path.stat().st_size if run.path and run.path.exists() else None,
        "status": run.status,
        "saved_times": len(run.t),
        "last_time": run.t[-1] if len(run.t) else None,
        "samples": len(stats.status),
        "recorded_samples": len(run.samples),
        "frames": None if experiment.frame_times is None else len(experiment.frame_times),
        "between": experiment.between,
        "mask": None if run.mask is None else {"unknown": np.mean(run.mask == 0), "mean": run.mask.mean(dtype=float)},
        "sample_status": Counter(stats.status.tolist()),
        **{f"mean_{name}": stats[name].mean() if costs_known else None for name in COSTS},
        **{f"mean_{name}": stats[name].mean() for name in NEURON_COUNTS if name in stats and (stats[name] >= 0).all()},
        "last_means": [{name: _last_mean(layer, name) for name in TOTALS} for layer in run.layers],
        "model": model_facts(run.model),
        "config": run.config,
    }


def _last_mean(layer: Run, name: str) -> float | None:
    """Over the recorded samples that have a value in the last row; capped ones have none."""
    if not len(layer.t) or not contents_of(layer).has(name):
        return None
    values = getattr(layer, name)[-1]
    return float(np.nanmean(values)) if np.isfinite(values).any() else None


def _under(heading: str, texts: list[str]) -> list[Row]:
    """Rows of which only the first has the heading."""
    return [("" if index else heading, text) for index, text in enumerate(texts)]


def _file_rows(run: Run, facts: Facts) -> list[Row]:
    path = shown(facts["path"])
    size = f" ({describe_bytes(facts['bytes'])})" if facts["bytes"] else ""
    advice = f": {ADVICE[run.status].format(path=path)}" if run.status in ADVICE else ""
    return [("run", path + size), ("status", run.status + advice)]


def _samples(facts: Facts) -> str:
    endings = [f"{count:,} {status}" for status, count in facts["sample_status"].items() if status != "unknown"]
    return f"{facts['samples']:,}" + (f" ({', '.join(endings)})" if endings else "")


def _frames(facts: Facts) -> str:
    if facts["frames"] is None:
        return ""
    return f"{facts['frames']:,} frames" + (", linear between" if facts["between"] == "linear" else "")


def _mask(mask: Facts | None) -> str:
    if mask is None:
        return ""
    return f"{100 * mask['unknown']:.3g}% of the values unknown, mean weight {cell(mask['mean'])}"


def _times(run: Run) -> str:
    t_end = run.config["t_end"]
    text = f"{len(run.t):,} saved"
    if len(run.t):
        text += f" from t = {run.t[0]:g} to {run.t[-1]:g}"
    if not len(run.t) or run.t[-1] < t_end:
        text += f", of a run to {t_end:g}"
    return text


def _recorded(run: Run) -> str:
    config = run.config
    limits = []
    if config["record_samples"] is not None:
        limits.append(f"{len(run.samples):,} of the samples")
    if any(groups is not None for groups in config["record_groups"]):
        limits.append("some groups")
    variables = ", ".join(config["record"]) or "nothing"
    return f"{variables} ({' and '.join(limits)})" if limits else variables


def _method(config: Mapping[str, Any]) -> str:
    settings = [f"{name}={config[name]:g}" for name in ("dt", "rtol", "atol", "settle_tol") if config[name] is not None]
    return ", ".join([config["method"], *settings])


def _condition_rows(config: Mapping[str, Any]) -> list[Row]:
    acting = [name for name in CONDITION_OPTIONS if name != "seed" and _acts(config.get(name))]
    rows = [(name, _condition(config, name)) for name in acting]
    if "noise" in acting or "mismatch" in acting:
        rows.append(("seed", str(config["seed"])))
    return rows


def _acts(condition: object) -> bool:
    return any(condition.values()) if isinstance(condition, Mapping) else bool(condition)


def _condition(config: Mapping[str, Any], name: str) -> str:
    if name == "lam_schedule":
        events = [f"{', '.join(map(_scheduled_lam, lams))} from t = {time:g}" for time, lams in config[name]]
    elif name == "lesions":
        events = [f"groups {brief(lesion['groups'])}{_onset(lesion)}" for lesion in config[name]]
    elif name == "currents":
        events = [brief(np.ravel(current["values"]).tolist()) + _onset(current) for current in config[name]]
    elif name == "neuron":
        return str(as_neuron(config[name]))
    elif name == "delay":
        return f"{config[name]:g}, as {config['delay_steps']:,} steps"
    else:
        return brief(config[name])
    return brief("; ".join(events))


def _scheduled_lam(lam: float | list[float]) -> str:
    return f"{describe(np.array(lam))} by group" if isinstance(lam, list | tuple) else cell(lam)


def _onset(event: Mapping[str, Any]) -> str:
    layer = f" of layer {event['layer']}" if event["layer"] else ""
    end = f" to {event['stop']:g}" if event.get("stop") else ""
    return f"{layer} from t = {event['start']:g}{end}"


def _cost(facts: Facts) -> str:
    if facts["mean_steps"] is None:
        return ""
    return ", ".join(f"{cell(facts[f'mean_{name}'])} {name}" for name in COSTS)


def _counts(facts: Facts) -> str:
    """Of spiking or integer neurons."""
    lacking = "spikes" if "state_bits" in (facts["config"].get("neuron") or {}) else "saturations"
    names = [name for name in NEURON_COUNTS if name != lacking and f"mean_{name}" in facts]
    return ", ".join(f"{cell(facts[f'mean_{name}'])} {name}" for name in names)


def _last_means(facts: Facts) -> list[str]:
    """A line a layer, which is empty if none of its totals is known."""
    lines = []
    for index, means in enumerate(facts["last_means"]):
        text = ", ".join(f"{TOTAL_NAMES[name]} {cell(mean)}" for name, mean in means.items() if mean is not None)
        lines.append(f"layer {index}: {text}" if text and len(facts["last_means"]) > 1 else text)
    return lines
