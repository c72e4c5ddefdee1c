"""A layer's history while it is still being written."""

import numpy as np

from slca_sim.storage.trainingfile import History

# The columns that grow by a row at a time, and those of which only the latest value is kept.
GROWING = {
    "phase": np.int16,
    "loss": np.float32,
    "learning_rate": np.float32,
    "lipschitz": np.float32,
    "dt": np.float32,
    "reported_at": np.int64,
    "error": np.float64,
    "energy": np.float64,
    "active": np.float64,
    "snapshots": np.float32,
    "redrawn_at": np.int64,
    "redrawn": np.int64,
}
LATEST = ("usage", "targets", "reconstructions")


class Journal:
    def __init__(self, held_out: int, earlier: History | None = None) -> None:
        self.held_out = held_out
        self._rows = {name: list(getattr(earlier, name, ())) for name in GROWING}
        self._latest = {name: getattr(earlier, name, np.empty(0)) for name in LATEST}

    def add(self, **values: object) -> None:
        """Each value goes to the column of its name."""
        for name, value in values.items():
            if name in GROWING:
                self._rows[name].append(value)
            else:
                self._latest[name] = np.asarray(value, np.float32)

    def has_report(self, update: int) -> bool:
        """Whether the latest report was made after this many updates."""
        return self._rows["reported_at"][-1:] == [update]

    def history(self) -> History:
        columns = {name: np.array(self._rows[name], dtype) for name, dtype in GROWING.items()}
        return History(**columns, **self._latest, held_out=self.held_out, of_signals=False)
