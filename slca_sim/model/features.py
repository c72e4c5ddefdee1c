"""What a job may ask of the code that runs it. `backends.paths` says which path offers which.

A value completes the sentence "This path does not support ...".
"""

from enum import StrEnum
from typing import TypeAlias

Features: TypeAlias = frozenset[str]


class Equation(StrEnum):
    """What changes `du/dt`. The model's own array code has all of these, so a new one runs on the general paths."""

    SOFT = "the soft threshold"
    HARD = "the hard threshold"
    CONVEX_TABLE = "a convex threshold from a table"
    OTHER_TABLE = "a threshold from a table that is not convex"
    NONNEGATIVE = "a non-negative threshold"
    NEVER_SILENT = "a threshold with no silent zone"
    CONVOLUTION = "a convolution"
    ZERO_BOUNDARY = "a boundary of zeros"
    PERIODIC_BOUNDARY = "a periodic boundary"  # round which a link's pooling wraps too
    HIERARCHY = "a hierarchy"
    FEEDBACK = "feedback between layers"
    POOLED_SIGNAL = "pooling along a signal"
    LAM_BY_GROUP = "a lam for each group"
    FREE_GROUPS = "some groups whose lam is 0"
    UNEQUAL_LAM = "mismatch in the thresholds"
    UNEQUAL_SIZES = "groups of unequal size"
    UNEQUAL_TAU = "neurons that differ in tau"
    LESION = "a lesion"
    CURRENT = "an injected current"
    SAMPLE_CURRENT = "a current for each sample"
    MASK = "a mask"
    OWN_WEIGHTS = "lateral weights that do not follow from the basis"


class Stepping(StrEnum):
    """What changes how time is advanced. No path has a new one until it says so."""

    FIXED = "fixed steps"
    ADAPTIVE = "adaptive steps"
    SCIPY = "SciPy's solvers"
    NOISE = "noise"
    RAMP = "an input that moves between frames"


class Clocked(StrEnum):
    """What takes a network off the ODE and onto a chip's clock. Only the paths that step by a clock have these."""

    SPIKES = "spiking neurons"
    INTEGERS = "fixed-point neurons"
    DELAY = "a delay between ordinary neurons"  # the other two bring their own delay line
    STAGES = "a delay under a method of several stages"
