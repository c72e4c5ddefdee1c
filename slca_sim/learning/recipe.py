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
from slca_sim.learning.recipe_values import (
    MOST_REPORTS,
    MOST_SAMPLES,
    STARTS,
    Extent,
    Fraction,
    GroupCount,
    Natural,
    NeuronValues,
    OutputCount,
    Padding,
    Positive,
    SampleCount,
    Size,
    Tolerance,
    UpdateCount,
    checked_scale,
    checked_start,
    filter_size,
    one_of,
    require_lengths,
    whole,
)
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

SCHEDULES = ("constant", "linear", "cosine", "exponential")
FIXED_STEP_METHODS = tuple(name for name, table in TABLEAUS.items() if not table.adaptive)
DEFAULT_UNROLLED_STEPS = 20
OPTIMISER_DEFAULTS = {
    "sgd": {"learning_rate": 0.3, "momentum": 0.5, "scale_by_code": True},
    "adam": {"learning_rate": 0.003, "momentum": 0.9, "scale_by_code": False},
}


@dataclass(frozen=True, kw_only=True)
class Phase(Section):
    """A stretch of updates with one rule and one optimiser."""

    rule: Annotated[str, one_of(*RULES)] = "unrolled"
    updates: UpdateCount | None = None
    epochs: UpdateCount | None = None
    batch_size: SampleCount = 64
    # No steps, with the fixed-code rule, means the steady state.
    steps: Annotated[int, Check(whole, at_most=MOST_TRAINING_STEPS)] | None = None
    dt: Positive | None = None
    method: Annotated[str, one_of(*FIXED_STEP_METHODS)] = "euler"
    loss: Annotated[str, one_of(*LOSSES)] = "reconstruction"
    tol: Tolerance = 0.03
    optimiser: Annotated[str, one_of(*OPTIMISER_DEFAULTS)] = "sgd"
    learning_rate: Positive | None = None
    momentum: Fraction | None = None
    schedule: Annotated[str, one_of(*SCHEDULES)] = "cosine"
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
    boundary: Annotated[str, one_of(*BOUNDARIES)] | None = None
    dims: Annotated[int, Check(whole, at_most=2)] | None = None
    link: Annotated[Link, Check(inner_table, kind=Link)] | None = None
    projection: ProjectionRecipe | None = None
    moved: bool | None = None
    afterwards: Afterwards | None = None
    decoder: bool | None = None
    start: Annotated[str, Check(checked_start)] = "data"
    neighbours: GroupCount = 20
    constraint: Annotated[str, one_of("orthonormal", "unit")] = "orthonormal"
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
            require_lengths(kernel=self.kernel, stride=self.stride, padding=self.padding)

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
    held_out: Annotated[int, Check(whole, at_least=0, at_most=MOST_SAMPLES)] = 256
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
    scale: Annotated[float | str, Check(checked_scale)] = 1.0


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
    dtype: Annotated[str, one_of("float32", "float64")] = "float32"
    reports: Annotated[int, Check(whole, at_most=MOST_REPORTS)] = 10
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
            require_lengths(**{"data.patch": self.data.patch})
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
