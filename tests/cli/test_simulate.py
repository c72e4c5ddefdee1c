import inspect
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import slca_sim as slca
from tests.support.problems import P_X, hierarchy_problem, p_layer, p_states, random_problem

X = np.outer([1, 2, 3], P_X)


def simulated(shell, line, out="r.h5"):
    shell.ok(f"simulate {line} --backend numpy --out {out}")
    return slca.load_run(out)


def test_problem_p(shell, backend):
    facts = shell.json(f"simulate p.h5 x.npy --first 1 --rtol 1e-7 --atol 1e-9 --backend {backend} --out r.h5")
    run = slca.load_run("r.h5")
    assert_allclose(run.u[:], p_states(np.linspace(0, 10, 101)), atol=1e-5)
    assert facts["sample_status"] == {"finished": 1}
    assert facts["last_means"][0]["energy"] == pytest.approx(4.625, abs=1e-5)


def test_every_option_of_simulate_has_its_flag(shell):
    text = shell.ok("simulate --help")
    names = set(inspect.signature(slca.simulate).parameters) - {"model", "x", "labels"}
    assert not [name for name in names if f"--{name.replace('_', '-')} " not in text.replace(",", " ")]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--method heun --dt 0.25 --save-at steps", {"method": "heun", "dt": 0.25, "save_at": "steps"}),
        ("--method heun.toml --dt 0.25", {"method": "heun", "dt": 0.25}),
        ("--save-at 0.5,2 --dtype float32 --threads 1", {"save_at": [0.5, 2], "dtype": "float32"}),
        ("--first 1e3 --record-groups 0:50", {}),
        ("--save-at 1.0", {"save_at": [1.0]}),
        ("--save-at 3 --settle-tol 0.2", {"save_at": 3, "settle_tol": 0.2}),
        ("--method euler --noise 0.1 --seed 5", {"method": "euler", "noise": 0.1, "seed": 5}),
        ("--mismatch taus=0.3,thresholds=0.2", {"mismatch": slca.Mismatch(taus=0.3, thresholds=0.2)}),
        ("--lam-schedule 0.2@2 --lam-schedule 3@1", {"lam_schedule": [(1, 3), (2, 0.2)]}),
        ("--lesions :1@1.5", {"lesions": slca.Lesion([0], start=1.5)}),
        ("--currents -5e-1@1 --currents u.npy", {"currents": [slca.Current(-0.5, 1), slca.Current([[1, 2], [3, 4]])]}),
        ("--u0 u.npy", {"u0": [[1, 2], [3, 4]]}),
        ("--record-samples -2: --record-groups 1", {"record_samples": [1, 2], "record_groups": [1]}),
    ],
)
def test_flags_mean_what_the_options_do(shell, flags, options):
    np.save("u.npy", [[1, 2], [3, 4]])
    Path("heun.toml").write_text("a = [[0, 0], [1, 0]]\nb = [0.5, 0.5]")
    run = simulated(shell, f"p.h5 --t-end 3 x.npy {flags}")
    expected = slca.simulate(p_layer(), X, 3, backend="numpy", **options)
    assert_array_equal(run.t, expected.t)
    assert_allclose(run.a[:], expected.a, rtol=1e-6)


def test_a_hierarchy_takes_settings_by_layer(shell):
    model, x = hierarchy_problem()
    slca.save_model(model, "h.h5")
    np.save("images.npy", x)
    run = simulated(shell, "h.h5 images.npy --t-end 1 --lam 0.4,0.2,0.1 --tau 2 --lesions 1=0,2 --record-groups 2=0")
    assert [(layer.lam, layer.tau) for layer in run.model.layers] == [(0.4, 2), (0.2, 2), (0.1, 2)]
    assert run.model.links == model.links
    assert run.config["lesions"] == [{"groups": [0, 2], "start": 0, "layer": 1}]
    assert run.config["record_groups"] == [None, None, [0]]
    shell.refuses("simulate h.h5 images.npy --lam 0.4 --out s.h5", "each of the model's 3 layers")


def test_the_default_end_follows_tau_and_the_last_change(shell):
    assert simulated(shell, "p.h5 x.npy --tau 0.5 --lesions 0@20").t[-1] == 25
    run = simulated(shell, "p.h5 x.npy --frame-time 4", "frames.h5")
    assert run.t[-1] == 18
    assert_array_equal(run.input.times, [0, 4, 8])
    assert_array_equal(run.input.frames[:, 0], X)


def test_resume_needs_only_the_run(shell):
    settings = "--lam 0.5 --method euler --dt 0.125 --noise 0.1"
    simulated(shell, f"p.h5 x.npy {settings} --t-end 1", "first.h5")
    whole = simulated(shell, f"p.h5 x.npy {settings} --t-end 11", "whole.h5")
    assert_array_equal(simulated(shell, "--resume first.h5").final_u, whole.final_u)
    shell.refuses("simulate --resume first.h5 --first 1 --out s.h5", "--first needs DATA")


def test_a_users_basis_in_columns(shell):
    layer, x = random_problem()
    savemat("own.mat", {"Phi": layer.basis.reshape(12, 7).T, "X": 255 * x.T})
    run = simulated(shell, "own.mat:Phi own.mat:X --sample-axis -1 --divide-by 255 --group-size 2 --lam 0.6 --t-end 1")
    assert_array_equal(run.model.basis, layer.basis)
    assert_allclose(run.input, x)


def test_a_key_may_hold_colons(shell):
    np.savez("own.npz", **{"G:2x2x4": np.eye(4), "other": np.ones((4, 4))})
    run = simulated(shell, "own.npz:G:2x2x4 x.npy --group-size 2 --atoms rows --lam 1 --t-end 1")
    assert_array_equal(run.model.basis, p_layer().basis)


def test_samples_are_chosen_with_their_labels(shell):
    Path("t.csv").write_text("a,b,c,d,label\n1,0,0,0,cat\n2,0,0,0,dog\n3,0,0,0,cat\n4,0,0,0,owl\n")
    run = simulated(shell, "p.h5 t.csv --label cat,owl --samples 2,1 --t-end 1")
    assert run.input[:, 0].tolist() == [4, 3] and run.labels.tolist() == ["owl", "cat"]
    shell.refuses("simulate p.h5 t.csv --label cow --out s.h5", "cat, dog, owl")


def test_a_lone_vector_is_one_sample(shell):
    np.save("one.npy", P_X)
    assert_array_equal(simulated(shell, "p.h5 one.npy --t-end 1").input, [P_X])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("p.h5", "MODEL and DATA are both needed"),
        ("nothing x.npy", "neither a file nor a shipped model"),
        ("x.npy x.npy", "give its --group-size and --lam"),
        ("p.h5 x.npy --group-size 2", "is a whole model"),
        ("p.h5 digits --first 1", "(1, 28, 28)"),
        ("p.h5 x.npy --samples 3", "--samples has index 3"),
        ("p.h5 x.npy --samples 5:", "--samples chooses nothing"),
        ("p.h5 x.npy --samples a", "not a list of indices"),
        ("p.h5 x.npy --first 0", "--first must be at least 1"),
        ("p.h5 x.npy --label 7", "has no labels"),
        ("p.h5 x.npy --lam -1", "lam must be at least 0"),
        ("p.h5 x.npy --t-end nan", "t_end must be a finite number"),
        ("p.h5 x.npy --lesions 1=0", "LAYER of --lesions must be at most 0"),
        ("p.h5 x.npy --record-groups 0 --record-groups 1", "twice"),
        ("p.h5 x.npy --mismatch 0.1", "weights=0.05"),
        ("p.h5 x.npy --record enrgy", "Did you mean 'energy'?"),
    ],
)
def test_mistakes_write_nothing(shell, line, message):
    shell.refuses(f"simulate {line} --backend numpy --out r.h5", message)
    assert not list(Path().glob("r.h5*"))


def test_a_run_is_replaced_only_when_asked(shell):
    simulated(shell, "p.h5 x.npy --t-end 1")
    shell.refuses("simulate p.h5 x.npy --backend numpy --out r.h5", "--overwrite")
    assert slca.load_run("r.h5").t[-1] == 1
    assert simulated(shell, "p.h5 x.npy --t-end 2 --overwrite").t[-1] == 2


def test_flags_choose_the_columns_of_a_table(shell):
    np.savetxt("x.csv", [[7, 3, 4, 0.3, 0.4, 99], [2, 6, 8, 0.6, 0.8, 99]], delimiter=",")
    run = simulated(shell, "p.h5 x.csv --label-column 0 --columns 1:4,-2 --label 2 --t-end 1 --backend numpy")
    np.testing.assert_allclose(run.input, [2 * P_X])
