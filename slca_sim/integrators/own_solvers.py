"""A user's own subclass of `scipy.integrate.OdeSolver`, and its name in files and flags: `solver:module.Class`."""

import importlib
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING

from slca_sim.errors import ArgumentError

if TYPE_CHECKING:
    from scipy.integrate import OdeSolver

OWN_SOLVER = "solver:"


def solver_name(kind: object) -> str:
    """SciPy's own solvers keep the names that they have as methods."""
    import scipy.integrate

    if not (inspect.isclass(kind) and issubclass(kind, scipy.integrate.OdeSolver)):
        raise ArgumentError(f"method must be a name, a ButcherTable or a subclass of OdeSolver, not {kind!r}")
    if kind.__module__.startswith("scipy.integrate.") and kind.__name__ in dir(scipy.integrate):
        return f"scipy:{kind.__name__}"
    return f"{OWN_SOLVER}{kind.__module__}.{kind.__qualname__}"


def imported_solver(name: str) -> "type[OdeSolver]":
    """For a name that the user gave, whose module may be imported."""
    module, _, attribute = name.removeprefix(OWN_SOLVER).rpartition(".")
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ArgumentError(f"method is {name!r}, which can't be imported: {error}") from None
    solver_name(kind)
    return kind


def defined_solver(name: str) -> "type[OdeSolver]":
    """For a name from a run file. A file must never make code run, so this only looks among the classes that exist."""
    from scipy.integrate import OdeSolver

    found = [kind for kind in _descendants(OdeSolver) if solver_name(kind) == name]
    if not found:
        raise ArgumentError(
            f"method: the run was made with {name.removeprefix(OWN_SOLVER)}, which a file does not hold. "
            "Import that solver first, or pass another method."
        )
    return found[-1]


def _descendants(kind: type) -> Iterator[type]:
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)
