"""The version of each of the package's formats, and the one check that a file is not from a later release."""

from slca_sim import checks
from slca_sim.errors import ArgumentError

# The newest that this release reads. A run or a model is written in the oldest version that can hold it.
NEWEST = {
    "run": 3,
    "model": 3,
    "history": 2,  # of training, inside a model file or a checkpoint
    "recipe": 1,
    "study": 1,
    "sweep": 2,
    "sweep point": 2,
    "export": 1,
    "report": 1,
    "parse tree": 1,
    "evaluation": 1,
}


def check_version(kind: str, version: object, opening: str = "format_version is") -> int:
    """`version`, if this release can read that version of this kind of file. `opening` starts the refusal."""
    found = checks.integer("format_version", version)
    if found > NEWEST[kind]:
        raise ArgumentError(f"{opening} {found}, but this release reads up to {NEWEST[kind]}. Upgrade slca_sim.")
    return found
