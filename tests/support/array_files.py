"""Writers of every array format, by its own library or by hand from its specification."""

import gzip
import struct

import h5py
import numpy as np
import safetensors.numpy
import scipy.io

X = np.arange(24.0).reshape(4, 3, 2) / 8


def idx_bytes(x):
    code = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}[x.dtype.str[1:]]
    return struct.pack(f">HBB{x.ndim}I", 0, code, x.ndim, *x.shape) + x.astype(x.dtype.newbyteorder(">")).tobytes()


def write_hdf5(path, **named):
    with h5py.File(path, "w") as file:
        for name, x in named.items():
            file[name] = x


def write_safetensors(path, **named):
    arrays = {name: np.array(x, np.complex64 if np.iscomplexobj(x) else None, order="C") for name, x in named.items()}
    safetensors.numpy.save_file(arrays, path)


def write_v73(path, title=b"MATLAB 7.3 MAT-file", **named):
    with h5py.File(path, "w", userblock_size=512) as file:
        fill_v73(file, named)
    with open(path, "r+b") as file:
        file.write(title.ljust(124) + b"\0\2IM")


def fill_v73(group, named):
    for name, x in named.items():
        if isinstance(x, dict):
            fill_v73(group.create_group(name), x)
            kind = "struct"
        elif isinstance(x, str):
            group[name] = np.uint16([[ord(letter)] for letter in x])
            kind = "char"
        else:
            group[name] = np.atleast_2d(x).T
            kind = {"float64": "double", "float32": "single"}.get(x.dtype.name, x.dtype.name)
        group[name].attrs["MATLAB_class"] = np.bytes_(kind)


CONTAINERS = {
    "a.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "a.h5": write_hdf5,
    "v6.mat": lambda path, **named: scipy.io.savemat(path, named),
    "v7.mat": lambda path, **named: scipy.io.savemat(path, named, do_compression=True),
    "v73.mat": write_v73,
    "a.safetensors": write_safetensors,
}
WRITERS = {
    "a.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big-endian.npy": lambda path, x: np.save(path, x.astype(x.dtype.newbyteorder(">"))),
    "fortran.npz": lambda path, x: np.savez(path, np.asfortranarray(x)),
    "a-idx": lambda path, x: path.write_bytes(idx_bytes(x)),
    "a-idx.gz": lambda path, x: path.write_bytes(gzip.compress(idx_bytes(x), mtime=0)),
    **{name: lambda path, x, write=write: write(path, x=x) for name, write in CONTAINERS.items()},
}
