"""The kernels against the NumPy reference, with whole warps, and with sizes that fill neither warps nor packs."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.cupy import array_path, blocks, residence
from slca_sim.model.features import Stepping
from tests.support.problems import (
    ADAPTIVE,
    FIXED,
    THRESHOLDS,
    close,
    conv_problem,
    hierarchy_problem,
    random_problem,
    rounding,
)
from tests.support.thresholds import OWN

RALSTON = slca.ButcherTable([[0, 0], [2 / 3, 0]], [1 / 4, 3 / 4], error=[-3 / 4, 3 / 4])


@pytest.fixture(autouse=True)
def _adaptive_steps_of_every_neuron(monkeypatch):
    """Those on a working set differ from the reference's, and test_sets.py has them."""
    monkeypatch.setattr(blocks, "WITH_SETS", blocks.WITH_SETS - {Stepping.ADAPTIVE})


def wide_problem(**options):
    """75 neurons: more than one round of 64 threads, and a last warp that is partly idle."""
    return random_problem(**{"groups": 25, "members": 3, "features": 40, "samples": 2, "lam": 1.0} | options)


def agree(model, x, t_end, **options):
    options = {"save_at": 6} | options
    actual, expected = (slca.simulate(model, x, t_end, backend=name, **options) for name in ("cupy", "numpy"))
    dtype = expected.config["dtype"]
    # Rounding moves an adaptive step, and in float32 that moves the result by a share of `rtol`.
    exact = dtype == "float64" or expected.config["dt"]
    adaptive_tolerance = 1e-8 if exact else 1e-3
    tolerance = 10 * rounding(dtype) if expected.config["dt"] else adaptive_tolerance
    for ours, theirs in zip(actual.layers, expected.layers, strict=True):
        assert np.nanmax(theirs.active) > 0
        for name in ("u", "final_u", "energy"):
            close(getattr(ours, name), getattr(theirs, name), tolerance)
    for name in ("status", "steps", "rejected") if exact else ("status",):
        np.testing.assert_array_equal(actual.stats[name], expected.stats[name])
    return actual


@pytest.mark.parametrize("method", [*FIXED, *ADAPTIVE, RALSTON], ids=[*FIXED, *ADAPTIVE, "ralston"])
def test_methods(cupy_backend, dtype, method):
    options = {"dt": 0.13} if method in FIXED else {"rtol": 1e-3}
    agree(*wide_problem(dtype=dtype), 1.5, method=method, **options)


@pytest.mark.parametrize("threshold", THRESHOLDS)
@pytest.mark.parametrize(("groups", "members", "features"), [(33, 1, 40), (9, 8, 12), (1, 70, 50)])
def test_thresholds_and_group_sizes(cupy_backend, threshold, groups, members, features):
    layer, x = wide_problem(groups=groups, members=members, features=features, threshold=threshold, lam=0.7)
    agree(layer, x, 0.8, method="heun", dt=0.05)


@pytest.mark.parametrize("name", ["scad", "garrote:nonnegative", "hard:nonnegative", "sigmoid:6", "clipped", "stairs"])
def test_tables_with_free_and_lesioned_groups(cupy_backend, dtype, name):
    lam = np.append(0, np.geomspace(0.05, 2, 24))
    layer, x = wide_problem(threshold=OWN.get(name, name), lam=lam, dtype=dtype)
    agree(layer, x, 0.6, method="heun", dt=0.05, lesions=slca.Lesion([0, 1], start=0.2, stop=0.4))


@pytest.mark.parametrize("mask", [None, np.linspace(0, 1, 40)], ids=["whole", "masked"])
@pytest.mark.parametrize("method", ["rk4", "rk45", RALSTON], ids=["rk4", "rk45", "ralston"])
def test_a_ramp_and_currents_follow_their_samples_into_batches(cupy_backend, monkeypatch, dtype, method, mask):
    monkeypatch.setattr(residence, "BATCH_NUMBERS", 2 * 75)
    layer, x = wide_problem(samples=3, dtype=dtype)
    frames = slca.Frames([x, -x[::-1]], [0.1, 0.9], between="linear")
    currents = slca.Current(np.reshape([0.5, -1, 2], (3, 1, 1)), start=0.45)
    options = {"dt": 0.13} if method == "rk4" else {"rtol": 1e-2 if dtype == "float64" else 1e-4}
    agree(layer, frames, 1.0, method=method, currents=currents, mask=mask, **options)


def test_rejected_steps(cupy_backend):
    assert agree(*wide_problem(), 2.0, method="rk45", rtol=1e-5).stats.rejected.min() > 0


def test_conditions(cupy_backend, dtype):
    conditions = {
        "noise": 0.1,
        "mismatch": slca.Mismatch(weights=0.2, thresholds=0.2, taus=0.2),
        "lesions": slca.Lesion(list(range(8)), start=0.75),
        "currents": slca.Current([0.5, 0, -0.5], start=0.33),
        "lam_schedule": [(1.0, 0.5)],
    }
    agree(*wide_problem(dtype=dtype), 1.5, method="euler", dt=0.1, seed=2**63 - 1, **conditions)


def test_samples_stop_on_their_own(cupy_backend):
    layer, x = wide_problem(samples=3)
    x *= [[0], [0.1], [1]]
    with pytest.warns(slca.SlcaWarning, match="max_steps"):
        run = agree(layer, x, 9.0, method="euler", dt=0.25, settle_tol=1e-3, max_steps=30)
    assert run.stats.status.tolist() == ["settled", "settled", "capped"]


def test_step_log(cupy_backend):
    layer, x = wide_problem(samples=1)
    run = agree(layer, x, 1.0, save_at="steps", rtol=1e-3)
    assert len(run.t) == run.stats.steps[0] + 1


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), ((2, 3), (1, 2)), (4, 3)])
def test_convolutions(cupy_backend, stride, padding):
    layer, x = conv_problem(stride=stride, padding=padding, lam=0.3)
    agree(layer, x, 1.0, rtol=1e-3)
    gradients = [slca.basis_gradient(layer, x, steps=3, dt=0.2, backend=name)[1] for name in ("cupy", "numpy")]
    close(*gradients, 1e-10)


def test_hierarchy_of_unlike_layers(cupy_backend):
    model, x = hierarchy_problem(link=slca.Link(pool=3, power=0.5, normalize=True))
    layers = [replace(model.layers[0], threshold="nonnegative"), *model.layers[1:]]
    agree(slca.Hierarchy(layers, links=model.links), x, 2.0, rtol=1e-3)


def test_each_layer_of_a_hierarchy_reads_its_own_table(cupy_backend):
    model, x = hierarchy_problem()
    names = ("garrote", "hard:nonnegative", "scad")
    layers = [replace(layer, threshold=name) for layer, name in zip(model.layers, names, strict=True)]
    agree(slca.Hierarchy(layers, links=model.links), x, 2.0, method="heun", dt=0.1)


@pytest.mark.parametrize("method", ["rk4", "rk23"])
def test_cutting_the_work_changes_nothing(cupy_backend, monkeypatch, method):
    layer, x = random_problem(samples=5)
    options = {"method": method, "save_at": 12, "backend": "cupy", "settle_tol": 0.1, "record": "u"}
    options |= {"dt": 0.3} if method == "rk4" else {"rtol": 1e-2}
    whole = slca.simulate(layer, x, 3.0, **options)
    monkeypatch.setattr(residence, "BATCH_NUMBERS", 24)
    monkeypatch.setattr(residence, "WINDOW_BYTES", 5 * 24 * 8)
    monkeypatch.setattr(array_path, "MOST_QUEUED", dict.fromkeys(array_path.MOST_QUEUED, 2))
    monkeypatch.setattr(blocks, "MOST_STEPS", 2)
    cut = slca.simulate(layer, x, 3.0, **options)
    close(cut.u, whole.u, 1e-12)
    assert "settled" in whole.stats.status and (cut.stats.steps == whole.stats.steps).all()


def test_device_arrays_are_accepted(cupy_backend):
    layer, x = random_problem()
    there = sys.modules["cupy"].array
    run = slca.simulate(replace(layer, basis=there(layer.basis)), there(x, order="F"), 1.0, backend="cupy")
    assert type(run.u) is np.ndarray
    close(run.u, slca.simulate(layer, x, 1.0, backend="numpy").u, 1e-10)


@pytest.mark.gpu
@pytest.mark.parametrize("cupy_backend", ["gpu-block", "gpu-array"], indirect=True)
@pytest.mark.parametrize("method", ["euler", "rk45"])
def test_full_size(cupy_backend, dtype, method):
    """Blocks of many warps, shared memory beyond 48 KB, and more blocks than the card runs at once."""
    layer, x = random_problem(groups=320, members=4, features=256, samples=300, lam=2.0, dtype=dtype)
    agree(layer, x, 2.0, method=method, **{"dt": 0.05} if method == "euler" else {})
