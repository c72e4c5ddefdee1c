"""netCDF's classic format, which SciPy reads. netCDF-4 is HDF5."""

from dataclasses import replace

from scipy.io import netcdf_file

from slca_sim import packing
from slca_sim.data.contents import LABEL_NAMES, Contents, Request
from slca_sim.data.formats import conventions, keys
from slca_sim.data.formats.faults import decoding
from slca_sim.machine import require_memory


def read(request: Request) -> Contents:
    """One variable. The file is read whole."""
    path = request.path
    with decoding(path, "a netCDF file"), path.open("rb") as stream:
        require_memory(2 * path.stat().st_size, f"{path}: reading it", "Convert it to netCDF-4")
        variables = dict(netcdf_file(stream, mmap=False).variables)
    entries = {}
    for name, variable in variables.items():
        numbers_an_axis = variable.dimensions == (name,)
        if not numbers_an_axis or name in (request.key, *LABEL_NAMES):
            entries[name] = keys.Entry(variable.shape, keys.describe(variable.data.dtype))

    def fetch(name: str) -> Contents:
        variable = variables[name]
        attributes = {key: getattr(variable, key) for key in packing.ATTRIBUTES if hasattr(variable, key)}
        if fill := packing.DEFAULT_FILLS.get(variable.data.dtype.str[1:]):
            attributes.setdefault("_FillValue", fill)
        return replace(conventions.decoded(f"{path}:{name}", variable.data, attributes), axes=variable.dimensions)

    return keys.choose(request, entries, fetch)
