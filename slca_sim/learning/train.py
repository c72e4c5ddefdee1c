"""`train`: a recipe and data in, a model out, layer by layer and with checkpoints."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from slca_sim import checks
from slca_sim.backends import get_backend, limited_blas
from slca_sim.errors import ArgumentError, ExistingFileError, FileContentError, SlcaError
from slca_sim.learning.amplitudes import Cache
from slca_sim.learning.journal import Journal
from slca_sim.learning.learner import Learner
from slca_sim.learning.recipe import Recipe, as_recipe
from slca_sim.learning.samples import Samples, split
from slca_sim.learning.start import blank_layers, started
from slca_sim.learning.statistics import fit_preprocessing, value_range
from slca_sim.machine import thread_count
from slca_sim.model.arrays import length
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import BaseLayer, population_of
from slca_sim.model.link import Link
from slca_sim.model.preprocessing import Preprocessing
from slca_sim.progress import progress_bar
from slca_sim.simulation.encode import encode
from slca_sim.storage import files
from slca_sim.storage.trainingfile import Checkpoint, History, checkpoint_path, read_training, write_training
from slca_sim.version import __version__

CHECKPOINT_SECONDS = 10.0
FALLBACK_SAMPLES = 256  # training samples that reports use when none are held out


def train(
    recipe: Any,
    data: Any = None,
    *,
    out: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    seed: int | None = None,
    updates: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Any:
    """Learn a `Layer`, a `ConvLayer` or, from a recipe of several layers, a `Hierarchy`.

    Args:
        recipe: A shipped name, a TOML file, a `Recipe`, or a dict with a recipe file's keys.
        data: An array with the samples first, or whatever `load_data` takes, which is then read in batches.
            For a recipe that cuts patches, whole pictures. By default, the recipe's own `source`.
        out: The model's file, which also gets the history. Until it is written, a checkpoint stands beside it:
            `model.checkpoint.h5` for `model.h5`.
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
    if data is None or (isinstance(data, str) and data == recipe.data.source):
        data = recipe.data.source
    elif recipe.data.source and getattr(data, "name", None) != recipe.data.source:
        # The recipe's credit is for its own data.
        recipe = replace(recipe, data=replace(recipe.data, source="", credit=""))
    with ExitStack() as cleanup:
        path = None if out is None else files.as_path("out", out)
        if path is not None:
            _check_targets(path, overwrite, resume)
            cleanup.enter_context(files.Claim(path))
        cleanup.enter_context(limited_blas(None if threads is None else thread_count(threads)))
        training = Training(recipe, data, path, backend, threads, cleanup)
        if path is not None and resume:
            if checkpoint_path(path).exists():
                training.restore(checkpoint_path(path))
            elif path.exists() and not overwrite:
                return training.restore(path)
        return training.run(progress, overwrite)


def _adjusted(recipe: Recipe, seed: int | None, updates: int | None) -> Recipe:
    if updates is not None:
        layers = [
            replace(layer, phases=[replace(phase, updates=updates, epochs=None) for phase in layer.phases])
            for layer in recipe.layers
        ]
        recipe = replace(recipe, layers=layers)
    return recipe if seed is None else replace(recipe, seed=seed)


def _check_targets(path: Path, overwrite: bool, resume: bool) -> None:
    saved = checkpoint_path(path)
    # A run that stopped before its first update, say for a wrong lam, has left no work to protect.
    if saved.exists() and not (overwrite or resume) and any(len(one.loss) for one in read_training(saved)[1]):
        raise ExistingFileError(
            f"{saved} holds an unfinished run. Go on with resume=True (--resume), or start afresh with "
            "overwrite=True (--overwrite)."
        )
    files.check_target(path, overwrite or resume)
    files.check_target(saved, True)


class Training:
    """One run of a recipe: the layers so far, and their files."""

    def __init__(
        self, recipe: Recipe, data: Any, out: Path | None, backend: str, threads: int | None, cleanup: ExitStack
    ) -> None:
        self.recipe = recipe
        self.out = out
        self.threads = threads
        self.cleanup = cleanup
        self.engine = get_backend(backend, threads)
        self.training, self.held_out = split(data, recipe)
        self.blanks = blank_layers(recipe, self.training.shape)
        self.layers: list[BaseLayer] = []
        self.histories: list[History] = []
        self.unfinished: Checkpoint | None = None  # of the last of the layers
        self.may_replace = False
        self.kept = False
        self.info = {
            "recipe": recipe.as_dict(),
            "credit": recipe.data.credit,
            "trained_on": {"samples": self.training.count, "fingerprint": self.training.fingerprint()},
            "trained_with": {"slca_sim": __version__, "backend": self.engine.name, "threads": thread_count(threads)},
        }

    def restore(self, path: Path) -> Model:
        """Take up what the file holds, if it comes from the same recipe and data."""
        model, histories, self.unfinished = read_training(path)
        before = model.layers[0].info
        afresh = "To start afresh, leave out resume and pass overwrite (--overwrite)."
        if change := _difference(_essence(before["recipe"]), _essence(self.info["recipe"])):
            raise FileContentError(f"{path} was trained by another recipe: {change}. {afresh}")
        if before["trained_on"] != self.info["trained_on"]:
            raise FileContentError(f"{path} was trained on other data. {afresh}")
        if self.unfinished and (change := _difference(before["trained_with"], self.info["trained_with"])):
            checks.warn(f"resume: {change}, so the model may differ by rounding from an unbroken run's")
        self.layers = list(model.layers)
        self.histories = list(histories)
        self.kept = True
        self.may_replace = bool(self.unfinished and self.unfinished.counters.get("overwrite"))
        return model

    def run(self, progress: bool | None, overwrite: bool) -> Model:
        self.may_replace |= overwrite
        if self.out is not None:
            files.check_target(self.out, self.may_replace)
        try:
            self._learn_all(progress)
        except SlcaError as error:
            if self.out is None or not self.kept:
                raise
            kept = f"The last good state is in {checkpoint_path(self.out)}."
            raise type(error)(f"{str(error).rstrip('.')}. {kept}") from None
        model = self._model(self.layers)
        if self.out is not None:
            write_training(self.out, model, self.histories, None, overwrite=self.may_replace)
            checkpoint_path(self.out).unlink(missing_ok=True)
        for index, history in enumerate(self.histories):
            _warn_if_worse(index, history)
        return model

    def _learn_all(self, progress: bool | None) -> None:
        recipe = self.recipe
        resumed = len(self.layers) - 1
        preprocessing = self.layers[0].preprocessing if self.layers else fit_preprocessing(recipe, self.training)
        pair = [self.training, self.held_out if self.held_out.count else self.training.first(FALLBACK_SAMPLES)]
        if preprocessing:
            pair = [samples.mapped(preprocessing.apply) for samples in pair]
        for index, settings in enumerate(recipe.layers):
            label = f"layer {index}" if len(recipe.layers) > 1 else "training"
            caches = []
            if index:
                caches = [self._amplitudes(index, samples) for samples in pair]
                pair = [cache.samples for cache in caches]
            if index < resumed:
                continue
            samples = pair[0].first(settings.samples or pair[0].count)
            if caches:
                # Samples that no batch would reach are not worth encoding.
                drawn = sum(phase.length(samples.count) * phase.batch_size for phase in settings.phases)
                samples = samples.first(max(drawn, 16 * settings.groups, 512))
                with progress_bar(progress, f"encoding for {label}") as report:
                    caches[0].fill(samples.count, report)
            if index == resumed:
                layer = self.layers.pop()
                journal = Journal(self.held_out.count, self.histories.pop())
            else:
                layer = self._start(index, samples, preprocessing)
                journal = Journal(self.held_out.count)
            learner = Learner(recipe, index, layer, samples, self.engine, journal)
            if index == resumed and self.unfinished:
                counters = {key: value for key, value in self.unfinished.counters.items() if key != "overwrite"}
                learner.restore(replace(self.unfinished, counters=counters))
            else:
                learner.report(pair[1])
                self._save(learner)
            self._learn(learner, pair[1], label, progress)

    def _start(self, index: int, samples: Samples, preprocessing: Preprocessing | None) -> BaseLayer:
        layer = self.blanks[index]
        info = {**layer.info, "input_range": value_range(samples if index else self.training)}
        if index:
            return started(self.recipe, index, replace(layer, info=info), samples)
        layer = replace(layer, info=info | self.info, preprocessing=preprocessing)
        _warn_of_scale(layer, samples)
        return started(self.recipe, index, layer, samples)

    def _learn(self, learner: Learner, monitored: Samples, label: str, progress: bool | None) -> None:
        every = math.ceil(learner.total / self.recipe.reports)
        saved_at = time.monotonic()
        with progress_bar(progress, label) as report:
            while learner.counters.update < learner.total:
                learner.update()
                done = learner.counters.update
                if due := done % every == 0 or done == learner.total:
                    learner.report(monitored)
                # A silent stretch may end the run, so it is not a good state.
                if (due or time.monotonic() - saved_at > CHECKPOINT_SECONDS) and not learner.counters.silent:
                    self._save(learner)
                    saved_at = time.monotonic()
                report(done / learner.total)
        self.layers.append(learner.layer())
        self.histories.append(learner.journal.history())

    def _amplitudes(self, index: int, below: Samples) -> Cache:
        """The input of layer `index`, from that of the finished layer below."""
        layer = replace(self.layers[index - 1], preprocessing=None, info={})
        link = self._link(index)
        population = population_of(layer, below.shape, layer.dtype)
        tol = self.recipe.encode_tol
        state_shape = population.operator.state_shape

        def linked(x: np.ndarray) -> np.ndarray:
            if population.threshold.convex:
                return link.apply(length(self.engine.solve(population, x, tol).a.reshape(-1, *state_shape)))
            options: dict[str, Any] = {"backend": self.engine.name, "threads": self.threads, "progress": False}
            return link.apply(encode(layer, x.reshape(-1, *below.shape), tol=tol, **options).sigma)

        folder = self.out.parent if self.out else None
        return Cache(below, state_shape[:-1], linked, self.recipe.dtype, folder, self.cleanup)

    def _link(self, index: int) -> Link:
        return self.recipe.layers[index].link or Link()

    def _model(self, layers: list[BaseLayer]) -> Model:
        if len(self.recipe.layers) == 1:
            return layers[0]
        info = {name: layers[0].info[name] for name in ("input_shape", "input_range", *self.info)}
        return Hierarchy(layers, links=[self._link(index) for index in range(1, len(layers))], info=info)

    def _save(self, learner: Learner) -> None:
        if self.out is None:
            return
        model = self._model([*self.layers, learner.layer()])
        histories = [*self.histories, learner.journal.history()]
        state = learner.checkpoint()
        state = replace(state, counters={**state.counters, "overwrite": self.may_replace})
        write_training(checkpoint_path(self.out), model, histories, state, overwrite=True)
        self.kept = True


def _essence(recipe: Any) -> dict[str, Any]:
    """A stored recipe without what has no bearing on the result. The data is compared by its fingerprint."""
    full = Recipe(**recipe)
    return replace(full, description="", data=replace(full.data, source="", credit="")).as_dict()


def _difference(before: Any, now: Any, where: str = "") -> str:
    """The first place where two nested settings differ, in words; empty if there is none."""
    if isinstance(before, dict) and isinstance(now, dict):
        pairs = [(f"{where}.{key}".lstrip("."), before.get(key), now.get(key)) for key in before | now]
    elif isinstance(before, list) and isinstance(now, list):
        if len(before) != len(now):
            return f"{where} had {len(before)} entries and now has {len(now)}"
        pairs = [(f"{where}[{index}]", *pair) for index, pair in enumerate(zip(before, now, strict=True))]
    else:
        return "" if before == now else f"{where} was {before!r} and is now {now!r}"
    return next(filter(None, (_difference(old, new, place) for place, old, new in pairs)), "")


def _warn_of_scale(layer: BaseLayer, samples: Samples) -> None:
    """A recipe made for values in [0, 1] would slowly learn a dense code from pixels in 0-255."""
    high = layer.info["input_range"][1]
    block = next(samples.first(256).blocks())
    typical = math.sqrt(np.square(block, dtype=np.float64).mean() * layer.basis[0, 0].size)
    if 10 < high <= 65535 and layer.lam < 0.003 * typical:
        checks.warn(
            f"data reaches {high:g}, and lam = {layer.lam:g} is tiny beside inputs of length {typical:.3g}, so the "
            "code will not be sparse. If these are pixels in 0-255, divide them by 255 (--divide-by 255)."
        )


def _warn_if_worse(index: int, history: History) -> None:
    if history.error[-1] > 1.1 * history.error[0] and history.energy[-1] > 1.1 * history.energy[0]:
        checks.warn(
            f"layers[{index}] got worse in training: its error rose from {history.error[0]:.3g} to "
            f"{history.error[-1]:.3g}. Lower its learning_rate, or give it more steps or more data."
        )
