"""Where a function's bundles lie in memory.

Numba would pass a bundle as one argument for each of its fifty fields, and copy them all at each assignment. Here it is
passed as an address, and a variable that names a bundle, or a bundle within it, shares its memory. Bundles
never change, so nobody can tell.
"""

from collections import Counter
from functools import cache
from typing import NamedTuple

from numba.core import ir, types
from numba.core.registry import cpu_target

from slca_sim.backends.numba.runtime.inference import Dynamic, Typed

MOST_FIELDS_BY_VALUE = 4


class Place(NamedTuple):
    owner: str  # the variable or the argument whose memory it is
    offset: int  # bytes


def argument_name(argument: ir.Arg) -> str:
    """As Numba's table of types has it."""
    return f"arg.{argument.name}"


@cache
def is_by_address(kind: types.Type) -> bool:
    if isinstance(kind, types.BaseNamedTuple):
        return _count_fields(kind) > MOST_FIELDS_BY_VALUE
    return isinstance(kind, types.Array)


def _count_fields(kind: Dynamic) -> int:
    return sum(_count_fields(field) for field in getattr(kind, "types", ())) or 1


@cache
def size_of(kind: types.Type) -> int:
    context = cpu_target.target_context
    return context.get_abi_sizeof(context.get_value_type(kind))


@cache
def alignment_of(kind: types.Type) -> int:
    context = cpu_target.target_context
    return context.get_abi_alignment(context.get_value_type(kind))


@cache
def field_offsets(bundle: Dynamic) -> dict[str, int]:
    """In bytes, as LLVM lays out a structure."""
    offsets = {}
    end = 0
    for name, kind in zip(bundle.fields, bundle.types, strict=True):
        offsets[name] = end + -end % alignment_of(kind)
        end = offsets[name] + size_of(kind)
    return offsets


def field_type(bundle: Dynamic, name: str) -> types.Type:
    return bundle.types[bundle.fields.index(name)]


def reads_field(value: Dynamic, variables: dict[str, types.Type]) -> bool:
    """Whether the expression is a field of a bundle that lies in memory."""
    if not (isinstance(value, ir.Expr) and value.op == "getattr"):
        return False
    owner = variables[value.value.name]
    return isinstance(owner, types.BaseNamedTuple) and is_by_address(owner)


def shared_places(function: Typed) -> dict[str, Place]:
    """Of the variables that need no memory of their own. A variable that is assigned twice never shares."""
    variables = function.variables
    assignments = [line for block in function.body.blocks.values() for line in block.find_insts(ir.Assign)]
    counts = Counter(line.target.name for line in assignments)
    sources: dict[str, Place] = {}
    for line in assignments:
        name = line.target.name
        if counts[name] > 1 or not is_by_address(variables[name]):
            continue
        source = _source(line.value, variables[name], variables)
        if source is not None and counts[source.owner] <= 1:
            sources[name] = source
    return {name: _follow(source, sources) for name, source in sources.items()}


def _source(value: Dynamic, kind: types.Type, variables: dict[str, types.Type]) -> Place | None:
    """Where the expression already lies, as a value of this very type."""
    if isinstance(value, ir.Arg) and variables[argument_name(value)] == kind:
        return Place(argument_name(value), 0)
    if isinstance(value, ir.Var) and variables[value.name] == kind:
        return Place(value.name, 0)
    if reads_field(value, variables):
        bundle = variables[value.value.name]
        if field_type(bundle, value.attr) == kind:
            return Place(value.value.name, field_offsets(bundle)[value.attr])
    return None


def _follow(place: Place, sources: dict[str, Place]) -> Place:
    while place.owner in sources:
        source = sources[place.owner]
        place = Place(source.owner, source.offset + place.offset)
    return place
