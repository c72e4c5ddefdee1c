"""Study files: the settings of a sweep, and the grid of points that they span."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.model.conditions import CONDITION_OPTIONS
from slca_sim.model.hierarchy import PLACEMENT
from slca_sim.model.interventions import Mismatch
from slca_sim.storage import files
from slca_sim.storage.files import FilePath
from slca_sim.storage.settings import Check, Section, Table, open_table, parse, reading_settings
from slca_sim.storage.versions import NEWEST

MOST_POINTS = 100_000
POINTS_FOLDER = "points"  # among a sweep's results

MISMATCH_PARTS = tuple(field.name for field in fields(Mismatch))
# Settings that are tables. Each part is a setting of its own, such as "mismatch.taus", so that it can be an axis.
PARTS = {
    "mismatch": MISMATCH_PARTS,
    "neuron": ("code", "size", "state_bits", "weight_bits"),
    "random_basis": ("groups", "members", "inputs", "seed"),
    "planted": ("active", "amplitudes", "noise", "seed"),
    "missing": ("share", "seed"),
}
SPREAD = {name: tuple(f"{name}.{part}" for part in parts) for name, parts in PARTS.items()}
SEEDS = ("seed", "random_basis.seed", "planted.seed", "missing.seed")

NEURON_SETTINGS = ("lam", "tau", "threshold", "lateral")
MODEL_SETTINGS = (
    "model",
    *NEURON_SETTINGS,
    "group_size",
    "groups",
    "atoms",
    "dims",
    "layout",
    *PLACEMENT,
    "feedback",
    *SPREAD["random_basis"],
)
READER_SETTINGS = ("grey", "divide_by", "sample_axis", "channels_first", "columns", "label_column")
SOURCE_SETTINGS = ("frame_time", "between", "truth", *READER_SETTINGS)  # for data that is read, not planted
MASK_SETTINGS = ("mask", *SPREAD["missing"])
DATA_SETTINGS = ("data", "samples", *SOURCE_SETTINGS, *MASK_SETTINGS, *SPREAD["planted"])
METHOD_SETTINGS = ("method", "dt", "rtol", "atol", "settle_tol", "max_steps")
RECORD_SETTINGS = ("save_at", "record", "record_samples", "record_groups")
CONDITION_SETTINGS = (
    *(name for name in CONDITION_OPTIONS if name != "mismatch"),
    *SPREAD["mismatch"],
    *SPREAD["neuron"],
)
SIMULATE_SETTINGS = ("t_end", *METHOD_SETTINGS, "backend", "dtype", *RECORD_SETTINGS, *CONDITION_SETTINGS)
OPTIMISER_SETTINGS = ("optimiser", "step", "iterations")
SETTINGS = (*MODEL_SETTINGS, *DATA_SETTINGS, *SIMULATE_SETTINGS, *OPTIMISER_SETTINGS, "active_above")

# A table has these only if some point has a true code.
RECOVERY_MEASURES = {
    "code_error": "error against the true code, relative to it",
    "precision": "share of the active groups that are true",
    "recall": "share of the true groups that are active",
    "exact": "1 if just the true groups are active",
}
# A table has these only if some point has a neuron.
NEURON_MEASURES = {
    "spikes": "spikes, whatever their sign",
    "messages": "messages sent",
    "operations": "lateral synaptic operations",
    "saturations": "times that a potential saturated",
}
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
    **RECOVERY_MEASURES,
    **NEURON_MEASURES,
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
    points: tuple[Table, ...]  # all the settings of each
    axes: tuple[str, ...]  # the settings that a grid names
    error: bool
    trajectories: bool
    chart: Chart


def _settings(name: str, table: object) -> Table:
    """With the inner tables spread out."""
    settings = open_table(name, table, (*SETTINGS, *PARTS))
    for whole, parts in PARTS.items():
        if whole == "neuron" and not isinstance(settings.get(whole, {}), Mapping):
            continue  # it may be a name too, or a list of names
        inner = open_table(f"{name}.{whole}", settings.pop(whole, {}), parts)
        settings |= {f"{whole}.{part}": value for part, value in inner.items()}
    return settings


def _grids(name: str, value: object) -> list[Table]:
    """From one table or several, with a list of values for every setting."""
    if isinstance(value, list):
        grids = [_settings(f"{name}[{index}]", table) for index, table in enumerate(value)]
    else:
        grids = [_settings(name, value)]
    return [{setting: _listed(values) for setting, values in grid.items()} for grid in grids]


@dataclass(frozen=True, kw_only=True)
class OutputTable(Section):
    error: bool = False
    trajectories: bool = False


@dataclass(frozen=True, kw_only=True)
class FigureTable(Section):
    """Which names are valid depends on the grid, so `_chart` checks them."""

    x: object = None
    y: object = "energy"
    by: object = None
    log: object = None


@dataclass(frozen=True, kw_only=True)
class StudyFile(Section):
    """A study as it is written."""

    format_version: int = NEWEST["study"]
    title: object = None
    settings: Annotated[Table, Check(_settings)] | None = None
    grid: Annotated[list[Table], Check(_grids)]
    output: OutputTable | None = None
    figure: FigureTable | None = None


def read_study(path: FilePath) -> Study:
    path = files.as_path("study", path)
    with reading_settings(path, "study") as table:
        written = parse("the study", table, StudyFile)
        axes = tuple(dict.fromkeys(name for grid in written.grid for name in grid))
        if not axes:
            raise ArgumentError("[grid] is empty; give a setting a list of values, such as lam = [0.1, 0.2]")
        points = _points(written.settings or {}, written.grid)
        output = written.output or OutputTable()
        chart = _chart(written.figure or FigureTable(), axes)
        if "error" in (chart.x, *chart.y) and not output.error:
            raise ArgumentError("[figure] shows the error, which is measured only with error = true in [output]")
        shown = [name for name in (chart.x, *chart.y) if name in RECOVERY_MEASURES]
        if shown and not any(map(has_truth, points)):
            raise ArgumentError(f"[figure] shows {shown[0]}, which needs a true code: give truth, or planted data")
        shown = [name for name in (chart.x, *chart.y) if name in NEURON_MEASURES]
        if shown and not any(map(has_neuron, points)):
            raise ArgumentError(f"[figure] shows {shown[0]}, which only a network with a neuron setting has")
    title = path.stem if written.title is None else str(written.title)
    return Study(path, title, points, axes, output.error, output.trajectories, chart)


def _points(shared: Table, grids: list[Table]) -> tuple[Table, ...]:
    """Every combination of each grid's values, once."""
    points: dict[str, Table] = {}
    for grid in grids:
        for name, values in grid.items():
            if not values:
                raise ArgumentError(f"[grid] gives {name} no values")
        if len(points) + math.prod(map(len, grid.values())) > MOST_POINTS:
            raise ArgumentError(f"[grid] has more than {MOST_POINTS:,} points")
        for combination in itertools.product(*grid.values()):
            point = shared | dict(zip(grid, combination, strict=True))
            _check_complete(point)
            points.setdefault(canonical(point), point)
    return tuple(points.values())


def _check_complete(point: Table) -> None:
    optimised = "optimiser" in point
    needed = OPTIMISER_SETTINGS if optimised else ("t_end",)
    unused = SIMULATE_SETTINGS if optimised else OPTIMISER_SETTINGS
    sources = [name for name, drawn in (("model", "random_basis"), ("data", "planted")) if not has(point, drawn)]
    for name in (*sources, *needed):
        if name not in point:
            raise ArgumentError(f"{name} is missing; give it in [settings] or in every [grid]")
    for name in unused:
        if name in point:
            raise ArgumentError(f"{name} has no effect {'with' if optimised else 'without'} an optimiser")
    for name in sources:
        if not isinstance(point[name], str) or not point[name]:
            raise ArgumentError(f"{name} must be a name or a path in quotes, not {point[name]!r}")
    _check_combination(point)


def _check_combination(point: Table) -> None:
    excluded = {
        "random_basis": ("model", "atoms", "dims", "layout"),
        "planted": ("data", *SOURCE_SETTINGS),
        "groups": ("group_size",),
        "frame_time": ("truth",),
    }
    for name, others in excluded.items():
        for other in others:
            if has(point, name) and has(point, other):
                raise ArgumentError(f"{other} does not go together with {name}")
    for name, needed in {"random_basis": "lam", "planted": "samples", "between": "frame_time"}.items():
        if has(point, name) and not has(point, needed):
            raise ArgumentError(f"{name} needs {needed}")
    if "active_above" in point and not has_truth(point):
        raise ArgumentError("active_above has no effect without a true code: give truth, or planted data")


def has(point: Table, name: str) -> bool:
    """Whether the point gives this setting, or any of its parts."""
    return bool(among(point, SPREAD.get(name, (name,))))


def has_neuron(point: Table) -> bool:
    return point.get("neuron", False) is not False or has(point, "neuron")


def has_truth(point: Table) -> bool:
    return has(point, "truth") or has(point, "planted")


def _chart(figure: FigureTable, axes: tuple[str, ...]) -> Chart:
    def names(key: str, value: object, valid: Iterable[str]) -> tuple[str, ...]:
        return tuple(checks.choice(f"{key} in [figure]", name, valid) for name in _listed(value))

    columns = (*axes, *MEASURES)
    x = axes[0] if figure.x is None else checks.choice("x in [figure]", figure.x, columns)
    y = names("y", figure.y, MEASURES)
    if not y:
        raise ArgumentError("y in [figure] names nothing")
    other_axes = tuple(name for name in axes if name not in (x, *SEEDS))
    by = other_axes if figure.by is None else names("by", figure.by, axes)
    log = () if figure.log is None else names("log", figure.log, columns)
    return Chart(x, y, by, log)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def among(point: Mapping[str, object], names: Iterable[str]) -> Table:
    """Those of these settings that the point gives."""
    return {name: point[name] for name in names if name in point}


def canonical(value: object) -> str:
    """Text that is the same for equal settings, such as 1 and 1.0. The keys of stored points rest on it."""

    def whole_if_possible(text: str) -> float:
        number = float(text)
        return int(number) if number.is_integer() else number

    try:
        text = json.dumps(value)
    except TypeError:
        raise ArgumentError("a setting is a date or a time of day; put it in quotes if it is a name") from None
    return json.dumps(json.loads(text, parse_float=whole_if_possible), sort_keys=True, ensure_ascii=False)


def label(value: object) -> str:
    """A setting's value as text."""
    return value if isinstance(value, str) else canonical(value)


def describe(point: Mapping[str, object], axes: tuple[str, ...]) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in among(point, axes).items())
