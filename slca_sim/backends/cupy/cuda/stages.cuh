// The stage loop of a Runge-Kutta step of every neuron, as in backends/numpy/stepper.py:
//
//     begin_stage(sample, stage);
//     add_active_rows(sample);
//     stage = finish_stage(sample, stage);
//
// Stage 0 is the state itself, and the last stage is the new state. Its slope is the first of the next step, so every
// step starts at stage 1.

#include "control.cuh"
#include "saving.cuh"

constexpr int FIRST_STAGE_OF_STEP = 1;

// Make the point of a stage, and its code. They take the place of the point before the last.
INLINE void begin_stage(Sample& sample, int stage) {
    Point reused = sample.previous;
    sample.previous = sample.point;
    sample.point = reused;

    const real* weights = stage_weights(sample, stage);
    real step = real(sample.progress.step);
    EACH_OWN_NEURON(neuron, sample) {
        real sum = stage > 0 && weights[0] != 0 ? weights[0] * noisy_first_slope(sample, neuron) : 0;
        for (int earlier = 1; earlier < STAGES; ++earlier) {
            if (earlier < stage && weights[earlier] != 0) sum += weights[earlier] * slope(sample, earlier, neuron);
        }
        sample.point.u[neuron] = sample.u[neuron] + step * sum;
    }
    __syncthreads();  // a group's members belong to several threads
    activate(sample);
    EACH_OWN_NEURON(neuron, sample) write_tape(sample, stage, neuron, sample.point.u[neuron], sample.point.a[neuron]);
}

// Store a stage's slope, and watch a fixed step for instability.
// At either end of a step it is a barrier, and returns the length of tau du/dt.
INLINE real store_slope(Sample& sample, int stage) {
    bool watching = stage > 0 && !WITH_ADAPTIVE;
    real elapsed = WITH_RAMP ? elapsed_at(sample, stage) : 0;
    real sums[POINT_SUMS] = {};
    EACH_OWN_NEURON(neuron, sample) {
        real distance = distance_to_target(sample, neuron, elapsed);
        real new_slope = distance * sample.rates[neuron];
        slope(sample, stage, neuron) = new_slope;
        sums[SPEED_SQUARED] += distance * distance;
        if (!watching) continue;
        real u = sample.point.u[neuron];
        real change = sample.point.a[neuron] - sample.previous.a[neuron];
        add_evidence(sums, u, change, u - sample.previous.u[neuron], new_slope - slope(sample, stage - 1, neuron));
    }
    if (watching) {
        across_block<SUM, POINT_SUMS>(sums, sample.scratch);
        sample.progress.looks_unstable |= looks_unstable(sample.plan, sample.progress, sums);
    } else if (stage == 0 || stage == STAGES) {
        across_block<SUM, 1>(&sums[SPEED_SQUARED], sample.scratch);
    }
    return sqrt(sums[SPEED_SQUARED]);
}

// The squared lengths of a group by which a step is judged, each at its largest over the groups.
enum { ERROR_SQUARED, STATE_SQUARED, MOTION_SQUARED, ERROR_MAXIMA };

// A step passes at 1 or less.
INLINE double error_over_tolerance(const Sample& sample, const real* largest) {
    double size = sqrt(largest[STATE_SQUARED]);
    double allowed = allowed_error(sample.plan, sample.progress, size, sqrt(largest[MOTION_SQUARED]));
    return real(sqrt(largest[ERROR_SQUARED]) / allowed);
}

// This reads other threads' slopes, so it must follow the barrier of `store_slope`.
INLINE double step_error(const Sample& sample) {
    const real* weights = error_weights(sample);
    real step = real(sample.progress.step);
    real largest[ERROR_MAXIMA] = {};
    for (int first = threadIdx.x * MEMBERS; first < sample.plan.neurons; first += blockDim.x * MEMBERS) {
        real error = 0;
        real before = 0;
        real after = 0;
        real motion = 0;
#pragma unroll 1
        for (int neuron = first; neuron < first + MEMBERS; ++neuron) {
            real sum = 0;
            for (int stage = 0; stage <= STAGES; ++stage) sum += weights[stage] * slope(sample, stage, neuron);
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
    across_block<MAXIMUM, ERROR_MAXIMA>(largest, sample.scratch);
    return error_over_tolerance(sample, largest);
}

// Move the progress to the end of the step.
INLINE void count_step(Sample& sample, real speed) {
    Progress& progress = sample.progress;
    if (threadIdx.x == 0 && progress.steps < sample.plan.logged_steps) {
        sample.step_times[blockIdx.x * sample.plan.logged_steps + progress.steps] = progress.step_end;
    }
    progress.t = progress.step_end;
    progress.speed = speed;
    progress.steps += 1;
    progress.unstable_steps += progress.looks_unstable;
}

INLINE void propose_step(Sample& sample, double error) {
    if (!WITH_ADAPTIVE) return;
    // Never fused into `t + next_step`, so that a step is the same whether or not the launch ended before it.
    sample.progress.next_step = unfused_product(sample.progress.step, step_factor(sample.plan, error));
}

// Accept the step or reject it. One that ends after the leg is used for its save times and then forgotten.
INLINE void finish_step(Sample& sample, real speed) {
    Progress& progress = sample.progress;
    double error = WITH_ADAPTIVE ? step_error(sample) : 0;
    if (error <= 1) {
        save_within_step(sample);
        if (progress.step_end > sample.plan.until) {
            progress.leg_done = 1;
            return;
        }
        EACH_OWN_NEURON(neuron, sample) {
            sample.u[neuron] = sample.point.u[neuron];
            slope(sample, 0, neuron) = slope(sample, STAGES, neuron);
        }
        count_step(sample, speed);
    } else {
        progress.rejected += 1;
    }
    propose_step(sample, error);
}

// Take in the inflow at a stage's point. Return the stage to begin next, unless the leg is now done.
INLINE int finish_stage(Sample& sample, int stage) {
    Progress& progress = sample.progress;
    real speed = store_slope(sample, stage);
    if (stage > 0 && stage < STAGES) return stage + 1;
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
