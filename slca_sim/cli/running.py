"""Running a command, and turning however it ends into one message and an exit status."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from slca_sim.cli.parsing import COMMANDS, answer_without_command, load_command, parser_of
from slca_sim.errors import SlcaError, SlcaWarning
from slca_sim.interrupts import Terminated, stoppable

DONE = 0
FAILED = 1
# A shell reports a process that a signal ended as 128 plus the signal's number.
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, by default the process's own command line, and return its exit status."""
    if argv is None:
        _prepare_process()
    words = list(sys.argv[1:] if argv is None else argv)
    program = f"slca {words[0]}" if _has_command(words) else "slca"
    try:
        with stoppable(), _warnings_as_lines(program):
            status = _dispatch(words)
        sys.stdout.flush()
        return status
    except Terminated as error:
        _say(f"{program}: terminated.", error)
        return TERMINATED
    except KeyboardInterrupt as error:
        _say(f"{program}: interrupted.", error)
        return INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return PIPE_CLOSED
    except (SlcaError, OSError) as error:
        _say(f"{program}: error: {error}", error)
    except MemoryError as error:
        _say(f"{program}: error: out of memory; try fewer samples (--first). {error}", error)
    return FAILED


def _has_command(words: list[str]) -> bool:
    return bool(words) and words[0] in COMMANDS


def _dispatch(words: list[str]) -> int:
    try:
        if _has_command(words):
            name, *arguments = words
            load_command(name).run(parser_of(name).parse_args(arguments))
        else:
            answer_without_command(words)
    except SystemExit as stop:  # argparse's way to end, after --help or a mistake
        if isinstance(stop.code, str):
            raise SlcaError(stop.code) from None
        return stop.code or DONE
    return DONE


@contextmanager
def _warnings_as_lines(program: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default", SlcaWarning)
        warnings.showwarning = lambda message, *where, **options: _say(f"{program}: warning: {message}")
        yield


def _say(message: str, error: BaseException | None = None) -> None:
    print(message, *getattr(error, "__notes__", ()), file=sys.stderr)


def _discard_output() -> None:
    """Python flushes once more as it exits, which would complain again of a closed pipe."""
    with suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


def _prepare_process() -> None:
    """Settings that suit a process of our own, and would be rude in a caller's."""
    # Commands only write figures to files, and Matplotlib copes by itself with a home that can't be written.
    os.environ["MPLBACKEND"] = "agg"
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
