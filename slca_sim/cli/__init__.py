"""The `slca` command.

A command is a module in `commands/` with `configure(parser)` and `run(args)`, and a line in `COMMANDS`. Its docstring
opens its `--help`, and its `EXAMPLES` closes it. Only the chosen command is imported.
"""

import argparse
import difflib
import importlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from slca_sim.errors import SlcaError, SlcaWarning
from slca_sim.version import __version__

COMMANDS = {
    "demo": "simulate shipped digits, draw the result, and say what to try next",
    "simulate": "integrate a model on data, and log the trajectories",
    "info": "describe a run, a model or data; alone, list what is available",
    "plot": "draw a run, a model or a sweep",
    "export": "convert a run to .npz, .mat or .csv",
    "recover": "rescue the rows of a run that was killed",
    "compare": "time back ends and dtypes side by side",
    "train": "learn a model from a recipe and data",
    "parse": "find an image's parse tree in a hierarchy",
    "evaluate": "measure reconstruction, classification and robustness",
    "analyze": "report how a run converged",
    "sweep": "run a grid of simulations from a study file",
}
# A shell reports a process that a signal ended as 128 plus the signal's number.
FAILED = 1
MISUSED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one line. Flags can't be abbreviated, since a new flag would break old scripts."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(allow_abbrev=False, **options)
        # Values such as -1e-3 and -4: are not flags. Python 3.14 knows that by itself.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        words = message.split(": ", 1)[1].split() if message.startswith("unrecognized arguments: ") else []
        flags = [word.partition("=")[0] for word in words if word.startswith("--")]
        near = difflib.get_close_matches(flags[0], self._option_string_actions, n=1, cutoff=0.7) if flags else []
        hint = f"Did you mean {near[0]}?" if near else f"See `{self.prog} --help`."
        self.exit(MISUSED, f"{self.prog}: error: {message.rstrip('.')}. {hint}\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default the process's own command line, and return its exit status."""
    if argv is None:
        _prepare_process()
    words = list(sys.argv[1:] if argv is None else argv)
    prog = f"slca {words[0]}" if words and words[0] in COMMANDS else "slca"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", SlcaWarning)
            warnings.showwarning = lambda message, *args, **options: _say(f"{prog}: warning: {message}")
            status = _dispatch(prog, words)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt as error:
        _say(f"{prog}: interrupted.", error)
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, which would complain again.
        with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        return PIPE_CLOSED
    except (SlcaError, OSError) as error:
        _say(f"{prog}: error: {error}", error)
    except MemoryError as error:
        _say(f"{prog}: error: out of memory; try fewer samples (--first). {error}", error)
    return FAILED


def _dispatch(prog: str, words: list[str]) -> int:
    try:
        if prog == "slca":
            return _overview(words)
        command = importlib.import_module(f"{__name__}.commands.{words[0]}")
        examples = getattr(command, "EXAMPLES", "").strip("\n")
        parser = _Parser(prog=prog, description=command.__doc__, epilog=f"examples:\n{examples}" if examples else None)
        command.configure(parser)
        command.run(parser.parse_args(words[1:]))
    except SystemExit as stop:
        if isinstance(stop.code, str):
            raise SlcaError(stop.code) from None
        return stop.code or 0
    return 0


def _overview(words: list[str]) -> int:
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    parser = _Parser(
        prog="slca",
        usage="slca COMMAND ...",
        description=f"Simulate the Subspace Locally Competitive Algorithm.\n\ncommands:\n{listing}",
        epilog="Start with `slca demo`. `slca COMMAND --help` explains a command.",
    )
    parser.add_argument("--version", action="version", version=f"slca_sim {__version__}")
    if words and not words[0].startswith("-"):
        near = difflib.get_close_matches(words[0].lower(), COMMANDS, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"The commands are {', '.join(COMMANDS)}."
        parser.exit(MISUSED, f"slca: error: there is no command {words[0]!r}. {hint}\n")
    parser.parse_args(words)
    parser.print_help()
    return 0


def _say(message: str, error: BaseException | None = None) -> None:
    print(message, *getattr(error, "__notes__", ()), file=sys.stderr)


def _prepare_process() -> None:
    """Settings that suit a process of our own, and would be rude in a caller's."""
    # Commands only write figures to files, and Matplotlib copes by itself with a home that can't be written.
    os.environ["MPLBACKEND"] = "agg"
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
