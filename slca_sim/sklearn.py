"""A scikit-learn transformer. `import slca_sim` does not import it: use `from slca_sim.sklearn import SubspaceLCA`."""

import os
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("slca_sim.sklearn needs scikit-learn 1.6 or later: pip install 'scikit-learn>=1.6'") from error

from slca_sim import checks
from slca_sim.errors import ArgumentError
from slca_sim.learning.train import train
from slca_sim.model.hierarchy import Hierarchy, Model, build_network, check_model, highest_acting_on, with_layers
from slca_sim.model.inputs import as_samples
from slca_sim.model.masks import split_mask
from slca_sim.model.thresholds.threshold import ThresholdChoice, as_threshold
from slca_sim.simulation.brief_jobs import whatever_the_size
from slca_sim.simulation.encode import encode
from slca_sim.storage.files import FilePath
from slca_sim.storage.modelfile import load_model

__all__ = ["SubspaceLCA"]

_LEARNING_DEFAULTS = {"groups": 32, "members": 2, "updates": 200, "batch_size": 64}
_DEFAULT_NEURONS = {"lam": 0.1, "threshold": "soft"}
_STEPS_WHERE_NOT_CONVEX = 100  # ten time constants: only the dynamics tell which steady state is reached


class SubspaceLCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns samples into their steady-state amplitudes or codes, under a given model or a layer that `fit` learns.

    `X` may be a masked array, whose masked values are never read.

    Args:
        model: A layer, a hierarchy, a shipped name or a model file, which `fit` leaves as it is. Left out, `fit`
            learns a dense layer with `slca_sim.train`, by the fixed-code rule.
        lam, threshold: As in `slca_sim.Layer`. By default they are the model's, or 0.1 and "soft" for a layer that is
            learned. With a hierarchy, they replace those of `layer`.
        output: "sigma" for one feature a group, or "a" for one a neuron.
        layer: Which layer of a hierarchy gives the features; by default the top one.
        groups, members, updates, batch_size: What to learn, and for how long: by default 32 groups of 2,
            in 200 updates of 64 samples. They are refused together with `model`.
        tol, backend, threads: As in `slca_sim.encode`.
        random_state: Seeds the learning.

    Attributes:
        model_: The model that `transform` uses.
    """

    _layer = -1  # of `model_`, whose code is given

    def __init__(
        self,
        model: Model | FilePath | None = None,
        *,
        lam: ArrayLike | None = None,
        output: str = "sigma",
        layer: int = -1,
        groups: int | None = None,
        members: int | None = None,
        threshold: ThresholdChoice | None = None,
        updates: int | None = None,
        batch_size: int | None = None,
        tol: float = 1e-4,
        backend: str = "auto",
        threads: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.lam = lam
        self.output = output
        self.layer = layer
        self.groups = groups
        self.members = members
        self.threshold = threshold
        self.updates = updates
        self.batch_size = batch_size
        self.random_state = random_state
        self.tol = tol
        self.backend = backend
        self.threads = threads

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn a layer from `X`, or check that the given model fits it. `X` has flat samples, or images."""
        checks.choice("output", self.output, ("sigma", "a"))
        x = self._validated(X, reset=True)
        settings = {name: getattr(self, name) for name in _LEARNING_DEFAULTS if getattr(self, name) is not None}
        whole = self._learn(x, settings) if self.model is None else self._given(settings)
        count = len(whole.layers)
        index = checks.integer("layer", self.layer, at_least=-count, at_most=count - 1) % count
        model = self._up_to_layer(whole, index)
        network = build_network(model, _samples(model, x).shape[1:], x.dtype)
        operator = network.populations[index].operator
        self.model_ = model
        self._layer = index
        self._output = self.output
        self._n_features_out = operator.groups if self.output == "sigma" else operator.neurons
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """(samples, features), in the dtype of `X`. A convolutional layer's positions are laid end to end."""
        check_is_fitted(self, "model_")
        x = _samples(self.model_, self._validated(X, reset=False))
        with whatever_the_size():  # so that a row's code does not depend on how many come with it
            codes = encode(self.model_, x, tol=self.tol, backend=self.backend, threads=self.threads, dtype=x.dtype)
        code = codes[self._layer] if isinstance(codes, tuple) else codes
        features = getattr(code, self._output).reshape(len(x), -1)
        if features.shape[1] != self._n_features_out:
            raise ArgumentError(f"X has samples of shape {x.shape[1:]}, which is not the shape that fit was given")
        return features

    def _validated(self, X: ArrayLike, *, reset: bool) -> np.ndarray:
        """scikit-learn's validation would drop a mask and judge the numbers under it, so the mask goes round it."""
        known = None
        if isinstance(X, np.ma.MaskedArray | list | tuple):
            X, known = split_mask("X", X)
        if known is not None:
            X = np.where(known, X, 0)
        x = validate_data(self, X, dtype=[np.float64, np.float32], allow_nd=True, reset=reset)
        return x if known is None else np.ma.array(x, mask=~known)

    def _learn(self, x: np.ndarray, given: dict[str, Any]) -> Model:
        layer = _LEARNING_DEFAULTS | _DEFAULT_NEURONS | given | self._neurons()
        phase = {"rule": "fixed-code", "updates": layer.pop("updates"), "batch_size": layer.pop("batch_size")}
        if not as_threshold(layer["threshold"]).convex:
            phase["steps"] = _STEPS_WHERE_NOT_CONVEX
        # A group can't have more orthonormal atoms than a sample has values.
        fit_in_a_sample = checks.integer("members", layer["members"]) <= x[0].size
        layer |= {"phases": [phase], "constraint": "orthonormal" if fit_in_a_sample else "unit"}
        seed = int(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))
        recipe = {"seed": seed, "dtype": x.dtype.name, "reports": 1, "data": {"held_out": 0}, "layers": [layer]}
        return train(recipe, x, backend=self.backend, threads=self.threads)

    def _neurons(self) -> dict[str, Any]:
        return checks.given(lam=self.lam, threshold=self.threshold)

    def _given(self, learning: dict[str, Any]) -> Model:
        if learning:
            raise ArgumentError(f"{next(iter(learning))} is for a layer that fit learns, but a model was given")
        return load_model(self.model) if isinstance(self.model, str | os.PathLike) else check_model(self.model)

    def _up_to_layer(self, model: Model, index: int) -> Model:
        """Those above the chosen one need not be solved, unless they feed back to it."""
        chosen = replace(model.layers[index], **neurons) if (neurons := self._neurons()) else model.layers[index]
        if not isinstance(model, Hierarchy):
            return chosen
        top = highest_acting_on(model, index)
        layers = [*model.layers[:index], chosen, *model.layers[index + 1 : top + 1]]
        return with_layers(model, layers)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _samples(model: Model, x: np.ndarray) -> np.ndarray:
    """In scikit-learn the first axis always counts samples, even where the whole array could pass for one image."""
    samples = as_samples(model.layers[0], np.ma.getdata(x), "X")
    if len(samples) != len(x):
        signals = model.layers[0].geometry.dims == 1
        fix = "signal; pass (samples, length, channels)" if signals else "image; pass (samples, height, width)"
        raise ArgumentError(f"X has shape {x.shape}, which this model takes for one {fix}")
    return x.reshape(samples.shape)
