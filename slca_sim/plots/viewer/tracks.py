"""A track: all that the page shows of one sample in one layer of one run, packed."""

import hashlib
from typing import Any, TypeAlias

import numpy as np

from slca_sim.analysis.dynamics.resolution import telling
from slca_sim.plots.runs.view import View
from slca_sim.plots.viewer import stacks
from slca_sim.plots.viewer.packing import AMOUNTS, CURVES, FILM, STILLS, Packed, exact, rounded
from slca_sim.plots.viewer.reading import Reading

Track: TypeAlias = dict[str, Any]  # it lacks the keys of what the run does not have


def track(reading: Reading, units: np.ndarray) -> Track:
    return _totals(reading) | _pictures(reading) | _groups(reading, units)


def has_gap(view: View) -> bool:
    return view.population.threshold.convex and not view.is_fed_back


class Atoms:
    """Pictures of groups' atoms. They are named by their content, so that samples and runs share them."""

    def __init__(self) -> None:
        self.packed: dict[str, Packed] = {}

    def names(self, view: View, units: np.ndarray) -> list[str]:
        """One for each unit."""
        groups = (units % view.population.operator.kernels).tolist()
        by_group = {group: self._name(view, group) for group in set(groups)}
        return [by_group[group] for group in groups]

    def _name(self, view: View, group: int) -> str:
        layer = view.run.model.layers[0]
        atoms = layer.basis[group, : layer.sizes[group]]
        digest = hashlib.blake2b(atoms.tobytes(), digest_size=6).hexdigest()
        name = f"{view.layer}-{digest}"
        if name not in self.packed:
            self.packed[name] = rounded(_stack(view, atoms).values, STILLS)
        return name


def _totals(reading: Reading) -> Track:
    result: Track = {}
    for name in ("energy", "active"):
        if (values := reading.total(name)) is not None:
            result[name] = exact(values)
    if has_gap(reading.view) and (gap := reading.total("gap")) is not None:
        result["gap"] = exact(telling(gap))
        result["gapFloor"] = exact([reading.gap_floor()])
    return result


def _pictures(reading: Reading) -> Track:
    scene = reading.scene()
    if scene is None:
        return {}
    given = _stack(reading.view, scene.given)
    result: Track = {
        "input": rounded(given.values, FILM),
        "limits": stacks.limits(given.values),
        "shrunkBy": given.shrunk_by,
    }
    if scene.made is not None:
        residual = np.where(np.isnan(scene.given), 0, scene.given - scene.made).astype(np.float64)
        reached = np.isfinite(scene.made).reshape(len(residual), -1).all(axis=1)
        lengths = np.linalg.norm(residual.reshape(len(residual), -1), axis=1)
        result["reconstruction"] = rounded(_stack(reading.view, scene.made).values, FILM)
        result["residualLength"] = exact(np.where(reached, lengths, np.nan))
    return result


def _groups(reading: Reading, units: np.ndarray) -> Track:
    result: Track = {}
    if reading.sigma is not None:
        result["sigma"] = rounded(reading.sigma[:, units], AMOUNTS)
    if reading.u is not None and reading.strength is not None:
        thresholds = reading.thresholds(units)
        result["u"] = rounded(reading.u[:, units], CURVES)
        result["strength"] = rounded(reading.strength[:, units], AMOUNTS)
        result["threshold"] = rounded(thresholds.own, AMOUNTS)
        result["sharedThreshold"] = exact(thresholds.shared)
    if (rivals := reading.rivals(units)) is not None:
        result["rivals"] = exact(rivals.units)
        result["inhibition"] = rounded(rivals.inhibition, CURVES)
        result["totalInhibition"] = rounded(rivals.total, CURVES)
    return result


def _stack(view: View, values: np.ndarray) -> stacks.Stack:
    return stacks.of_amplitudes(values) if view.layer else stacks.of_inputs(values, signals=view.of_signals)
