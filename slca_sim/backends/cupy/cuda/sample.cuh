// What a block knows of its sample. `Plan`, `Progress` and `Layer` mirror dtypes in layout.py, as the tests check.

// What is the same for every sample of a launch.
struct Plan {
    double dt;
    double rtol;
    double atol;
    double least_share;  // of the tolerance, which holds near rest
    double noise;
    double origin;          // of the segment, and so of the grid of fixed steps
    double end;             // of the segment
    double until;           // the end of the leg
    double unstable_decay;  // the step times a decay rate, from which on a fixed step counts as unstable
    double evidence_floor;  // the least squared change in the code, relative to `u`, that is more than rounding
    double steepest;        // a bound on the slope of every threshold
    double error_exponent;  // turns a step's error into a factor for the next step
    long long max_steps;
    long long logged_steps;  // the length of a sample's `step_times`
    int samples;
    int neurons;
    int layers;
    int stages;
    int degree;  // of the polynomials that interpolate within a step
    int adaptive;
    int saves;     // the number of save times
    int factored;  // the inflow went through the input space, and so lacks the code itself
};

// Where a sample stands: `State` of backends/protocol.py, and the step that is under way.
// Every thread keeps its own, identical copy, so all of them branch together.
struct Progress {
    double t;
    double next_step;
    double rest_speed;
    double atol_unit;
    double speed;  // the length of tau du/dt at `t`
    double step;
    double step_end;
    long long steps;
    long long rejected;
    long long unstable_steps;
    long long status;
    long long next_save;
    long long leg_done;  // the sample has stopped, or has reached `until`
    long long looks_unstable;
    unsigned long long noise_keys;
};

struct Layer {
    int first_neuron;
    int end_neuron;
    int members;
    int first_group;
    Threshold threshold;
};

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

// A step evaluates du/dt at its start, at each inner stage and at its end.
INLINE int points_of(const Plan& plan) { return plan.stages + 1; }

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

// Both stepping kernels start with these parameters, which are `Arguments` in launches.py.
#define RUN_PARAMETERS                                                                                         \
    Plan plan, const real* table, const double* nodes, const Layer* layers, const double* curves,              \
        const real* group_lam, const real* rates, const double* save_times, real* saved_u, double* step_times, \
        Progress* progress, real* u, const real* drive, const real* drive_ramp
#define RUN_ARGUMENTS                                                                                          \
    plan, table, nodes, layers, curves, group_lam, rates, save_times, saved_u, step_times, progress, u, drive, \
        drive_ramp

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
