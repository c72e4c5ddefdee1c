"""Writes the reference: the public names from their docstrings, and the commands from their parsers."""

import inspect
import os
import typing
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from types import ModuleType
from unittest.mock import patch

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import slca_sim
from slca_sim.cli.parsing import COMMANDS, parser_of
from slca_sim.results.run import NeuronStats, Stats

ADAPTERS = """
# PyTorch and scikit-learn

::: slca_sim.torch.SLCA

::: slca_sim.sklearn.SubspaceLCA
"""
RESULT_OPTIONS = "heading_level: 3, merge_init_into_class: false, show_if_no_docstring: true"
HELP_WIDTH = "100"  # characters, whatever terminal builds the site


def on_files(files: Files, config: MkDocsConfig) -> None:
    shown: set[type] = set()
    pages = {
        "slca_sim": _module_page(slca_sim, shown),
        "analysis": _module_page(slca_sim.analysis, shown),
        "plots": _module_page(slca_sim.plots, shown),
        "adapters": ADAPTERS,
        "commands": _commands_page(),
    }
    for name, text in pages.items():
        files.append(File.generated(config, f"reference/{name}.md", content=text))


def _module_page(module: ModuleType, shown: set[type]) -> str:
    """Each public name, and after a function the classes of its result. A class in `shown` does not come again."""
    members = [getattr(module, name) for name in sorted(module.__all__, key=str.lower)]
    shown.update(base for member in members if inspect.isclass(member) for base in member.__mro__)
    # A class stands under a function that returns it, rather than under one whose result merely holds it.
    functions = filter(inspect.isfunction, members)
    returned = {function: _new_classes(function.__annotations__["return"], shown) for function in functions}
    returned[slca_sim.Run] = [Stats, NeuronStats]  # of `run.stats`
    parts = [f"# {module.__name__}"]
    for member in filter(callable, members):
        parts.append(_entry(member, "heading_level: 2"))
        parts += [_entry(result, RESULT_OPTIONS) for result in _with_parts(returned.get(member, []), shown)]
    return "\n\n".join(parts)


def _entry(member: Callable, options: str) -> str:
    return f"::: {member.__module__}.{member.__name__}\n    options: {{{options}}}"


def _new_classes(annotation: object, shown: set[type]) -> list[type]:
    """Our own classes in an annotation such as `tuple[Code, ...]`."""
    if arguments := typing.get_args(annotation):
        return [found for argument in arguments for found in _new_classes(argument, shown)]
    if not inspect.isclass(annotation) or not annotation.__module__.startswith("slca_sim") or annotation in shown:
        return []
    shown.add(annotation)
    return [annotation]


def _with_parts(results: list[type], shown: set[type]) -> Iterator[type]:
    """Each class, followed by those of its public fields."""
    for result in results:
        yield result
        for field in fields(result) if is_dataclass(result) else ():
            if not field.name.startswith("_"):
                yield from _with_parts(_new_classes(field.type, shown), shown)


def _commands_page() -> str:
    parts = ["# Commands", "[Use the command line](../docs/commands.md) explains what they share."]
    with patch.dict(os.environ, COLUMNS=HELP_WIDTH, NO_COLOR="1"):
        parts += [f"## slca {name}\n\n```text\n{parser_of(name).format_help()}```" for name in COMMANDS]
    return "\n\n".join(parts)
