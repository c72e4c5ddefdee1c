"""What has no meaning on a clock is refused by name."""

import numpy as np
import pytest

import slca_sim as slca
from slca_sim import backends
from slca_sim.model.clocked.choices import as_neuron
from tests.support.problems import P_X, hierarchy_problem, p_layer

SINGLES = slca.Layer(np.eye(4)[:, None], lam=1.0)
FRAMES = slca.Frames([[P_X], [-P_X]], [0, 0.5])
RATE, COUNT, DELTA = map(slca.Spiking, ("rate", "count", "delta"))
FIXED = slca.FixedPoint()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neuron": RATE}, "groups of one.*'count'"),
        ({"neuron": RATE, "model": slca.Layer(SINGLES.basis, 1.0, threshold="hard")}, "threshold is hard"),
        ({"neuron": RATE, "model": SINGLES, "lesions": slca.Lesion([0], 0.5)}, "can't take spikes back"),
        ({"neuron": RATE, "model": SINGLES, "lam_schedule": [(0.5, 2)]}, "can't take spikes back"),
        ({"neuron": RATE, "model": SINGLES, "x": FRAMES}, "mean since time 0"),
        ({"neuron": COUNT, "x": FRAMES}, "mean since time 0"),
        ({"neuron": COUNT, "currents": slca.Current(1.0, stop=0.5)}, "mean since time 0"),
        ({"neuron": COUNT, "u0": np.ones((2, 2))}, "u0 can't be used"),
        ({"neuron": DELTA, "method": "heun"}, "method must be 'euler'"),
        ({"neuron": FIXED, "method": "rk23"}, "method must be 'euler'"),
        ({"neuron": DELTA, "settle_tol": 1e-3}, "settle_tol can't"),
        ({"neuron": DELTA, "max_steps": 3}, "takes all 10 steps"),
        ({"neuron": DELTA, "dt": 2.5, "t_end": 5}, "unstable for euler"),
        ({"neuron": DELTA, "x": FRAMES, "mask": [[[1, 1, 1, 1]], [[0, 1, 1, 1]]]}, "same in every frame"),
        ({"neuron": DELTA, "model": hierarchy_problem()[0], "x": hierarchy_problem()[1]}, "hierarchy"),
        ({"neuron": FIXED, "dt": 0.1}, "power of two, such as 0.125"),
        ({"neuron": FIXED, "mask": [1, 0, 1, 1]}, "with a mask"),
        ({"neuron": FIXED, "mismatch": slca.Mismatch(taus=0.1)}, "differ in tau"),
        ({"neuron": FIXED, "weight_bits": 4}, "twice"),
        ({"neuron": FIXED, "model": p_layer(threshold="scad")}, "soft and hard"),
        ({"neuron": FIXED, "x": 1e13 * P_X}, "saturates at 16"),
        ({"neuron": FIXED, "record": ("spikes",)}, "only neuron=Spiking"),
        ({"neuron": slca.Spiking}, "must be a Spiking"),
        ({"neuron": "delta:1:2"}, "is written CODE"),
        ({"neuron": {"code": "delta", "state_bits": 8}}, "a key of a delta neuron"),
        ({"delay": 0.1, "method": "rk45"}, "needs a fixed step"),
        ({"delay": 0.1, "method": "scipy:BDF"}, "needs a fixed step"),
        ({"delay": -1}, "delay must be at least 0"),
        ({"delay": 1e12, "dt": 0.1}, "delay of 10,000,000,000,000 steps"),
    ],
)
def test_a_refusal_names_its_reason(options, message):
    with pytest.raises(slca.SlcaError, match=message):
        slca.simulate(**{"model": p_layer(), "x": P_X, "t_end": 1} | options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: slca.Spiking("detla"), "Did you mean 'delta'"),
        (lambda: slca.Spiking("delta", size=0), "size must be greater than 0"),
        (lambda: slca.FixedPoint(state_bits=5), "state_bits must be at least 6"),
        (lambda: slca.FixedPoint(weight_bits=32), "weight_bits must be at most 24"),
    ],
)
def test_a_bad_neuron_is_refused(make, message):
    with pytest.raises(slca.SlcaError, match=message):
        make()


def test_a_neuron_has_a_form_in_text():
    assert as_neuron("delta:0.25") == slca.Spiking("delta", size=0.25)
    assert as_neuron("fixed:12:6") == slca.FixedPoint(state_bits=12, weight_bits=6)
    assert as_neuron("fixed") == FIXED


@pytest.mark.parametrize(("options", "name"), [({"neuron": DELTA}, "spiking neurons"), ({"delay": 0.1}, "a delay")])
def test_the_gpu_refuses_by_name_and_is_not_chosen(cupy_backend, monkeypatch, options, name):
    with pytest.raises(slca.SlcaError, match=f"'cupy' has no path that supports {name}"):
        slca.simulate(p_layer(), P_X, 1, backend=cupy_backend, **options)
    monkeypatch.setattr(backends, "_automatic", lambda job, threads: "cupy" if job else "numba")
    assert slca.simulate(p_layer(), P_X, 1, **options).config["backend"] == "numba"
