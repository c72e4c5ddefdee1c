import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.errors import ArgumentError
from slca_sim.learning.splitting import open_source
from slca_sim.storage.modelfile import shipped_models
from slca_sim.storage.tomlfile import read_toml

HERE = Path(__file__).parent
TEXT = """
description = "Gr\u00fc\u00dfe"
[[layers]]
groups = 4
members = 2
lam = 0.5
[[layers.phases]]
updates = 3
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_any_editor_may_save_a_recipe(tmp_path, encoding):
    (tmp_path / "r.toml").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    recipe = slca.load_recipe(tmp_path / "r.toml")
    assert (recipe.description, recipe.layers[0].phases[0].updates) == ("Grüße", 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (rb'source = "C:\Users\me\x.npy"', "line 1.*\n.*forward slashes"),
        (rb'source = "data\train.npy"', "source is .*forward slashes"),
        (rb'source = ["data\new.npy"]', "source is .*forward slashes"),
        (bytes(range(256)), "save it as UTF-8"),
        (b"a = 1\nb = ", "not valid TOML.*b ="),
    ],
)
def test_faults_of_toml_are_explained(tmp_path, content, message):
    (tmp_path / "r.toml").write_bytes(content)
    with pytest.raises(slca.SlcaError, match=message):
        read_toml(tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "updates = 3",
            "updates = 3\nlearning_rte = 1",
            r"layers\[0\].phases\[0\] .*'learning_rte'.* is 'learning_rate'",
        ),
        ("updates = 3", "updates = 3\noptimizer = 'sgd'", "'optimizer'.* is 'optimiser'"),
        ("updates = 3", "updates = 3\noptimiser = 'adamw'", r"phases\[0\].optimiser .* Did you mean 'adam'"),
        ("updates = 3", "updates = 3\nmomentum = 1", r"phases\[0\].momentum must be .* less than 1"),
        ("updates = 3", "updates = 3\nepochs = 1", "updates or epochs"),
        ("updates = 3", "updates = 3\nrule = 'fixed-code'\ndt = 0.1", "dt needs steps"),
        ("updates = 3", "updates = 3.5", "updates must be a whole number"),
        ("lam = 0.5", "lambda = 0.5", r"layers\[0\] .*'lambda'.* is 'lam'"),
        ("lam = 0.5", "", r"layers\[0\] needs the key 'lam'"),
        ("lam = 0.5", "lam = -1", r"layers\[0\].lam must be greater than 0"),
        ("lam = 0.5", "lam = 1\nstride = 2", "stride needs a kernel"),
        ("lam = 0.5", "lam = 1\nstart = 'nose'", "Did you mean 'noise'"),
        ("lam = 0.5", "lam = 1\nthreshold = 'hard'", r"phases\[0\] needs rule = 'fixed-code' and steps"),
        ("lam = 0.5", "lam = 1\nlink = {pool = 3}", "no layer below"),
        ("lam = 0.5", "lam = 1\nlink = {normalise = true}", "is 'normalize'"),
        ("lam = 0.5", "lam = 1\nlink = {normalize = 'no'}", r"layers\[0\].link.normalize must be true or false"),
        ("lam = 0.5", "lam = 1\nlink = {pool = 2}", r"layers\[0\].link.pool must be odd"),
        ("lam = 0.5", "lam = 1\nlink = 3", r"layers\[0\].link must be a table"),
        ("lam = 0.5", "lam = '1'", r"layers\[0\].lam must be a finite number, not '1'"),
        ("updates = 3", "updates = 3\nscale_by_code = 1", "scale_by_code must be true or false"),
        ("[[layers]]", "sead = 1\n[[layers]]", "recipe has an unknown key 'sead'.* is 'seed'"),
        ("[[layers]]", "[layers]", "double brackets"),
        ("[[layers]]", "[preprocessing]\ncentre = 'no'\n[[layers]]", "preprocessing.centre must be true or false"),
        ("[[layers]]", "format_version = 2\nnovelty = 1\n[[layers]]", "Upgrade slca_sim"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(tmp_path, old, new, message):
    (tmp_path / "r.toml").write_text(TEXT.replace(old, new), "utf-8")
    with pytest.raises(ValueError, match=f"r.toml: .*{message}"):
        slca.load_recipe(tmp_path / "r.toml")


def test_a_recipe_is_checked_however_it_is_made():
    layer = {"groups": np.int64(4), "members": 2, "lam": np.float32(0.5), "kernel": 3, "phases": [{"epochs": 1}]}
    recipe = slca.Recipe(layers=[MappingProxyType(layer)])
    assert (type(recipe.layers[0].groups), recipe.layers[0].kernel) == (int, (3, 3))
    assert hash(slca.Recipe(**json.loads(json.dumps(recipe.as_dict())))) == hash(recipe)
    with pytest.raises(ArgumentError, match="^seed must be at least 0"):
        replace(recipe, seed=-1)
    with pytest.raises(ArgumentError, match=r"^layers\[1\].groups must be a whole number, not True"):
        replace(recipe, layers=[layer, layer | {"groups": True}])


def test_only_a_recipe_or_a_study_needs_pydantic_and_only_workers_need_loky():
    script = """
import sys
sys.modules.update(pydantic=None, pydantic_core=None, loky=None)
import slca_sim as slca, slca_sim.cli.commands.train, slca_sim.analysis.studies.sweeping
layer = slca.Layer([[[1.0]]], 0.5)
slca.simulate(layer, [1], 1, backend="numpy")
slca.basis_gradient(layer, [1], steps=2, dt=0.1, backend="numpy")
print(slca.encode(layer, [1], backend="numpy").a.item())
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=HERE.parents[1], stdout=subprocess.PIPE, check=True)
    assert float(result.stdout) == pytest.approx(0.5)


def test_paths_are_relative_to_the_recipe(tmp_path):
    (tmp_path / "r.toml").write_text(TEXT + "[data]\nsource = 'x.h5:images'", "utf-8")
    assert slca.load_recipe(tmp_path / "r.toml").data.source == str(tmp_path / "x.h5:images")


@pytest.mark.parametrize("name", sorted(shipped_models()))
def test_a_shipped_model_carries_its_shipped_recipe(name):
    info = slca.load_model(name).info
    assert slca.Recipe(**info["recipe"]) == slca.load_recipe(name)
    assert info["credit"]
    assert shipped_models()[name].stat().st_size < 10e6


def test_a_recipe_names_the_columns_of_its_table(tmp_path):
    (tmp_path / "x.csv").write_text("kind,a,b,id\n7,1,2,10\n")
    text = TEXT + "[data]\nsource = 'x.csv'\ncolumns = [':3']\nlabel_column = 'kind'"
    (tmp_path / "r.toml").write_text(text, "utf-8", newline="\r")
    recipe = slca.load_recipe(tmp_path / "r.toml")
    assert open_source(recipe.data.source, recipe)[:].tolist() == [[1, 2]]
    assert slca.Recipe(**recipe.as_dict()) == recipe
    assert not {"columns", "label_column"} & slca.load_recipe("mnist-slca").as_dict()["data"].keys()
