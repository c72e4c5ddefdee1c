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
PARSED_IMAGES = 8
PARSING_TIME = 30.0
MOSAIC_SIDE = 9  # digits
MOSAIC_STEPS = 200
MOSAIC_DT = 0.02
EVENTS = 2000
EVENT_DT = 1 / 32
FRAMES_A_DIGIT = 100
MOST_COMPARED = 100_000  # numbers of a result
FINAL_STATE = {"save_at": 1, "record": "u"}
EULER = {"method": "euler", "dt": DT, **FINAL_STATE}

# What is timed. It returns the numbers on which the two copies should agree, if there are any.
Call = Callable[[], np.ndarray | None]


@dataclass(frozen=True)
class Setting:
    backend: str
    most_samples: int | None
    source: str  # of the workload

    def workload(self) -> Workload:
        work = load_workload(self.source)
        return replace(work, x=work.x[: self.most_samples])

    def images(self, count: int) -> np.ndarray:
        return slca.load_data("digits")[:count][: self.most_samples]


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


def recording(setting: Setting, samples: int) -> Call:
    work = setting.workload()
    x = np.resize(work.x, (samples, work.x.shape[1]))
    return lambda: slca.simulate(work.layer(), x, T_END, method="rk23", backend=setting.backend).energy


def events(setting: Setting, make: Callable[[np.ndarray, np.ndarray], dict[str, object]]) -> Call:
    """One Euler step between changes. `make` gives the input and the conditions, from some digits and the times."""
    layer = slca.load_model("mnist-slca")
    changing = make(slca.load_data("digits"), np.arange(EVENTS) * EVENT_DT)
    options = EULER | {"dt": EVENT_DT, "t_end": EVENTS * EVENT_DT, "backend": setting.backend}
    return lambda: slca.simulate(layer, **changing, **options).final_u


def frames(digits: np.ndarray, times: np.ndarray) -> dict[str, object]:
    """Each digit fades into the next."""
    whole, part = np.divmod(np.arange(len(times)), FRAMES_A_DIGIT)
    share = (part / FRAMES_A_DIGIT).astype(np.float32)[:, None, None]
    video = (1 - share) * digits[whole] + share * digits[whole + 1]
    return {"x": slca.Frames(video[:, None], times)}


def currents(digits: np.ndarray, times: np.ndarray) -> dict[str, object]:
    """They add up to a random walk."""
    shape = slca.load_model("mnist-slca").basis.shape[:2]
    values = np.random.default_rng(0).normal(0, 0.002, (len(times), *shape))
    return {"x": digits[:1], "currents": [slca.Current(one, start) for one, start in zip(values, times, strict=True)]}


def lam_changes(digits: np.ndarray, times: np.ndarray) -> dict[str, object]:
    lams = np.linspace(1.2, 0.6, len(times))
    return {"x": digits[:1], "lam_schedule": list(zip(times.tolist(), lams.tolist(), strict=True))}


def convolution(setting: Setting) -> Call:
    layer = slca.load_model("mnist-lch").layers[0]
    x = setting.images(IMAGES)
    return lambda: slca.simulate(layer, x, STEPS * DT, backend=setting.backend, **EULER).final_u


def mosaic(setting: Setting, threads: int | None = None) -> Call:
    layer = slca.load_model("mnist-lch").layers[0]
    digits = slca.load_data("digits")[: MOSAIC_SIDE**2]
    image = np.vstack([np.hstack(row) for row in np.split(digits, MOSAIC_SIDE)])
    options = EULER | {"dt": MOSAIC_DT, "backend": setting.backend, "threads": threads}
    return lambda: slca.simulate(layer, image, MOSAIC_STEPS * MOSAIC_DT, **options).final_u


def hierarchy(setting: Setting) -> Call:
    model = slca.load_model("mnist-lch")
    x = setting.images(PARSED_IMAGES)
    options = FINAL_STATE | {"method": "rk23", "backend": setting.backend}
    return lambda: slca.simulate(model, x, PARSING_TIME, **options).layers[-1].final_u


@dataclass(frozen=True)
class Job:
    title: str
    prepare: Callable[[Setting], Call]  # does what is not to be timed
    takes_workload: bool = True


def euler_with(condition: str, **options: object) -> Job:
    return Job(f"{STEPS} Euler steps with {condition}", partial(simulation, **EULER, **options))


JOBS = {
    "import": Job("start Python and import", fresh_import, takes_workload=False),
    "euler": Job(f"{STEPS} Euler steps", partial(simulation, **EULER)),
    "noise": euler_with("noise", noise=0.05),
    "quantised": euler_with("8-bit weights", weight_bits=8),
    "weights": euler_with("mismatched weights", mismatch=slca.Mismatch(weights=0.05)),
    "mismatch": euler_with("all mismatched", mismatch=slca.Mismatch(weights=0.05, thresholds=0.05, taus=0.05)),
    "rk23": Job("rk23, default recording", partial(simulation, method="rk23")),
    "640": Job("the same for 640 samples", partial(recording, samples=640)),
    "6400": Job("the same for 6,400 samples", partial(recording, samples=6400)),
    "encode": Job("encode", encoding),
    "gradient": Job(f"basis_gradient of {GRADIENT_STEPS} steps", gradient),
    "video": Job(f"{EVENTS:,} frames", partial(events, make=frames), takes_workload=False),
    "currents": Job(f"{EVENTS:,} currents", partial(events, make=currents), takes_workload=False),
    "lams": Job(f"{EVENTS:,} changes of lam", partial(events, make=lam_changes), takes_workload=False),
    "convolution": Job(f"{STEPS} Euler steps of mnist-lch's lowest layer", convolution, takes_workload=False),
    "mosaic": Job(f"{MOSAIC_STEPS} of them on one 252×252 image", mosaic, takes_workload=False),
    "one-thread": Job("the same on one thread", partial(mosaic, threads=1), takes_workload=False),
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
        if result is None:
            return None
        return np.ravel(result)[:: max(1, result.size // MOST_COMPARED)].tolist()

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
