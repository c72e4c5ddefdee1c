"""The GPU back end beside JAX, diffrax, PyTorch and our own Numba: python3 benchmarks/gpu.py --minutes 8 --json

  euler      400 Euler steps of mnist-slca on digits
  adaptive   21 save times within an error of 3e-4, at the loosest tolerance that reaches it
  encode     the steady state, within 1e-5 of the least energy
  gradient   of the basis, through 60 Euler steps
  hierarchy  100 Euler steps of mnist-lch
  image      40 Euler steps of its lowest layer on one 512x512 image

All is in float32, from x on the host to the answer on the host, and checked against NumPy in float64. It needs no
install step and no network. Rows go to standard error as they come, and one that fails keeps its place with the reason.
The exit status is 1 if one of the GPU back end's own failed.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from gpu_entrants import PEERS, Entry, Row, forms
from gpu_jobs import NAMES, Answer, Job, full_jobs, tiny_jobs
from gpu_runner import measured

import slca_sim as slca
from slca_sim.backends.cupy import CupyBackend, probe
from slca_sim.machine import cpu_name
from slca_sim.storage.plain import json_text
from slca_sim.text_tables import cell, table

# In their order, with each one's share of the time. Most of it goes to compiling, and what one leaves passes on.
SHARES = {"cupy": 3, "jax": 4, "diffrax": 1.5, "torch": 2, "numba": 2}
SMALL_BATCH = 64
SMALL_BATCH_TARGET = 3  # times the fastest peer's speed
LARGE_BATCH_TARGET = 1.5
HEADING = ("job", "samples", "library", "form")
TIMES = ("first_seconds", "seconds", "kernel_seconds", "copy_seconds", "host_seconds")
COLUMNS = (*HEADING, "setting", *TIMES, "error", "reason")
NO_CARD = "not a GPU"  # in the name of the tests' stand-in


@cache
def reference_of(job: Job, size: int) -> Answer:
    return job.reference(size)


def entries_of(library: str, jobs: Sequence[Job], on_gpu: bool) -> list[Entry]:
    """The smallest batches first, so that a lack of time leaves no job out."""
    entries = [
        Entry(job, size, library, form, reference_of(job, job.checked(size)))
        for job in jobs
        for size in job.sizes
        for form in forms(library, job, on_gpu)
    ]
    return sorted(entries, key=lambda entry: entry.samples)


def race(jobs: Sequence[Job], libraries: Sequence[str], on_gpu: bool, deadline: float) -> list[Row]:
    installed = [library for library in SHARES if library in libraries and find_spec(library)]
    entries = {library: entries_of(library, jobs, on_gpu) for library in libraries}
    rows = []
    for place, library in enumerate(installed):
        share = SHARES[library] / sum(SHARES[later] for later in installed[place:])
        now = time.monotonic()
        for row in measured(entries.pop(library), on_gpu, now + share * (deadline - now)):
            print(*(cell(row.get(column)) for column in COLUMNS), file=sys.stderr, flush=True)
            rows.append(row)
    for library, unmeasured in entries.items():
        rows += [entry.heading | {"reason": f"{library} is not installed"} for entry in unmeasured]
    return sorted(rows, key=lambda row: (NAMES.index(row["job"]), row["samples"]))


def verdicts(rows: Sequence[Row]) -> list[Row]:
    """What a user of the GPU back end gets, against the fastest peer that was accurate enough, and against Numba."""
    good = sorted((row for row in rows if "reason" not in row), key=lambda row: row["seconds"])
    result = []
    for ours in rows:
        if "reason" in ours or ours["library"] != "cupy" or ours["form"]:
            continue
        rivals = [row for row in good if row["job"] == ours["job"] and row["samples"] == ours["samples"]]
        peer = next((row for row in rivals if row["library"] in PEERS), None)
        numba = next((row for row in rivals if row["library"] == "numba"), None)
        verdict = {
            "job": ours["job"],
            "samples": ours["samples"],
            "peer": peer and f"{peer['library']} {peer['form']}",
            "over_peer": peer and peer["seconds"] / ours["seconds"],
            "target": SMALL_BATCH_TARGET if ours["samples"] <= SMALL_BATCH else LARGE_BATCH_TARGET,
            "over_numba": numba and numba["seconds"] / ours["seconds"],
            "auto": ours["auto"],
        }
        result.append(verdict)
    return result


def as_text(facts: Row) -> str:
    parts = [table([*facts["hardware"].items(), *facts["versions"].items()])]
    parts.append(table([[row.get(column) for column in COLUMNS] for row in facts["rows"]], COLUMNS))
    if facts["verdicts"]:
        parts.append(table([list(row.values()) for row in facts["verdicts"]], list(facts["verdicts"][0])))
    if not facts["on_gpu"]:
        parts.append("These are CPU times, and say nothing about a GPU.")
    return "\n\n".join(parts)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--minutes", type=float, default=8, help="stop after this long")
    add("--jobs", nargs="+", choices=NAMES, default=NAMES)
    add("--batch-sizes", type=int, nargs="+", metavar="N", help="in place of each job's own")
    add("--against", nargs="*", choices=(*PEERS, "numba"), default=(*PEERS, "numba"))
    add("--cpu", action="store_true", help="try the jobs without a card: Numba, and the peers on the CPU")
    add("--json", action="store_true", help="print JSON instead of text")
    arguments = parser.parse_args(argv)
    if arguments.batch_sizes and min(arguments.batch_sizes) < 1:
        parser.error("--batch-sizes must be at least 1")
    return arguments


def hardware_of_the_card() -> dict[str, object]:
    try:
        probe.check_installation()
    except slca.SlcaError as fault:
        sys.exit(f"This needs a working GPU, or --cpu. {fault}")
    backend = CupyBackend()
    return backend.hardware() | {"cupy": backend.card.cupy.__version__}


def main(argv: list[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    deadline = time.monotonic() + 60 * arguments.minutes
    hardware = {"cpu": cpu_name()} if arguments.cpu else hardware_of_the_card()
    is_stand_in = NO_CARD in str(hardware.get("gpu"))
    on_gpu = not (arguments.cpu or is_stand_in)
    jobs = [job for job in (tiny_jobs() if is_stand_in else full_jobs()) if job.name in arguments.jobs]
    jobs = [replace(job, sizes=arguments.batch_sizes or job.sizes) for job in jobs]
    libraries = [*([] if arguments.cpu else ["cupy"]), *arguments.against]

    rows = race(jobs, libraries, on_gpu, deadline)
    failures = [row for row in rows if row["library"] == "cupy" and "reason" in row]
    # What matters most comes last, since only the end of a long log may be kept.
    facts = {
        "rows": rows,
        "hardware": hardware,
        "versions": {name: version(name) for name in arguments.against if find_spec(name)},
        "on_gpu": on_gpu,
        "verdicts": verdicts(rows) if on_gpu else [],
        "failures": [{key: row[key] for key in (*HEADING, "reason")} for row in failures],
    }
    print(json_text(facts) if arguments.json else as_text(facts))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
