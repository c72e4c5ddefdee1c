// What the host tells a stepping kernel. `Plan`, `Progress` and `Layer` mirror dtypes in layout.py, as the tests check.

#include "threads.cuh"
#include "threshold.cuh"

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

// A step evaluates du/dt at its start, at each inner stage and at its end.
INLINE int points_of(const Plan& plan) { return plan.stages + 1; }

// Both stepping kernels start with these parameters, which are `Arguments` in launches.py.
#define RUN_PARAMETERS                                                                                         \
    Plan plan, const real* table, const double* nodes, const Layer* layers, const double* curves,              \
        const real* group_lam, const real* rates, const double* save_times, real* saved_u, double* step_times, \
        Progress* progress, real* u, const real* drive, const real* drive_ramp
#define RUN_ARGUMENTS                                                                                          \
    plan, table, nodes, layers, curves, group_lam, rates, save_times, saved_u, step_times, progress, u, drive, \
        drive_ramp
