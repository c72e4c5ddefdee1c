"""What the event-driven kernel is given. It computes in float64 alone, so it is compiled once."""

from typing import NamedTuple

from slca_sim.backends.numba.equation.threshold import ThresholdData
from slca_sim.backends.numba.runtime.structs import Doubles, Ints, unpacker

ORDINARY, RATE, SIGNED_RATE, COUNT, DELTA, GRADED, INTEGER = range(7)


class Offsets(NamedTuple):
    """Where each variable begins in a thread's copy of a state. One that the model lacks is never touched."""

    u: int = 0
    sent: int = 0
    messages: int = 0
    spikes: int = 0
    saturations: int = 0
    charge: int = 0
    twin_u: int = 0
    twin_charge: int = 0
    inhibition: int = 0
    carry: int = 0
    drive: int = 0


class Integers(NamedTuple):
    hard: bool = False
    nonnegative: bool = False
    most: float = 0.0
    weight_scale: float = 1.0  # 2^−e
    step_scale: float = 1.0  # 2^−s


class Model(NamedTuple):
    kind: int
    neurons: int
    padded: int  # neurons, rounded up to whole vectors
    stride: int  # from one row of that copy to the next
    variables: int
    members: int
    delay: int  # in steps
    dt: float
    tau: float
    size: float
    is_uniform: bool  # all neurons have the same `lam` and the same rate
    offsets: Offsets
    integers: Integers
    threshold: ThresholdData
    lam: Doubles  # (padded,) one a neuron, and infinite in the padding
    rates: Doubles  # (padded,)


class Links(NamedTuple):
    """A `Wiring`."""

    width: int
    blocks: Doubles
    first_links: Ints
    targets: Ints
    kinds: Ints


class Steps(NamedTuple):
    """A `Stretch`, and the state that it moves on."""

    first: int
    length: int
    samples: int
    sample_size: int  # of one sample's state
    noisy: bool
    listed: bool
    state: Doubles
    drive: Doubles
    noise_keys: Ints
    noise_spread: Doubles  # (padded,)
    integer_noise: Doubles  # (samples, length, neurons): the host's, since a last bit of a draw could change an integer
    bars: Doubles  # (length,) of the graded code


class Share(NamedTuple):
    """One thread's samples, its scratch rows, which are padded, and its list of events."""

    first_sample: int
    end_sample: int
    state: Doubles  # the variables of the sample that is under way, and its drive
    lam: Doubles
    code: Doubles
    marks: Doubles  # not 0 for a neuron that may send
    amounts: Doubles  # what was sent, and then what arrives; 0 between steps
    lateral: Doubles  # `W` times what arrives; 0 between steps
    listed: Ints  # neurons
    events: Ints  # one counter
    keys: Ints
    sizes: Doubles


class Job(NamedTuple):
    model: Model
    links: Links
    steps: Steps
    share: Share


unpack_job = unpacker(Job)
