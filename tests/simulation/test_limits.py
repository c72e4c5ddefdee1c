"""What could never finish or fit is refused at once, and what rounding would spoil is reported."""

import numpy as np
import pytest

import slca_sim as slca
from tests.support.problems import P_X, close, conv_problem, p_layer, p_states


def simulate(t_end=1.0, layer=None, **options):
    return slca.simulate(layer or p_layer(), P_X, t_end, **{"backend": "numpy"} | options)


ABSURD = {
    r"the most is 1e\+09": [
        lambda: simulate(1e15),
        lambda: simulate(1e15, method="scipy:RK45"),
        lambda: simulate(1e3, p_layer(tau=1e-9)),
    ],
    r"the most is 4.29e\+09": [lambda: simulate(1e15, method="euler"), lambda: simulate(method="rk4", dt=1e-12)],
    "of memory": [
        lambda: simulate(save_at=10**15),
        lambda: slca.encode(*conv_problem(padding=10**6)),
        lambda: conv_problem(padding=500)[0].jacobian(np.zeros((1003, 1005, 2, 2))),
    ],
    "at most": [
        lambda: simulate(threads=10**9),
        lambda: simulate(mismatch={"taus": 1e9}),
        lambda: slca.Link(pool=10**9 + 1),
        lambda: conv_problem(stride=10**30),
    ],
    "finite number": [lambda: simulate(10**400)],
}


@pytest.mark.parametrize(("message", "call"), [(message, call) for message in ABSURD for call in ABSURD[message]])
def test_absurd_sizes_are_refused_with_the_limit(message, call):
    with pytest.raises(slca.SlcaError, match=message):
        call()


def test_a_run_without_end_is_fine_if_it_settles():
    assert simulate(1e15, settle_tol=1e-4).stats.status == "settled"


@pytest.mark.parametrize("out", [".", "~nouser/a.h5", "a\0.h5", "a" * 5000])
def test_a_mistaken_path_gets_one_message(out):
    with pytest.raises(slca.SlcaError):
        simulate(out=out)


@pytest.mark.parametrize("label", ["a\0b", "a\udc80"])
def test_a_label_that_no_file_can_hold_is_refused(label):
    with pytest.raises(slca.SlcaError, match="labels has"):
        simulate(labels=[label])


def test_steps_that_float32_would_lose_are_reported():
    with pytest.raises(slca.SlcaWarning, match="dt: steps of 2e-06.*float32.*float64"):
        simulate(10, method="rk4", dt=2e-6, dtype="float32")
    close(simulate(2e-4, method="rk4", dt=2e-6, dtype="float32", save_at=1).u, p_states([2e-4]), 1e-5)


@pytest.mark.parametrize("name", ["rtol", "settle_tol"])
def test_a_tolerance_that_float32_cannot_deliver_is_reported(name):
    with pytest.warns(slca.SlcaWarning, match=f"{name}=1e-08 is finer than float32.*float64"):
        simulate(dtype="float32", **{name: 1e-8})
    simulate(dtype="float32", **{name: 1e-6})
    simulate(dtype="float64", **{name: 1e-8})


@pytest.mark.parametrize("method", ["rk23", "rk45"])
def test_the_default_atol_does_not_undo_a_tight_rtol(method):
    run = simulate(10, method=method, rtol=1e-10)
    close(run.u, p_states(run.t), 1e-9)
