"""Real launches, replayed under ASan with UBSan and under TSan; and planted faults, which the checks must catch."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.cupy import kernels, launches, layout
from tests.support.cuda import emulator
from tests.support.problems import random_problem


def record(stand_in, dtype):
    """Launches of the block path that between them take every branch which touches memory."""
    launches = []
    card = stand_in("block", warp=32, threads=64)
    card.recorded = launches
    layer, x = random_problem(groups=25, members=3, features=20, samples=2, lam=0.3, dtype=dtype)
    options = {"backend": "cupy", "record": "u", "save_at": 3}
    slca.simulate(layer, x, 0.3, method="euler", dt=0.1, noise=0.1, **options)
    # A low `lam` reaches the table's last row.
    tabulated = replace(layer, threshold="scad", lam=np.geomspace(1e-3, 0.3, 25))
    ramp = slca.Frames([x, -x], [0, 1], between="linear")
    slca.simulate(tabulated, ramp, 0.2, method="heun", dt=0.1, **options)
    slca.simulate(layer, x[:1], 0.3, rtol=0.05, **options | {"save_at": "steps"})
    source = kernels.source("block.cu", np.dtype(dtype))
    return source, [launch for text, launch in launches if text == source]


def planted(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


@pytest.mark.parametrize(("sanitizer", "dtype"), [("memory", "float32"), ("memory", "float64"), ("races", "float32")])
def test_kernels_are_clean(stand_in, sanitizer, dtype):
    source, launches = record(stand_in, dtype)
    assert emulator.replay(source, sanitizer, launches) == ""


@pytest.mark.parametrize(
    ("sanitizer", "old", "new", "report"),
    [
        ("races", "__syncthreads();  // a group's members", "//", "data race"),
        ("races", "__syncthreads();  // the scratch is free", "//", "data race"),
        ("races", "u[offset + neuron] = sample.u", "u[neuron] = sample.u", "data race"),
        ("memory", "< sample.plan.neurons; neuron +=", "<= sample.plan.neurons; neuron +=", "buffer-overflow"),
        ("memory", "__syncthreads();  // the list", "if (threadIdx.x < 32) __syncthreads();  //", "barrier"),
    ],
    ids=["missing barrier", "missing barrier in a sum", "race between blocks", "overrun", "barrier in a branch"],
)
def test_a_fault_in_a_kernel_is_caught(stand_in, sanitizer, old, new, report):
    source, launches = record(stand_in, "float32")
    assert report in emulator.replay(planted(source, old, new), sanitizer, launches)


def test_too_little_shared_memory_is_caught(stand_in):
    source, launches = record(stand_in, "float32")
    header = np.frombuffer(launches[0], np.int64, 6).copy()
    shared_bytes = 4  # its place in the header
    header[shared_bytes] -= np.dtype(np.uint32).itemsize
    report = emulator.replay(source, "memory", [header.tobytes() + launches[0][header.nbytes :]])
    assert "buffer-overflow" in report and "list_active" in report


@pytest.mark.parametrize(
    ("old", "new"),
    [("double t;\n    double next_step;", "double next_step;\n    double t;"), ("int kind;", "unsigned kind;")],
    ids=["order", "type in a nested struct"],
)
def test_a_struct_that_differs_from_the_hosts_is_caught(old, new):
    emulator.require_compiler()
    with pytest.raises(AssertionError, match="static assertion failed"):
        emulator.library(planted(kernels.source("block.cu", np.dtype("float32")), old, new))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda args: (*args[:-1], int(args[-1])), "takes int, but was given int64"),
        (lambda args: (*args[:-1], 1.0), "takes int, but was given float64"),
        (lambda args: args[:-1], "takes 16 arguments"),
        (lambda args: (np.zeros(1, layout.LAYER), *args[1:]), "takes Plan"),
        (
            lambda args: (*args[:-2], args[-2].astype("float32"), args[-1]),
            r"double\*, but was given an array of float32",
        ),
        (lambda args: (*args[:-2], args[-2].T, args[-1]), "strides"),
        (lambda args: (*args[:-2], args[-2].get(), args[-1]), "numpy.ndarray"),
    ],
    ids=["python int", "python float", "count", "struct", "dtype", "fortran order", "host array"],
)
def test_a_wrong_argument_is_caught(stand_in, monkeypatch, change, message):
    class Careless:
        def __init__(self, *args):
            self.kernel = kernels.kernel(*args)

        def __call__(self, grid, block, args, **options):
            self.kernel(grid, block, change(args), **options)

    stand_in("block")
    monkeypatch.setattr(launches, "kernel", Careless)
    with pytest.raises(TypeError, match=message):
        slca.simulate(*random_problem(), 0.1, backend="cupy")


def test_the_stand_in_refuses_what_cupy_refuses_or_gets_wrong(stand_in):
    card = stand_in()
    cupy = card.cupy
    host = np.ones((2, 2))
    there = cupy.array(host)
    for error, misuse in [
        (TypeError, lambda: np.asarray(there)),
        (TypeError, lambda: there + host),
        (TypeError, lambda: host @ there),
        (TypeError, lambda: there.__setitem__(..., host)),
        (TypeError, lambda: cupy.zeros((2, 2, 2)) @ there),
        (TypeError, lambda: there.sum(where=there > 0)),
        (IndexError, lambda: there[cupy.arange(3)]),
        (AttributeError, lambda: cupy.errstate),
        (RuntimeError, lambda: there.get(cupy.cuda.Stream(non_blocking=True), out=card.cupyx.empty_pinned((2, 2)))),
    ]:
        with pytest.raises(error):
            misuse()
