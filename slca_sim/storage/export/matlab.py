"""MATLAB's .mat, in version 5."""

import math
from pathlib import Path

import numpy as np

from slca_sim.errors import ResourceError
from slca_sim.machine import describe_bytes, require_disk, require_memory
from slca_sim.progress import Report
from slca_sim.storage.export.excerpt import CHOOSE_LESS, Excerpt, Variable

MOST_VARIABLE_BYTES = 2**31 - 2**10  # MATLAB reads no larger variable from a version 5 file


def write(excerpt: Excerpt, path: Path, report: Report) -> None:
    from scipy.io import savemat

    variables = excerpt.variables()
    if variables:
        _check_room(variables, path)
    # Lists of text become cell arrays; a matrix of characters would pad them with spaces.
    context = {
        key: value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value
        for key, value in excerpt.context().items()
    }
    with open(path, "xb") as file:
        savemat(file, context, oned_as="column")
        for index, (key, (values, shape)) in enumerate(variables.items()):
            whole = np.empty(shape, values.dtype)
            for block in excerpt.blocks(math.prod(shape[2:])):
                whole[block] = excerpt.read(values, block)
                report((index + excerpt.fraction_before(block)) / len(variables))
            savemat(file, {key: whole})  # appends, since the file's header is there


def _check_room(variables: dict[str, Variable], path: Path) -> None:
    advice = f"{CHOOSE_LESS} Or write .npz, or read the run file itself with MATLAB's h5read."
    name, largest = max(variables.items(), key=lambda item: item[1].nbytes)
    if largest.nbytes > MOST_VARIABLE_BYTES:
        size = describe_bytes(largest.nbytes)
        raise ResourceError(f"out: {name} has {size}, but a .mat file holds 2 GB a variable. {advice}")
    # SciPy copies an array into MATLAB's order as it writes it.
    require_memory(2 * largest.nbytes, f"out: {name}", advice)
    require_disk(sum(variable.nbytes for variable in variables.values()), path.parent, "out", CHOOSE_LESS)
