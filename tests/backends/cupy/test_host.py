"""What the host code promises about memory, waiting and copying, as the stand-in's ledger sees it."""

from dataclasses import replace

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.backends import get_backend, paths
from slca_sim.backends.cupy import blocks, residence, wiring
from slca_sim.errors import BackendError, ResourceError
from slca_sim.model.experiment import Experiment
from slca_sim.model.features import Equation
from slca_sim.simulation import recorder
from tests.support.problems import close, conv_problem, random_problem

EULER = {"method": "euler", "dt": 0.1, "record": "u"}


def taken(card):
    return {name for name in ("block_steps", "array_stage") if card.launches[name]}


def test_the_path_follows_the_batch_the_model_and_shared_memory(stand_in, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_SAMPLES_WITHOUT_SETS", 3)
    cases = [
        (random_problem(samples=3), {}, "block_steps"),
        (random_problem(samples=4), {}, "block_steps"),
        (random_problem(samples=3, tau=np.linspace(1, 2, 6)), {}, "block_steps"),
        (random_problem(samples=4, tau=np.linspace(1, 2, 6)), {}, "array_stage"),
        (random_problem(samples=3), {"shared_bytes": 900}, "array_stage"),
        (conv_problem(), {}, "array_stage"),
    ]
    for problem, options, expected in cases:
        card = stand_in(**options)
        run = slca.simulate(*problem, 0.3, backend="cupy", **EULER)
        assert taken(card) == {expected}
        assert run.config["path"] == expected.split("_")[0]


@pytest.mark.parametrize("path", wiring.WIRINGS, ids=lambda path: path.name)
def test_each_path_has_a_wiring_for_all_that_it_claims(path):
    claimed = path.supports & frozenset(Equation)
    assert any(claimed <= candidate.supports for candidate in wiring.WIRINGS[path])


def test_a_feature_that_the_dense_wiring_lacks_gets_the_general_one_or_a_refusal(stand_in, monkeypatch):
    stand_in()
    backend = get_backend("cupy")
    plain = Experiment(*random_problem()).ideal
    population = plain.populations[0]
    injected = replace(plain, populations=(replace(population, current=np.ones_like(population.rates)),))
    lacking = replace(wiring.DENSE_WIRING, supports=wiring.DENSE_WIRING.supports - {Equation.CURRENT})
    monkeypatch.setitem(wiring.WIRINGS, paths.GPU_ARRAY, (lacking, wiring.GENERAL_WIRING))
    monkeypatch.setitem(wiring.WIRINGS, paths.GPU_BLOCK, (lacking,))

    first = wiring.wire(backend, backend.card, paths.GPU_ARRAY, plain, None)
    assert type(first) is wiring.DenseWiring
    assert wiring.wire(backend, backend.card, paths.GPU_ARRAY, plain, first) is first
    assert type(wiring.wire(backend, backend.card, paths.GPU_ARRAY, injected, first)) is wiring.GeneralWiring
    with pytest.raises(BackendError, match="supports an injected current"):
        wiring.wire(backend, backend.card, paths.GPU_BLOCK, injected, first)


@pytest.mark.parametrize("path", ["block", "array"])
def test_a_new_table_compiles_nothing(stand_in, monkeypatch, path):
    cupy = stand_in(path).cupy
    compiled = []
    monkeypatch.setattr(cupy, "RawModule", lambda code, make=cupy.RawModule: compiled.append(code) or make(code=code))
    for threshold in ("scad", "garrote", lambda r: np.maximum(r**2 - 1, 0) / (1 + r**2) * r):
        slca.simulate(*random_problem(threshold=threshold), 0.2, backend="cupy", **EULER)
    assert sum("stages" in code for code in compiled) == 1


def test_shared_memory_beyond_48_kb_is_asked_for(stand_in):
    card = stand_in()
    layer, x = random_problem(groups=350, features=400, samples=1, lam=0.3)
    runs = [slca.simulate(layer, x, 0.3, backend=name, **EULER) for name in ("cupy", "numpy")]
    assert taken(card) == {"block_steps"} and runs[1].active.max() > 8
    close(runs[0].u, runs[1].u, 1e-12)


@pytest.mark.parametrize(("path", "launches", "waits"), [("block", 1, 1), ("array", 202, 4)])
def test_the_loop_does_not_wait_for_the_host(stand_in, path, launches, waits):
    card = stand_in(path)
    slca.simulate(*random_problem(), 20.0, backend="cupy", **EULER)
    assert (card.launches["block_steps"] + card.launches["array_stage"], card.ledger.waits) == (launches, waits)


@pytest.mark.parametrize("path", ["block", "array"])
def test_a_batch_too_large_for_the_card_is_split(stand_in, path):
    layer, x = random_problem(samples=200)
    expected = slca.simulate(layer, x, 0.5, backend="numpy", method="euler", dt=0.1, save_at=9)
    card = stand_in(path, memory=expected.u[0].nbytes)
    run = slca.simulate(layer, x, 0.5, backend="cupy", method="euler", dt=0.1, save_at=9)
    close(run.u, expected.u, 1e-12)
    close(run.energy, expected.energy, 1e-12)
    assert card.overlapped > 10


def test_a_model_too_large_for_the_card_is_refused(stand_in):
    stand_in(memory=1000)
    layer, x = random_problem()
    for work in (
        lambda: slca.simulate(layer, x, 1.0, backend="cupy"),
        lambda: slca.encode(layer, x, backend="cupy"),
        lambda: slca.basis_gradient(layer, x, steps=2, dt=0.1, backend="cupy"),
    ):
        with pytest.raises(ResourceError, match="^backend: the GPU has too little free memory"):
            work()


@pytest.mark.parametrize("path", ["block", "array"])
def test_state_stays_on_the_card_while_a_run_streams(stand_in, monkeypatch, tmp_path, path):
    card = stand_in(path)
    layer, x = random_problem()
    made = []
    monkeypatch.setattr(recorder, "BLOCK_BYTES", 1)
    monkeypatch.setattr(residence, "Batch", lambda *arrays, make=residence.Batch: made.append(1) or make(*arrays))
    run = slca.simulate(layer, x, 1.0, backend="cupy", save_at=7, out=tmp_path / "run.h5", **EULER)
    assert len(made) == 1 and card.ledger.waits >= 7
    np.testing.assert_array_equal(run.u[:], slca.simulate(layer, x, 1.0, backend="cupy", save_at=7, **EULER).u)
    assert "not a GPU" in run.config["hardware"]["gpu"]
