"""With this folder on PYTHONPATH, Python starts as on a bare GPU node, whose card is the stand-in.

SLCA_TEST_MISSING names more libraries to do without.
"""

import os
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

MISSING = (
    *("pooch", "pydantic", "pydantic_core", "imagecodecs", "loky", "netCDF4", "h5netcdf", "pynwb"),
    *("dask", "distributed", "sporco", "skglm"),
    *os.environ.get("SLCA_TEST_MISSING", "").split(),
)


class BareFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == "cupy":
            return ModuleSpec(name, StandInLoader())
        return None if name in MISSING else super().find_spec(name, path, target)


class StandInLoader(Loader):
    """The stand-in is made when CuPy is first imported, so a process that never asks for it has none."""

    def create_module(self, spec):
        sys.path.append(str(Path(__file__).parents[3]))
        from tests.support.cuda.stand_in import StandIn

        card = StandIn(warp=32, threads=64)
        sys.modules["cupyx"] = card.cupyx
        return card.cupy

    def exec_module(self, module):
        pass


sys.meta_path[sys.meta_path.index(PathFinder)] = BareFinder
