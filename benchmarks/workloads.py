"""A dense layer with its inputs, as the benchmarks take them. It uses only slca_sim's public API."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

import slca_sim as slca

SAMPLES = 256
PATCH_LAM = 0.8
PATCH_SCALE = 0.38  # of the whitened patches, at which about 6% of the groups end up active, as in `digits`
REFERENCE_SAMPLES = 8
T_END = 10.0
SAVE_TIMES = 21


class Reference(NamedTuple):
    """A far more accurate solution for the first samples."""

    times: np.ndarray
    u: np.ndarray  # float64 (times, samples, ...)


@dataclass(frozen=True)
class Workload:
    name: str
    basis: np.ndarray  # float32 (groups, members, features)
    x: np.ndarray  # float32 (samples, features)
    lam: float
    stored_reference: Reference | None = None

    def layer(self, lam: float | None = None) -> slca.Layer:
        return slca.Layer(self.basis, self.lam if lam is None else lam)

    @cached_property
    def reference(self) -> Reference:
        if self.stored_reference is not None:
            return self.stored_reference
        tight = {"method": "scipy:DOP853", "rtol": 1e-9, "atol": 1e-11, "dtype": "float64"}
        run = slca.simulate(self.layer(), self.x[:REFERENCE_SAMPLES], T_END, save_at=SAVE_TIMES, record="u", **tight)
        return Reference(run.t, run.u)

    def error(self, u: np.ndarray) -> float:
        return worst_error(u, self.reference.u)


def worst_error(u: np.ndarray, reference: np.ndarray) -> float:
    """`max_t ‖u − u_ref‖ / max_t ‖u_ref‖` for the worst sample that both have. Both are (times, samples, ...)."""
    samples = min(u.shape[1], reference.shape[1])
    exact = reference[:, :samples].reshape(len(reference), samples, -1)
    found = u[:, :samples].reshape(exact.shape)
    deviation = np.linalg.norm(found - exact, axis=2).max(axis=0)
    size = np.linalg.norm(exact, axis=2).max(axis=0)
    return float((deviation / size).max())


def digits() -> Workload:
    """The 256 groups of `mnist-slca`, on the first shipped digits."""
    model = slca.load_model("mnist-slca")
    x = slca.load_data("digits")[:SAMPLES].reshape(SAMPLES, -1)
    return _flat("digits", model.basis, model.preprocessing.apply(x), model.lam)


def patches() -> Workload:
    """Five times as many neurons as inputs: the 64 groups of `natural-slca`, in four turns and a mirror image."""
    model = slca.load_model("natural-slca")
    turned = [np.rot90(model.basis, quarters, axes=(2, 3)) for quarters in range(4)]
    basis = np.concatenate([*turned, model.basis[..., ::-1]])

    size = model.input_shape
    windows = np.lib.stride_tricks.sliding_window_view(slca.load_data("photos"), size, axis=(1, 2))
    # Strides through all the windows, which unlike NumPy's generators are the same in every version.
    count = np.prod(windows.shape[:3])
    places = np.unravel_index(np.arange(SAMPLES) * (count // SAMPLES), windows.shape[:3])
    x = model.preprocessing.apply(windows[places].reshape(SAMPLES, -1))
    return _flat("patches", basis, PATCH_SCALE * x, PATCH_LAM)


SHIPPED: dict[str, Callable[[], Workload]] = {"digits": digits, "patches": patches}


def load_workload(source: str) -> Workload:
    """A name in `SHIPPED`, or an .npz with `basis`, `x`, `lam` and optionally `t_ref` and `u_ref`."""
    if source in SHIPPED:
        return SHIPPED[source]()
    with np.load(source) as file:
        work = _flat(Path(source).name, file["basis"], file["x"], file["lam"])
        return replace(work, stored_reference=Reference(file["t_ref"], file["u_ref"])) if "u_ref" in file else work


def add_workloads(parser: argparse.ArgumentParser) -> None:
    """Each entry of `arguments.workloads` is for `load_workload`."""
    description = f"{' or '.join(SHIPPED)} (default: both), or an .npz with basis, x and lam"
    parser.add_argument("workloads", nargs="*", default=list(SHIPPED), metavar="WORKLOAD", help=description)


def _flat(name: str, basis: np.ndarray, x: np.ndarray, lam: float) -> Workload:
    return Workload(
        name=name,
        basis=basis.reshape(*basis.shape[:2], -1).astype(np.float32),
        x=x.reshape(len(x), -1).astype(np.float32),
        lam=float(lam),
    )
