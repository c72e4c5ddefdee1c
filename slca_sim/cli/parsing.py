"""Finding the command that a line names, and its parser."""

import argparse
import difflib
import importlib
import re
from types import ModuleType
from typing import NoReturn

from slca_sim.version import __version__

COMMANDS = {
    "demo": "simulate shipped digits, draw the result, and say what to try next",
    "simulate": "integrate a model on data, and log the trajectories",
    "encode": "find the steady-state codes of data",
    "info": "describe a run, a model or data; alone, list what is available",
    "plot": "draw a run, a model or a sweep",
    "view": "explore a run, or compare two, in an interactive page",
    "export": "convert a run to .npz, .mat or .csv",
    "recover": "rescue the rows of a run that was killed",
    "compare": "time back ends and dtypes side by side",
    "train": "learn a model from a recipe and data",
    "parse": "find an image's parse tree in a hierarchy",
    "detect": "find the objects in a scene, and parse each",
    "evaluate": "measure reconstruction, classification and robustness",
    "analyze": "report how a run converged",
    "sweep": "run a grid of simulations from a study file",
}
MISUSED = 2  # the exit status for a line that can't be parsed


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line. Flags can't be abbreviated, since a new flag would break old scripts."""

    def __init__(self, prog: str, description: str | None, epilog: str) -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        # Values such as -1e-3 and -4: are not flags. Python 3.14 knows that by itself.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(MISUSED, f"{self.prog}: error: {message.rstrip('.')}. {self._hint(message)}\n")

    def _hint(self, message: str) -> str:
        unknown = re.match(r"unrecognized arguments:.*? (--[^\s=]*)", message)
        near = difflib.get_close_matches(unknown[1], self._option_string_actions, n=1, cutoff=0.7) if unknown else []
        return f"Did you mean {near[0]}?" if near else f"See `{self.prog} --help`."


def load_command(name: str) -> ModuleType:
    return importlib.import_module(f"slca_sim.cli.commands.{name}")


def parser_of(name: str) -> Parser:
    command = load_command(name)
    parser = Parser(f"slca {name}", command.__doc__, f"examples:{command.EXAMPLES.rstrip()}")
    command.configure(parser)
    return parser


def answer_without_command(words: list[str]) -> None:
    """Print the list of commands or the version, or say that there is no such command."""
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        "slca",
        f"Simulate the Subspace Locally Competitive Algorithm.\n\ncommands:\n{listing}",
        "Start with `slca demo`. `slca COMMAND --help` explains a command.",
    )
    parser.usage = "slca COMMAND ..."
    parser.add_argument("--version", action="version", version=f"slca_sim {__version__}")
    if words and not words[0].startswith("-"):
        near = difflib.get_close_matches(words[0].lower(), COMMANDS, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"The commands are {', '.join(COMMANDS)}."
        parser.exit(MISUSED, f"slca: error: there is no command {words[0]!r}. {hint}\n")
    parser.parse_args(words)
    parser.print_help()
