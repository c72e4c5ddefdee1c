"""Workloads, timing and reporting for the CPU benchmarks."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import slca_sim as slca
from slca_sim import machine

REFERENCE_SAMPLES = 8


@dataclass(frozen=True)
class Workload:
    name: str
    basis: np.ndarray  # float32 (groups, members, features)
    x: np.ndarray  # float32 (samples, features)
    lam: float
    times: np.ndarray
    reference: np.ndarray  # float64 states of the first samples at those times

    def layer(self, lam: float | None = None) -> slca.Layer:
        return slca.Layer(self.basis, self.lam if lam is None else lam)

    def error(self, u: np.ndarray) -> float:
        """For the worst reference sample, `max_t ‖u − u_ref‖ / max_t ‖u_ref‖`."""
        exact = self.reference.reshape(*self.reference.shape[:2], -1)
        found = np.asarray(u)[:, : exact.shape[1]].reshape(exact.shape)
        return float((np.linalg.norm(found - exact, axis=2).max(0) / np.linalg.norm(exact, axis=2).max(0)).max())


def load_workload(path: Path | None) -> Workload:
    """An .npz with `basis`, `x`, `lam` and optionally `t_ref` and `u_ref`; by default, from shipped digits."""
    if path is None:
        model = slca.load_model("mnist-slca")
        x = slca.load_data("digits")[:256].reshape(256, -1)
        x = model.preprocessing.apply(x) if model.preprocessing else x
        name = "mnist-slca"
        arrays = {"basis": model.basis, "x": x, "lam": model.lam}
    else:
        with np.load(path) as file:
            name = path.stem
            arrays = dict(file)
    basis = arrays["basis"].reshape(*arrays["basis"].shape[:2], -1).astype(np.float32)
    lam = float(arrays["lam"])
    x = arrays["x"].reshape(len(arrays["x"]), -1).astype(np.float32)
    if "u_ref" in arrays:
        return Workload(name, basis, x, lam, arrays["t_ref"], arrays["u_ref"])
    tight = {"method": "scipy:DOP853", "rtol": 1e-9, "atol": 1e-11, "dtype": "float64"}
    run = slca.simulate(slca.Layer(basis, lam), x[:REFERENCE_SAMPLES], 10.0, save_at=21, record="u", **tight)
    return Workload(name, basis, x, lam, run.t, run.u)


def seconds(job: Callable[[], object], repeats: int) -> float:
    """The median of warm calls. The pause lets the other side's worker threads stop spinning."""
    time.sleep(0.2)
    job()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def fastest(forms: dict[str, Callable[[], object]], repeats: int) -> tuple[str, float]:
    """A peer's best form, found with one call of each, and its time."""
    name = min(forms, key=lambda name: seconds(forms[name], 1))
    return name, seconds(forms[name], repeats)


def require_agreement(what: str, ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> None:
    difference = np.linalg.norm(np.ravel(ours) - np.ravel(theirs)) / np.linalg.norm(np.ravel(theirs))
    if not difference <= tolerance:
        raise SystemExit(f"{what} disagrees with slca_sim by {difference:.1e}, so it is not timed")


def print_hardware() -> None:
    forced = os.environ.get("OPENBLAS_CORETYPE")
    note = f"; OpenBLAS is held to its {forced} kernels" if forced else ""
    print(f"{machine.cpu_name()}, {machine.thread_count()} threads{note}\n")


def print_row(*cells: object, header: bool = False) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|---" * len(cells) + "|")


def milliseconds(duration: float) -> str:
    return f"{duration * 1e3:,.{int(duration < 0.1)}f} ms"
