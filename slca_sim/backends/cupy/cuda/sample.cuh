// What a block of the block path knows of its sample, which has one dense layer and lives in shared memory.
//
// One block steps one sample, and no block reads what another writes.
// Thread k owns the neurons k, k + blockDim.x, ..., and reads another thread's only after a barrier.

#include "plan.cuh"
#include "rows.cuh"

#define EACH_OWN_NEURON(neuron, sample) \
    for (int neuron = threadIdx.x; neuron < sample.plan.neurons; neuron += blockDim.x)

// Where du/dt is evaluated.
struct Point {
    real* u;
    real* a;
};

// Every point of a run of fixed steps, for the adjoint: (entries, samples, neurons).
struct Tape {
    real* u;
    real* a;
    int* last_active;  // for each neuron, the last entry in which its code was not 0
    int skipped;       // points before the first entry
};

struct Sample {
    Plan plan;
    Progress progress;

    const real* table;    // the Butcher table: see the three functions below
    const double* nodes;  // the fraction of a step at which each of its points lies
    Threshold threshold;
    const double* curves;  // of a tabulated threshold
    const real* group_lam;
    const real* rates;       // 1 / tau, but 0 for padding, which neither its target nor noise can then move
    const real* drive_ramp;  // how fast this sample's drive changes, or null
    Coupling coupling;

    // Those of the whole batch, which as arguments of the kernel need no registers.
    const double* save_times;
    real* saved_u;  // (saves, samples, neurons), or null
    double* step_times;
    Tape tape;

    // The rest is in shared memory.
    real* drive;
    real* inflow;
    real* u;       // at the start of the step
    real* slopes;  // one row a point of the step, as long as a row of the coupling
    Point point;
    Point previous;
    List list;
    real* scratch;  // SCRATCH_NUMBERS a warp
};

INLINE const real* stage_weights(const Sample& sample, int stage) { return sample.table + stage * (STAGES + 1); }

INLINE const real* error_weights(const Sample& sample) { return stage_weights(sample, STAGES + 1); }

// (points, degree)
INLINE const real* interpolation_weights(const Sample& sample) { return stage_weights(sample, STAGES + 2); }

INLINE real& slope(const Sample& sample, int stage, int neuron) {
    return sample.slopes[stage * sample.coupling.width + neuron];
}

constexpr int POINT_ROWS = 4;  // they follow the slopes

INLINE void place_points(Sample& sample) {
    int width = sample.coupling.width;
    real* first = sample.slopes + (STAGES + 1) * width;
    sample.point = {first, first + width};
    sample.previous = {first + 2 * width, first + 3 * width};
}

// What lasts from one step to the next, and can change. The other fields then need no registers once they are read.
INLINE void copy_changes(Progress& to, const Progress& from) {
    to.t = from.t;
    to.steps = from.steps;
    to.status = from.status;
    to.next_save = from.next_save;
    to.leg_done = from.leg_done;
    if (WITH_ADAPTIVE) {
        to.next_step = from.next_step;
        to.rejected = from.rejected;
    } else {
        to.unstable_steps = from.unstable_steps;
    }
}

// Where this block's sample starts in an array of (samples, neurons).
INLINE long long sample_offset(const Plan& plan) { return (long long)blockIdx.x * plan.neurons; }

// This block's sample, but for the coupling, the tape and what is in shared memory.
INLINE Sample this_sample(RUN_PARAMETERS) {
    Sample sample = {};
    sample.plan = plan;
    sample.plan.adaptive = WITH_ADAPTIVE;  // as a constant, it removes the other kind of step
    sample.progress = progress[blockIdx.x];
    sample.table = table;
    sample.nodes = nodes;
    sample.threshold = layers->threshold;
    sample.curves = curves;
    sample.group_lam = group_lam;
    sample.rates = rates;
    sample.drive_ramp = WITH_RAMP ? drive_ramp + sample_offset(plan) : nullptr;
    sample.save_times = save_times;
    sample.saved_u = saved_u;
    sample.step_times = step_times;
    return sample;
}
