"""Recipes: everything that decides what training produces, as checked dataclasses and as TOML."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np

from slca_sim import checks
from slca_sim.data import datasets
from slca_sim.data.contents import Column, checked_column, checked_columns
from slca_sim.errors import ArgumentError, MissingFileError
from slca_sim.integrators.tableau import TABLEAUS
from slca_sim.learning import neurons
from slca_sim.learning.gradient import LOSSES, MOST_TRAINING_STEPS, RULES
from slca_sim.model.arrays import Shape
from slca_sim.model.link import Link, link_as_json, uses_grid
from slca_sim.model.neurons import checked_values
from slca_sim.model.operators import BOUNDARIES
from slca_sim.model.thresholds.threshold import Threshold, activation_of
from slca_sim.storage import files
from slca_sim.storage.files import FilePath
from slca_sim.storage.modelfile import shipped_folder
from slca_sim.storage.plain import plain
from slca_sim.storage.settings import Check, Section, inner_table, parse, reading_settings
from slca_sim.storage.versions import NEWEST, check_version

STARTS = ("data", "noise")
SCHEDULES = ("constant", "linear", "cosine", "exponential")
FIXED_STEP_METHODS = tuple(name for name, table in TABLEAUS.items() if not table.adaptive)
DEFAULT_UNROLLED_STEPS = 20
OPTIMISER_DEFAULTS = {
    "sgd": {"learning_rate": 0.3, "momentum": 0.5, "scale_by_code": True},
    "adam": {"learning_rate": 0.003, "momentum": 0.9, "scale_by_code": False},
}

# Far beyond any real recipe, so that a slip of the hand is refused instead of running for ever.
MOST_UPDATES = 10**8  # of a layer, whose history has a row for each
MOST_REPORTS = 10**4  # each adds a snapshot to every later checkpoint
MOST_GROUPS = 10**6  # and members, and neighbours
MOST_SAMPLES = 10**9  # in a batch, a layer's part of the data, or the held-out part
MOST_PIXELS = 10**4  # along one side of a kernel, a stride, the padding or a patch
LARGEST_INTEGER = 2**63 - 1


def _whole(name: str, value: object, at_most: int, at_least: int = 1) -> int:
    # TOML reads 1e15 as a float. Its size is the greater mistake, so that is named first.
    if isinstance(value, int | float) and value > at_most:
        raise ArgumentError(f"{name} must be at most {at_most:,}, not {value}")
    return checks.integer(name, value, at_least=at_least, at_most=at_most)


def _fraction(name: str, value: object, **lowest: float) -> float:
    result = checks.number(name, value, **lowest)
    if result >= 1:
        raise ArgumentError(f"{name} must be at least 0 and less than 1, not {result:g}")
    return result


def _extent(name: str, value: object) -> float:
    result = checks.number(name, value, at_least=0)
    if result > MOST_PIXELS:
        raise ArgumentError(f"{name} must be at most {MOST_PIXELS:,}, not {result:g}")
    return result


def _pair(name: str, value: object, at_least: int) -> tuple[int, ...]:
    """(vertical, horizontal), from both or from one number."""
    both = value if isinstance(value, list | tuple) and len(value) == 2 else (value, value)
    return tuple(_whole(name, size, MOST_PIXELS, at_least) for size in both)


def _require_lengths(**pairs: tuple[int, int] | None) -> None:
    """One number is held as a pair of equals, and a signal has no use for any other pair."""
    for name, pair in pairs.items():
        if pair and pair[0] != pair[1]:
            raise ArgumentError(f"{name} must be one number for signals (dims = 1), not {list(pair)}")


def filter_size(name: str, value: object) -> int:
    size = _whole(name, value, MOST_PIXELS)
    if size % 2 == 0:
        raise ArgumentError(f"{name} must be odd, so that the filter has a centre, not {size}")
    return size


def _start(name: str, value: object) -> str:
    if isinstance(value, str) and value.endswith(".h5"):
        return value
    return checks.choice(f"{name}, unless it is a model file (.h5),", value, STARTS)


def _scale(name: str, value: object) -> float | str:
    if isinstance(value, str):
        return checks.choice(f"{name}, unless it is a number,", value, ["unit-variance"])
    return checks.number(name, value, above=0)


def _one_of(*options: str) -> Check:
    return Check(checks.choice, options=options)


UpdateCount: TypeAlias = Annotated[int, Check(_whole, at_most=MOST_UPDATES)]
GroupCount: TypeAlias = Annotated[int, Check(_whole, at_most=MOST_GROUPS)]
SampleCount: TypeAlias = Annotated[int, Check(_whole, at_most=MOST_SAMPLES)]
Natural: TypeAlias = Annotated[int, Check(_whole, at_least=0, at_most=LARGEST_INTEGER)]
OutputCount: TypeAlias = Annotated[int, Check(_whole, at_least=0, at_most=MOST_GROUPS)]
Extent: TypeAlias = Annotated[float, Check(_extent)]
Positive: TypeAlias = Annotated[float, Check(checks.number, above=0)]
NeuronValues: TypeAlias = Annotated[float | tuple[Any, ...], Check(neurons.positive_values)]
Fraction: TypeAlias = Annotated[float, Check(_fraction, at_least=0)]
Tolerance: TypeAlias = Annotated[float, Check(_fraction, above=0)]
Size: TypeAlias = Annotated[tuple[int, int], Check(_pair, at_least=1)]
Padding: TypeAlias = Annotated[tuple[int, int], Check(_pair, at_least=0)]


@dataclass(frozen=True, kw_only=True)
class Phase(Section):
    """A stretch of updates with one rule and one optimiser."""

    rule: Annotated[str, _one_of(*RULES)] = "unrolled"
    updates: UpdateCount | None = None
    epochs: UpdateCount | None = None
    batch_size: SampleCount = 64
    # No steps, with the fixed-code rule, means the steady state.
    steps: Annotated[int, Check(_whole, at_most=MOST_TRAINING_STEPS)] | None = None
    dt: Positive | None = None
    method: Annotated[str, _one_of(*FIXED_STEP_METHODS)] = "euler"
    loss: Annotated[str, _one_of(*LOSSES)] = "reconstruction"
    tol: Tolerance = 0.03
    optimiser: Annotated[str, _one_of(*OPTIMISER_DEFAULTS)] = "sgd"
    learning_rate: Positive | None = None
    momentum: Fraction | None = None
    schedule: Annotated[str, _one_of(*SCHEDULES)] = "cosine"
    final_rate: Positive = 0.02
    scale_by_code: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        defaults = OPTIMISER_DEFAULTS[self.optimiser]
        checks.set_fields(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})
        if self.rule == "unrolled" and self.steps is None:
            checks.set_fields(self, steps=DEFAULT_UNROLLED_STEPS)
        if (self.updates is None) == (self.epochs is None):
            raise ArgumentError("updates or epochs must be given, and not both")
        if self.final_rate > 1:
            raise ArgumentError(f"final_rate is a fraction of learning_rate, so at most 1, not {self.final_rate:g}")
        if self.dt is not None and self.steps is None:
            raise ArgumentError("dt needs steps; without both, the fixed-code rule uses the steady state")

    def length(self, samples: int) -> int:
        """The number of updates on this many samples. An epoch ends with a short batch, so that it skips nothing."""
        return self.updates or (self.epochs or 0) * math.ceil(samples / self.batch_size)


@dataclass(frozen=True, kw_only=True)
class ProjectionRecipe(Section):
    """How many directions of each kind the link below a layer keeps. They stand in this order."""

    slow: OutputCount = 0
    principal: OutputCount = 0
    pictorial: OutputCount = 0
    pictorial_weight: Positive = 0.5
    ridge: Positive = 0.3
    samples: SampleCount | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.outputs:
            raise ArgumentError("slow, principal or pictorial must be above 0")

    @property
    def outputs(self) -> int:
        return self.slow + self.principal + self.pictorial


@dataclass(frozen=True, kw_only=True)
class Afterwards(Section):
    """What changes in a layer once its basis is learned."""

    lam: Positive | None = None
    threshold: Annotated[str | Threshold, Check(neurons.checked_threshold)] | None = None


@dataclass(frozen=True, kw_only=True)
class LayerRecipe(Section):
    """One layer: its shape, its start and its phases. It is convolutional if it has a `kernel`."""

    groups: GroupCount
    members: GroupCount
    group_sizes: Annotated[tuple[int, ...], Check(neurons.checked_group_sizes)] | None = None
    lam: NeuronValues
    tau: NeuronValues = 1.0
    threshold: Annotated[str | Threshold, Check(neurons.checked_threshold)] = "soft"
    lateral: Annotated[object, Check(neurons.refuse_lateral)] | None = None
    kernel: Size | None = None
    stride: Size | None = None
    padding: Padding | None = None
    boundary: Annotated[str, _one_of(*BOUNDARIES)] | None = None
    dims: Annotated[int, Check(_whole, at_most=2)] | None = None
    link: Annotated[Link, Check(inner_table, kind=Link)] | None = None
    projection: ProjectionRecipe | None = None
    moved: bool | None = None
    afterwards: Afterwards | None = None
    decoder: bool | None = None
    start: Annotated[str, Check(_start)] = "data"
    neighbours: GroupCount = 20
    constraint: Annotated[str, _one_of("orthonormal", "unit")] = "orthonormal"
    samples: SampleCount | None = None
    redraw_every: Natural = 50
    dead_below: Fraction = 0.02
    phases: tuple[Phase, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_geometry()
        self._check_neurons()
        for index, phase in enumerate(self.phases):
            self._check_rule(f"phases[{index}]", phase)
            # A long step is cut into stable ones, of about a time constant at the longest.
            span = (phase.steps or 0) * (phase.dt or 0) / np.min(self.tau)
            if span > MOST_TRAINING_STEPS:
                raise ArgumentError(
                    f"phases[{index}].dt makes its steps last {span:.3g} time constants; "
                    f"the most is {MOST_TRAINING_STEPS:,}"
                )

    @property
    def grid_dims(self) -> int:
        """2 for images, 1 for signals, and 0 for a dense layer."""
        return 0 if self.kernel is None else self.dims or 2

    def _check_geometry(self) -> None:
        placing = checks.given(stride=self.stride, padding=self.padding, boundary=self.boundary, dims=self.dims)
        if placing and self.kernel is None:
            raise ArgumentError(f"{next(iter(placing))} needs a kernel; a layer without one is dense")
        if self.kernel and (self.projection or self.decoder):
            raise ArgumentError(f"{'projection' if self.projection else 'decoder'} is for a layer without a kernel")
        if self.link and self.link.projection is not None:
            raise ArgumentError("link.projection can't be given in a recipe; the layer's key projection learns one")
        if self.dims == 1:
            _require_lengths(kernel=self.kernel, stride=self.stride, padding=self.padding)

    def _check_neurons(self) -> None:
        by_group: dict[Shape, str] = {(self.groups,): "one a group"}
        checked_values("lam", self.lam, by_group, positive=True)
        checked_values("tau", self.tau, by_group | {(self.groups, self.members): "one a neuron"}, positive=True)
        sizes = self.group_sizes
        if sizes is not None and (len(sizes) != self.groups or max(sizes) != self.members):
            raise ArgumentError(
                f"group_sizes needs a size for each of the {self.groups} groups, "
                f"of which the largest is members, {self.members}"
            )

    def _check_rule(self, place: str, phase: Phase) -> None:
        activation = activation_of(self.threshold)
        if activation.jumps and (phase.rule == "unrolled" or phase.steps is None):
            raise ArgumentError(
                f"{place} needs rule = 'fixed-code' and steps: the {self.threshold} threshold jumps, so it has no "
                "derivative to unroll and may have no steady state"
            )
        if not activation.convex and phase.steps is None:
            raise ArgumentError(
                f"{place} needs steps: the energy of the {self.threshold} threshold is not convex, so it may have "
                "several steady states, and only the dynamics tell which is reached"
            )


@dataclass(frozen=True, kw_only=True)
class DataRecipe(Section):
    source: str = ""
    credit: str = ""
    held_out: Annotated[int, Check(_whole, at_least=0, at_most=MOST_SAMPLES)] = 256
    grey: bool = False
    columns: Annotated[tuple[Column, ...], Check(checked_columns)] | None = None
    label_column: Annotated[Column, Check(checked_column)] | None = None
    patch: Size | None = None
    patches: SampleCount = 100_000


@dataclass(frozen=True, kw_only=True)
class PreprocessingRecipe(Section):
    remove_dc: bool = False
    centre: bool = False
    whiten: bool = False
    whitening_filter: Annotated[int, Check(filter_size)] | None = None
    noise_floor: Positive = 0.01
    scale: Annotated[float | str, Check(_scale)] = 1.0


@dataclass(frozen=True, kw_only=True)
class MovesRecipe(Section):
    """How far the moved copy of an image may lie from it."""

    turn: Extent = 0.0  # degrees
    shear: Extent = 0.0
    scale: Extent = 0.0
    shift: Extent = 0.0  # pixels
    warp: Extent = 0.0  # pixels

    def __post_init__(self) -> None:
        super().__post_init__()
        if not any(vars(self).values()):
            raise ArgumentError("turn, shear, scale, shift or warp must be above 0")


@dataclass(frozen=True, kw_only=True)
class Recipe(Section):
    """What `train` does. The fields are the keys of a recipe file, and each table may be given as a dict."""

    format_version: int = NEWEST["recipe"]
    description: str = ""
    seed: Natural = 0
    dtype: Annotated[str, _one_of("float32", "float64")] = "float32"
    reports: Annotated[int, Check(_whole, at_most=MOST_REPORTS)] = 10
    encode_tol: Tolerance = 0.01
    data: DataRecipe = field(default_factory=DataRecipe)
    preprocessing: PreprocessingRecipe = field(default_factory=PreprocessingRecipe)
    moves: MovesRecipe | None = None
    layers: tuple[LayerRecipe, ...]

    def __post_init__(self) -> None:
        checks.set_fields(self, format_version=check_version("recipe", self.format_version))
        super().__post_init__()
        if not self.layers:
            raise ArgumentError("layers is empty; a recipe needs at least one")
        for key in checks.given(link=self.layers[0].link, projection=self.layers[0].projection):
            raise ArgumentError(f"layers[0].{key} has no layer below it; give the {key} to the layer that it feeds")
        if len(self.layers) == 1 and self.layers[0].decoder:
            raise ArgumentError("layers[0].decoder is for a hierarchy; a single layer draws with its basis")
        self._check_input()
        self._check_moves()
        for index, (below, above) in enumerate(pairwise(self.layers), 1):
            needs_grid = above.kernel or (above.link and uses_grid(above.link))
            if needs_grid and below.kernel is None:
                raise ArgumentError(f"layers[{index}] convolves or pools, but the dense layer below it has no grid")
            if above.kernel and above.grid_dims != below.grid_dims:
                raise ArgumentError(f"layers[{index}].dims must be {below.grid_dims}, like that of the layer below")

    def _check_input(self) -> None:
        lowest = self.layers[0]
        if lowest.kernel and self.preprocessing.whiten:
            raise ArgumentError(
                "preprocessing.whiten fixes the size of a sample, so it needs a dense first layer. "
                "For a convolution, give whitening_filter, such as 9."
            )
        if self.preprocessing.whitening_filter and not lowest.kernel:
            raise ArgumentError("preprocessing.whitening_filter is for a first layer with a kernel; use whiten")
        if lowest.dims == 1:
            _require_lengths(**{"data.patch": self.data.patch})
            if self.data.grey:
                raise ArgumentError("data.grey is for pictures, but layers[0] takes signals (dims = 1)")

    def _check_moves(self) -> None:
        users = []
        for index, layer in enumerate(self.layers):
            if layer.projection and layer.projection.slow:
                users.append(f"layers[{index}].projection.slow")
            if layer.moved:
                users.append(f"layers[{index}].moved")
        if users and self.moves is None:
            raise ArgumentError(f"{users[0]} needs moved copies of the samples; add a table moves")
        if self.moves and not users:
            raise ArgumentError("moves is not used: give a layer moved = true, or a projection with slow directions")
        if self.moves and self.layers[0].dims == 1:
            raise ArgumentError("moves is for images, but layers[0] takes signals (dims = 1)")

    def as_dict(self) -> dict[str, Any]:
        """Every setting as plain values, from which `Recipe(**values)` makes this recipe again."""
        # TOML has no word for None, so what is not set is left out.
        settings = plain(asdict(self, dict_factory=lambda pairs: checks.given(**dict(pairs))))
        for table, layer in zip(settings["layers"], self.layers, strict=True):
            table["threshold"] = neurons.spelt_threshold(layer.threshold)
            if layer.afterwards and layer.afterwards.threshold:
                table["afterwards"]["threshold"] = neurons.spelt_threshold(layer.afterwards.threshold)
            if layer.link:
                table["link"] = link_as_json(layer.link)
        return settings


# A shipped name, a TOML file, a recipe, or a dict with a recipe file's keys.
RecipeChoice: TypeAlias = FilePath | Recipe | Mapping[str, Any]


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder().glob("*.toml"))}


def load_recipe(name_or_path: FilePath) -> Recipe:
    """The `Recipe` of a shipped name or a TOML file. Paths in the file are relative to its folder."""
    path = files.as_path("recipe", name_or_path)
    shipped = shipped_recipes()
    if not path.is_file() and str(path) in shipped:
        path = shipped[str(path)]
    elif not path.exists():
        raise MissingFileError(f"{path} is neither a file nor a shipped recipe ({', '.join(shipped) or 'none'})")
    with reading_settings(path, "recipe") as table:
        return _with_paths_from(path.parent, parse("recipe", table, Recipe))


def _with_paths_from(folder: Path, recipe: Recipe) -> Recipe:
    def located(name: str) -> str:
        return str(folder / files.as_path("a path", name))

    source = recipe.data.source
    if source and source.partition(":")[0] not in datasets.list_datasets():
        recipe = replace(recipe, data=replace(recipe.data, source=located(source)))
    layers = [layer if layer.start in STARTS else replace(layer, start=located(layer.start)) for layer in recipe.layers]
    return replace(recipe, layers=tuple(layers))


def as_recipe(recipe: RecipeChoice) -> Recipe:
    return parse("recipe", recipe, Recipe) if isinstance(recipe, Recipe | Mapping) else load_recipe(recipe)
