"""First calls with an empty cache of kernels: python benchmarks/cold.py [--other OTHER]

Each job runs in a new process, with a new and empty NUMBA_CACHE_DIR, and then once more with the cache that it filled.
The seconds include starting Python and importing. The CPU seconds include any process that the job starts.
With --other, the two copies take turns, and a speed-up is the other's time over this checkout's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from against import CHECKOUT, Copy, other_copy
from harness import print_hardware

from slca_sim.text_tables import table

LAP = "lap:"  # starts a line by which a job says that one of its parts is done

README = f"""
import slca_sim as slca

layer = slca.load_model("mnist-slca")
x = slca.load_data("digits")[:16]
slca.simulate(layer, x, t_end=30.0, out="first.h5")
print("{LAP}first simulate", flush=True)
slca.encode(layer, x)
print("{LAP}then encode", flush=True)
"""
DEMO = """
import runpy, sys

sys.argv = ["slca", "demo"]
runpy.run_module("slca_sim", run_name="__main__")
"""
TINY = """
import numpy as np
import slca_sim as slca

slca.simulate(slca.Layer(np.eye(4).reshape(2, 2, 4), lam=1.0), [3, 4, 0.3, 0.4], t_end=10.0)
"""
JOBS = {"readme": README, "demo": DEMO, "tiny": TINY}
LOCATION = "import matplotlib.font_manager, slca_sim; print(slca_sim.__file__)"  # it also fills the cache of fonts


class Seconds(NamedTuple):
    wall: float
    cpu: float | None  # known only for a whole process


def environment_of(copy: Copy) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": str(copy.folder or "")} | copy.variables


def location_of(copy: Copy) -> str:
    command = [copy.python, "-P", "-c", LOCATION]
    return subprocess.run(
        command, env=environment_of(copy), stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


def cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_once(copy: Copy, job: str, cache: str) -> dict[str, Seconds]:
    """The time of each part, and of the whole process."""
    environment = environment_of(copy) | {"NUMBA_CACHE_DIR": cache}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    parts = {}
    output = []
    with tempfile.TemporaryDirectory() as folder:
        cpu_before = cpu_of_children()
        began = time.perf_counter()
        lap_began = began
        with subprocess.Popen([copy.python, "-c", JOBS[job]], env=environment, cwd=folder, **pipes) as process:
            for line in process.stdout:
                output.append(line)
                if line.startswith(LAP):
                    now = time.perf_counter()
                    parts[f"{job}: {line.removeprefix(LAP).strip()}"] = Seconds(now - lap_began, None)
                    lap_began = now
        whole = Seconds(time.perf_counter() - began, cpu_of_children() - cpu_before)
    if process.returncode:
        sys.exit(f"{job} failed in {copy.python}:\n{''.join(output)}")
    return parts | {job: whole}


def cold_then_warm(copy: Copy, job: str) -> dict[str, Seconds]:
    with tempfile.TemporaryDirectory() as cache:
        cold = run_once(copy, job, cache)
        return cold | {f"{job}, once cached": run_once(copy, job, cache)[job]}


def rows(copies: list[Copy], job: str, repeats: int) -> Iterator[list[object]]:
    """The best of the repeats."""
    results: list[list[dict[str, Seconds]]] = [[] for _ in copies]
    for _ in range(repeats):
        for copy, found in zip(copies, results, strict=True):
            print(f"{job} in {copy.folder or copy.python}", file=sys.stderr, flush=True)
            found.append(cold_then_warm(copy, job))
    for part in results[0][0]:
        best = [min((result[part] for result in found), key=lambda seconds: seconds.wall) for found in results]
        speed_ups = [round(other.wall / best[0].wall, 2) for other in best[1:]]
        yield [part, *(figure for seconds in best for figure in seconds), *speed_ups]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--other", type=Path, help="a Python that has slca_sim installed, or a folder that holds it")
    parser.add_argument(
        "--other-env", action="append", default=[], metavar="NAME=VALUE", help="set a variable for the other copy only"
    )
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="run only these jobs")
    parser.add_argument("--repeats", type=int, default=1, help="cold starts of each copy (default: 1)")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    copies = [Copy(sys.executable, CHECKOUT, {})]
    columns = ["job", "seconds", "CPU"]
    ours = location_of(copies[0])
    print(f"This:  {ours}")
    if arguments.other:
        copies.append(other_copy(arguments.other, arguments.other_env))
        columns += ["other's", "its CPU", "speed-up"]
        theirs = location_of(copies[1])
        if theirs == ours:
            sys.exit(f"--other: it imports this checkout, {ours}")
        print(f"Other: {theirs}")
    print_hardware()
    print(table([row for job in arguments.only for row in rows(copies, job, arguments.repeats)], columns))


if __name__ == "__main__":
    main()
