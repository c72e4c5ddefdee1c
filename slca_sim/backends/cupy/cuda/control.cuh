// The rules of integrators/control.py: the error norm, the test for instability, the step size, and when to stop.

// Sums over the neurons at one point. All but the first cover only the neurons whose code has changed since the last.
enum { SPEED_SQUARED, CHANGE_SQUARED, CHANGE_ALONG_U, CHANGE_ALONG_DECAY, U_SQUARED, POINT_SUMS };

INLINE void add_evidence(const Sample& sample, int stage, int neuron, real u, real new_slope, real* sums) {
    real change = sample.point.a[neuron] - sample.previous.a[neuron];
    if (change == 0) return;
    sums[CHANGE_SQUARED] += change * change;
    sums[CHANGE_ALONG_U] += change * (u - sample.previous.u[neuron]);
    sums[CHANGE_ALONG_DECAY] += change * (slope(sample, stage - 1, neuron) - new_slope);
    sums[U_SQUARED] += u * u;
}

// Whether the motion between the last two points decays faster than a fixed step can follow.
INLINE bool looks_unstable(const Sample& sample, const real* sums) {
    bool evident = sums[CHANGE_SQUARED] > real(sample.plan.evidence_floor) * sums[U_SQUARED];
    real motion = larger(sums[CHANGE_ALONG_U], sums[CHANGE_SQUARED] / real(sample.plan.steepest));
    return evident && sample.progress.step * sums[CHANGE_ALONG_DECAY] >= sample.plan.unstable_decay * motion;
}

// From the lengths of a layer's longest group and of its longest move.
INLINE double allowed_error(const Sample& sample, double size, double motion) {
    double relative = sample.plan.rtol * size;
    double tolerance = sample.plan.atol * sample.progress.atol_unit + relative;
    bool near_rest = MOTION_SHARE * motion < relative;
    if (!near_rest) return tolerance;
    double share = MOTION_SHARE * motion / relative;
    return tolerance * (share > sample.plan.least_share ? share : sample.plan.least_share);
}

// One layer's largest error in a group, over what the tolerances allow.
INLINE real layer_error(const Sample& sample, const Layer& layer) {
    enum { ERROR_SQUARED, STATE_SQUARED, MOTION_SQUARED, MAXIMA };
    const real* weights = error_weights(sample);
    real step = real(sample.progress.step);
    int members = layer.members;
    int groups = (layer.end_neuron - layer.first_neuron) / members;
    real largest[MAXIMA] = {};
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
        int first = layer.first_neuron + group * members;
        real error = 0;
        real before = 0;
        real after = 0;
        real motion = 0;
        for (int neuron = first; neuron < first + members; ++neuron) {
            real sum = 0;
#pragma unroll 4  // left to itself, the compiler takes more registers here
            for (int stage = 0; stage < points_of(sample.plan); ++stage) {
                sum += weights[stage] * slope(sample, stage, neuron);
            }
            error += (step * sum) * (step * sum);
            before += sample.u[neuron] * sample.u[neuron];
            after += sample.point.u[neuron] * sample.point.u[neuron];
            real move = sample.point.u[neuron] - sample.u[neuron];
            motion += move * move;
        }
        largest[ERROR_SQUARED] = larger(largest[ERROR_SQUARED], error);
        largest[STATE_SQUARED] = larger(largest[STATE_SQUARED], larger(before, after));
        largest[MOTION_SQUARED] = larger(largest[MOTION_SQUARED], motion);
    }
    across_block<MAXIMUM, MAXIMA>(largest, sample.scratch);
    double allowed = allowed_error(sample, sqrt(largest[STATE_SQUARED]), sqrt(largest[MOTION_SQUARED]));
    return real(sqrt(largest[ERROR_SQUARED]) / allowed);
}

// A step passes at 1 or less. This reads other threads' slopes, so it must follow the barrier of `store_slope`.
INLINE real step_error(const Sample& sample) {
    real worst = 0;
    for (const Layer* layer = sample.layers; layer < sample.layers + sample.plan.layers; ++layer) {
        worst = larger(worst, layer_error(sample, *layer));
    }
    return worst;
}

// What multiplies a step whose error was `error`. An error that is NaN shrinks it most.
INLINE double step_factor(const Plan& plan, double error) {
    constexpr double LEAST_ERROR = 1e-30;  // 0 has no negative power
    double factor = SAFETY * pow(error < LEAST_ERROR ? LEAST_ERROR : error, plan.error_exponent);
    return factor > LEAST_FACTOR ? fmin(factor, MOST_FACTOR) : LEAST_FACTOR;
}

// A product that the compiler never fuses into a later sum, so that it rounds as it does on the host.
INLINE double unfused_product(double first, double second) { return __dmul_rn(first, second); }

INLINE void choose_free_step(const Plan& plan, Progress& progress) {
    progress.step_end = fmin(progress.t + progress.next_step, plan.end);
    progress.step = progress.step_end - progress.t;
}

INLINE double grid_slack(const Plan& plan, double time) {
    return fmin(fmax(SINGLE_ROUNDING * time / plan.dt, GRID_SLACK), MOST_GRID_SLACK);
}

// A fused multiply-add would put the grid a rounding error away from the host's save times.
INLINE void choose_grid_step(const Plan& plan, Progress& progress) {
    double sliver = unfused_product(grid_slack(plan, plan.end), plan.dt);
    double index = floor((progress.t - plan.origin) / plan.dt + grid_slack(plan, progress.t)) + 1;
    progress.step_end = plan.origin + unfused_product(index, plan.dt);
    if (progress.step_end > plan.end - sliver) progress.step_end = plan.end;
    bool whole = fabs(progress.step_end - progress.t - plan.dt) <= unfused_product(GRID_SLACK, plan.dt);
    progress.step = whole ? plan.dt : progress.step_end - progress.t;
}

INLINE void choose_step(const Plan& plan, Progress& progress) {
    progress.looks_unstable = 0;
    if (plan.adaptive) {
        choose_free_step(plan, progress);
    } else {
        choose_grid_step(plan, progress);
    }
}

// The checks come in the order that `Stepper.advance` promises.
INLINE long long status_of(const Plan& plan, const Progress& progress) {
    bool unfinished = progress.t < plan.end;
    bool vanished = progress.next_step < SHORTEST_STEP * progress.t || progress.next_step == 0;
    if (!isfinite(progress.speed) || (plan.adaptive && vanished && unfinished)) return FAILED;
    if (progress.speed <= progress.rest_speed) return SETTLED;
    return progress.steps >= plan.max_steps && unfinished ? CAPPED : RUNNING;
}
