// The stage loop of a Runge-Kutta step, as in backends/numpy/stepper.py. Until the leg is done, both kernels repeat:
//
//     begin_stage(sample, stage);
//     ... compute the inflow from sample.point.a ...
//     stage = finish_stage(sample, stage);
//
// Stage 0 is the state itself, and the last stage is the new state. Its slope is the first of the next step, so every
// step starts at stage 1.

constexpr int FIRST_STAGE_OF_STEP = 1;

INLINE void add_evidence(const Sample& sample, int stage, int neuron, real u, real new_slope, real* sums) {
    real change = sample.point.a[neuron] - sample.previous.a[neuron];
    if (change == 0) return;
    sums[CHANGE_SQUARED] += change * change;
    sums[CHANGE_ALONG_U] += change * (u - sample.previous.u[neuron]);
    sums[CHANGE_ALONG_DECAY] += change * (slope(sample, stage - 1, neuron) - new_slope);
    sums[U_SQUARED] += u * u;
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
    double allowed = allowed_error(sample.plan, sample.progress, sqrt(largest[STATE_SQUARED]), sqrt(largest[MOTION_SQUARED]));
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

// Make the point of a stage, and its code. They take the place of the point before the last.
INLINE void begin_stage(Sample& sample, int stage) {
    Point reused = sample.previous;
    sample.previous = sample.point;
    sample.point = reused;

    const real* weights = stage_weights(sample, stage);
    real step = real(sample.progress.step);
    EACH_OWN_NEURON(neuron, sample) {
        real sum = stage > 0 && weights[0] != 0 ? weights[0] * noisy_first_slope(sample, neuron) : 0;
        for (int earlier = 1; earlier < stage; ++earlier) {
            if (weights[earlier] != 0) sum += weights[earlier] * slope(sample, earlier, neuron);
        }
        sample.point.u[neuron] = sample.u[neuron] + step * sum;
    }
    __syncthreads();  // a group's members belong to several threads
    activate(sample);
}

// Store a stage's slope, and watch a fixed step for instability.
// At either end of a step it is a barrier, and returns the length of tau du/dt.
INLINE real store_slope(Sample& sample, int stage) {
    bool watching = stage > 0 && !sample.plan.adaptive;
    real elapsed = sample.drive_ramp ? elapsed_at(sample, stage) : 0;
    real sums[POINT_SUMS] = {};
    EACH_OWN_NEURON(neuron, sample) {
        real u = sample.point.u[neuron];
        real distance = distance_to_target(sample, neuron, elapsed);
        real new_slope = slope_towards(sample, neuron, distance);
        slope(sample, stage, neuron) = new_slope;
        sums[SPEED_SQUARED] += distance * distance;
        if (watching) add_evidence(sample, stage, neuron, u, new_slope, sums);
    }
    if (watching) {
        across_block<SUM, POINT_SUMS>(sums, sample.scratch);
        sample.progress.looks_unstable |= looks_unstable(sample.plan, sample.progress, sums);
    } else if (stage == 0 || stage == sample.plan.stages) {
        across_block<SUM, 1>(&sums[SPEED_SQUARED], sample.scratch);
    }
    return sqrt(sums[SPEED_SQUARED]);
}

// Move to the end of the step.
INLINE void commit_step(Sample& sample, real speed) {
    Progress& progress = sample.progress;
    EACH_OWN_NEURON(neuron, sample) {
        sample.u[neuron] = sample.point.u[neuron];
        slope(sample, 0, neuron) = slope(sample, sample.plan.stages, neuron);
    }
    if (threadIdx.x == 0 && progress.steps < sample.plan.logged_steps) {
        sample.step_times[progress.steps] = progress.step_end;
    }
    progress.t = progress.step_end;
    progress.speed = speed;
    progress.steps += 1;
    progress.unstable_steps += progress.looks_unstable;
}

// Accept the step or reject it. One that ends after the leg is used for its save times and then forgotten.
INLINE void finish_step(Sample& sample, real speed) {
    Progress& progress = sample.progress;
    double error = sample.plan.adaptive ? step_error(sample) : 0;
    if (error <= 1) {
        save_within_step(sample);
        if (progress.step_end > sample.plan.until) {
            progress.leg_done = 1;
            return;
        }
        commit_step(sample, speed);
    } else {
        progress.rejected += 1;
    }
    if (sample.plan.adaptive) {
        // Never fused into `t + next_step`, so that a step is the same whether or not the launch ended before it.
        progress.next_step = unfused_product(progress.step, step_factor(sample.plan, error));
    }
}

// Take in the inflow at a stage's point. Return the stage to begin next, unless the leg is now done.
INLINE int finish_stage(Sample& sample, int stage) {
    Progress& progress = sample.progress;
    real speed = store_slope(sample, stage);
    if (stage > 0 && stage < sample.plan.stages) return stage + 1;
    if (stage > 0) {
        finish_step(sample, speed);
    } else {
        progress.speed = speed;
        save_start(sample);
    }
    if (!progress.leg_done) progress.status = status_of(sample.plan, progress);
    progress.leg_done |= progress.status != RUNNING || progress.t >= sample.plan.until;
    choose_step(sample.plan, progress);
    return FIRST_STAGE_OF_STEP;
}
