"""`train`: turns its arguments into a recipe, samples and an output, and hands those to a `Training`."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace

from numpy.typing import ArrayLike

from slca_sim.backends import limited_blas
from slca_sim.errors import ArgumentError
from slca_sim.interrupts import stoppable, uninterrupted
from slca_sim.learning.feeds import Computing
from slca_sim.learning.output import Output
from slca_sim.learning.recipe import Recipe, RecipeChoice, as_recipe
from slca_sim.learning.splitting import TrainingData, split
from slca_sim.learning.training import Training
from slca_sim.machine import thread_count
from slca_sim.model.hierarchy import Model
from slca_sim.storage import files
from slca_sim.storage.claim import Claim
from slca_sim.storage.files import FilePath


def train(
    recipe: RecipeChoice,
    data: TrainingData | None = None,
    *,
    mask: ArrayLike | None = None,
    out: FilePath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    seed: int | None = None,
    updates: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Model:
    """Learn a `Layer`, a `ConvLayer` or, from a recipe of several layers, a `Hierarchy`.

    Args:
        recipe: A shipped name, a TOML file, a `Recipe`, or a dict with a recipe file's keys.
        data: An array with the samples first, or whatever `load_data` takes, which is then read in batches.
            For a recipe that cuts patches, whole pictures. By default, the recipe's own `source`.
        mask: A weight from 0 to 1 for each value, broadcast to the data. Nothing is learned from a value of weight 0,
            which may be NaN. A masked array brings its own.
        out: The model's file, which also gets the history. Until it is written, a checkpoint stands beside it:
            `model.checkpoint.h5` for `model.h5`. Ctrl-C and SIGTERM bring it up to the last whole update.
        overwrite: Replace `out`, and start afresh even if there is a checkpoint.
        resume: Go on from the checkpoint, if there is one. The result has the same bits as an unbroken run's.
        seed: Replaces the recipe's.
        updates: Replaces the length of every phase, for a quick trial.
        backend, threads, progress: As in `simulate`.
    """
    recipe = _adjusted(as_recipe(recipe), seed, updates)
    if resume and out is None:
        raise ArgumentError("resume needs out, the file that the interrupted run was to write")
    if data is None and not recipe.data.source:
        raise ArgumentError("data is needed, since the recipe names no source")
    data = recipe.data.source if data is None else data
    recipe = _credited(recipe, data)
    output = None if out is None else Output(files.as_path("out", out), overwrite=overwrite, resume=resume)

    # Without a file there is nothing to keep, so SIGTERM may as well end the process.
    with stoppable() if output else nullcontext(), ExitStack() as cleanup:
        if output:
            with uninterrupted():
                cleanup.enter_context(Claim(output.path))
        cleanup.enter_context(limited_blas(None if threads is None else thread_count(threads)))
        samples = split(data, recipe, mask)
        model = Training(recipe, samples, Computing(backend, threads, progress), output, cleanup).run()
        with uninterrupted():
            cleanup.close()
    return model


def _adjusted(recipe: Recipe, seed: int | None, updates: int | None) -> Recipe:
    if seed is not None:
        recipe = replace(recipe, seed=seed)
    if updates is None:
        return recipe
    layers = []
    for layer in recipe.layers:
        phases = tuple(replace(phase, updates=updates, epochs=None) for phase in layer.phases)
        layers.append(replace(layer, phases=phases))
    return replace(recipe, layers=tuple(layers))


def _credited(recipe: Recipe, data: TrainingData) -> Recipe:
    """The recipe without its source and that source's credit, if the data is another."""
    name = data if isinstance(data, str) else getattr(data, "name", None)
    if not recipe.data.source or name == recipe.data.source:
        return recipe
    return replace(recipe, data=replace(recipe.data, source="", credit=""))
