"""This checkout against another copy of slca_sim: python benchmarks/against.py --other OTHER [WORKLOAD ...]

Each copy lives in a process of its own for the whole run, and the two take turns, so that a busy machine slows both
alike. A job's first call is not timed. A speed-up is the other's time over this checkout's.
The last column is the relative difference between their results. The jobs are in against_worker.py.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(CHECKOUT))

import numpy as np  # noqa: E402
from against_worker import JOBS, Setting  # noqa: E402
from harness import PAUSE_SECONDS, print_hardware, relative_difference  # noqa: E402
from workloads import add_workloads  # noqa: E402

from slca_sim.text_tables import table  # noqa: E402

WORKER = Path(__file__).resolve().with_name("against_worker.py")
COLUMNS = ("job", "workload", "best ms", "other's", "speed-up", "median ms", "other's", "speed-up", "difference")


@dataclass(frozen=True)
class Copy:
    """How to start a Python that imports one copy of slca_sim."""

    python: str
    folder: Path | None  # holds the package; None if it is installed in that Python
    variables: dict[str, str]


class Worker:
    """A running against_worker.py."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def ask(self, name: str, **arguments: object) -> object:
        print(json.dumps({"name": name, "arguments": arguments}), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"The worker in {self._process.args[0]} has stopped; its message is above.")
        return json.loads(answer)


@contextmanager
def started(copy: Copy) -> Iterator[Worker]:
    environment = os.environ | {"PYTHONPATH": str(copy.folder or "")} | copy.variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([copy.python, WORKER], env=environment, **pipes) as process:
        try:
            yield Worker(process)
        finally:
            process.terminate()


def other_copy(place: Path, assignments: list[str]) -> Copy:
    if not all("=" in assignment for assignment in assignments):
        sys.exit("--other-env takes NAME=VALUE")
    variables = dict(assignment.split("=", 1) for assignment in assignments)
    if (place / "slca_sim").is_dir():
        return Copy(sys.executable, place.resolve(), variables)
    if place.is_file() and os.access(place, os.X_OK):
        # Not resolved: a link is what tells a virtual environment's Python from the one that it was made with.
        return Copy(str(place.absolute()), None, variables)
    sys.exit(f"--other: {place} is neither a Python nor a folder that holds slca_sim")


def race(ours: Worker, theirs: Worker, job: str, setting: Setting, repeats: int) -> list[float | None]:
    """The figures of one row."""
    our_result = ours.ask("prepare", job=job, setting=asdict(setting))
    their_result = theirs.ask("prepare", job=job, setting=asdict(setting))
    difference = None if our_result is None else relative_difference(np.array(our_result), np.array(their_result))

    milliseconds: dict[Worker, list[float]] = {ours: [], theirs: []}
    order = [ours, theirs]
    for _ in range(repeats):
        for worker in order:
            time.sleep(PAUSE_SECONDS)
            milliseconds[worker].append(1000 * worker.ask("seconds"))
        order.reverse()  # neither always goes first

    figures: list[float | None] = []
    for summary in (min, statistics.median):
        our_time = summary(milliseconds[ours])
        their_time = summary(milliseconds[theirs])
        figures += [our_time, their_time, round(their_time / our_time, 2)]
    return [*figures, difference]


def rows(ours: Worker, theirs: Worker, arguments: argparse.Namespace) -> Iterator[list[object]]:
    for name in arguments.only:
        job = JOBS[name]
        for source in arguments.workloads if job.takes_workload else [""]:
            print(f"{job.title} {source}", file=sys.stderr, flush=True)
            setting = Setting(arguments.backend, arguments.samples, source)
            yield [job.title, Path(source).name, *race(ours, theirs, name, setting, arguments.repeats)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_workloads(parser)
    parser.add_argument(
        "--other", type=Path, required=True, help="a Python that has slca_sim installed, or a folder that holds it"
    )
    parser.add_argument(
        "--other-env", action="append", default=[], metavar="NAME=VALUE", help="set a variable for the other copy only"
    )
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="run only these jobs")
    parser.add_argument("--repeats", type=int, default=7, help="timed calls of each copy (default: 7)")
    parser.add_argument("--samples", type=int, help="use at most this many samples")
    parser.add_argument("--backend", default="numba")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or (arguments.samples is not None and arguments.samples < 1):
        parser.error("--repeats and --samples must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    other = other_copy(arguments.other, arguments.other_env)
    with started(Copy(sys.executable, CHECKOUT, {})) as ours, started(other) as theirs:
        our_location = ours.ask("location")
        their_location = theirs.ask("location")
        if our_location == their_location:
            sys.exit(f"--other: it imports this checkout, {our_location}")
        print(f"This:  {our_location}\nOther: {their_location}")
        print_hardware()
        print(table(rows(ours, theirs, arguments), COLUMNS))


if __name__ == "__main__":
    main()
