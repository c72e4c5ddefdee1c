"""The public interface as plain data. `python -m tests.release.interface` prints it, to pin a release."""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import re
import typing
from unittest import mock

from slca_sim.cli import main

MODULES = ("slca_sim", "slca_sim.analysis", "slca_sim.plots")
REQUIRED = "(required)"


def describe():
    public = _public_objects()
    classes = _reachable_classes(public.values())
    calls = {name: _arguments(value) for name, value in public.items() if _has_signature(value)}
    for kind in classes:
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if _is_ours(method) and not name.startswith("_"):
                calls[f"{kind.__name__}.{name}"] = _arguments(method)
    return {
        "names": sorted(public),
        "calls": dict(sorted(calls.items())),
        "attributes": {kind.__name__: _attributes(kind) for kind in classes},
        "commands": {name: _flags(name) for name in _command_names()},
    }


def _public_objects():
    found = {"slca_sim.sklearn.SubspaceLCA": importlib.import_module("slca_sim.sklearn").SubspaceLCA}
    for module in map(importlib.import_module, MODULES):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return found


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("slca_sim")


def _has_signature(value):
    return callable(value) and not (inspect.isclass(value) and issubclass(value, BaseException))


def _reachable_classes(objects):
    """The public classes, and those of whatever a public function returns, however deeply nested."""
    found = set()
    pending = list(objects)
    while pending:
        value = pending.pop()
        pending += typing.get_args(value)
        if inspect.isfunction(value):
            pending.append(value.__annotations__.get("return"))
        elif isinstance(value, property):
            pending.append(value.fget)
        elif inspect.isclass(value) and _is_ours(value) and value not in found:
            found.add(value)
            members = [member for name, member in vars(value).items() if not name.startswith("_")]
            pending += [getattr(member, "func", member) for member in members]  # `func` unwraps a cached property
            if dataclasses.is_dataclass(value):
                pending += [field.type for field in dataclasses.fields(value) if not field.name.startswith("_")]
    return sorted(found, key=lambda kind: kind.__name__)


def _arguments(function):
    """Each as 'name=default', in order. Those after '*' are keyword-only."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in described:
            described.append("*")
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        default = REQUIRED if parameter.default is parameter.empty and not variadic else repr(parameter.default)
        described.append(f"{parameter.name}={default}")
    return described


def _attributes(kind):
    names = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    return sorted(name for name in names if not name.startswith("_"))


def _command_names():
    with contextlib.redirect_stdout(io.StringIO()) as overview:
        main([])
    return re.findall(r"^  (\w+)  ", overview.getvalue(), re.MULTILINE)


def _flags(command):
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit) as parse:
        main([command])
    actions = parse.call_args.args[0]._actions
    positionals = [action for action in actions if not action.option_strings]
    named = {f"argument {index}": action for index, action in enumerate(positionals)}
    named |= {flag: action for action in actions for flag in action.option_strings}
    return {
        name: {
            "values": action.nargs,
            "default": repr(action.default),
            "required": action.required,
            "choices": action.choices and list(action.choices),
        }
        for name, action in named.items()
    }


if __name__ == "__main__":
    print(json.dumps(describe(), indent=1))
