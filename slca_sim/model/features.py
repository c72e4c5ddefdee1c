"""What a job may ask of the code that runs it. `backends.paths` says which path offers which.

A value completes the sentence "This path does not support ...".
"""

from enum import StrEnum
from typing import TypeAlias

Features: TypeAlias = frozenset[str]


class Equation(StrEnum):
    """What changes `du/dt`. The model's own array code has all of these, so a new one runs on the general paths."""

    SOFT = "the soft threshold"
    NONNEGATIVE = "the non-negative threshold"
    HARD = "the hard threshold"
    CONVOLUTION = "a convolution"
    HIERARCHY = "a hierarchy"
    UNEQUAL_LAM = "groups that differ in lam"
    UNEQUAL_TAU = "neurons that differ in tau"
    LESION = "a lesion"
    CURRENT = "an injected current"
    OWN_WEIGHTS = "lateral weights that do not follow from the basis"


class Stepping(StrEnum):
    """What changes how time is advanced. No path has a new one until it says so."""

    FIXED = "fixed steps"
    ADAPTIVE = "adaptive steps"
    SCIPY = "SciPy's solvers"
    NOISE = "noise"
