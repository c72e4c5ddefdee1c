"""Validating what people write in recipes and studies: pydantic walks the tables, and the messages are ours.

A table is described by a frozen dataclass. Its numbers and names go through `checks`, so that a file takes what an
argument takes, and is refused in the same words:

    @dataclass(frozen=True, kw_only=True)
    class Phase(Section):
        steps: Annotated[int, Check(checks.integer, at_most=1000)] = 20

A message grows from the inside out. A check says " must be …", and each table around it puts its key in front, until
it reads "layers[0].phases[1].steps must be …".
"""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, fields
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar, cast

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError, FileContentError
from slca_sim.storage.tomlfile import read_toml
from slca_sim.storage.versions import check_version

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic_core import CoreSchema, ErrorDetails

Kind = TypeVar("Kind")
Table: TypeAlias = dict[str, Any]  # as parsed from TOML

# Our words for pydantic's kinds of error.
COMPLAINTS = {
    "bool_type": "must be true or false, not {input!r}",
    "string_type": "must be text, not {input!r}",
    "model_type": "must be a table of keys and values, not {input!r}",
    "tuple_type": "must be a list of tables; in TOML, head each with double brackets",
}


class Check:
    """Annotates a field with `check(name, value, **options)`, which returns the value in its tidy form."""

    def __init__(self, check: Callable[..., object], **options: object) -> None:
        self._check = partial(check, "", **options)

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(lambda value: self._check(value))


class Section:
    """The base of a frozen dataclass whose fields are validated however it is made, and which may hold others."""

    def __post_init__(self) -> None:
        kind: type = type(self)
        with _named(kind.__name__):
            checks.set_fields(self, **_validated(_schema_of(kind), vars(self)))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> "CoreSchema":
        return Check(inner_table, kind=cls).__get_pydantic_core_schema__(source, handler)


def parse(name: str, table: object, kind: type[Kind]) -> Kind:
    """The dataclass that a top-level table spells out. `name` stands for the table itself in a message."""
    with _named(name):
        return inner_table("", table, kind)


def inner_table(name: str, table: object, kind: type[Kind]) -> Kind:
    """A check that makes a dataclass from a table, or takes one that is made already."""
    if isinstance(table, kind):
        return table
    values = _validated(_schema_of(cast(type, kind)), table, name)
    try:
        return kind(**values)
    except ArgumentError as error:
        raise ArgumentError(f"{name}.{error}") from None


def open_table(name: str, table: object, keys: Iterable[str]) -> Table:
    """A check for a table that may hold any values under these keys. They keep the order in which they were written."""
    return _validated(_schema_with_keys(tuple(keys)), table, name)


@contextmanager
def reading_settings(path: Path, kind: str) -> Iterator[Table]:
    """Yield the table of a recipe's or a study's file. What the block refuses is blamed on the file."""
    table = read_toml(path)
    try:
        # This comes first, since a newer format may have keys that this release does not know.
        check_version(kind, table.get("format_version", 1))
        yield table
    except ArgumentError as error:
        raise FileContentError(f"{path}: {error}") from None


@cache
def _schema_of(kind: type) -> "type[BaseModel]":
    from pydantic import Strict, create_model

    # Left to itself, pydantic would take "no" for false and "3" for 3. A bare number is the dataclass's own to check.
    flag = Annotated[bool, Strict()]
    bare: dict[object, object] = {
        bool: flag,
        bool | None: flag | None,
        str: Annotated[str, Strict()],
        int: Any,
        float: Any,
        np.ndarray | None: Any,
    }
    entries: Table = {}
    for field in fields(kind):
        required = field.default is MISSING and field.default_factory is MISSING
        entries[field.name] = bare.get(field.type, field.type), ... if required else None
    return create_model(kind.__name__, __config__={"extra": "forbid"}, **entries)


@cache
def _schema_with_keys(keys: tuple[str, ...]) -> "type[BaseModel]":
    from pydantic import create_model

    entries: Table = dict.fromkeys(keys, (Any, None))
    return create_model("Table", __config__={"extra": "forbid"}, **entries)


def _validated(schema: "type[BaseModel]", table: object, name: str = "") -> Table:
    """The tidy form of each value that the table gives."""
    from pydantic import ValidationError

    try:
        values = dict(schema.model_validate(table))
    except ValidationError as error:
        # A misspelt key also makes the right one missing, which says less.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise ArgumentError(name + _complaint(first, list(schema.model_fields))) from None
    assert isinstance(table, Mapping)
    return {key: values[key] for key in table}


def _complaint(fault: "ErrorDetails", keys: Sequence[str]) -> str:
    """What follows the table's own place in the message."""
    steps = fault["loc"]
    if fault["type"] in ("extra_forbidden", "invalid_key"):
        (nearest,) = difflib.get_close_matches(str(steps[0]).lower().replace("-", "_"), keys, n=1, cutoff=0)
        return (
            f" has an unknown key {steps[0]!r}. The nearest valid key is {nearest!r}; all of them: {', '.join(keys)}."
        )
    if fault["type"] == "missing":
        return f" needs the key {steps[0]!r}"
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    if fault["type"] == "value_error":
        return f"{place}{fault['ctx']['error']}"
    return f"{place} " + COMPLAINTS.get(fault["type"], "is not valid: {msg}").format(**fault)


@contextmanager
def _named(name: str) -> Iterator[None]:
    """Finish a message at the top level, where a key needs no dot before it and the table needs a name."""
    try:
        yield
    except ArgumentError as error:
        message = str(error)
        raise ArgumentError(message[1:] if message.startswith(".") else name + message) from None
