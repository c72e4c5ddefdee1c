// The equation of model/population.py, tau du/dt = drive + inflow - u. Each kernel gets the inflow, -W a, its own way.

// Make the current point's code. Each thread measures its own neuron's group, which keeps reads and writes coalesced.
INLINE void activate(const Sample& sample) {
    const Layer* layer = sample.layers;
    EACH_OWN_NEURON(neuron, sample) {
        while (neuron >= layer->end_neuron) ++layer;
        int members = layer->members;
        int group = (neuron - layer->first_neuron) / members;
        const real* group_u = sample.point.u + layer->first_neuron + group * members;
        real strength = strength_of(layer->threshold, group_u, members);
        real lam = sample.group_lam[layer->first_group + group];
        sample.point.a[neuron] = code_of(layer->threshold, sample.curves, sample.point.u[neuron], strength, lam);
    }
}

// How long after the segment's origin a stage of the step under way lies.
INLINE real elapsed_at(const Sample& sample, int stage) {
    return real(sample.progress.t + sample.nodes[stage] * sample.progress.step - sample.plan.origin);
}

// tau du/dt at the current point, once its inflow is there. The target is linear in the input, and so in a ramp.
INLINE real distance_to_target(const Sample& sample, int neuron, real elapsed) {
    real u = sample.point.u[neuron];
    real target = (sample.drive ? sample.drive[neuron] : 0) + sample.inflow[neuron];
    if (sample.plan.factored) target += sample.point.a[neuron];
    if (sample.drive_ramp) target += elapsed * sample.drive_ramp[neuron];
    return target - u;
}

// du/dt: each neuron relaxes towards its target.
INLINE real slope_towards(const Sample& sample, int neuron, real distance) { return distance * sample.rates[neuron]; }

// Euler-Maruyama's noise counts as part of the first slope, so that interpolation includes it.
INLINE real noisy_first_slope(const Sample& sample, int neuron) {
    if (sample.plan.noise == 0) return slope(sample, 0, neuron);
    const Progress& progress = sample.progress;
    real first_slope = slope(sample, 0, neuron);
    double spread = sample.plan.noise * sqrt(sample.rates[neuron] / progress.step);
    return first_slope + real(spread * gaussian(progress.noise_keys, progress.steps, neuron));
}
