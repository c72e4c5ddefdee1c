"""Run by test_compile.py in the environment that has CuPy and NVRTC. It needs no driver, and no slca_sim.

It reads a JSON request from standard input and writes the answer to standard output.
"""

import inspect
import io
import json
import sys
from functools import reduce

import cupy
import cupyx


def compiled(source, architecture):
    # The public compile_using_nvrtc asks the driver for a device. These names are private, so CI pins CuPy.
    options = cupy._core.core.assemble_cupy_compiler_options(())
    options += ("-ftz=true", f"-arch={architecture}", "--ptxas-options=-v", "--device-as-default-execution-space")
    log = io.StringIO()
    try:
        binary, _ = cupy.cuda.compiler._NVRTCProgram(source, method="cubin").compile(options, log)
    except cupy.cuda.compiler.CompileException as error:
        return {"bytes": 0, "log": error.get_message()}
    return {"bytes": len(binary), "log": log.getvalue()}


def parameters(name):
    """The names of a callable's parameters; [] if they can't be read, and None if there is no such thing."""
    try:
        value = reduce(getattr, name.split(".")[1:], cupyx if name.startswith("cupyx") else cupy)
    except AttributeError:
        return None
    try:
        return list(inspect.signature(value).parameters)
    except (TypeError, ValueError):
        return []


if __name__ == "__main__":
    request = json.load(sys.stdin)
    answer = {
        "compiled": [compiled(*job) for job in request.get("compile", [])],
        "parameters": {name: parameters(name) for name in request.get("names", [])},
    }
    json.dump(answer, sys.stdout)
