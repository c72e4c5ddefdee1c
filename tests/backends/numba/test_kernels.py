"""The pieces that the Numba kernels are built from."""

import os
import platform
import re
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.numba.equation import threshold
from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.linalg.multiply import Multiplication, multiply
from slca_sim.backends.numba.runtime.structs import Packed
from slca_sim.backends.numba.runtime.threads import Queue
from slca_sim.learning.gradient import MOST_TRAINING_STEPS
from tests.support.problems import conv_problem, random_problem

SQUARE = Matrix.of(np.eye(2), np.float64)


def test_the_product_matches_numpy_for_every_tile_and_remainder(dtype):
    rng = np.random.default_rng(0)
    for rows in (1, 2, 3, 8, 9, 70):
        for width in (*range(1, 34), *range(40, 300, 8), 515):
            a = rng.standard_normal((rows, 131))
            b = rng.standard_normal((131, width))
            c = multiply(Matrix.of(a, dtype), Matrix.of(b, dtype), width, threads=2).values
            np.testing.assert_allclose(c[:, :width], a @ b, rtol=0, atol=1e3 * np.finfo(dtype).eps)
            assert not c[:, width:].any(), "nothing is written past the width"


def test_a_symmetric_product_fills_both_triangles():
    a = np.random.default_rng(0).standard_normal((330, 90))
    c = multiply(Matrix.of(a, "float64"), Matrix.of(a.T, "float64"), 330, threads=2, symmetric=True)
    np.testing.assert_allclose(c.values[:, :330], a @ a.T, rtol=0, atol=1e-11)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 is slow on subnormal numbers")
def test_kernels_take_subnormal_numbers_for_zero_and_leave_the_callers_arithmetic_alone(dtype):
    tiny = np.finfo(dtype).tiny
    a = np.array([[tiny / 4], [tiny]], dtype)
    b = np.array([[8, 0.25]], dtype)
    c = multiply(Matrix.of(a, dtype), Matrix.of(b, dtype), 2, threads=1).values
    assert c[:, :2].tolist() == [[0, 0], [8 * tiny, 0]]
    assert a[0, 0] * b[0, 0] == 2 * tiny


@pytest.mark.parametrize("array", [np.zeros(4, np.float32), np.zeros(8)[::2]])
def test_an_array_that_a_kernel_would_misread_is_refused(array):
    with pytest.raises(TypeError, match="values must be a contiguous array"):
        Packed(np.float64, Multiplication.of(SQUARE, SQUARE, 2)._replace(out=Matrix(array, SQUARE.rows)))


def test_a_bundle_in_the_place_of_another_is_refused():
    with pytest.raises(TypeError, match="left must be a Matrix, not a Queue"):
        Packed(np.float64, Multiplication.of(SQUARE, SQUARE, 2)._replace(left=Queue.of(2)))


def test_only_the_thresholds_own_module_asks_which_threshold_it_is():
    sources = Path(threshold.__file__).parents[1].rglob("*.py")
    asking = [
        path for path in sources if re.search(r"(threshold|activation)\.(kind|nonnegative)\b", path.read_text("utf-8"))
    ]
    assert asking == [Path(threshold.__file__)]


ENDLESS = {
    "working set": lambda steps: slca.simulate(
        *random_problem(), 0.01 * steps, method="euler", dt=0.01, backend="numba"
    ),
    "dense": lambda steps: slca.simulate(*conv_problem(), 0.01 * steps, method="euler", dt=0.01, backend="numba"),
    "gradient": lambda steps: slca.basis_gradient(
        *conv_problem(), steps=min(steps, MOST_TRAINING_STEPS), dt=0.01, rule="fixed-code", backend="numba"
    ),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_a_kernel_and_its_threads(name):
    ENDLESS[name](1)
    threads = threading.active_count()
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            ENDLESS[name](4_000_000_000)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert threading.active_count() <= threads
