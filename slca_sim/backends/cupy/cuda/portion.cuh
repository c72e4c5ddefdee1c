// What a block of the array path knows: its share of every layer of one sample, in whole groups.
//
// `u` and the slopes have the samples first. The code, the amplitudes and the inflow have the layers first, so that
// each layer's are one matrix for cuBLAS.
#include "spread.cuh"
#include "plan.cuh"
#include "noise.cuh"

struct Portion {
    const Plan& plan;
    Progress& progress;  // in shared memory, where it costs no registers
    int blocks;

    const real* table;
    const double* nodes;
    const Layer* layers;
    const double* curves;
    const real* group_lam;
    const real* rates;
    const double* save_times;
    real* saved_u;
    double* step_times;

    // These are the whole batch's. An offset is cheaper to keep than a pointer into each.
    real* u;
    const real* drive;
    const real* drive_ramp;
    const real* inflow;
    real* slopes;
    const real* point_u;  // where du/dt is being evaluated
    const real* point_a;
    const real* previous_u;
    real* next_u;
    real* other_a;  // that of the previous point, until that of the next replaces it
    real* sigma;    // of the next point, in all layers but the highest
    real* parts;    // of sums and maxima: (samples, slots, blocks)
    int slots;
};

#define EACH_LAYER(layer, portion) \
    for (const Layer* layer = portion.layers; layer < portion.layers + portion.plan.layers; ++layer)

INLINE int groups_in(const Layer& layer) { return (layer.end_neuron - layer.first_neuron) / layer.members; }

INLINE Range own_groups(const Portion& portion, const Layer& layer) {
    return own_share(groups_in(layer), portion.blocks);
}

INLINE Range neurons_in(const Layer& layer, Range groups) {
    return {layer.first_neuron + groups.first * layer.members, layer.first_neuron + groups.end * layer.members};
}

INLINE Range own_neurons(const Portion& portion, const Layer& layer) {
    return neurons_in(layer, own_groups(portion, layer));
}

// What to add to a neuron's number in an array that has the samples first.
INLINE long long state_offset(const Portion& portion) { return own_sample(portion.blocks) * portion.plan.neurons; }

// Likewise in one that has the layers first.
INLINE long long code_offset(const Portion& portion, const Layer& layer) {
    long long before_layer = (long long)portion.plan.samples * layer.first_neuron;
    return before_layer + own_sample(portion.blocks) * (layer.end_neuron - layer.first_neuron) - layer.first_neuron;
}

INLINE real* own_parts(const Portion& portion, int slot) {
    return portion.parts + (own_sample(portion.blocks) * portion.slots + slot) * portion.blocks;
}

// A step's last slope is the next one's first. So the two change places with every step, and nothing is copied.
INLINE real* slopes_at(const Portion& portion, int stage) {
    const Plan& plan = portion.plan;
    bool exchanged = portion.progress.steps % 2 && (stage == 0 || stage == plan.stages);
    int place = exchanged ? plan.stages - stage : stage;
    return portion.slopes + (own_sample(portion.blocks) * points_of(plan) + place) * plan.neurons;
}

// A row of the Butcher table. After the points' rows come the error's weights, and then those that interpolate.
INLINE const real* table_row(const Portion& portion, int row) { return portion.table + row * points_of(portion.plan); }

// Euler-Maruyama's noise counts as part of the first slope, so that interpolation includes it.
INLINE real slope_noise(const Portion& portion, int neuron) {
    if (!WITH_NOISE || portion.plan.noise == 0) return 0;
    const Progress& progress = portion.progress;
    double spread = portion.plan.noise * sqrt(portion.rates[neuron] / progress.step);
    return real(spread * gaussian(progress.noise_keys, progress.steps, neuron));
}
