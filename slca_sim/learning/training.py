"""One run of a recipe: layer by layer, with reports and checkpoints."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from slca_sim import checks
from slca_sim.errors import ArgumentError, SlcaError
from slca_sim.interrupts import uninterrupted
from slca_sim.learning import diagnosis
from slca_sim.learning.amplitudes import fill
from slca_sim.learning.feeds import Computing, Feed, Feeder
from slca_sim.learning.journal import Journal
from slca_sim.learning.learner import Learner
from slca_sim.learning.moves import with_copies
from slca_sim.learning.output import Output
from slca_sim.learning.recipe import Afterwards, Recipe
from slca_sim.learning.reports import Reporter
from slca_sim.learning.resuming import check_same_run
from slca_sim.learning.samples import Samples
from slca_sim.learning.splitting import Split
from slca_sim.learning.start import blank_layers, started
from slca_sim.learning.statistics import fit_preprocessing, require_known_values, value_range
from slca_sim.machine import thread_count
from slca_sim.model.hierarchy import Hierarchy, Model
from slca_sim.model.layers import BaseLayer
from slca_sim.model.link import Link
from slca_sim.model.preprocessing import Preprocessing
from slca_sim.progress import progress_bar
from slca_sim.storage.trainingfile import History, TrainingRecord, read_training
from slca_sim.version import __version__

CHECKPOINT_SECONDS = 10.0
FALLBACK_SAMPLES = 256  # training samples that reports use when none are held out

# However few the updates, an upper layer gets this many samples to draw its groups from.
LEAST_ENCODED = 512
LEAST_ENCODED_PER_GROUP = 16


class Training:
    """`cleanup` takes the temporary files."""

    def __init__(
        self, recipe: Recipe, data: Split, computing: Computing, output: Output | None, cleanup: ExitStack
    ) -> None:
        self._recipe = recipe
        self._computing = computing
        self._output = output
        folder = output.path.parent if output else None
        self._feeder = Feeder(recipe, data.training, computing, folder, cleanup)
        self._engine = self._feeder.engine
        self._training = data.training
        self._held_out = data.held_out
        if self._training.mask is not None:
            _refuse_mask(recipe)
        require_known_values(self._training)
        self._blanks = blank_layers(recipe, self._training)
        self._info = {
            "recipe": recipe.as_dict(),
            "credit": recipe.data.credit,
            "trained_on": _identity(self._training),
            "trained_with": {
                "slca_sim": __version__,
                "backend": self._engine.name,
                "threads": thread_count(computing.threads),
            },
        }
        # What is finished.
        self._layers: list[BaseLayer] = []
        self._links: list[Link] = []
        self._decoders: list[np.ndarray | None] = []
        self._histories: list[History] = []
        self._latest: Learner | None = None  # the last one that has a report, without which it can't be saved

    def run(self) -> Model:
        if self._output is None:
            self._learn_layers(None)
        else:
            earlier = self._earlier_work(self._output)
            if earlier and earlier.checkpoint is None:
                return earlier.model
            self._learn_to_file(self._output, earlier)
        for index, history in enumerate(self._histories):
            diagnosis.warn_if_worse(index, history)
        return self._model(self._layers, self._decoders)

    def _earlier_work(self, output: Output) -> TrainingRecord | None:
        path = output.earlier_file()
        if path is None:
            return None
        record = read_training(path)
        check_same_run(path, record, self._info)
        return record

    def _learn_to_file(self, output: Output, earlier: TrainingRecord | None) -> None:
        output.begin(earlier)
        try:
            self._learn_and_explain(output, earlier)
            output.finish(TrainingRecord(self._model(self._layers, self._decoders), tuple(self._histories)))
        except KeyboardInterrupt:
            with uninterrupted():
                if self._latest and not output.finished:
                    self._save(self._latest)
            raise

    def _learn_and_explain(self, output: Output, earlier: TrainingRecord | None) -> None:
        """An error gains a word on where the work so far is."""
        try:
            self._learn_layers(earlier)
        except SlcaError as error:
            if not output.has_state:
                raise
            raise type(error)(f"{str(error).rstrip('.')}. The last good state is in {output.checkpoint}.") from None

    def _learn_layers(self, earlier: TrainingRecord | None) -> None:
        if earlier:
            self._layers = list(earlier.model.layers[:-1])
            self._histories = list(earlier.histories[:-1])
            if isinstance(earlier.model, Hierarchy):
                self._links = list(earlier.model.links)
                self._decoders = list(earlier.model.decoders[:-1])
            preprocessing = earlier.model.layers[0].preprocessing
        else:
            preprocessing = fit_preprocessing(self._recipe, self._training)
        monitored = self._held_out if self._held_out.count else self._training.first(FALLBACK_SAMPLES)
        feed = self._feeder.lowest(replace(self._blanks[0], preprocessing=preprocessing), monitored)
        for index, settings in enumerate(self._recipe.layers):
            if index:
                feed = self._linked_feed(index, feed)
            if index < len(self._layers):
                continue
            samples = self._chosen_samples(index, feed)
            if earlier and index == len(earlier.histories) - 1:
                learner = self._resumed_learner(index, samples, earlier)
            else:
                learner = self._new_learner(index, samples, preprocessing)
            reporter = Reporter(settings, feed.monitored, self._engine, self._recipe.encode_tol)
            self._learn(learner, reporter, self._label(index))
            layer = _finished(learner.layer(), settings.afterwards)
            self._decoders.append(self._feeder.learned_decoder(index, feed, layer))
            self._layers.append(layer)
            self._histories.append(self._history(learner))

    def _learn(self, learner: Learner, reporter: Reporter, label: str) -> None:
        report_every = max(1, math.ceil(learner.total / self._recipe.reports))
        saved_at = time.monotonic()
        with progress_bar(self._computing.progress, label) as show_progress:
            while True:
                finished = learner.done == learner.total
                due = (finished or learner.done % report_every == 0) and not learner.journal.has_report(learner.done)
                if due:
                    report = reporter.report(learner.layer())
                    with uninterrupted():
                        learner.journal.add(reported_at=learner.done, **report)
                self._latest = learner
                # A silent stretch may end the run, so it is not a good state.
                if (due or time.monotonic() - saved_at > CHECKPOINT_SECONDS) and not learner.silent:
                    self._save(learner)
                    saved_at = time.monotonic()
                if finished:
                    return
                learner.update()
                show_progress(learner.done / learner.total)

    def _save(self, learner: Learner) -> None:
        if self._output is None:
            return
        layers = [*self._layers[: learner.index], learner.layer()]
        model = self._model(layers, [*self._decoders[: learner.index], None])
        histories = (*self._histories[: learner.index], self._history(learner))
        self._output.save(TrainingRecord(model, histories, learner.checkpoint()))

    def _history(self, learner: Learner) -> History:
        return replace(learner.journal.history(), of_signals=self._recipe.layers[learner.index].dims == 1)

    def _new_learner(self, index: int, samples: Samples, preprocessing: Preprocessing | None) -> Learner:
        diagnosis.check_not_faint(index, samples)
        blank = self._blanks[index]
        if index == 0:
            info = {**blank.info, "input_range": value_range(self._training), **self._info}
            blank = replace(blank, info=info, preprocessing=preprocessing)
            diagnosis.warn_of_pixels(blank, samples)
        else:
            blank = replace(blank, info={**blank.info, "input_range": value_range(samples)})
        layer = started(self._recipe, index, blank, samples)
        return Learner(self._recipe, index, layer, samples, self._engine, Journal(self._held_out.count))

    def _resumed_learner(self, index: int, samples: Samples, earlier: TrainingRecord) -> Learner:
        assert earlier.checkpoint is not None
        journal = Journal(self._held_out.count, earlier.histories[index])
        learner = Learner(self._recipe, index, earlier.model.layers[index], samples, self._engine, journal)
        learner.restore(earlier.checkpoint)
        return learner

    def _chosen_samples(self, index: int, feed: Feed) -> Samples:
        """Those that the layer learns from. An upper layer's are encoded now."""
        settings = self._recipe.layers[index]
        samples = feed.training.first(settings.samples or feed.training.count)
        if settings.moved and feed.moved:
            samples = with_copies(samples, feed.moved)
        if index == 0:
            return samples
        # Samples that no batch would reach are not worth encoding.
        reached = sum(phase.length(samples.count) * phase.batch_size for phase in settings.phases)
        samples = samples.first(max(reached, LEAST_ENCODED_PER_GROUP * settings.groups, LEAST_ENCODED))
        with progress_bar(self._computing.progress, f"encoding for {self._label(index)}") as show_progress:
            fill(samples, show_progress)
        return samples

    def _linked_feed(self, index: int, below: Feed) -> Feed:
        """It learns the link, unless a checkpoint had it."""
        link = self._recipe.layers[index].link or Link()
        feed = self._feeder.linked(below, self._layers[index - 1], link)
        if len(self._links) < index:
            self._links.append(self._feeder.learned_link(index, feed, link))
        return self._feeder.projected(feed, self._links[index - 1])

    def _label(self, index: int) -> str:
        return f"layer {index}" if len(self._recipe.layers) > 1 else "training"

    def _model(self, layers: list[BaseLayer], decoders: list[np.ndarray | None]) -> Model:
        if len(self._recipe.layers) == 1:
            return layers[0]
        info = {name: layers[0].info[name] for name in ("input_shape", "input_range", *self._info)}
        return Hierarchy(layers, links=self._links[: len(layers) - 1], decoders=decoders, info=info)


def _finished(layer: BaseLayer, afterwards: Afterwards | None) -> BaseLayer:
    return replace(layer, **checks.given(**vars(afterwards))) if afterwards else layer


def _refuse_mask(recipe: Recipe) -> None:
    """For the parts of a recipe that need every value of a sample."""
    needs = ["moves"] if recipe.moves else []
    for index, layer in enumerate(recipe.layers):
        if layer.projection and layer.projection.pictorial:
            needs.append(f"layers[{index}].projection.pictorial")
        if layer.decoder:
            needs.append(f"layers[{index}].decoder")
    if needs:
        raise ArgumentError(f"{needs[0]} needs every value of a sample, so it can't be learned under a mask")


def _identity(samples: Samples) -> dict[str, object]:
    """What tells this data from other data."""
    identity: dict[str, object] = {"samples": samples.count, "fingerprint": samples.fingerprint()}
    return identity if samples.mask is None else identity | {"masked": True}
