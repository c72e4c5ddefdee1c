"""The array path's launches, replayed under ASan with UBSan and under TSan; and planted faults that they must catch."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends.cupy import kernels
from tests.support.cuda import emulator
from tests.support.problems import conv_problem
from tests.support.stacks import bounded_stack, cotangents_for, deep_stack, soft_mask

FILES = ("array.cu", "convolution.cu", "link.cu", "feedback.cu", "backward.cu", "energy.cu", "conjugate.cu")
RECORDED = {}  # for each file, its text and its launches; the first test fills it


def run_everything():
    """In float64, which is all that two of the files are compiled for."""
    options = {"backend": "cupy", "save_at": 3}
    model, x = deep_stack(feedback=0.3)
    slca.simulate(model, x, 0.2, method="euler", dt=0.1, noise=0.1, **options)
    slca.simulate(model, x[:1], 0.05, rtol=0.1, **options | {"save_at": "steps"})
    slca.vjp(model, x, cotangents_for(model, x), steps=1, dt=0.1, backend="cupy")
    for boundary in ("zeros", "periodic"):
        model, x = bounded_stack(boundary, feedback=0.1)
        ramp = slca.Frames([x, -x], [0, 1], between="linear")
        currents = slca.Current([3, -3, 2])
        slca.simulate(model, ramp, 0.3, method="heun", dt=0.3, mask=soft_mask(x), currents=currents, **options)
        slca.vjp(model, 3 * x, cotangents_for(model, x), steps=1, dt=0.3, method="heun", backend="cupy")
    # More samples than the card has room for blocks, so that each has one.
    layer, x = conv_problem(samples=9, stride=2)
    slca.simulate(layer, x, 0.3, rtol=0.1, **options)
    elastic = replace(layer, threshold="elastic:3", lam=0.1)
    slca.vjp(elastic, x[:1], cotangents_for(layer, x[:1]), tol=1e-3, mask=soft_mask(x[:1]), backend="cupy")


@pytest.fixture
def launches(stand_in):
    if not RECORDED:
        card = stand_in("array")
        card.recorded = []
        run_everything()
        assert set(card.launches) == {name for name, file in kernels.homes().items() if file in FILES}
        by_text = defaultdict(list)
        for source, launch in card.recorded:
            by_text[emulator.without_options(source)[0]].append(launch)
        for file in FILES:
            source = kernels.source(file, np.dtype(np.float64))
            RECORDED[file] = source, by_text[emulator.without_options(source)[0]]
    return RECORDED


@pytest.mark.parametrize("sanitizer", ["memory", "races"])
@pytest.mark.parametrize("file", FILES)
def test_kernels_are_clean(launches, file, sanitizer):
    source, recorded = launches[file]
    assert recorded
    assert emulator.replay(source, sanitizer, recorded) == ""


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("array.cu", "(duties == CONCLUDE ? measured : progress)", "progress"),
        ("convolution.cu", "__syncthreads();  // the marks are whole", ""),
    ],
    ids=["between the blocks of a sample", "in a tile"],
)
def test_a_race_is_caught(launches, file, old, new):
    source, recorded = launches[file]
    assert source.count(old) == 1
    assert "data race" in emulator.replay(source.replace(old, new), "races", recorded)
