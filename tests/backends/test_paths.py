"""Every path does what it claims, feature by feature and pair by pair, and is never given anything else.

A new feature needs one entry in `SETUPS`, and a new path none.
"""

from dataclasses import dataclass, fields, replace
from functools import cache
from inspect import signature
from itertools import combinations

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import get_backend, paths
from slca_sim.backends.protocol import Path
from slca_sim.learning.pullback import Differentiation, linearise
from slca_sim.model.conditions import Conditions
from slca_sim.model.features import Equation, Stepping
from slca_sim.model.hierarchy import build_network
from slca_sim.model.layers import population_of
from slca_sim.model.population import Population
from slca_sim.model.thresholds.activation import Hard
from tests.support.problems import (
    bounded_problem,
    close,
    conv_problem,
    hierarchy_problem,
    random_problem,
    signal_hierarchy_problem,
)

# What calls for each feature: the kind of problem, changes to its layers, and options of `simulate`.
SETUPS = {
    Equation.SOFT: {"threshold": "soft"},
    Equation.HARD: {"threshold": "hard"},
    Equation.CONVEX_TABLE: {"threshold": "elastic:0.5"},
    Equation.OTHER_TABLE: {"threshold": "garrote"},
    Equation.NEVER_SILENT: {"threshold": slca.Threshold(lambda r: r**2 / (1 + r))},
    Equation.NONNEGATIVE: {"nonnegative": True},
    Equation.CONVOLUTION: {"problem": conv_problem},
    Equation.ZERO_BOUNDARY: {"problem": lambda: bounded_problem("zeros")},
    Equation.PERIODIC_BOUNDARY: {"problem": lambda: bounded_problem("periodic")},
    Equation.HIERARCHY: {"problem": hierarchy_problem},
    Equation.FEEDBACK: {"problem": lambda: hierarchy_problem(link=slca.Link(feedback=0.3))},
    Equation.POOLED_SIGNAL: {"problem": signal_hierarchy_problem},
    Equation.UNEQUAL_LAM: {"mismatch": {"thresholds": 0.3}},
    Equation.LAM_BY_GROUP: {"lam": lambda layer: layer.lam * np.linspace(0.6, 1.3, layer.groups)},
    Equation.FREE_GROUPS: {"lam": lambda layer: layer.lam * np.sign(np.arange(layer.groups))},
    Equation.UNEQUAL_TAU: {"tau": lambda layer: layer.tau * np.linspace(0.7, 1.5, layer.groups)},
    Equation.UNEQUAL_SIZES: {"group_sizes": lambda layer: np.where(np.arange(layer.groups) % 2, layer.members, 1)},
    Equation.MASK: {"mask": lambda x: np.clip(np.sin(np.arange(x.size)) + 0.6, 0, 1).reshape(x.shape)},
    Equation.SAMPLE_CURRENT: {"sample_current": True},
    Equation.LESION: {"lesions": slca.Lesion([0], start=0.7, stop=1.2)},
    Equation.CURRENT: {"currents": slca.Current([0.4, -0.3], start=0.3)},
    Equation.OWN_WEIGHTS: {"lateral": True},
    Stepping.FIXED: {"method": "heun", "dt": 0.1},
    Stepping.ADAPTIVE: {"method": "rk45", "rtol": 1e-6},
    Stepping.SCIPY: {"method": "scipy:RK45", "rtol": 1e-6},
    Stepping.NOISE: {"method": "euler", "dt": 0.1, "noise": 0.2},
    Stepping.RAMP: {"ramp": True},
}
NEVER_FED_BACK = {Equation.HARD, Equation.NEVER_SILENT, Equation.FREE_GROUPS}
LAYER_OPTIONS = ("lam", "tau", "group_sizes")
PATHS = {name: path for name, path in vars(paths).items() if isinstance(path, Path)}
T_END = 1.5


@dataclass
class Job:
    model: object
    x: np.ndarray
    options: dict


def orthonormal(basis):
    """Within each group, so that the hard threshold does not chatter."""
    columns = basis.reshape(*basis.shape[:2], -1).swapaxes(1, 2)
    return np.linalg.qr(columns)[0].swapaxes(1, 2).reshape(basis.shape)


@cache
def job_with(features):
    """None if the features rule each other out."""
    if {Equation.MASK, Equation.OWN_WEIGHTS} <= set(features):
        return None
    if Equation.FEEDBACK in features and NEVER_FED_BACK & set(features):
        return None
    setup = {}
    for feature in features:
        for key, value in SETUPS[feature].items():
            if key in setup:
                return None
            setup[key] = value
    model, x = setup.pop("problem", random_problem)()
    layers = [changed(layer, setup) for layer in model.layers]
    model = slca.Hierarchy(layers, links=model.links) if len(layers) > 1 else layers[0]
    options = {key: value for key, value in setup.items() if key in signature(slca.simulate).parameters}
    if "mask" in options:
        options["mask"] = options["mask"](x)
    if "lateral" in setup and isinstance(layers[0], slca.ConvLayer):
        options["mismatch"] = options.get("mismatch", {}) | {"weights": 0.2}
    if "sample_current" in setup:
        shape = (len(x), *build_network(model, x.shape[1:], x.dtype).populations[-1].operator.state_shape)
        own = slca.Current(np.cos(np.arange(np.prod(shape))).reshape(shape) / 2, 0.4, len(layers) - 1, stop=1.1)
        options["currents"] = [own, *([options["currents"]] if "currents" in options else [])]
    return Job(
        model, slca.Frames([x, x[::-1], -x], [0, 0.55, 1.4], between="linear") if "ramp" in setup else x, options
    )


def changed(layer, setup):
    changes = {key: setup[key](layer) for key in LAYER_OPTIONS if key in setup}
    sizes = changes.get("group_sizes", layer.sizes)
    is_real = (np.arange(layer.members) < sizes[:, None]).reshape(layer.basis.shape[:2] + (1,) * (layer.basis.ndim - 2))
    threshold = setup.get("threshold", "soft")
    if "nonnegative" in setup:
        named = isinstance(threshold, str)
        threshold = f"{threshold}:nonnegative" if named else slca.Threshold(threshold, nonnegative=True)
    layer = replace(layer, basis=orthonormal(layer.basis) * is_real, threshold=threshold, **changes)
    if "lateral" in setup and isinstance(layer, slca.Layer):
        weights = layer.weights()
        # Asymmetric, and weaker than the basis's own, so that the network is stable with every group active.
        uneven = 0.8 + 0.1 * np.sin(np.arange(weights.size)).reshape(weights.shape)
        layer = replace(layer, lateral=weights * uneven)
    return layer


def claims(path):
    """Each feature of the path, and each pair of them that can occur together."""
    features = [feature for feature in SETUPS if feature in path.supports]
    return [chosen for size in (1, 2) for chosen in combinations(features, size) if job_with(chosen)]


def names(features):
    return "+".join(feature.name.lower() for feature in features)


@pytest.fixture
def only(monkeypatch):
    """A function that leaves one path to choose for its task, and returns the list of its uses."""

    def force(path):
        choose = paths.choose
        uses = []

        def forced(backend, needs, candidates):
            if path in candidates:
                uses.append(needs)
                candidates = [path]
            return choose(backend, needs, candidates)

        monkeypatch.setattr(paths, "choose", forced)
        monkeypatch.setattr(paths, "ACTIVE_COLUMNS_NEURONS", range(10**6))
        return uses

    return force


# The references take most of the time, so each is computed once for all paths.
@cache
def reference_run(features, fixed):
    job = job_with(features)
    options = SETUPS[Stepping.FIXED] | job.options if fixed else job.options | {"method": "rk45", "rtol": 1e-8}
    return slca.simulate(job.model, job.x, T_END, backend="numpy", save_at=4, **options)


def check_stepping(path, features, backend, only):
    job = job_with(features)
    options = job.options | {"save_at": 4}
    if "method" not in options:
        options |= SETUPS[Stepping.SCIPY if Stepping.SCIPY in path.supports else Stepping.FIXED]
    fixed = "dt" in options
    tolerances = {Stepping.ADAPTIVE, Stepping.SCIPY}
    expected = reference_run(tuple(one for one in features if one not in tolerances), fixed)
    uses = only(path)
    found = slca.simulate(job.model, job.x, T_END, backend=backend, **options)
    assert found.config["path"] == path.name
    assert set(features) <= uses[0]
    for layer, reference in zip(found.layers, expected.layers, strict=True):
        close(layer.u, reference.u, 1e-10 if fixed else 1e-3)
        close(layer.energy, reference.energy, 1e-10 if fixed else 1e-3)
    assert expected.layers[0].active[-1].any()


def cases(*backends_and_paths):
    return [
        pytest.param(backend, path, features, id=f"{path.name}-{backend}-{names(features)}")
        for backend, path in backends_and_paths
        for features in claims(path)
    ]


HOST_STEPPING = [
    ("numba", paths.WORKING_SET),
    ("numba", paths.FILTERED_WORKING_SET),
    ("numba", paths.REGIONS),
    ("numba", paths.DENSE),
    ("numpy", paths.SCIPY_ACTIVE_COLUMNS),
    ("numpy", paths.SCIPY),
]
GPU_STEPPING = {"block": paths.GPU_BLOCK, "array": paths.GPU_ARRAY}
STEADY = [("numba", paths.COORDINATE_DESCENT), ("numpy", paths.PROXIMAL_DESCENT), ("numba", paths.SETTLING)]
ADJOINT = [("numba", paths.SPARSE_ADJOINT), ("numpy", paths.ARRAY_ADJOINT)]
IMPLICIT = [("numba", paths.SPARSE_IMPLICIT), ("numpy", paths.ARRAY_IMPLICIT)]


def without_conditions(parameters):
    return [case for case in parameters if set(job_with(case.values[2]).options) <= {"mask"}]


def of_a_layer(parameters):
    """`encode` and `basis_gradient` take a layer and no conditions."""
    return [case for case in without_conditions(parameters) if len(job_with(case.values[2]).model.layers) == 1]


@pytest.mark.parametrize(("engine", "path", "features"), cases(*HOST_STEPPING))
def test_a_stepping_path_matches_the_reference(engine, path, features, only):
    check_stepping(path, features, engine, only)


@pytest.mark.parametrize("features", claims(paths.GPU_ARRAY), ids=names)
def test_a_gpu_path_matches_the_reference(cupy_backend, features, only, request):
    path = GPU_STEPPING[request.node.callspec.params["cupy_backend"].rpartition("-")[2]]
    if set(features) <= path.supports:
        check_stepping(path, features, cupy_backend, only)
    else:
        job = job_with(features)
        assert slca.simulate(job.model, job.x, 0, backend=cupy_backend, **job.options).config["path"] == "array"


@cache
def reference_rest(features):
    job = job_with(features)
    # Under its own weights a network rests on a slope of the energy, which then shows the state's error in full.
    settling = {"settle_tol": 1e-8, "method": "rk45"} if Equation.OWN_WEIGHTS in features else {"settle_tol": 1e-6}
    return slca.simulate(job.model, job.x, 1e4, max_steps=5000, save_at=1, backend="numpy", **settling, **job.options)


@pytest.mark.parametrize(("engine", "path", "features"), of_a_layer(cases(*STEADY)))
def test_a_steady_path_finds_where_the_reference_rests(engine, path, features, only):
    job = job_with(features)
    rest = reference_rest(features)
    uses = only(path)
    code = slca.encode(job.model, job.x, tol=1e-7, backend=engine, **job.options)
    assert set(features) <= uses[0]
    close(code.energy, rest.energy[-1], 1e-6)
    close(code.a, rest.a[-1], 2e-3)


@pytest.mark.parametrize(("engine", "path", "features"), of_a_layer(cases(*ADJOINT)))
def test_an_adjoint_path_matches_differences_of_the_reference(engine, path, features, only):
    job = job_with(features)
    layer = job.model
    stepping = {"method": "heun", "dt": 0.125} | job.options
    direction = np.random.default_rng(0).standard_normal(layer.basis.shape) * (layer.basis != 0)
    # A threshold that jumps has a gradient only with the code held.
    rule = "fixed-code" if Equation.HARD in features else "unrolled"

    def loss(shift):
        moved = replace(layer, basis=layer.basis + shift * direction)
        coding = layer if rule == "fixed-code" else moved
        a = slca.simulate(coding, job.x, 12 * 0.125, save_at=1, backend="numpy", **stepping).a[-1]
        error = (job.options.get("mask", 1) * (job.x - moved.decode(a, like=job.x)) ** 2).sum()
        if Equation.ZERO_BOUNDARY in features:
            whole = replace(moved, padding=0, boundary="crop").decode(a)
            error += (whole**2).sum() - (moved.decode(a, like=job.x) ** 2).sum()
        return 0.5 * error / len(job.x)

    uses = only(path)
    found, gradient = slca.basis_gradient(layer, job.x, steps=12, rule=rule, backend=engine, **stepping)
    assert set(features) <= uses[0]
    assert found == pytest.approx(loss(0), rel=1e-10)
    assert (gradient * direction).sum() == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-6)


UNROLLING = {"steps": 6, "dt": 0.125, "method": "heun"}


@cache
def differences(features, at_rest):
    """The job, a move of the input, every basis and every `lam`, cotangents, and their slope along that move."""
    job = job_with(features)
    if at_rest and {Equation.HARD, Equation.MASK} == set(features):
        # With the usual mask, the active neurons outnumber the known inputs, and the code has no derivative.
        job = replace(job, options={"mask": 0.5 + job.options["mask"] / 2})
    rng = np.random.default_rng(0)
    layers = job.model.layers
    x_move = rng.standard_normal(job.x.shape)
    basis_moves = [rng.standard_normal(layer.basis.shape) * (layer.basis != 0) for layer in layers]
    differentiation = Differentiation() if at_rest else Differentiation(**UNROLLING)

    def codes(shift):
        pairs = zip(layers, basis_moves, strict=True)
        moved = [replace(layer, basis=layer.basis + shift * move, lam=layer.lam * (1 + shift)) for layer, move in pairs]
        model = slca.Hierarchy(moved, links=getattr(job.model, "links", None))
        return linearise(model, job.x + shift * x_move, differentiation, **job.options).a

    changes = [(up - down) / 2e-7 for up, down in zip(codes(1e-7), codes(-1e-7), strict=True)]
    cotangents = [rng.standard_normal(change.shape) for change in changes]
    slope = sum(np.vdot(*pair) for pair in zip(changes, cotangents, strict=True))
    return job, [x_move, *basis_moves, *(layer.lam for layer in layers)], cotangents, slope


@pytest.mark.parametrize(("engine", "path", "features"), without_conditions(cases(*ADJOINT, *IMPLICIT)))
def test_a_path_of_vjp_matches_differences(engine, path, features, only):
    at_rest = (engine, path) in IMPLICIT
    job, moves, cotangents, expected = differences(features, at_rest)
    uses = only(path)
    model = slca.Hierarchy(job.model.layers, links=getattr(job.model, "links", None))
    found = slca.vjp(model, job.x, cotangents, backend=engine, **({} if at_rest else UNROLLING), **job.options)
    assert set(features) <= uses[0]
    slope = sum(np.vdot(*pair) for pair in zip([found.x, *found.basis, *found.lam], moves, strict=True))
    assert slope == pytest.approx(expected, rel=1e-6)


CLOCKS = {
    "count": {"neuron": slca.Spiking("count", size=0.03)},
    "delta": {"neuron": slca.Spiking("delta")},
    "graded": {"neuron": slca.Spiking("graded", size=0.03)},
    "integers": {"neuron": slca.FixedPoint()},
    "ordinary": {},
}
# What has no meaning, and is refused before a path is chosen.
MEANINGLESS = {
    "count": {Stepping.RAMP, Equation.CURRENT, Equation.SAMPLE_CURRENT},
    "integers": {Equation.CONVEX_TABLE, Equation.OTHER_TABLE, Equation.NEVER_SILENT, Equation.UNEQUAL_TAU},
}


def check_clock(path, clock, features, backend):
    """Every other job has a delay, and so does each of the ordinary network's."""
    job = job_with(features)
    delay = 0.125 if clock == "ordinary" or len(names(features)) % 2 else 0
    options = job.options | CLOCKS[clock] | {"method": "euler", "dt": 1 / 16, "delay": delay, "save_at": 3}
    if MEANINGLESS.get(clock, set()) & set(features):
        with pytest.raises(slca.SlcaError, match="FixedPoint|count code"):
            slca.simulate(job.model, job.x, T_END, backend=backend, **options)
        return
    expected = slca.simulate(job.model, job.x, T_END, backend="numpy", **options)
    found = slca.simulate(job.model, job.x, T_END, backend=backend, **options)
    assert found.config["path"] == path.name
    assert expected.a[-1].any()
    close(found.energy, expected.energy, 1e-10)
    for name in ("u", "a"):
        close(getattr(found, name), getattr(expected, name), 0 if clock == "integers" else 1e-10)
    if clock != "ordinary":
        assert found.stats.messages.tolist() == expected.stats.messages.tolist()
    if clock not in ("ordinary", "integers"):
        for name, values in dict(expected.spikes).items():
            close(found.spikes[name], values, 1e-9)


@pytest.mark.parametrize("features", claims(paths.EVENT_DRIVEN), ids=names)
def test_the_event_driven_path_matches_the_reference(features):
    for clock in CLOCKS:
        check_clock(paths.EVENT_DRIVEN, clock, features, "numba")


@pytest.mark.parametrize("features", [one for one in claims(paths.GPU_INTEGERS) if len(one) == 1], ids=names)
def test_integers_have_the_same_bits_on_the_gpu(features, cupy_backend):
    check_clock(paths.GPU_INTEGERS, "integers", features, cupy_backend)


def test_every_feature_and_every_path_is_tested():
    assert set(SETUPS) == {*Equation, *Stepping}
    # The reference and its energy are what the rest is held to, and each stepping test compares energies.
    tested = {path for _, path in (*HOST_STEPPING, *STEADY, *ADJOINT, *IMPLICIT)} | set(GPU_STEPPING.values())
    tested |= {paths.CLOCKED_REFERENCE, paths.EVENT_DRIVEN, paths.GPU_INTEGERS}  # by the tests of clocks, below
    tested |= {paths.FUSED_ADJOINT, paths.SET_DESCENT, paths.SET_ADJOINT, paths.SET_IMPLICIT}  # by tests/backends/cupy
    assert set(PATHS.values()) - tested == {paths.REFERENCE, paths.ARRAY_ENERGY, paths.SPARSE_ENERGY}
    assert paths.GPU_BLOCK.supports <= paths.GPU_ARRAY.supports


def test_whatever_can_change_the_equation_has_been_thought_of():
    """A new field here must either count towards `features`, or be something that every path has."""
    assert {field.name for field in fields(Population)} == {
        *("operator", "threshold", "group_lam", "rates", "current", "own_weights", "link"),
        *("lam", "tau", "real", "masked", "has_sample_current"),
    }
    assert {field.name for field in fields(Conditions)} == {
        *("lesions", "currents", "noise", "weight_bits", "mismatch"),
        *("lam_schedule", "seed", "neuron", "delay"),
    }


@pytest.mark.parametrize(
    ("features", "path"),
    [((), "working set"), ((Equation.LESION,), "working set"), ((Equation.CONVOLUTION,), "regions")],
)
def test_the_fastest_path_that_will_do_is_chosen(features, path):
    job = job_with(features)
    assert slca.simulate(job.model, job.x, 0.1, backend="numba", **job.options).config["path"] == path


@pytest.fixture
def unheard_of(monkeypatch):
    """A layer whose threshold no path has declared."""
    monkeypatch.setattr(Hard, "kind", "a novel threshold")
    return random_problem(threshold="hard")


def test_an_unknown_feature_is_refused_by_name(unheard_of, backend):
    layer, x = unheard_of
    for call in (
        lambda: slca.simulate(layer, x, 1, backend=backend),
        lambda: slca.simulate(layer, x, 1, method="scipy:RK45", backend=backend),
        lambda: slca.encode(layer, x, backend=backend),
        lambda: slca.basis_gradient(layer, x, steps=2, dt=0.1, rule="fixed-code", backend=backend),
        lambda: get_backend(backend).solve(population_of(layer, x.shape[1:], x.dtype), x, 1e-5),
    ):
        with pytest.raises(slca.SlcaError, match="no path that supports a novel threshold"):
            call()


def test_a_new_feature_of_the_equation_runs_on_the_general_paths_alone(unheard_of, monkeypatch):
    for name, path in PATHS.items():
        if path in (paths.REFERENCE, paths.SCIPY, paths.ARRAY_ENERGY):
            monkeypatch.setattr(paths, name, replace(path, supports=path.supports | {"a novel threshold"}))
    layer, x = unheard_of
    reference = slca.simulate(layer, x, 0.5, backend="numpy")  # a group chatters later on
    general = slca.simulate(layer, x, 0.5, method="scipy:RK45", backend="numba")
    close(general.energy, reference.energy, 1e-2)
    assert slca.simulate(layer, x, 1, backend="numba").config["path"] == "reference"
