"""A program written against the release keeps working. interface.json describes commit ce54321; never edit it."""

import json
from pathlib import Path

import pytest

from tests.release.interface import REQUIRED, describe

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())


@pytest.fixture(scope="module")
def current():
    return describe()


def by_kind(arguments):
    """The positional arguments in order, and the keyword-only ones."""
    star = arguments.index("*") if "*" in arguments else len(arguments)
    return arguments[:star], set(arguments[star + 1 :])


def test_every_released_name_is_where_it_was(current):
    assert set(RELEASED["names"]) <= set(current["names"])


def test_every_released_attribute_is_kept(current):
    for kind, attributes in RELEASED["attributes"].items():
        assert set(attributes) <= set(current["attributes"][kind]), kind


def test_every_released_call_means_the_same(current):
    for name, arguments in RELEASED["calls"].items():
        positional, keywords = by_kind(arguments)
        positional_now, keywords_now = by_kind(current["calls"][name])
        assert positional_now[: len(positional)] == positional, name
        assert keywords <= keywords_now, name
        added = set(current["calls"][name]) - set(arguments)
        assert not [argument for argument in added if argument.endswith(REQUIRED)], name


def test_every_released_command_line_means_the_same(current):
    for command, flags in RELEASED["commands"].items():
        flags_now = current["commands"][command]
        for name, flag in flags.items():
            now = flags_now[name]
            assert (now["values"], now["default"]) == (flag["values"], flag["default"]), (command, name)
            assert now["required"] <= flag["required"], (command, name)
            if now["choices"]:
                assert flag["choices"] and set(flag["choices"]) <= set(now["choices"]), (command, name)
        assert not [name for name in flags_now.keys() - flags.keys() if flags_now[name]["required"]], command
