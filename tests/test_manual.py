"""Runs the manual's code as it is printed, and checks its links.

A block is left out if the line above it is `<!-- not run: WHY -->`, or if it is on a page of results.
"""

import json
import re
import shlex
from dataclasses import fields
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import slca_sim as slca
from slca_sim.analysis import load_sweep
from slca_sim.cli import main
from slca_sim.cli.parsing import parser_of
from slca_sim.storage.settings import Section

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), ROOT / "examples/README.md"])
BLOCK = re.compile(r"^(<!-- not run: .+? -->\n)?```(\w*)\n((?s:.*?))^```", re.MULTILINE)


def blocks(page):
    """(why it is not run, language, code) for each."""
    return BLOCK.findall(page.read_text("utf-8"))


def commands(code):
    """The words after `slca`, for each line that starts with it."""
    lines = re.findall(r"^slca (.*)", code.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line.partition(" > ")[0], comments=True) for line in lines]


def has_code_to_run(page):
    return any(not skipped and (language == "python" or commands(code)) for skipped, language, code in blocks(page))


def run_page(page):
    """Returns the page's variables. A TOML block whose first line is `# NAME.toml` is saved under that name."""
    names = {}
    for skipped, language, code in blocks(page):
        if skipped:
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif named := re.match(r"# (\S+\.toml)\n", code):
            Path(named[1]).write_text(code, "utf-8")
        elif language == "sh":
            for words in commands(code):
                assert main(words) == 0, words
    return names


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


GUIDES = [page for page in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))] if has_code_to_run(page)]


@pytest.mark.parametrize("page", [page for page in GUIDES if page.name != "tutorial.md"], ids=name_of)
def test_a_pages_code_runs_as_printed(page):
    if "import torch" in page.read_text("utf-8"):
        import tests.support.autodiff  # noqa: F401 (skips without PyTorch, except in CI)
    run_page(page)


def test_the_tutorial_shows_what_it_claims():
    names = run_page(DOCS / "tutorial.md")
    for name in ("convergence.png", "group.png", "waves-report.html", "waves/figure.png"):
        assert Path(name).stat().st_size > 10_000
    course = names["course"]
    strongest = names["run"].sigma[-1].argmax(axis=1)
    assert (np.abs(names["cycles"][:6, :, 0] - (1 + strongest[:, None] / 2)).min(axis=1) < 0.5).all()
    assert np.isfinite(course.settling_time).all()
    halfway = np.searchsorted(course.t, course.settling_time / 2)
    above = course.energy - course.steady_energy
    assert (above[halfway, range(6)] / above[0] < course.distance[halfway, range(6)] / 5).all()
    assert names["decay"].ratio == pytest.approx(1, abs=0.05)
    report = json.loads(Path("waves-report.json").read_text("utf-8"))
    assert report["layers"][0]["switches"]["t"] == pytest.approx(names["events"].t)
    assert set(load_sweep("waves").table["status"]) == {"settled"}


def test_every_command_parses_even_if_it_is_not_run():
    lines = [
        words for page in PAGES for _, language, code in blocks(page) if language == "sh" for words in commands(code)
    ]
    assert len(lines) > 20
    for command, *words in lines:
        parser_of(command).parse_args(words)


def test_every_key_of_a_recipe_is_listed():
    page = (DOCS / "recipes.md").read_text("utf-8")
    module = slca.Recipe.__module__
    sections = [section for section in Section.__subclasses__() if section.__module__ == module]
    assert len(sections) > 4
    keys = [field.name for section in sections for field in fields(section)]
    assert [key for key in keys if not re.search(rf"`\[*{key}\]*`", page)] == []


def test_the_example_of_a_recipe_is_valid():
    (text,) = [code for _, language, code in blocks(DOCS / "learning.md") if language == "toml"]
    Path("recipe.toml").write_text(text, "utf-8")
    assert len(slca.load_recipe("recipe.toml").layers) == 2


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name_of(page)}: {name}#{anchor}")
    assert broken == []


def test_pages_that_the_code_names_exist():
    patterns = ("slca_sim/**/*.py", "benchmarks/*.py", "tests/**/*.py", "models/*.toml", "runs/*.toml")
    sources = [path for pattern in patterns for path in ROOT.glob(pattern)]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []
