"""`run.config`: all that is needed to repeat or resume a run, and where it ran."""

import platform
import sys
import uuid
from datetime import UTC, datetime

import numpy as np

from slca_sim.model.variables import Recording
from slca_sim.simulation.clock import SaveTimes
from slca_sim.simulation.clocked.stepper import ClockedStepper
from slca_sim.simulation.driver import Driver
from slca_sim.version import __version__

LIBRARIES = ("numpy", "scipy", "numba", "cupy", "h5py")


def describe_run(driver: Driver, recording: Recording, save_at: SaveTimes) -> dict[str, object]:
    """All but the conditions, which the header adds."""
    start = driver.start
    some_lag = start.t.min() < start.t.max()  # resumed samples that had been capped or interrupted
    return {
        "t_start": float(start.t.max()),
        "start_times": start.t.tolist() if some_lag else None,
        "start_steps": start.steps.tolist() if some_lag else None,
        "t_end": driver.t_end,
        "steps_before": int(start.steps.max()),
        "save_at": "times" if np.ndim(save_at) else np.asarray(save_at).item(),
        "between": driver.experiment.between,
        "dtype": driver.experiment.dtype.name,
        **driver.method.as_json(),
        **recording.as_json(),
        **_clock(driver),
        "backend": driver.backend.name,
        "path": driver.path.name,
        "hardware": driver.backend.hardware(),
        "versions": _versions(),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "id": uuid.uuid4().hex,
    }


def _clock(driver: Driver) -> dict[str, int]:
    if not isinstance(driver.stepper, ClockedStepper):
        return {}
    return {"delay_steps": driver.stepper.circuit.delay_steps, "stages": driver.stepper.circuit.stages}


def _versions() -> dict[str, str]:
    """Only of the libraries that are loaded, which are those that the run used."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    loaded = {name: str(version) for name, version in found.items() if version}
    return {"slca_sim": __version__, "python": platform.python_version(), **loaded}
