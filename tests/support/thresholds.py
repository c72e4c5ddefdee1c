"""Thresholds written out as users would, without the package's help."""

import numpy as np
from scipy.special import expit

FORMULAS = {
    "soft": lambda r: np.maximum(r - 1, 0),
    "hard": lambda r: r * (r > 1),
    "firm:2.5": lambda r: np.where(r <= 2.5, 2.5 * np.maximum(r - 1, 0) / 1.5, r),
    "scad:3.7": lambda r: np.select([r <= 2, r <= 3.7], [np.maximum(r - 1, 0), (2.7 * r - 3.7) / 1.7], r),
    "elastic:3": lambda r: np.maximum(r - 1, 0) / 4,
    "garrote": lambda r: np.maximum(r - 1 / np.maximum(r, 0.5), 0),
    "sigmoid:6": lambda r: r * expit(6 * (r - 1)),
}
OWN = {
    "rational": lambda r: np.maximum(r**2 - 1, 0) / (r + 1e-3),
    "clipped": lambda r: np.clip(r - 0.5, 0, 2),
    "smooth": lambda r: r**2 / (1 + r),
    "saturating": lambda r: 3 * np.tanh(np.maximum(r - 1, 0) / 3),
    "stairs": lambda r: np.minimum(np.floor(r), 3),
    "irrational kink": lambda r: np.maximum(r - 1, 0) / 2 + np.maximum(r - np.pi / 2, 0) / 3,
    "softplus": lambda r: (np.logaddexp(0, 5 * (r - 1)) - np.logaddexp(0, -5)) / 5,
    "root": lambda r: np.sqrt(1 + np.maximum(r - 1, 0)) - 1,
}
