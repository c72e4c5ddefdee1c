"""Both GPU paths beside JAX, diffrax and a plain PyTorch loop: python benchmarks/gpu.py

Two jobs, in float32, to t = 10 tau: 400 Euler steps, keeping the final state; and 21 save times within an error of
3e-4, at the loosest tolerance that reaches it. Every time runs from x on the host to u on the host. The peers keep
their weights on the device between calls; slca_sim uploads and prepares them in each. It needs no install step and no
network. A peer that is missing, or not on the GPU, keeps its row with the reason.
"""

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from gpu_solvers import PEERS, Entrant, Problem, entrants
from workloads import REFERENCE_SAMPLES, worst_error

import slca_sim as slca
from slca_sim.backends import get_backend
from slca_sim.model.experiment import Experiment
from slca_sim.storage.plain import json_text
from slca_sim.text_tables import cell, table

MOST_ERROR = 3e-4
RTOLS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6)
REFERENCE_RTOL = 1e-7
MOST_WARM_CALLS = 7
WARM_SECONDS = 2  # no further call starts after this long
REASON_LENGTH = 120
SMALL_BATCH = 64
SMALL_BATCH_TARGET = 3  # times the fastest peer's speed; for larger batches it is 1
COLUMNS = ("job", "samples", "solver", "rtol", "first_seconds", "seconds", "error")

Row: TypeAlias = dict[str, Any]  # as it appears in the JSON


class Race:
    """Times the entrants on one problem, and checks each against the NumPy back end in float64."""

    def __init__(self, problem: Problem, deadline: float) -> None:
        self.deadline = deadline
        self.checked = problem.batch(REFERENCE_SAMPLES)
        exact = partial(problem.simulate, self.checked, backend="numpy", dtype="float64")
        self.references = {"fixed": exact(), "adaptive": exact(REFERENCE_RTOL, method="rk45")}
        self._rtols: dict[str, float] = {}

    def row(self, entrant: Entrant, x: np.ndarray) -> Row:
        row: Row = {"job": entrant.job, "samples": len(x), "solver": entrant.name}
        try:
            if time.monotonic() > self.deadline:
                raise TimeoutError("out of time; raise --minutes")
            call = partial(entrant.solver(), x)
            if entrant.job == "adaptive":
                row["rtol"] = self._loosest_rtol(entrant)
                call = partial(call, row["rtol"])
            row |= timed(call, self.references[entrant.job])
        except Exception as fault:  # a peer's missing package or full memory must not lose the other rows
            first_line = str(fault).strip().partition("\n")[0]
            row["reason"] = f"{type(fault).__name__}: {first_line[:REASON_LENGTH]}"
        return row

    def _loosest_rtol(self, entrant: Entrant) -> float:
        def suffices(rtol: float) -> bool:
            return worst_error(entrant.solver()(self.checked, rtol), self.references["adaptive"]) <= MOST_ERROR

        if entrant.name not in self._rtols:
            self._rtols[entrant.name] = next(filter(suffices, RTOLS), RTOLS[-1])
        return self._rtols[entrant.name]


def timed(call: Callable[[], np.ndarray], reference: np.ndarray) -> dict[str, float]:
    """The first call, and the best of the warm ones."""

    def once() -> tuple[float, float]:
        began = time.perf_counter()
        u = call()
        seconds = time.perf_counter() - began
        return seconds, worst_error(u, reference)

    first_seconds, error = once()
    warm_seconds: list[float] = []
    while len(warm_seconds) < MOST_WARM_CALLS and sum(warm_seconds) < WARM_SECONDS:
        seconds, error = once()
        warm_seconds.append(seconds)
    return {"first_seconds": first_seconds, "seconds": min(warm_seconds), "error": error}


def release_gpu_memory() -> None:
    sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    if sys.modules.get("torch"):
        sys.modules["torch"].cuda.empty_cache()


def measure(problem: Problem, sizes: list[int], peers: list[str], deadline: float) -> list[Row]:
    race = Race(problem, deadline)
    all_entrants = entrants(problem, peers)
    rows = []
    for size in sorted(sizes):
        x = problem.batch(size)
        for entrant in all_entrants:
            row = race.row(entrant, x)
            print(*map(cell, row.values()), file=sys.stderr, flush=True)
            rows.append(row)
            if problem.on_gpu:
                release_gpu_memory()
    return rows


def verdicts(rows: list[Row]) -> list[Row]:
    """Our faster path against the fastest peer, among those that were accurate enough."""
    accurate = [row for row in rows if "error" in row and row["error"] <= MOST_ERROR]
    accurate.sort(key=lambda row: row["seconds"])
    result = []
    for job, samples in dict.fromkeys((row["job"], row["samples"]) for row in rows):
        rivals = [row for row in accurate if row["job"] == job and row["samples"] == samples]
        ours = [row for row in rivals if row["solver"].startswith("slca")]
        peers = [row for row in rivals if row not in ours]
        if ours and peers:
            verdict = {
                "job": job,
                "samples": samples,
                "ours": ours[0]["solver"],
                "peer": peers[0]["solver"],
                "speedup": peers[0]["seconds"] / ours[0]["seconds"],
                "target": SMALL_BATCH_TARGET if samples <= SMALL_BATCH else 1,
            }
            result.append(verdict)
    return result


def load_problem(model: str, data: str, on_gpu: bool) -> Problem:
    layer = slca.load_model(model)
    x = Experiment(layer, slca.load_data(data), "float32").seen[0]
    if type(layer) is not slca.Layer or layer.threshold != "soft" or not layer.lam:
        sys.exit("--model must be one dense layer with the soft threshold and lam > 0")
    bare = replace(layer, basis=layer.basis.astype(np.float32), tau=1.0, preprocessing=None, info={})
    return Problem(bare, x, on_gpu)


def as_text(facts: Row, on_gpu: bool) -> str:
    setting = [*facts["hardware"].items(), *facts["versions"].items(), ("model", facts["model"])]
    timings = [[*map(row.get, COLUMNS), row.get("reason", "")] for row in facts["rows"]]
    parts = [table(setting), table(timings, (*COLUMNS, "reason"))]
    if facts["verdicts"]:
        parts.append(table([list(row.values()) for row in facts["verdicts"]], list(facts["verdicts"][0])))
    if not on_gpu:
        parts.append("These are CPU times, and say nothing about a GPU.")
    return "\n\n".join(parts)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="mnist-slca", help="a dense layer with the soft threshold")
    parser.add_argument("--data", default="digits")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 64, 4096, 65536])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--minutes", type=float, default=5, help="start no row after this long")
    parser.add_argument("--cpu", action="store_true", help="try this script without a GPU: Numba, and peers on the CPU")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    deadline = time.monotonic() + 60 * arguments.minutes
    on_gpu = not arguments.cpu
    try:
        hardware = get_backend("cupy" if on_gpu else "numba").hardware()
        problem = load_problem(arguments.model, arguments.data, on_gpu)
    except slca.SlcaError as fault:
        sys.exit(str(fault))
    rows = measure(problem, arguments.batch_sizes, arguments.peers, deadline)

    loaded = [name for name in ("cupy", *PEERS) if sys.modules.get(name)]
    facts = {
        "hardware": hardware,
        "versions": {name: str(sys.modules[name].__version__) for name in loaded},
        "model": repr(problem.layer),
        "rows": rows,
        "verdicts": verdicts(rows) if on_gpu else [],
    }
    print(json_text(facts) if arguments.json else as_text(facts, on_gpu))


if __name__ == "__main__":
    main()
