// The equation of model/population.py for the block path: tau du/dt = drive + inflow - u, with the inflow -W a.

#include "noise.cuh"
#include "sample.cuh"

// Make the current point's code. Each thread measures its own neuron's group, which keeps reads and writes coalesced.
INLINE void activate(const Sample& sample) {
    EACH_OWN_NEURON(neuron, sample) {
        int group = neuron / MEMBERS;
        real strength = strength_of(sample.threshold, sample.point.u + group * MEMBERS, MEMBERS);
        real lam = sample.group_lam[group];
        sample.point.a[neuron] = code_of(sample.threshold, sample.curves, sample.point.u[neuron], strength, lam);
    }
}

// The current point's inflow, from the rows of its active neurons.
INLINE void add_active_rows(const Sample& sample) {
    const real* a = sample.point.a;
    int count = list_where(sample.list, sample.plan.neurons, [&](int neuron) { return a[neuron] != 0; });
    add_rows<1>(
        sample.coupling, sample.list, count, [&](int neuron) { return a + neuron; },
        [&](int neuron, const real* sums) { sample.inflow[neuron] = sums[0]; });
}

// How long after the segment's origin a stage of the step under way lies.
INLINE real elapsed_at(const Sample& sample, int stage) {
    return real(sample.progress.t + sample.nodes[stage] * sample.progress.step - sample.plan.origin);
}

// tau du/dt at the current point, once its inflow is there. The target is linear in the input, and so in a ramp.
INLINE real distance_to_target(const Sample& sample, int neuron, real elapsed) {
    real target = sample.drive[neuron] + sample.inflow[neuron];
    if (WITH_RAMP) target += elapsed * sample.drive_ramp[neuron];
    return target - sample.point.u[neuron];
}

// Euler-Maruyama's noise counts as part of the first slope, so that interpolation includes it.
INLINE real noisy_first_slope(const Sample& sample, int neuron) {
    real first_slope = slope(sample, 0, neuron);
    if (!WITH_NOISE) return first_slope;
    const Progress& progress = sample.progress;
    double spread = sample.plan.noise * sqrt(sample.rates[neuron] / progress.step);
    return first_slope + real(spread * gaussian(progress.noise_keys, progress.steps, neuron));
}
