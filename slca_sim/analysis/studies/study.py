"""Study files: the settings of a sweep, and the grid of points that they span."""

import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from slca_sim import checks
from slca_sim.errors import ArgumentError, FileContentError
from slca_sim.model.conditions import Conditions
from slca_sim.model.interventions import Mismatch
from slca_sim.storage import files
from slca_sim.storage.tomlfile import check_keys, read_toml
from slca_sim.storage.versions import check_version

MOST_POINTS = 100_000

MODEL_SETTINGS = ("model", "lam", "tau", "threshold", "group_size", "atoms")
READER_SETTINGS = ("grey", "divide_by", "sample_axis")
DATA_SETTINGS = ("data", "samples", "frame_time", *READER_SETTINGS)
SIMULATE_SETTINGS = (
    *("t_end", "method", "dt", "rtol", "atol", "settle_tol", "max_steps", "backend", "dtype"),
    *("save_at", "record", "record_samples", "record_groups"),
    *(field.name for field in fields(Conditions) if field.name != "mismatch"),
    *(f"mismatch.{field.name}" for field in fields(Mismatch)),
)
OPTIMISER_SETTINGS = ("optimiser", "step", "iterations")
SETTINGS = (*MODEL_SETTINGS, *DATA_SETTINGS, *SIMULATE_SETTINGS, *OPTIMISER_SETTINGS)

MEASURES = {
    "energy": "energy at the end",
    "gap": "duality gap over the energy, at the end",
    "active": "active groups at the end",
    "settle_time": "time at which settle_tol was met",
    "steps": "accepted steps, or iterations",
    "evaluations": "evaluations of du/dt, or iterations",
    "seconds": "wall-clock seconds for the whole point",
    "error": "relative error of the trajectory",
    "excess_energy": "energy above the ideal, relative to it",
}


@dataclass(frozen=True)
class Chart:
    """What a sweep's figure shows: each of `y` against `x`, with a line for each combination of `by`."""

    x: str
    y: tuple[str, ...]
    by: tuple[str, ...]
    log: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Study:
    path: Path
    title: str
    points: tuple[dict[str, Any], ...]  # all the settings of each
    axes: tuple[str, ...]  # the settings that a grid names
    error: bool
    trajectories: bool
    chart: Chart


def read_study(path: Any) -> Study:
    path = files.as_path("study", path)
    table = read_toml(path)
    try:
        check_version("study", table.get("format_version", 1))
        return _study(path, table)
    except ArgumentError as error:
        raise FileContentError(f"{path}: {error}") from None


def _study(path: Path, table: dict[str, Any]) -> Study:
    check_keys("the study", table, ("format_version", "title", "settings", "grid", "output", "figure"), ["grid"])
    base = _settings("[settings]", table.get("settings", {}))
    grids = [_settings("[grid]", one) for one in _listed(table["grid"])]
    axes = tuple(dict.fromkeys(name for grid in grids for name in grid))
    if not axes:
        raise ArgumentError("[grid] is empty; give a setting a list of values, such as lam = [0.1, 0.2]")
    points: dict[str, dict[str, Any]] = {}
    for grid in grids:
        columns = [_listed(values) for values in grid.values()]
        for name in (name for name, values in zip(grid, columns, strict=True) if not values):
            raise ArgumentError(f"[grid] gives {name} no values")
        if len(points) + math.prod(map(len, columns)) > MOST_POINTS:
            raise ArgumentError(f"[grid] has more than {MOST_POINTS:,} points")
        for values in itertools.product(*columns):
            point = base | dict(zip(grid, values, strict=True))
            points.setdefault(canonical(point), _complete(point))
    output = check_keys("[output]", table.get("output", {}), ("error", "trajectories"))
    for name, value in output.items():
        if not isinstance(value, bool):
            raise ArgumentError(f"{name} in [output] must be true or false, not {value!r}")
    chart = _chart(table.get("figure", {}), axes)
    title = str(table.get("title", path.stem))
    if "error" in (chart.x, *chart.y) and not output.get("error"):
        raise ArgumentError("[figure] shows the error, which is measured only with error = true in [output]")
    flags = output.get("error", False), output.get("trajectories", False)
    return Study(path, title, tuple(points.values()), axes, *flags, chart)


def canonical(value: Any) -> str:
    """Text that is the same for equal settings, such as 1 and 1.0."""

    def whole(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    try:
        return json.dumps(json.loads(json.dumps(value), parse_float=whole), sort_keys=True, ensure_ascii=False)
    except TypeError:
        raise ArgumentError("a setting is a date or a time of day; put it in quotes if it is a name") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _settings(where: str, table: Any) -> dict[str, Any]:
    """With `mismatch` spread out, so that each of its parts can be an axis."""
    flat = dict(check_keys(where, table, (*SETTINGS, "mismatch")))
    parts = check_keys(f"mismatch in {where}", flat.pop("mismatch", {}), (field.name for field in fields(Mismatch)))
    return flat | {f"mismatch.{name}": value for name, value in parts.items()}


def _complete(point: dict[str, Any]) -> dict[str, Any]:
    baseline = "optimiser" in point
    for name in ("model", "data", *(OPTIMISER_SETTINGS if baseline else ["t_end"])):
        if name not in point:
            raise ArgumentError(f"{name} is missing; give it in [settings] or in every [grid]")
    for name in SIMULATE_SETTINGS if baseline else OPTIMISER_SETTINGS:
        if name in point:
            raise ArgumentError(f"{name} has no effect {'with' if baseline else 'without'} an optimiser")
    for name in ("model", "data"):
        if not isinstance(point[name], str) or not point[name]:
            raise ArgumentError(f"{name} must be a name or a path in quotes, not {point[name]!r}")
    return point


def _chart(table: Any, axes: tuple[str, ...]) -> Chart:
    figure = check_keys("[figure]", table, ("x", "y", "by", "log"))
    columns = (*axes, *MEASURES)
    x = checks.choice("x in [figure]", figure.get("x", axes[0]), columns)
    others = [name for name in axes if name not in (x, "seed")]

    def names(key: str, default: list[str], valid: Any) -> tuple[str, ...]:
        return tuple(checks.choice(f"{key} in [figure]", name, valid) for name in _listed(figure.get(key, default)))

    y = names("y", ["energy"], MEASURES)
    if not y:
        raise ArgumentError("y in [figure] names nothing")
    return Chart(x, y, names("by", others, axes), names("log", [], columns))


def label(value: Any) -> str:
    """A setting's value as text."""
    return value if isinstance(value, str) else canonical(value)


def describe(point: Mapping[str, Any], axes: tuple[str, ...]) -> str:
    return ", ".join(f"{name}={label(point[name])}" for name in axes if name in point)
