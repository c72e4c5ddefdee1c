// What a block knows of its sample. Thread k owns the neurons k, k + blockDim.x, ...

#include "plan.cuh"

#define EACH_OWN_NEURON(neuron, sample) \
    for (int neuron = threadIdx.x; neuron < sample.plan.neurons; neuron += blockDim.x)

// Where du/dt is evaluated.
struct Point {
    real* u;
    real* a;
};

struct Sample {
    Plan plan;
    Progress progress;

    const real* table;    // the Butcher table: see the three functions below
    const double* nodes;  // the fraction of a step at which each of its points lies
    const Layer* layers;
    const double* curves;  // of the tabulated thresholds
    const real* group_lam;
    const real* rates;       // 1 / tau, but 0 for padding, which neither its target nor noise can then move
    const real* drive_ramp;  // how fast this sample's drive changes, or null

    const double* save_times;
    real* saved_u;  // this sample's part of the first row, or null
    double* step_times;

    const real* drive;  // null if the inflow includes it
    const real* inflow;
    real* u;       // at the start of the step
    real* slopes;  // one a point of the step
    Point point;
    Point previous;
    real* scratch;  // SCRATCH_NUMBERS a warp, in shared memory
};

INLINE const real* stage_weights(const Sample& sample, int stage) {
    return sample.table + stage * points_of(sample.plan);
}

INLINE const real* error_weights(const Sample& sample) { return stage_weights(sample, points_of(sample.plan)); }

// (points, degree)
INLINE const real* interpolation_weights(const Sample& sample) {
    return stage_weights(sample, points_of(sample.plan) + 1);
}

INLINE real& slope(const Sample& sample, int stage, int neuron) {
    return sample.slopes[(long long)stage * sample.plan.neurons + neuron];
}

// Where this block's sample starts in an array of (samples, neurons).
INLINE long long sample_offset(const Plan& plan) { return (long long)blockIdx.x * plan.neurons; }

// This block's sample. Each kernel then says where it keeps the arrays from `drive` on.
INLINE Sample this_sample(RUN_PARAMETERS) {
    Sample sample = {};
    sample.plan = plan;
    sample.progress = progress[blockIdx.x];
    sample.table = table;
    sample.nodes = nodes;
    sample.layers = layers;
    sample.curves = curves;
    sample.group_lam = group_lam;
    sample.rates = rates;
    sample.drive_ramp = drive_ramp ? drive_ramp + sample_offset(plan) : nullptr;
    sample.save_times = save_times;
    sample.saved_u = saved_u ? saved_u + sample_offset(plan) : nullptr;
    sample.step_times = step_times ? step_times + blockIdx.x * plan.logged_steps : nullptr;
    return sample;
}
