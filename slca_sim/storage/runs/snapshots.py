"""The hidden state of a run on a clock, in its file, so that even a killed run resumes exactly.

There are two slots. A new state goes into the one that the last committed row does not rest on.
"""

import h5py
import numpy as np

from slca_sim.model.clocked.circuit import Circuit
from slca_sim.results.record import Snapshot
from slca_sim.storage.labelled import Labelled

SLOTS = 2
UNWRITTEN = -1


class SnapshotSlots:
    def __init__(self, root: Labelled, circuit: Circuit, batch_axis: str, samples: int) -> None:
        self._states = root.add(
            "hidden_state",
            ["slot", batch_axis, "plane", "neuron"],
            f"the planes {', '.join(circuit.variables)}, and then any delay line",
            data=np.zeros((SLOTS, samples, circuit.planes, circuit.network.size)),
        )
        self._steps = root.add("hidden_steps", ["slot"], "steps before that state", data=np.full(SLOTS, UNWRITTEN))
        self._held = [UNWRITTEN] * SLOTS

    def write(self, snapshot: Snapshot) -> None:
        """The slot is marked as unwritten meanwhile. The caller flushes before it commits what rests on it."""
        if snapshot.steps in self._held:
            return
        slot = int(np.argmin(self._held))
        self._steps[slot] = UNWRITTEN
        self._steps.file.flush()
        self._states[slot] = snapshot.state
        self._steps.file.flush()
        self._steps[slot] = self._held[slot] = snapshot.steps


def read_snapshot(file: h5py.File, steps: int) -> Snapshot | None:
    """None if the file has no state after so many steps, or a live writer has moved on from it."""
    if "hidden_state" not in file:
        return None
    for slot in np.flatnonzero(file["hidden_steps"][()] == steps):
        state = file["hidden_state"][slot]
        if file["hidden_steps"][slot] == steps:
            return Snapshot(steps, state)
    return None
