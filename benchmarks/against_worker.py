"""The jobs of against.py, and the process that times them in one copy of slca_sim.

Any copy must be able to run this file, so it uses only the public API. To add a job, add a function and a row of JOBS.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from workloads import T_END, Workload, load_workload

import slca_sim as slca

STEPS = 400
DT = 0.025
GRADIENT_STEPS = 60
IMAGES = 32
FINAL_STATE = {"save_at": 1, "record": "u"}
EULER = {"method": "euler", "dt": DT, **FINAL_STATE}

# What is timed. It returns the numbers on which the two copies should agree, if there are any.
Call = Callable[[], np.ndarray | None]


@dataclass(frozen=True)
class Setting:
    backend: str
    most_samples: int | None
    workload_file: str | None  # None stands for the shipped workload

    def workload(self) -> Workload:
        work = load_workload(Path(self.workload_file) if self.workload_file else None)
        return replace(work, x=work.x[: self.most_samples])

    def images(self) -> np.ndarray:
        return slca.load_data("digits")[:IMAGES][: self.most_samples]


def fresh_import(setting: Setting) -> Call:
    def call() -> None:
        # Without -P, a checkout in the current folder would take the place of the copy that is meant.
        subprocess.run([sys.executable, "-P", "-c", "import slca_sim"], check=True)

    return call


def simulation(setting: Setting, **options: object) -> Call:
    work = setting.workload()
    return lambda: slca.simulate(work.layer(), work.x, T_END, backend=setting.backend, **options).final_u


def encoding(setting: Setting) -> Call:
    work = setting.workload()
    return lambda: slca.encode(work.layer(), work.x, backend=setting.backend).energy


def gradient(setting: Setting) -> Call:
    work = setting.workload()
    options = {"steps": GRADIENT_STEPS, "dt": DT, "backend": setting.backend}
    return lambda: slca.basis_gradient(work.layer(), work.x, **options)[1]


def convolution(setting: Setting) -> Call:
    layer = slca.load_model("mnist-lch").layers[0]
    x = setting.images()
    stable_dt = slca.simulate(layer, x[:1], 0.0, method="euler", backend=setting.backend).config["dt"]
    options = EULER | {"dt": stable_dt, "backend": setting.backend}
    return lambda: slca.simulate(layer, x, STEPS * stable_dt, **options).final_u


def hierarchy(setting: Setting) -> Call:
    model = slca.load_model("mnist-lch")
    x = setting.images()
    return lambda: slca.simulate(model, x, T_END, backend=setting.backend, **FINAL_STATE).layers[-1].final_u


@dataclass(frozen=True)
class Job:
    title: str
    prepare: Callable[[Setting], Call]  # does what is not to be timed
    takes_workload: bool = True


MISMATCH = slca.Mismatch(weights=0.05, thresholds=0.05, taus=0.05)
JOBS = {
    "import": Job("start Python and import", fresh_import, takes_workload=False),
    "euler": Job(f"{STEPS} Euler steps", partial(simulation, **EULER)),
    "rk23": Job("rk23, default recording", partial(simulation, method="rk23")),
    "noise": Job(f"{STEPS} Euler steps with noise", partial(simulation, noise=0.05, **EULER)),
    "mismatch": Job(f"{STEPS} Euler steps with mismatch", partial(simulation, mismatch=MISMATCH, **EULER)),
    "encode": Job("encode", encoding),
    "gradient": Job(f"basis_gradient of {GRADIENT_STEPS} steps", gradient),
    "convolution": Job(f"{STEPS} Euler steps of mnist-lch's lowest layer", convolution, takes_workload=False),
    "hierarchy": Job("rk23 on mnist-lch", hierarchy, takes_workload=False),
}


class Session:
    """The requests that against.py can make."""

    call: Call

    def location(self) -> str:
        return str(Path(slca.__file__).resolve().parent)

    def prepare(self, job: str, setting: dict) -> list[float] | None:
        """Make the job's first call, which may compile, and return its result."""
        self.call = JOBS[job].prepare(Setting(**setting))
        result = self.call()
        return None if result is None else np.ravel(result).tolist()

    def seconds(self) -> float:
        began = time.perf_counter()
        self.call()
        return time.perf_counter() - began


def serve() -> None:
    """Answer each line of JSON on standard input with one on standard output."""
    answers = sys.stdout
    sys.stdout = sys.stderr  # whatever a job prints is no answer
    session = Session()
    for line in sys.stdin:
        request = json.loads(line)
        answer = getattr(session, request["name"])(**request["arguments"])
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve()
