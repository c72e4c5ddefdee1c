"""What is promised to programs that import the package, and what a wheel must hold."""

import configparser
import subprocess
import sys
from pathlib import Path

import slca_sim
import slca_sim.analysis
import slca_sim.plots

ROOT = Path(__file__).parents[1]


def test_setup_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("slca_sim/**/__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"slca_sim.shipped_models"}


def test_every_public_name_has_a_docstring_for_the_reference():
    for module in (slca_sim, slca_sim.analysis, slca_sim.plots):
        assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_importing_the_package_loads_nothing_heavy():
    heavy = ("numba", "matplotlib", "scipy.integrate", "sklearn", "xarray", "dask", "cupy", "torch", "PIL", "pooch")
    script = f"import sys, slca_sim; print(*[name for name in {heavy} if name in sys.modules])"
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True).stdout
        == "\n"
    )


def test_analyses_and_plots_need_no_import_of_their_own():
    script = "import slca_sim as s; print(s.analysis.convergence.__name__, s.plots.raster.__name__, hasattr(s, 'plot'))"
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout == "convergence raster False\n"
