"""Ctrl-C or SIGTERM at any moment leaves a valid file, from which the run goes on as if unbroken."""

import signal
import sys
from itertools import count

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.cupy import blocks
from slca_sim.simulation.driver import Driver
from tests.support.problems import close, conv_problem, random_problem

NOISY = {"method": "euler", "dt": 0.125, "noise": 0.1}


@pytest.mark.parametrize("problem", [random_problem, conv_problem])
@pytest.mark.parametrize("options", [NOISY, {"method": "heun", "dt": 0.125}], ids=["noisy", "smooth"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_steps_before_the_first_row_are_kept(backend, problem, options, number, tmp_path, monkeypatch):
    model, x = problem()
    options = options | {"save_at": 1, "backend": backend}
    tick = Driver._tick

    def signalling(driver):
        if driver.state.steps.any():
            signal.raise_signal(number)
        tick(driver)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Driver, "_tick", signalling)
        patch.setattr("slca_sim.backends.numba.runtime.threads.TICK_SECONDS", 1e-4)
        patch.setattr(blocks, "MOST_STEPS", 1)
        slca.simulate(model, x, 1e6, out=tmp_path / "a.h5", **options)
    kept = slca.load_run(tmp_path / "a.h5")
    assert (kept.status, len(kept.t)) == ("interrupted", 0)
    steps = kept.stats.steps
    assert steps.any()
    for sample in np.flatnonzero(steps):
        unbroken = slca.simulate(model, x, 0.125 * steps[sample], **options)
        close(kept.final_u[sample], unbroken.final_u[sample], 1e-10)
    t_end = 0.125 * (steps.max() + 3)
    rest = slca.simulate(model, x, t_end, resume=kept, **options)
    close(rest.u, slca.simulate(model, x, t_end, **options).u, 1e-10)


def interrupted_at(moment, work):
    """Do the work, with Ctrl-C at the given one of the package's calls and returns. Say whether it came."""
    moments = count()

    def trace(frame, event, argument):
        if event in ("call", "return") and "slca_sim" in frame.f_code.co_filename and next(moments) == moment:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_nothing_broken(tmp_path):
    model, x = random_problem()
    options = NOISY | {"record": ("u", "energy"), "backend": "numpy"}
    whole = slca.simulate(model, x, 0.5, save_at=3, **options)
    statuses = set()
    for moment in range(0, 1200, 23):
        folder = tmp_path / str(moment)
        folder.mkdir()
        out = folder / "a.h5"
        interrupted_at(moment, lambda out=out: slca.simulate(model, x, 0.5, save_at=3, out=out, **options))
        assert list(folder.iterdir()) in ([], [out])
        if not out.exists():
            continue
        kept = slca.load_run(out)
        statuses.add(kept.status)
        np.testing.assert_array_equal(kept.u[:], whole.u[: len(kept.t)])
        rest = slca.simulate(model, x, 0.5, resume=kept, save_at=1, **options)
        close(rest.u[-1], whole.u[-1], 1e-12)
        assert len(kept.t) == 3 or rest.config["t_start"] <= whole.t[len(kept.t)], "no row is skipped"
    assert "interrupted" in statuses
