// Membrane noise, with the draws of model/noise.py.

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

// Euler-Maruyama's noise counts as part of the first slope, so that interpolation includes it.
INLINE real noisy_first_slope(const Sample& sample, int neuron) {
    if (sample.plan.noise == 0) return slope(sample, 0, neuron);
    const Progress& progress = sample.progress;
    real first_slope = slope(sample, 0, neuron);
    double spread = sample.plan.noise * sqrt(sample.rates[neuron] / progress.step);
    return first_slope + real(spread * gaussian(progress.noise_keys, progress.steps, neuron));
}
