"""What both ways to step a batch are given."""

from typing import NamedTuple

import numpy as np

from slca_sim.backends.cupy import layout
from slca_sim.backends.cupy.card import DeviceArray


class Arguments(NamedTuple):
    """RUN_PARAMETERS in plan.cuh. None is a null pointer."""

    plan: np.ndarray
    tables: layout.Tables
    save_times: DeviceArray | None
    saved_u: DeviceArray | None
    step_times: DeviceArray | None
    progress: DeviceArray
    u: DeviceArray
    drive: DeviceArray | None
    drive_ramp: DeviceArray | None

    def flat(self) -> tuple[object, ...]:
        plan, tables, *arrays = self
        return (plan, *tables, *arrays)
