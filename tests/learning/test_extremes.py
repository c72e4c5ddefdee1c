"""Absurd sizes, and data in any units."""

import h5py
import numpy as np
import pytest

import slca_sim as slca
from slca_sim import machine
from tests.learning.test_train import X, recipe

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"phase": {"updates": 1e15}}, r"phases\[0\].updates must be at most 100,000,000"),
        ({"phase": {"updates": 10**400}}, "updates must be at most 100,000,000"),
        ({"phase": {"updates": None, "epochs": 10**15}}, "epochs must be at most 100,000,000"),
        ({"phase": {"updates": None, "epochs": 10**7}}, "120,000,000 updates on 190 samples; the most is 100,000,000"),
        ({"phase": {"steps": 20, "dt": 1e12}}, r"dt makes its steps last 2e\+13 time constants; the most is 1,000,000"),
        ({"phase": {"steps": 20, "dt": 0.1}, "tau": 1e-12}, "time constants; the most is 1,000,000"),
        ({"phase": {"steps": 1, "dt": 1e6}}, "stable steps at L = .*; the most is 1,000,000"),
        ({"phase": {"steps": 10**12}}, "steps must be at most 1,000,000"),
        ({"phase": {"batch_size": 10**15}}, "batch_size must be at most 1,000,000,000"),
        *(
            ({key: 10**12}, f"{key} must be at most 1,000,000")
            for key in ("groups", "members", "neighbours", "samples")
        ),
        *(({"kernel": 2, key: 10**9}, f"{key} must be at most 10,000") for key in ("kernel", "stride", "padding")),
        ({"link": {"pool": 10**9 + 1}}, "link.pool must be at most 255"),
        ({"top": {"reports": 10**9}}, "reports must be at most 10,000"),
        *(
            ({"top": {"data": {key: 10**15}}}, f"data.{key} must be at most")
            for key in ("patch", "patches", "held_out")
        ),
        ({"groups": 10**6, "members": 12}, r"layers\[0\], with a basis .* needs 4.61 GB"),
        ({"kernel": 2, "padding": 10**4}, r"layers\[0\], on one sample, needs"),
        ({"kernel": 2, "padding": 1000}, "on a batch of 16, needs"),
        ({"phase": {"rule": "unrolled", "steps": 10**6}, "groups": 1000}, "unrolling 1,000,000 steps needs 8 GB"),
    ],
)
def test_an_absurd_size_is_refused_with_its_limit(settings, message, monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 10**9)
    with pytest.raises(slca.SlcaError, match=message):
        slca.train(recipe(**settings), X.reshape(-1, 3, 4), backend="numpy")


def test_the_limits_hold_for_arguments_too():
    with pytest.raises(slca.SlcaError, match="updates must be at most 100,000,000"):
        slca.train(recipe(), X, updates=10**15)
    with pytest.raises(slca.SlcaError, match="steps must be at most 1000000"):
        slca.basis_gradient(slca.Layer(np.eye(12)[None], 1), X, steps=10**15, dt=0.1)


PHASES = {
    "steady": {},
    "unrolled": {"rule": "unrolled", "loss": "energy", "steps": 8, "dt": 0.3},
    "adam": {"optimiser": "adam", "steps": 8, "dt": 0.3, "learning_rate": 0.03},
    "plain": {"scale_by_code": False, "steps": 8, "dt": 0.3},
}


def basis_in_units(name, dtype, backend, scale=1.0, time=1.0):
    phase = PHASES[name] | {"updates": 20}
    if "dt" in phase:
        phase["dt"] *= time
    if name == "plain":
        phase["learning_rate"] = 0.3 / scale**2
    top = {"dtype": dtype, "preprocessing": {"centre": True}}
    settings = recipe(phase, top, lam=0.3 * scale, tau=time, redraw_every=5, dead_below=0.8)
    return slca.train(settings, scale * X, backend=backend).basis


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("name", PHASES)
def test_the_basis_does_not_depend_on_the_units(name, dtype, backend):
    expected = basis_in_units(name, dtype, backend)
    tolerance = 1e-7 if dtype == "float64" else 2e-4
    for units in ({"scale": 1e-9}, {"scale": 1e-4}, {"scale": 1e9}, {"time": 1e-9}, {"time": 1e9}):
        found = basis_in_units(name, dtype, backend, **units)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=str(units))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_whitening_and_an_upper_layer_do_not_depend_on_the_units(scale):
    def bases(scale):
        white = recipe(top={"dtype": "float64", "preprocessing": {"centre": True, "whiten": True}})
        stack = recipe(top={"dtype": "float64"}, lam=0.3 * scale)
        stack["layers"] += recipe(groups=3, lam=0.1 * scale)["layers"]
        models = [slca.train(settings, scale * X, backend="numpy") for settings in (white, stack)]
        return [layer.basis for model in models for layer in model.layers]

    for found, expected in zip(bases(scale), bases(1.0), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_a_plain_rate_in_the_wrong_units_is_not_quiet(scale):
    with pytest.raises(
        slca.SlcaWarning, match="learning_rate is 0.3, but without scale_by_code it depends on the data"
    ):
        slca.train(recipe({"scale_by_code": False}, lam=0.3 * scale), scale * X, backend="numpy")


def test_data_too_faint_for_the_dtype_is_refused():
    with pytest.raises(slca.SlcaError, match="learning in float32 needs at least 1e-12"):
        slca.train(recipe(lam=3e-21), 1e-20 * X, backend="numpy")


@pytest.mark.parametrize(("key", "value"), [("scale_factor", 0.01), ("_FillValue", X[7, 3])])
def test_an_open_dataset_whose_numbers_are_not_its_values_is_refused(tmp_path, key, value):
    with h5py.File(tmp_path / "x.h5", "w") as file, pytest.raises(slca.SlcaError, match=key):
        file.create_dataset("x", data=X).attrs[key] = value
        slca.train(recipe(), file["x"], backend="numpy")
