"""Run files: what they hold, other tools' view of them, and the formats that must open for good."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import slca_sim as slca
from tests.support import problems
from tests.support.problems import P_X, close, p_layer, random_problem

FORMATS = Path(__file__).parent / "formats"
NAMES = ("u", "a", "theta", "sigma", "energy", "gap", "active")


def write(path, model, x, **options):
    return slca.simulate(model, x, out=path, **{"t_end": 1, "save_at": 3, "backend": "numpy"} | options)


@pytest.mark.parametrize("labels", [[7, 8, 9], ["cat", "=1+1", "été"], [0.5, 1, 2]])
def test_a_file_holds_all_that_is_needed_to_repeat_the_run(dtype, labels, tmp_path):
    layer, x = random_problem(preprocessing=slca.Preprocessing(scale=2))
    options = {
        "method": slca.ButcherTable([[0]], [1], name="mine"),
        "lam_schedule": {0.5: 0.1},
        "lesions": slca.Lesion([1], 0.2),
        "currents": slca.Current([0.1, 0.2]),
        "noise": 0.1,
        "weight_bits": 6,
        "mismatch": slca.Mismatch(weights=0.1, thresholds=0.1),
        "seed": 2**62 + 1,
    }
    made = write(
        tmp_path / "a.h5", layer, slca.Frames([x, -x], [0, 0.4]), labels=labels, dtype=dtype, u0=np.ones(12), **options
    )
    run = slca.load_run(tmp_path / "a.h5")
    assert run.config == made.config and run.labels.tolist() == labels and run.status == "finished"
    assert {"hardware", "versions", "backend"} <= set(run.config) and run.u.dtype == dtype
    stored = {name: run.config[name] for name in (*options, "dt", "dtype", "save_at", "t_end", "backend")}
    with h5py.File(run.path) as file:
        again = slca.simulate(
            run.model, run.input, u0=file["initial_u"][()], **stored | {"method": run.config["table"]}
        )
        close(file["preprocessed_input"], 2 * np.array([x, -x]), 1e-7)
    for name in (*NAMES, "t", "final_u"):
        close(getattr(run, name), getattr(again, name), 0)
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.parametrize("problem", [random_problem, problems.conv_problem, problems.hierarchy_problem])
@pytest.mark.parametrize("choices", [{}, {"record_samples": [1], "record_groups": {0: [1]}}], ids=["all", "chosen"])
def test_a_file_explains_itself(problem, choices, tmp_path):
    model, x = problem()
    write(tmp_path / "a.h5", model, slca.Frames([x], [0]), record=NAMES, labels=range(len(x)), **choices)

    def check(name, item):
        if isinstance(item, h5py.Dataset):
            assert item.attrs["long_name"], name
            assert item.is_scale or [len(axis[0]) for axis in item.dims] == list(item.shape), name

    with h5py.File(tmp_path / "a.h5") as file:
        file.visititems(check)
        assert (file.attrs["format_version"], file.attrs["status"], file["n_saved"][()]) == (1, "finished", 3)
        assert json.loads(file.attrs["config"])["method"] == "rk23" and file["time"].dtype == np.float64


# The compiled netCDF4 module warns on import about the NumPy that it was built with.
@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
@pytest.mark.parametrize("engine", ["netcdf4", "h5netcdf"])
def test_xarray_opens_a_run_with_named_axes(engine, tmp_path):
    import xarray

    pytest.importorskip({"netcdf4": "netCDF4"}.get(engine, engine))
    run = write(tmp_path / "a.h5", *random_problem(), labels=["a", "b", "c"], record_groups=[4, 1])
    with xarray.open_dataset(tmp_path / "a.h5", engine=engine) as data:
        assert data.u.dims == ("time", "sample", "group", "member") and data.energy.dims == ("time", "sample")
        assert not any("phony" in axis for axis in data.dims) and data.attrs["status"] == "finished"
        assert data.label.values.tolist() == ["a", "b", "c"] and int(data.n_saved) == 3
        close(data.u.sel(group=1, time=0.5), run.u[1, :, 1], 0)
    run = write(tmp_path / "b.h5", *problems.hierarchy_problem())
    with xarray.open_datatree(tmp_path / "b.h5", engine=engine) as tree:
        assert tree["layer_1"].u.dims == ("time", "sample", "row", "col", "group", "member")
        close(tree["layer_2"].u.sel(time=1), run.layers[2].u[-1], 0)


def test_a_run_notices_that_its_file_was_replaced_or_removed(tmp_path):
    run = write(tmp_path / "a.h5", p_layer(), P_X)
    write(tmp_path / "a.h5", p_layer(), -P_X, overwrite=True)
    with pytest.raises(slca.SlcaError, match="a.h5 was replaced"):
        run.u[0]
    run.path.unlink()
    with pytest.raises(FileNotFoundError, match="a.h5 does not exist"):
        run.u[0]


def test_a_run_keeps_its_file_when_the_working_folder_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = write("runs/a.h5", p_layer(), P_X)
    monkeypatch.chdir("runs")
    close(run.u, problems.p_states([0, 0.5, 1]), 1e-3)


@pytest.mark.parametrize("rows", [4, -1])
def test_a_count_of_rows_that_are_not_there_is_damage(rows, tmp_path):
    write(tmp_path / "a.h5", p_layer(), P_X)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["n_saved"][()] = rows
    with pytest.raises(slca.SlcaError, match=f"a.h5 is damaged: it claims {rows} rows"):
        slca.load_run(tmp_path / "a.h5")


def test_an_unstable_run_keeps_its_rows_but_not_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr("slca_sim.simulation.recorder.BLOCK_BYTES", 1)
    with pytest.raises(slca.SlcaError, match="unstable") as caught:
        write(tmp_path / "a.h5", *problems.duplicates(), method="euler", dt=1 / 30, save_at=11, t_end=3)
    run = slca.load_run(tmp_path / "a.h5")
    assert run.status == "unstable" and 0 < len(run.t) < 11 and "a.h5.partial" in caught.value.__notes__[0]
    with pytest.raises(ValueError, match="^resume is a run that went unstable"):
        slca.simulate(*problems.duplicates(), 2, resume=run)
    write(tmp_path / "a.h5", *problems.duplicates(), method="euler")
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


def test_format_version_1_of_a_run_opens_whole():
    """Problem P under Euler with `dt = 1/2`, where `u = x·(1 − 2^−k)`; the first group is lesioned at t = 1."""
    run = slca.load_run(FORMATS / "run-v1.h5")
    u = (1 - 0.5 ** np.arange(3))[:, None, None, None] * np.array([-P_X, P_X]).reshape(2, 2, 2)
    assert run.t.tolist() == [0, 0.5, 1] and run.status == "finished" and run.labels.tolist() == ["minus", "plus"]
    close(run.u, u, 1e-15)
    close(run.final_u, u[-1], 1e-15)
    close(run.sigma[:, 1], [[0, 0], [1.5, 0], [0, 0]], 1e-15)
    close(run.energy[:, 0], [12.625, 7.75, 12.625], 1e-15)
    close(run.input, [-P_X, P_X], 0)
    close(run.model.basis, p_layer().basis, 0)
    assert all(np.isfinite(getattr(run, name)[:]).all() for name in NAMES)
    assert run.stats.steps.tolist() == [2, 2] and run.stats.status.tolist() == ["finished"] * 2
    close(slca.simulate(run.model, run.input, 1.5, resume=run, backend="numpy").final_u[1].ravel(), 0.875 * P_X, 1e-15)


def test_format_version_1_of_a_hierarchys_run_opens_whole():
    """It has noise, mismatch and quantised weights, so it also holds their draws to what they were."""
    run = slca.load_run(FORMATS / "hierarchy-run-v1.h5")
    names = ("method", "dt", "noise", "mismatch", "weight_bits", "seed", "currents", "lam_schedule", "record_samples")
    options = {name: run.config[name] for name in names}
    again = slca.simulate(run.model, run.input, 1, save_at=run.t, record="u", backend="numpy", **options)
    assert run.input.times.tolist() == [0, 0.5] and run.samples.tolist() == [1] and len(run.layers) == 2
    assert run.config["record"] == ["u", "sigma"] and all(one.sigma[-1].any() for one in run.layers)
    for one, other in zip(run.layers, again.layers, strict=True):
        for name in (*NAMES, "final_u"):
            close(getattr(one, name), getattr(other, name), 1e-12)
