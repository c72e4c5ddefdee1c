"""Gaussian draws keyed by seed, sample, step and neuron, so that no thread, batch or restart can change them.

Each back end has its own copy of this short recipe, and the tests hold them to the same numbers: SplitMix64's
finaliser hashes the four keys in turn, and Box-Muller turns the two halves of the result into one draw.
"""

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))


def _hash(key: np.ndarray, counter: np.ndarray) -> np.ndarray:
    bits = key + GOLDEN * (counter.astype(np.uint64) + np.uint64(1))
    bits = (bits ^ (bits >> np.uint64(30))) * MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


def sample_keys(seed: int, samples: int) -> np.ndarray:
    """One uint64 key for each sample."""
    return _hash(_hash(np.zeros(1, np.uint64), np.array([seed])), np.arange(samples))


def fixed_draws(seed: int, stream: int, rows: np.ndarray, columns: int) -> np.ndarray:
    """Standard normal draws (rows, columns) that are apart from every sample's noise.

    A stored run draws its mismatch again when it is read, so this can't rest on NumPy's generators, whose
    streams may change between releases.
    """
    return gaussian(_stream_key(seed, stream), rows, columns)


def fixed_keys(seed: int, stream: int, rows: np.ndarray) -> np.ndarray:
    """The key of each row of `fixed_draws`, for a back end that makes the draws itself."""
    return _hash(_stream_key(seed, stream), rows)


def _stream_key(seed: int, stream: int) -> np.ndarray:
    return _hash(_hash(np.ones(1, np.uint64), np.array([seed])), np.array([stream]))


def gaussian(keys: np.ndarray, steps: np.ndarray, neurons: int) -> np.ndarray:
    """Standard normal draws (samples, neurons) for the samples' keys at their step counts."""
    bits = _hash(_hash(keys, steps)[:, None], np.arange(neurons))
    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(32)).astype(np.uint32) + 0.5) * 2.0**-32))
    # The cosine, from the tangent of half the angle: NumPy has vector code for that, which is eight times as fast.
    tangent = np.tan(bits.astype(np.uint32) * (np.pi * 2.0**-32))
    return radius * (2 / (1 + tangent * tangent) - 1)
