"""Builds the kernels' own text for the CPU: as a library for the stand-in, or as a program under a sanitizer."""

import ctypes
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from slca_sim.backends.cupy import layout, structs

HERE = Path(__file__).parent
STRUCTS = layout.STRUCTS | structs.STRUCTS
C_TYPES = {
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "long long int",
    "uint64": "long long unsigned int",
}
SANITIZERS = {"memory": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"], "races": ["-fsanitize=thread"]}
# The compiler then calls a function before every load, which traffic.cpp defines.
REPORTING_LOADS = ["-fsanitize=kernel-address", "--param=asan-instrumentation-with-call-threshold=0"]
OPTION = re.compile(r"^(?:\[\[maybe_unused\]\] )?constexpr int (\w+) = (-?\d+);  // option$", re.MULTILINE)
MOST_OPTIONS = 32  # as in device.h
MOST_WATCHED = 64  # as in traffic.cpp


def missing(reason):
    """Skip, except in CI, where a check that can't run has failed."""
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        pytest.fail(f"{reason}; CI must run this check", pytrace=False)
    pytest.skip(reason)


def require_compiler():
    if not shutil.which("g++"):
        missing("g++ is needed to run the GPU kernels on the CPU")


def kernel_names(source):
    return re.findall(r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(', source)


@cache
def without_options(source):
    """The source with each option as a variable, and their values. One build then serves every choice of options."""
    names = [name for name, _ in OPTION.findall(source)]
    generic = OPTION.sub(lambda line: f"static const int& {line[1]} = options[{names.index(line[1])}];", source)
    return generic, tuple(int(value) for _, value in OPTION.findall(source))


@cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="slca-emulator-")


def _build(*arguments, text=None):
    handle, target = tempfile.mkstemp(dir=_folder().name)
    os.close(handle)
    os.unlink(target)
    command = ["g++", "-std=c++17", "-fPIC", f"-I{HERE}", *map(str, arguments), "-o", target]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode and re.search(r"cannot find .*(san|sanitizer)|tsan_interface.h: No such", result.stderr):
        missing("g++ lacks its sanitizer libraries")
    assert not result.returncode, result.stderr
    return target


@cache
def _support(name, *flags):
    return _build("-O2", "-c", *flags, HERE / name)


def c_type(dtype):
    """The C++ type that a dtype stands for, as g++ spells it, or None."""
    if dtype.subdtype:
        element, shape = dtype.subdtype
        return c_type(element) + "".join(f"[{length}]" for length in shape)
    if dtype.names:
        return next((name for name, struct in STRUCTS.items() if struct == dtype), None)
    return C_TYPES.get(dtype.name)


def _struct_assertions(source):
    """Lines that compile only if the kernels' structs are laid out as the host's."""
    for struct, dtype in STRUCTS.items():
        if f"struct {struct} {{" not in source:
            continue
        yield f"static_assert(sizeof({struct}) == {dtype.itemsize});"
        for field, (field_dtype, offset) in dtype.fields.items():
            yield f"static_assert(__builtin_offsetof({struct}, {field}) == {offset});"
            yield f"static_assert(__is_same(decltype({struct}::{field}), {c_type(field_dtype)}));"


def _kernels(source, *flags):
    """An object file of the source, with an entry point and a signature for each kernel."""
    names = kernel_names(source)
    calls = ", ".join(f"[](void** arguments) {{ call({name}, arguments); }}" for name in names)
    descriptions = ", ".join(f"describe({name})" for name in names)
    lines = [
        '#include "device.h"',
        source,
        '#line 1 "entries"',
        *_struct_assertions(source),
        f'extern "C" {{ Kernel kernels[] = {{{calls}}}; }}',
        f'extern "C" {{ const char* signatures[] = {{{descriptions}}}; }}',
    ]
    return _build("-c", *flags, "-x", "c++", "-", text="\n".join(lines))


class Library:
    def __init__(self, source, count_reads=False):
        self.names = kernel_names(source)
        # PyDLL keeps the interpreter's lock, as the scheduler runs one launch at a time.
        flags = REPORTING_LOADS if count_reads else []
        objects = _kernels(source, "-O1", *flags), _support("scheduler.cpp"), _support("traffic.cpp")
        library = ctypes.PyDLL(_build("-shared", *objects))
        self._options = (ctypes.c_int * MOST_OPTIONS).in_dll(library, "options")
        self._watched = (ctypes.c_uint64 * MOST_WATCHED * 3).in_dll(library, "watched")
        self._kernels = (ctypes.c_void_p * len(self.names)).in_dll(library, "kernels")
        signatures = (ctypes.c_char_p * len(self.names)).in_dll(library, "signatures")
        self.parameters = [re.search(r"= \{(.*)\}", text.decode())[1].split(", ") for text in signatures]
        self._launch = library.launch
        self._launch.restype = ctypes.c_char_p
        self._launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 4

    def watch(self, arrays):
        """Start to count the bytes that are read from these arrays. The result holds the counts from then on."""
        starts, lengths, counts = self._watched
        ctypes.memset(self._watched, 0, ctypes.sizeof(self._watched))
        for place, array in enumerate(arrays):
            starts[place] = array.ctypes.data
            lengths[place] = array.nbytes
        return counts

    def launch(self, index, options, addresses, *sizes):
        self._options[: len(options)] = options
        if fault := self._launch(self._kernels[index], addresses, *sizes):
            raise RuntimeError(f"{self.names[index]}: {fault.decode()}")


library = cache(Library)


@cache
def _program(source, sanitizer):
    flags = SANITIZERS[sanitizer]
    definitions = ["-DRACES"] if sanitizer == "races" else []
    scheduler = _support("scheduler.cpp", *definitions)
    return _build(*flags, _kernels(source, "-g1", *flags), scheduler, _support("replay.cpp"))


def replay(source, sanitizer, launches):
    """Run launches that the stand-in recorded. The result is the sanitizer's report, which is empty if all is well."""
    options = {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    program = _program(without_options(source)[0], sanitizer)
    result = subprocess.run([program], input=b"".join(launches), capture_output=True, env=os.environ | options)
    report = result.stderr.decode()
    if "unexpected memory mapping" in report:
        missing("this g++'s ThreadSanitizer can't start under this kernel's address randomisation")
    if result.returncode:
        return report or f"exit status {result.returncode}"
    assert int(result.stdout) == len(launches)
    return report
