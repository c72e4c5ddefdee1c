"""Every path, the features that it supports, and the one place that chooses among them.

A path lists what it can do, never what it can't, so it is not handed a feature that came after it. A general path runs
the model's own array code, and so has every feature of the equation. tests/backends/test_paths.py holds each path to
its list, feature by feature and pair by pair.
"""

from collections.abc import Sequence

from slca_sim.backends.protocol import Backend, Path
from slca_sim.errors import BackendError
from slca_sim.integrators.control import Control
from slca_sim.model.features import Clocked, Equation, Features, Stepping
from slca_sim.model.network import Network
from slca_sim.model.population import Population

_ANY_EQUATION = frozenset(Equation)
_RUNGE_KUTTA = frozenset({Stepping.FIXED, Stepping.ADAPTIVE})
_CONVEX_THRESHOLDS = frozenset({Equation.SOFT, Equation.CONVEX_TABLE, Equation.NONNEGATIVE})
_THRESHOLDS = _CONVEX_THRESHOLDS | {Equation.HARD, Equation.OTHER_TABLE}
_UNLIKE_GROUPS = frozenset({Equation.LAM_BY_GROUP, Equation.UNEQUAL_SIZES})
_CONDITIONS = frozenset({Equation.UNEQUAL_LAM, Equation.LESION, Equation.CURRENT, Equation.SAMPLE_CURRENT})
# With these, silent groups can be skipped; the next ones make every neuron count, or need another proof.
_SPARSE = _THRESHOLDS | _UNLIKE_GROUPS | {Equation.FREE_GROUPS}
_EVERY_NEURON = frozenset({Equation.NEVER_SILENT, Equation.UNEQUAL_TAU, Equation.OWN_WEIGHTS})
_ONE_DENSE_LAYER = _SPARSE | _EVERY_NEURON | _CONDITIONS
_BOUNDARIES = frozenset({Equation.ZERO_BOUNDARY, Equation.PERIODIC_BOUNDARY})
_THROUGH_ATOMS = frozenset({Equation.MASK, Equation.CONVOLUTION, Equation.HIERARCHY})
_ANY_LAYERS = _ONE_DENSE_LAYER | _THROUGH_ATOMS
_ANY_STACK = _ANY_LAYERS | {Equation.FEEDBACK}
_ANY_GEOMETRY = _BOUNDARIES | {Equation.POOLED_SIGNAL}
_CONVEX_ENERGY = _CONVEX_THRESHOLDS | _UNLIKE_GROUPS | {Equation.UNEQUAL_TAU, Equation.CONVOLUTION, Equation.MASK}
_ANY_MODEL = _SPARSE | _EVERY_NEURON | {Equation.CONVOLUTION, Equation.MASK}  # one layer, under no conditions

# Stepping through time.
REFERENCE = Path("reference", _ANY_EQUATION | _RUNGE_KUTTA | {Stepping.NOISE, Stepping.RAMP})
_ANY_WORKING_SET = _SPARSE | _CONDITIONS | {Equation.MASK, Equation.OWN_WEIGHTS}
WORKING_SET = Path("working set", _ANY_WORKING_SET | _RUNGE_KUTTA | {Stepping.NOISE})
FILTERED_WORKING_SET = Path("filtered working set", _ANY_WORKING_SET | {Equation.UNEQUAL_TAU, Stepping.FIXED})
REGIONS = Path("regions", _SPARSE | _CONDITIONS | _ANY_GEOMETRY | _RUNGE_KUTTA | _THROUGH_ATOMS | {Stepping.RAMP})
DENSE = Path("dense", _ANY_STACK | _ANY_GEOMETRY | _RUNGE_KUTTA | {Stepping.NOISE, Stepping.RAMP})
GPU_BLOCK = Path("block", _ONE_DENSE_LAYER | _RUNGE_KUTTA | {Stepping.NOISE, Stepping.RAMP})
GPU_ARRAY = Path("array", _ANY_STACK | _ANY_GEOMETRY | _RUNGE_KUTTA | {Stepping.NOISE, Stepping.RAMP})
SCIPY_ACTIVE_COLUMNS = Path("scipy, active columns", _ONE_DENSE_LAYER | {Stepping.SCIPY})
SCIPY = Path("scipy", _ANY_EQUATION | {Stepping.SCIPY, Stepping.RAMP})

# Stepping by a clock.
_ON_A_CLOCK = frozenset({Stepping.FIXED, Stepping.NOISE, Stepping.RAMP})
_ONE_WIRING = _ONE_DENSE_LAYER | {Equation.CONVOLUTION}  # one layer, whose weights are the same for all samples
CLOCKED_REFERENCE = Path("clocked reference", _ANY_EQUATION | _ON_A_CLOCK | frozenset(Clocked))
EVENT_DRIVEN = Path("event-driven", _ONE_WIRING | _ON_A_CLOCK | {Clocked.SPIKES, Clocked.INTEGERS, Clocked.DELAY})
GPU_INTEGERS = Path("integer array", _ONE_WIRING | _ON_A_CLOCK | {Clocked.INTEGERS})

# The steady state of one layer.
COORDINATE_DESCENT = Path("coordinate descent", _CONVEX_ENERGY | _BOUNDARIES)
SET_DESCENT = Path("set descent", _CONVEX_THRESHOLDS | _UNLIKE_GROUPS | {Equation.UNEQUAL_TAU})
PROXIMAL_DESCENT = Path("proximal descent", _CONVEX_ENERGY | _BOUNDARIES | {Equation.NEVER_SILENT})
SETTLING = Path("settling", _ANY_EQUATION)

# Gradients through steps.
SPARSE_ADJOINT = Path("sparse adjoint", _SPARSE | _BOUNDARIES | {Equation.CONVOLUTION, Equation.MASK})
SET_ADJOINT = Path("set adjoint", _SPARSE | _EVERY_NEURON)
FUSED_ADJOINT = Path("fused adjoint", _ANY_MODEL | _ANY_GEOMETRY | {Equation.HIERARCHY, Equation.FEEDBACK})
ARRAY_ADJOINT = Path("array adjoint", _ANY_MODEL | _ANY_GEOMETRY | {Equation.HIERARCHY, Equation.FEEDBACK})

# Gradients at the steady state of one layer.
SPARSE_IMPLICIT = Path("sparse implicit", SPARSE_ADJOINT.supports | {Equation.UNEQUAL_TAU})
SET_IMPLICIT = Path("set implicit", _SPARSE | {Equation.NEVER_SILENT, Equation.UNEQUAL_TAU})
ARRAY_IMPLICIT = Path("array implicit", _ANY_MODEL | _BOUNDARIES)

# The energy of saved states.
SPARSE_ENERGY = Path("sparse energy", _ANY_STACK | _ANY_GEOMETRY)
ARRAY_ENERGY = Path("array energy", _ANY_EQUATION)

ACTIVE_COLUMNS_NEURONS = range(128, 4097)  # where SciPy's solvers gain from `W` spelt out, at most 130 MB


def choose(backend: Backend, needs: Features, candidates: Sequence[Path]) -> Path:
    """The first of the back end's `candidates` that supports all that the job needs."""
    for path in candidates:
        if needs <= path.supports:
            return path
    missing = min((needs - path.supports for path in candidates), key=len)
    raise BackendError(
        f"backend {backend.name!r} has no path that supports {' and '.join(sorted(missing))} in this job"
    )


def stepping_path(backend: Backend, needs: Features, control: Control, network: Network, samples: int) -> Path:
    """For a Runge-Kutta table. `needs` covers the whole run, of which `network` may show only one moment."""
    return choose(backend, needs | control.features, backend.stepping_paths(network, control.table, samples))


def scipy_path(backend: Backend, needs: Features, network: Network) -> Path:
    """For SciPy's solvers, which compute on the host whatever the back end."""
    candidates = (SCIPY_ACTIVE_COLUMNS, SCIPY) if network.size in ACTIVE_COLUMNS_NEURONS else (SCIPY,)
    return choose(backend, needs | {Stepping.SCIPY}, candidates)


def steady_path(backend: Backend, population: Population) -> Path:
    """Where no solver applies, the ODE itself is followed until it rests."""
    return choose(backend, population.features, (*backend.steady_paths, SETTLING))
