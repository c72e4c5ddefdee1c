"""A digest of everything that a kernel holds once it is compiled.

Numba alone notices a change only in a kernel's own file. So this follows every name that the kernel uses, into the
routines that it calls and the constants that they read, wherever those are defined. Nothing is listed by hand, and an
edit that the kernel can't see, such as a comment or another function, changes nothing.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from enum import Enum
from types import CodeType, FunctionType, ModuleType

import numpy as np

# Their versions stand for their code.
LIBRARIES = frozenset({"numba", "llvmlite", "numpy", *sys.stdlib_module_names})


def fingerprint(value: object) -> str:
    """The same in every process, for as long as `value` and all that it refers to are the same."""
    digest = hashlib.sha256()
    numbers: dict[object, int] = {}  # of the functions and classes met so far
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, FunctionType | type):
            if item in numbers:
                digest.update(f"number {numbers[item]}\n".encode())
                continue
            numbers[item] = len(numbers)
        label, parts = _take_apart(item)
        digest.update(f"{label} of {len(parts)}\n".encode())
        pending.extend(parts)
    return digest.hexdigest()


def _take_apart(value: object) -> tuple[str, list[object]]:
    """What the value itself is, and the values that it refers to."""
    if isinstance(value, ModuleType):
        return value.__name__, []
    if hasattr(value, "__wrapped__"):  # a routine or an intrinsic
        return "wrapper", [value.__wrapped__, getattr(value, "is_inlined", None)]
    if isinstance(value, FunctionType | type):
        return f"{value.__module__}.{value.__qualname__}", _definition(value)
    if isinstance(value, CodeType):
        return "code", [*_instructions(value), value.co_consts]
    if isinstance(value, np.ndarray):
        return f"array {value.dtype} {value.shape}", [value.tobytes()]
    if isinstance(value, tuple | list):
        return "sequence", [type(value), *value]
    if isinstance(value, dict):
        return "dict", list(value.items())
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    return repr(value), [type(value)]


def _definition(value: FunctionType | type) -> list[object]:
    if value.__module__.partition(".")[0] in LIBRARIES:
        return []
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if issubclass(value, Enum):
        return [(name, member.value) for name, member in value.__members__.items()]
    if issubclass(value, tuple):  # kernels see the fields of a named tuple, and none of its methods
        return [getattr(value, "_fields", None), inspect.get_annotations(value)]
    members = [member.fget if isinstance(member, property) else member for member in vars(value).values()]
    return [member for member in members if isinstance(member, FunctionType)]


def _function_parts(function: FunctionType) -> list[object]:
    code = function.__code__
    names = sorted(set(_names(code)))
    constants = ["docstring" if value is function.__doc__ else value for value in code.co_consts]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    named = list(_look_up(names, function.__globals__, set()))
    return [*_instructions(code), constants, function.__defaults__, function.__kwdefaults__, enclosed, named]


def _instructions(code: CodeType) -> list[object]:
    return [code.co_code, code.co_exceptiontable, code.co_argcount, repr(code.co_names), repr(code.co_varnames)]


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code reads, also in its inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _look_up(names: list[str], namespace: dict[str, object], entered: set[ModuleType]) -> Iterator[object]:
    """What the names mean in the namespace, and in the modules that they lead to, as in `control.SAFETY`."""
    for name in names:
        if name not in namespace:
            continue
        value = namespace[name]
        yield name, value
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in LIBRARIES and value not in entered:
            entered.add(value)
            yield from _look_up(names, vars(value), entered)
