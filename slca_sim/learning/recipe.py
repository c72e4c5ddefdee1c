"""Recipes: everything that decides what training produces, as checked dataclasses and as TOML."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from slca_sim import checks
from slca_sim.data import datasets
from slca_sim.errors import ArgumentError, FileContentError, MissingFileError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.learning.gradient import LOSSES, RULES
from slca_sim.model.link import Link
from slca_sim.model.threshold import THRESHOLDS
from slca_sim.storage import files
from slca_sim.storage.modelfile import shipped_folder
from slca_sim.storage.tomlfile import check_keys, read_toml
from slca_sim.storage.versions import NEWEST, check_version

STARTS = ("data", "noise")


class _Section:
    """Checks that replace a field of a frozen dataclass with its tidy form."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _integers(self, *names: str, at_least: int = 1, optional: bool = False) -> None:
        for name in names:
            if not (optional and getattr(self, name) is None):
                self._set(name, checks.integer(name, getattr(self, name), at_least=at_least, at_most=2**63 - 1))

    def _positive(self, *names: str) -> None:
        for name in names:
            self._set(name, checks.number(name, getattr(self, name), above=0))

    def _fraction(self, name: str) -> None:
        self._set(name, checks.number(name, getattr(self, name), at_least=0))
        if getattr(self, name) >= 1:
            raise ArgumentError(f"{name} must be at least 0 and less than 1, not {getattr(self, name):g}")

    def _typed(self, kind: type, *names: str) -> None:
        for name in names:
            if not isinstance(getattr(self, name), kind):
                wanted = "true or false" if kind is bool else "text"
                raise ArgumentError(f"{name} must be {wanted}, not {getattr(self, name)!r}")

    def _pair(self, name: str, at_least: int = 1) -> None:
        if (value := getattr(self, name)) is not None:
            both = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
            self._set(name, tuple(checks.integer(name, one, at_least=at_least) for one in both))

    def _list(self, name: str, kind: type) -> None:
        items = getattr(self, name)
        if not isinstance(items, list | tuple):
            raise ArgumentError(f"{name} must be a list of tables; in TOML, head each with double brackets")
        self._set(name, tuple(_built(kind, f"{name}[{index}]", item) for index, item in enumerate(items)))


def _built(kind: Any, where: str, table: Any) -> Any:
    """The dataclass that `table` spells out. Its errors gain the path to the key."""
    if isinstance(table, kind):
        return table
    required = [one.name for one in fields(kind) if one.default is MISSING and one.default_factory is MISSING]
    check_keys(where or "recipe", table, [one.name for one in fields(kind)], required)
    try:
        return kind(**table)
    except ArgumentError as error:
        raise ArgumentError(f"{where}.{error}" if where else str(error)) from None


@dataclass(frozen=True, kw_only=True)
class Phase(_Section):
    """A stretch of updates with one rule and one optimiser."""

    rule: str = "unrolled"
    updates: int | None = None
    epochs: int | None = None
    batch_size: int = 64
    steps: int | None = None  # None, with the fixed-code rule, means the steady state
    dt: float | None = None
    method: str = "euler"
    loss: str = "reconstruction"
    tol: float = 0.03
    optimiser: str = "sgd"
    learning_rate: float | None = None
    momentum: float | None = None
    schedule: str = "cosine"
    final_rate: float = 0.02
    scale_by_code: bool | None = None

    def __post_init__(self) -> None:
        checks.choice("rule", self.rule, RULES)
        checks.choice("method", self.method, [name for name, table in TABLEAUS.items() if not table.adaptive])
        checks.choice("loss", self.loss, LOSSES)
        checks.choice("schedule", self.schedule, ("constant", "linear", "cosine", "exponential"))
        sgd = checks.choice("optimiser", self.optimiser, ("sgd", "adam")) == "sgd"
        defaults = {"learning_rate": 0.3 if sgd else 0.003, "momentum": 0.5 if sgd else 0.9, "scale_by_code": sgd}
        for name, value in (defaults | {"steps": 20 if self.rule == "unrolled" else None}).items():
            if getattr(self, name) is None:
                self._set(name, value)
        if (self.updates is None) == (self.epochs is None):
            raise ArgumentError("updates or epochs must be given, and not both")
        self._integers("updates", "epochs", "steps", optional=True)
        self._integers("batch_size")
        self._positive("learning_rate", "tol", "final_rate")
        self._fraction("momentum")
        self._fraction("tol")
        self._typed(bool, "scale_by_code")
        if self.final_rate > 1:
            raise ArgumentError(f"final_rate is a fraction of learning_rate, so at most 1, not {self.final_rate:g}")
        if self.dt is not None:
            self._positive("dt")
            if self.steps is None:
                raise ArgumentError("dt needs steps; without both, the fixed-code rule uses the steady state")

    def length(self, samples: int) -> int:
        """The number of updates on this many samples. An epoch ends with a short batch, so that it skips nothing."""
        return self.updates or (self.epochs or 0) * math.ceil(samples / self.batch_size)


@dataclass(frozen=True, kw_only=True)
class LayerRecipe(_Section):
    """One layer: its shape, its start and its phases. It is convolutional if it has a `kernel`."""

    groups: int
    members: int
    lam: float
    tau: float = 1.0
    threshold: str = "soft"
    kernel: Any = None
    stride: Any = None
    padding: Any = None
    link: Link | None = None
    start: str = "data"
    neighbours: int = 20
    constraint: str = "orthonormal"
    samples: int | None = None
    redraw_every: int = 50
    dead_below: float = 0.02
    phases: Sequence[Phase]

    def __post_init__(self) -> None:
        self._integers("groups", "members", "neighbours")
        self._integers("samples", optional=True)
        self._integers("redraw_every", at_least=0)
        self._positive("lam", "tau")
        self._fraction("dead_below")
        checks.choice("threshold", self.threshold, THRESHOLDS)
        checks.choice("constraint", self.constraint, ("orthonormal", "unit"))
        if not (isinstance(self.start, str) and self.start.endswith(".h5")):
            checks.choice("start, unless it is a model file (.h5),", self.start, STARTS)
        for name, least in (("kernel", 1), ("stride", 1), ("padding", 0)):
            self._pair(name, least)
            if self.kernel is None and getattr(self, name) is not None:
                raise ArgumentError(f"{name} needs a kernel; a layer without one is dense")
        if isinstance(self.link, Mapping) and not isinstance(self.link.get("normalize", False), bool):
            raise ArgumentError(f"link.normalize must be true or false, not {self.link['normalize']!r}")
        if self.link is not None:
            self._set("link", _built(Link, "link", self.link))
        self._list("phases", Phase)
        for index, phase in enumerate(self.phases):
            if self.threshold == "hard" and (phase.rule == "unrolled" or phase.steps is None):
                raise ArgumentError(
                    f"phases[{index}] needs rule = 'fixed-code' and steps: the hard threshold jumps, so it has no "
                    "derivative to unroll and may have no steady state"
                )


@dataclass(frozen=True, kw_only=True)
class DataRecipe(_Section):
    source: str = ""
    credit: str = ""
    held_out: int = 256
    grey: bool = False
    patch: Any = None
    patches: int = 100_000

    def __post_init__(self) -> None:
        self._typed(str, "source", "credit")
        self._typed(bool, "grey")
        self._integers("held_out", at_least=0)
        self._integers("patches")
        self._pair("patch")


@dataclass(frozen=True, kw_only=True)
class PreprocessingRecipe(_Section):
    remove_dc: bool = False
    centre: bool = False
    whiten: bool = False
    noise_floor: float = 0.01
    scale: float | str = 1.0

    def __post_init__(self) -> None:
        self._typed(bool, "remove_dc", "centre", "whiten")
        self._positive("noise_floor")
        if isinstance(self.scale, str):
            checks.choice("scale, unless it is a number,", self.scale, ["unit-variance"])
        else:
            self._positive("scale")


@dataclass(frozen=True, kw_only=True)
class Recipe(_Section):
    """What `train` does. The fields are the keys of a recipe file, and each table may be given as a dict."""

    format_version: int = NEWEST["recipe"]
    description: str = ""
    seed: int = 0
    dtype: str = "float32"
    reports: int = 10
    encode_tol: float = 0.01
    data: DataRecipe = field(default_factory=DataRecipe)
    preprocessing: PreprocessingRecipe = field(default_factory=PreprocessingRecipe)
    layers: Sequence[LayerRecipe]

    def __post_init__(self) -> None:
        self._integers("format_version", "reports")
        check_version("recipe", self.format_version)
        self._integers("seed", at_least=0)
        self._typed(str, "description")
        self._positive("encode_tol")
        self._fraction("encode_tol")
        checks.choice("dtype", self.dtype, ("float32", "float64"))
        self._set("data", _built(DataRecipe, "data", self.data))
        self._set("preprocessing", _built(PreprocessingRecipe, "preprocessing", self.preprocessing))
        self._list("layers", LayerRecipe)
        if not self.layers:
            raise ArgumentError("layers is empty; a recipe needs at least one")
        if self.layers[0].link is not None:
            raise ArgumentError("layers[0].link has no layer below it; give the link to the layer that it feeds")
        if self.layers[0].kernel and self.preprocessing.whiten:
            raise ArgumentError("preprocessing.whiten fixes the size of a sample, so it needs a dense first layer")
        for index, (below, above) in enumerate(zip(self.layers, self.layers[1:], strict=False), 1):
            if below.kernel is None and (above.kernel or (above.link and above.link.pool > 1)):
                raise ArgumentError(f"layers[{index}] convolves or pools, but the dense layer below it has no grid")

    def as_dict(self) -> dict[str, Any]:
        """Every setting as plain values, from which `Recipe(**values)` makes this recipe again."""
        return _plain(asdict(self))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder().glob("*.toml"))}


def load_recipe(name_or_path: Any) -> Recipe:
    """The `Recipe` of a shipped name or a TOML file. Paths in the file are relative to its folder."""
    path = files.as_path("recipe", name_or_path)
    shipped = shipped_recipes()
    if not path.is_file() and str(path) in shipped:
        path = shipped[str(path)]
    elif not path.exists():
        raise MissingFileError(f"{path} is neither a file nor a shipped recipe ({', '.join(shipped) or 'none'})")
    table = read_toml(path)
    try:
        # A newer format may have keys that this release does not know.
        check_version("recipe", table.get("format_version", 1))
        recipe = _built(Recipe, "", table)
    except ArgumentError as error:
        raise FileContentError(f"{path}: {error}") from None

    def located(name: str) -> str:
        return str(path.parent / Path(name).expanduser())

    source = recipe.data.source
    if source and source.partition(":")[0] not in datasets.list_datasets():
        recipe = replace(recipe, data=replace(recipe.data, source=located(source)))
    layers = [one if one.start in STARTS else replace(one, start=located(one.start)) for one in recipe.layers]
    return replace(recipe, layers=layers)


def as_recipe(recipe: Any) -> Recipe:
    return _built(Recipe, "", recipe) if isinstance(recipe, Recipe | Mapping) else load_recipe(recipe)
