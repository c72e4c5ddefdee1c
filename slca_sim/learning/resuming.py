"""Whether a stored run is the one that is to go on."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from slca_sim import checks
from slca_sim.errors import FileContentError
from slca_sim.learning.recipe import Recipe
from slca_sim.storage.trainingfile import TrainingRecord

AFRESH = "To start afresh, leave out resume and pass overwrite (--overwrite)."


def check_same_run(path: Path, record: TrainingRecord, info: Mapping[str, Any]) -> None:
    """Refuse a file from another recipe or other data. `info` is what the present run would write in its model."""
    before = record.model.layers[0].info
    if change := next(_differences(_essence(before["recipe"]), _essence(info["recipe"])), None):
        raise FileContentError(f"{path} was trained by another recipe: {change}. {AFRESH}")
    if before["trained_on"] != info["trained_on"]:
        raise FileContentError(f"{path} was trained on other data. {AFRESH}")
    change = next(_differences(before["trained_with"], info["trained_with"]), None)
    if change and record.checkpoint:
        checks.warn(f"resume: {change}, so the model may differ by rounding from an unbroken run's")


def _essence(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored recipe without what has no bearing on the result. The data is compared by its fingerprint."""
    recipe = Recipe(**stored)
    return replace(recipe, description="", data=replace(recipe.data, source="", credit="")).as_dict()


def _differences(before: object, now: object, place: str = "") -> Iterator[str]:
    """Each place where two nested settings differ, in words."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _differences(before.get(key), now.get(key), f"{place}.{key}" if place else key)
    elif isinstance(before, list) and isinstance(now, list):
        if len(before) != len(now):
            yield f"{place} had {len(before)} entries and now has {len(now)}"
        for index, (old, new) in enumerate(zip(before, now, strict=False)):
            yield from _differences(old, new, f"{place}[{index}]")
    elif before != now:
        yield f"{place} was {before!r} and is now {now!r}"
