// Membrane noise, with the draws of model/noise.py.

#include "threads.cuh"

constexpr double TWO_TO_THE_32 = 4294967296.0;

// SplitMix64's finaliser.
INLINE unsigned long long hash(unsigned long long key, unsigned long long counter) {
    unsigned long long bits = key + GOLDEN * (counter + 1);
    bits = (bits ^ (bits >> 30)) * FIRST_MULTIPLIER;
    bits = (bits ^ (bits >> 27)) * SECOND_MULTIPLIER;
    return bits ^ (bits >> 31);
}

// Box-Muller, from the two halves of one hash.
INLINE double gaussian(unsigned long long key, long long step, int neuron) {
    unsigned long long bits = hash(hash(key, step), neuron);
    double radius = sqrt(-2 * log(((bits >> 32) + 0.5) / TWO_TO_THE_32));
    double half_turns = (bits & 0xffffffffull) / (TWO_TO_THE_32 / 2);
    return radius * cospi(half_turns);
}
