// Writing `u` at the save times, which never change the steps; and writing the tape.

#include "equation.cuh"

INLINE bool save_is_due(const Sample& sample, double t) {
    long long next_save = sample.progress.next_save;
    return next_save < sample.plan.saves && sample.save_times[next_save] <= t;
}

INLINE real* saved_row(const Sample& sample, long long save) {
    return sample.saved_u + (save * sample.plan.samples + blockIdx.x) * sample.plan.neurons;
}

// Where in the step under way the next save time lies.
INLINE double fraction_of_next_save(const Sample& sample) {
    const Progress& progress = sample.progress;
    return (sample.save_times[progress.next_save] - progress.t) / (progress.step_end - progress.t);
}

// Skip the save times that lie behind the sample, and write the one that it stands on.
INLINE void save_start(Sample& sample) {
    Progress& progress = sample.progress;
    for (; save_is_due(sample, progress.t); ++progress.next_save) {
        if (sample.save_times[progress.next_save] != progress.t) continue;
        EACH_OWN_NEURON(neuron, sample) saved_row(sample, progress.next_save)[neuron] = sample.u[neuron];
    }
}

// Of a point's slope, in the mix that, times the whole step, leads to this fraction of it.
INLINE real interpolation_weight(const Sample& sample, int stage, real fraction) {
    const real* coefficients = interpolation_weights(sample) + stage * sample.plan.degree;
    real weight = 0;
#pragma unroll 1
    for (int power = sample.plan.degree - 1; power >= 0; --power) weight = (weight + coefficients[power]) * fraction;
    return weight;
}

INLINE real interpolated_slope(const Sample& sample, int neuron, real fraction) {
    real sum = 0;
    for (int stage = 0; stage <= STAGES; ++stage) {
        real own = stage == 0 ? noisy_first_slope(sample, neuron) : slope(sample, stage, neuron);
        sum += interpolation_weight(sample, stage, fraction) * own;
    }
    return sum;
}

// Write the save times that the step covers. One at its very end gets the new state to the last bit.
INLINE void save_within_step(Sample& sample) {
    Progress& progress = sample.progress;
    for (; save_is_due(sample, progress.step_end); ++progress.next_save) {
        double fraction = fraction_of_next_save(sample);
        real step = real(progress.step);
        real* row = saved_row(sample, progress.next_save);
        EACH_OWN_NEURON(neuron, sample) {
            if (fraction == 1) {
                row[neuron] = sample.point.u[neuron];
            } else {
                row[neuron] = sample.u[neuron] + step * interpolated_slope(sample, neuron, real(fraction));
            }
        }
    }
}

// One neuron at a stage of the step under way. The end of a step and the start of the next are one entry.
INLINE void write_tape(const Sample& sample, int stage, int neuron, real u, real a) {
    if (!WITH_TAPE) return;
    const Tape& tape = sample.tape;
    long long entry = sample.progress.steps * STAGES + stage - tape.skipped;
    if (entry < 0) return;
    long long place = (entry * sample.plan.samples + blockIdx.x) * sample.plan.neurons + neuron;
    tape.u[place] = u;
    tape.a[place] = a;
    if (a != 0) tape.last_active[sample_offset(sample.plan) + neuron] = int(entry);
}
