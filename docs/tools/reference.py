"""Writes the reference: the public names from their docstrings, and the commands from their parsers."""

import inspect
import os
import typing
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from types import ModuleType
from unittest.mock import patch

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import slca_sim
from slca_sim.cli.parsing import COMMANDS, parser_of

ADAPTERS = """
# PyTorch and scikit-learn

::: slca_sim.torch.SLCA

::: slca_sim.sklearn.SubspaceLCA
"""
HELP_WIDTH = "100"  # characters, whatever terminal builds the site


def on_files(files: Files, config: MkDocsConfig) -> None:
    shown: set[object] = set()
    pages = {
        "slca_sim": _module_page(slca_sim, shown),
        "analysis": _module_page(slca_sim.analysis, shown),
        "plots": _module_page(slca_sim.plots, shown),
        "adapters": ADAPTERS,
        "commands": _commands_page(),
    }
    for name, text in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))


def _module_page(module: ModuleType, shown: set[object]) -> str:
    """Each public name, and after a function the classes of its result. `shown` collects them, so none comes twice."""
    members = [getattr(module, name) for name in sorted(module.__all__, key=str.lower)]
    public = [member for member in members if callable(member)]
    shown.update(public)
    parts = [f"# {module.__name__}"]
    for member in public:
        parts.append(_entry(member, "heading_level: 2"))
        if inspect.isfunction(member):
            results = _new_classes(member.__annotations__["return"], shown)
            parts += [_entry(result, "heading_level: 3, merge_init_into_class: false") for result in results]
    return "\n\n".join(parts)


def _entry(member: typing.Callable, options: str) -> str:
    return f"::: {member.__module__}.{member.__name__}\n    options: {{{options}}}"


def _new_classes(annotation: object, shown: set[object]) -> Iterator[type]:
    """Our own classes in an annotation, and in their public fields."""
    for argument in typing.get_args(annotation):
        yield from _new_classes(argument, shown)
    if not inspect.isclass(annotation) or not annotation.__module__.startswith("slca_sim") or annotation in shown:
        return
    shown.add(annotation)
    yield annotation
    if is_dataclass(annotation):
        for field in fields(annotation):
            if not field.name.startswith("_"):
                yield from _new_classes(field.type, shown)


def _commands_page() -> str:
    parts = ["# Commands", "[Use the command line](../docs/commands.md) explains what they share."]
    with patch.dict(os.environ, COLUMNS=HELP_WIDTH, NO_COLOR="1"):
        parts += [f"## slca {name}\n\n```text\n{parser_of(name).format_help()}```" for name in COMMANDS]
    return "\n\n".join(parts)
