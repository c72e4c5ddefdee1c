"""HDF5 datasets with named axes, as xarray and other netCDF readers expect them."""

from collections.abc import Mapping, Sequence

import h5py
import numpy as np
from numpy.typing import ArrayLike

AXIS_NAMES = {
    "sample": "index of the sample",
    "batch": "index of the sample, over all that were simulated",
    "group": "index of the group",
    "basis_group": "index of the group, over the whole basis",
    "member": "index of the member within its group",
    "row": "row of the position",
    "col": "column of the position",
    "position": "position along the signal",
    "frame": "index of the input frame",
}


class Labelled:
    """Adds datasets to one HDF5 group, with a dimension scale on every axis and a `long_name` on everything."""

    def __init__(self, group: h5py.Group, inherited: Mapping[str, h5py.Dataset] | None = None) -> None:
        self.group = group
        self.scales = dict(inherited or {})

    def axis(self, name: str, values: ArrayLike, long_name: str | None = None, **options: object) -> h5py.Dataset:
        """The scale of that name, made from `values` if it is not there yet."""
        if name not in self.scales:
            self.scales[name] = scale = self.group.create_dataset(name, data=values, **options)
            scale.attrs["long_name"] = long_name or AXIS_NAMES.get(name, f"index along {name}")
            scale.make_scale(name)
        return self.scales[name]

    def add(self, name: str, axes: Sequence[str], long_name: str, **options: object) -> h5py.Dataset:
        """A dataset, made with h5py's `options`. An axis that has no scale yet gets its indices as one."""
        dataset = self.group.create_dataset(name, **options)
        dataset.attrs["long_name"] = long_name
        for index, (axis, size) in enumerate(zip(axes, dataset.shape, strict=True)):
            scale = self.scales[axis] if axis in self.scales else self.axis(axis, np.arange(size))
            h5py.h5ds.attach_scale(dataset.id, scale.id, index)
        return dataset
