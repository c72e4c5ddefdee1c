"""A dense layer with its inputs, as the benchmarks take them. It uses only slca_sim's public API."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

import slca_sim as slca

SHIPPED_MODEL = "mnist-slca"
SHIPPED_SAMPLES = 256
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


def load_workload(path: Path | None) -> Workload:
    """An .npz with `basis`, `x`, `lam` and optionally `t_ref` and `u_ref`; by default, from shipped digits."""
    if path is None:
        name = SHIPPED_MODEL
        arrays = _shipped_arrays()
    else:
        name = path.stem
        with np.load(path) as file:
            arrays = dict(file)
    basis = arrays["basis"]
    x = arrays["x"]
    return Workload(
        name=name,
        basis=basis.reshape(*basis.shape[:2], -1).astype(np.float32),
        x=x.reshape(len(x), -1).astype(np.float32),
        lam=float(arrays["lam"]),
        stored_reference=Reference(arrays["t_ref"], arrays["u_ref"]) if "u_ref" in arrays else None,
    )


def _shipped_arrays() -> dict[str, np.ndarray]:
    model = slca.load_model(SHIPPED_MODEL)
    x = slca.load_data("digits")[:SHIPPED_SAMPLES].reshape(SHIPPED_SAMPLES, -1)
    if model.preprocessing:
        x = model.preprocessing.apply(x)
    return {"basis": model.basis, "x": x, "lam": np.asarray(model.lam)}
