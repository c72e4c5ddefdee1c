"""NumPy's .npz. `numpy.savez` needs each array whole, so the archive's members are streamed here."""

import math
import zipfile
from pathlib import Path

import numpy as np

from slca_sim.machine import require_disk
from slca_sim.progress import Report
from slca_sim.storage.export.excerpt import CHOOSE_LESS, Excerpt


def write(excerpt: Excerpt, path: Path, report: Report) -> None:
    variables = excerpt.variables()
    require_disk(sum(variable.nbytes for variable in variables.values()), path.parent, "out", CHOOSE_LESS)
    with zipfile.ZipFile(path, "x") as archive:
        for key, value in excerpt.context().items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
        for index, (key, (values, shape)) in enumerate(variables.items()):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for block in excerpt.blocks(math.prod(shape[2:])):
                    member.write(excerpt.read(values, block).astype(values.dtype, copy=False).tobytes())
                    report((index + excerpt.fraction_before(block)) / len(variables))
