"""Fills Numba's cache in parallel, so that the test workers don't each compile every kernel."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import slca_sim as slca


def simulating(layer, x):
    slca.simulate(layer, x, t_end=0.1, backend="numba")
    slca.simulate(layer, x, t_end=0.1, mismatch={"taus": 0.1}, backend="numba")
    large = slca.Layer(np.eye(256, dtype=x.dtype)[:, None], layer.lam)
    slca.simulate(large, np.ones(256, x.dtype), t_end=0.1, weight_bits=8, mismatch={"weights": 0.1}, backend="numba")
    slca.simulate(layer, x, t_end=0.1, neuron=slca.Spiking("delta"), backend="numba")
    slca.simulate(layer, slca.Frames([x] * 20, np.arange(20) / 100), t_end=0.2, backend="numba")
    convolution = slca.ConvLayer(layer.basis.reshape(2, 2, 2, 2, 1), layer.lam)
    slca.simulate(convolution, x.reshape(16, 16), t_end=0.1, backend="numba")


def learning(layer, x):
    slca.encode(layer, x, backend="numba")
    slca.encode(slca.ConvLayer(layer.basis.reshape(2, 2, 2, 2, 1), layer.lam), x.reshape(16, 16), backend="numba")
    slca.basis_gradient(layer, x, steps=2, dt=0.1, backend="numba")
    slca.vjp(layer, x, np.ones((2, 2)), backend="numba")


def everything(dtype):
    """One process for each dtype, since its kernels share the routines that it has compiled."""
    layer = slca.Layer(np.eye(4, dtype=dtype).reshape(2, 2, 4), lam=0.1)
    x = np.ones((64, 4), dtype)
    simulating(layer, x)
    learning(layer, x)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(everything, ["float32", "float64"]))
