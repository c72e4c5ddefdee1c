"""The kernels' vectors of draws against `model.noise`, on hashes that are chosen to be the hardest."""

import itertools

import numpy as np

from slca_sim.backends.numba.linalg.matrix import Matrix
from slca_sim.backends.numba.runtime.jit import kernel
from slca_sim.backends.numba.runtime.simd import numbers_per_vector, store, vector_length
from slca_sim.backends.numba.runtime.structs import Packed, unpacker
from slca_sim.backends.numba.runtime.threads import Queue, run_kernel
from slca_sim.backends.numba.stepping.gaussian import gaussians, hashed
from slca_sim.model import noise

WORD = 2**64
unpack_matrix = unpacker(Matrix)


@kernel
def draw(words, count, prototype):
    """One vector for each sample's key, at step 0. The keys stand in the place of the rows."""
    out, keys = unpack_matrix(words, 0, prototype)
    for index in range(count[0]):
        store(out, index * vector_length(out), gaussians(out, hashed(keys[index], 0), 0))


def key_that_hashes_to(bits):
    """The inverse of the hash, for the counter 0."""

    def unmixed(value, shift):
        return value ^ (value >> shift) ^ (value >> 2 * shift)

    bits = unmixed(bits, 31) * pow(int(noise.MULTIPLIERS[1]), -1, WORD) % WORD
    bits = unmixed(bits, 27) * pow(int(noise.MULTIPLIERS[0]), -1, WORD) % WORD
    return (unmixed(bits, 30) - int(noise.GOLDEN)) % WORD


def test_every_draw_is_right_to_rounding_even_in_the_tails(dtype):
    edges = [0, 2**10, 2**24, 2**30, 2**31, 3 * 2**30, int(2**30.5), int(2**31.5), 2**32 - 2**9]
    halves = [(edge + offset) % 2**32 for edge in edges for offset in (-2, -1, 0, 1)]
    hashes = [upper << 32 | lower for upper, lower in itertools.product(halves, halves)]
    keys = np.array([key_that_hashes_to(key_that_hashes_to(bits)) for bits in hashes], np.uint64)
    found = np.zeros((len(keys), numbers_per_vector(dtype)), dtype)
    call = [Packed(dtype, Matrix(found, keys.view(np.int64))), np.array([len(keys)])]
    run_kernel(draw, dtype, [call], Queue.of(0))

    expected = noise.gaussian(keys, np.zeros(len(keys), int), found.shape[1])
    assert expected.max() > 6.7 and expected.min() < -6.7, "the longest draws that there are"
    # The reference rounds its angle, which shows where the cosine is near zero.
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps, atol=1e-14)
