"""The jobs of gpu.py: what each is, how slca_sim does it, and how far an answer is from the reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

import numpy as np
import workloads
from workloads import REFERENCE_SAMPLES, SAVE_TIMES, T_END, worst_error

import slca_sim as slca
from slca_sim.model.experiment import Experiment
from slca_sim.model.hierarchy import Model

NAMES = ("euler", "adaptive", "encode", "gradient", "hierarchy", "image")
TIMES = np.linspace(0, T_END, SAVE_TIMES)
RTOLS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6)
RTOL_OVER_ATOL = 100
REFERENCE_RTOL = 1e-7
REFERENCE_GAP = 1e-8
ITERATIONS = (25, 50, 75, 100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200)
IMAGE_SIZE = 512
STROKE_DT = 0.01  # stable on these digits; with the step that is stable at every state, little would become active
EXACT = {"backend": "numpy", "dtype": "float64"}

Answer: TypeAlias = list[np.ndarray]  # one array a layer
Setting: TypeAlias = float | None  # what a solver may trade for accuracy


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    model: Model  # in float32, with the soft threshold and no preprocessing
    pool: np.ndarray  # the samples, which repeat to fill a batch
    sizes: Sequence[int]

    most_error: ClassVar[float] = 3e-4
    # Cheapest first. Each solver is timed at the first that is accurate enough.
    our_settings: ClassVar[Sequence[Setting]] = (None,)
    peer_settings: ClassVar[Sequence[Setting]] = (None,)

    def batch(self, size: int) -> np.ndarray:
        return self.pool[np.arange(size) % len(self.pool)]

    def solve(self, x: np.ndarray, setting: Setting, **options: object) -> Answer:
        """Through slca_sim's public functions."""
        raise NotImplementedError

    def checked(self, size: int) -> int:
        """The size of the batch whose reference serves for this one."""
        return min(REFERENCE_SAMPLES, max(self.sizes))

    def reference(self, size: int) -> Answer:
        return self.solve(self.batch(size), None, **EXACT)

    def error(self, answer: Answer, reference: Answer) -> float:
        return float(np.max([worst_error(*pair) for pair in zip(answer, reference, strict=True)]))


@dataclass(frozen=True, eq=False)
class Euler(Job):
    """The state after some steps."""

    steps: int
    dt: float

    def solve(self, x: np.ndarray, setting: Setting, **options: object) -> Answer:
        return _states(self.model, x, self.steps * self.dt, method="euler", dt=self.dt, save_at=1, **options)


class Adaptive(Job):
    """The states at `TIMES`. The setting is `rtol`."""

    our_settings = RTOLS
    peer_settings = RTOLS

    def solve(self, x: np.ndarray, setting: Setting, **options: object) -> Answer:
        return _states(self.model, x, T_END, rtol=setting, atol=setting / RTOL_OVER_ATOL, save_at=TIMES, **options)

    def reference(self, size: int) -> Answer:
        return self.solve(self.batch(size), REFERENCE_RTOL, method="rk45", **EXACT)


class Encode(Job):
    """The steady state. Ours certifies its energy, while a peer only takes as many iterations as turn out to do."""

    most_error = 1e-5
    our_settings = (most_error,)
    peer_settings = ITERATIONS

    def solve(self, x: np.ndarray, setting: Setting, **options: object) -> Answer:
        return [slca.encode(self.model, x, tol=setting, progress=False, **options).a]

    def reference(self, size: int) -> Answer:
        return self.solve(self.batch(size), REFERENCE_GAP, **EXACT)

    def error(self, answer: Answer, reference: Answer) -> float:
        """The worst sample's excess over the least energy."""
        samples = min(len(answer[0]), len(reference[0]))
        return float(np.max(self._energies(answer[0][:samples]) / self._energies(reference[0][:samples]) - 1))

    def _energies(self, code: np.ndarray) -> np.ndarray:
        basis = self.model.basis
        a = code.astype(np.float64).reshape(len(code), *basis.shape[:2])
        residual = self.batch(len(a)) - np.tensordot(a, basis, 2)
        return np.square(residual).sum(axis=1) / 2 + self.model.lam * np.linalg.norm(a, axis=2).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Gradient(Job):
    """Of the mean reconstruction error after some Euler steps, with respect to the basis."""

    steps: int
    dt: float

    # The derivative jumps at the threshold, so a crossing that rounding moves by one step shows.
    most_error = 1e-2

    def solve(self, x: np.ndarray, setting: Setting, **options: object) -> Answer:
        _, gradient = slca.basis_gradient(self.model, x, steps=self.steps, dt=self.dt, **options)
        return [gradient]

    def checked(self, size: int) -> int:
        """A batch that repeats the whole pool has its mean."""
        return size if size % len(self.pool) else len(self.pool)

    def error(self, answer: Answer, reference: Answer) -> float:
        return float(np.linalg.norm(answer[0].ravel() - reference[0].ravel()) / np.linalg.norm(reference[0]))


def full_jobs() -> list[Job]:
    digits = workloads.digits()
    layer = digits.layer()
    hierarchy = slca.load_model("mnist-lch")
    pictures = _seen(hierarchy, slca.load_data("digits")[: workloads.SAMPLES])
    hierarchy = slca.Hierarchy([_bare(one) for one in hierarchy.layers], links=hierarchy.links)
    strokes = hierarchy.layers[0]
    page = _page_of(pictures)
    return [
        Euler("euler", layer, digits.x, (1, 64, 4096, 65536), steps=400, dt=T_END / 400),
        Adaptive("adaptive", layer, digits.x, (1, 64, 4096)),
        Encode("encode", layer, digits.x, (1, 64, 4096)),
        Gradient("gradient", layer, digits.x, (1, 64, 4096), steps=60, dt=1 / 30),
        Euler("hierarchy", hierarchy, pictures, (1, 64, 1024), steps=100, dt=STROKE_DT),
        Euler("image", strokes, page, (1,), steps=40, dt=STROKE_DT),
    ]


def tiny_jobs() -> list[Job]:
    """The same kinds, to try the script where there is no card."""
    random = np.random.default_rng(0)

    def atoms(*shape: int) -> np.ndarray:
        basis = random.standard_normal(shape, np.float32)
        return basis / np.sqrt(np.square(basis).sum(axis=tuple(range(2, len(shape))), keepdims=True))

    layer = slca.Layer(atoms(6, 2, 7), 0.6)
    x = random.standard_normal((3, 7), np.float32)
    strokes = slca.ConvLayer(atoms(2, 2, 4, 4, 1), 0.4, stride=2, padding=1)
    layers = [strokes, slca.ConvLayer(atoms(3, 2, 2, 2, 2), 0.02), slca.Layer(atoms(4, 2, 2, 2, 3), 0.02)]
    links = [slca.Link(pool=3, power=0.5, normalize=True), slca.Link(power=0.5, normalize=True)]
    pictures = random.standard_normal((3, 6, 6, 1), np.float32)
    page = random.standard_normal((1, 9, 12, 1), np.float32)
    return [
        Euler("euler", layer, x, (1, 3), steps=12, dt=0.1),
        Adaptive("adaptive", layer, x, (3,)),
        Encode("encode", layer, x, (3,)),
        Gradient("gradient", layer, x, (6,), steps=12, dt=0.1),
        Euler("hierarchy", slca.Hierarchy(layers, links=links), pictures, (2,), steps=12, dt=0.1),
        Euler("image", strokes, page, (1,), steps=12, dt=0.1),
    ]


def _states(model: Model, x: np.ndarray, t_end: float, **options: object) -> Answer:
    run = slca.simulate(model, x, t_end, record="u", progress=False, **options)
    return [layer.u for layer in run.layers]


def _bare(layer: Model) -> Model:
    return replace(layer, basis=layer.basis.astype(np.float32), preprocessing=None, info={})


def _seen(model: Model, pictures: np.ndarray) -> np.ndarray:
    """Preprocessed, as (samples, height, width, 1)."""
    return Experiment(model, pictures, "float32").seen[0].reshape(*pictures.shape[:3], 1)


def _page_of(pictures: np.ndarray) -> np.ndarray:
    """One large image, which they tile."""
    _, height, width, _ = pictures.shape
    rows, cols = np.indices((IMAGE_SIZE, IMAGE_SIZE))
    tiles = rows // height * (IMAGE_SIZE // width + 1) + cols // width
    return pictures[tiles % len(pictures), rows % height, cols % width][None]
