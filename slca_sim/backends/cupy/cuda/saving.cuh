// Writing `u` at the save times, which never change the steps.

INLINE bool save_is_due(const Sample& sample, double t) {
    long long next_save = sample.progress.next_save;
    return next_save < sample.plan.saves && sample.save_times[next_save] <= t;
}

INLINE real* next_saved_row(const Sample& sample) {
    return sample.saved_u + sample.progress.next_save * sample.plan.samples * sample.plan.neurons;
}

// Skip the save times that lie behind the sample, and write the one that it stands on.
INLINE void save_start(Sample& sample) {
    Progress& progress = sample.progress;
    for (; save_is_due(sample, progress.t); ++progress.next_save) {
        if (sample.save_times[progress.next_save] != progress.t) continue;
        EACH_OWN_NEURON(neuron, sample) next_saved_row(sample)[neuron] = sample.u[neuron];
    }
}

// The mix of slopes that, times the whole step, leads to this fraction of it.
INLINE real interpolated_slope(const Sample& sample, int neuron, real fraction) {
    const real* coefficients = interpolation_weights(sample);
    int degree = sample.plan.degree;
    real sum = 0;
    for (int stage = 0; stage < points_of(sample.plan); ++stage) {
        real weight = 0;
        for (int power = degree - 1; power >= 0; --power) {
            weight = (weight + coefficients[stage * degree + power]) * fraction;
        }
        sum += weight * (stage == 0 ? noisy_first_slope(sample, neuron) : slope(sample, stage, neuron));
    }
    return sum;
}

// Write the save times that the step covers. One at its very end gets the new state to the last bit.
INLINE void save_within_step(Sample& sample) {
    Progress& progress = sample.progress;
    for (; save_is_due(sample, progress.step_end); ++progress.next_save) {
        double fraction = (sample.save_times[progress.next_save] - progress.t) / (progress.step_end - progress.t);
        real step = real(progress.step);
        real* row = next_saved_row(sample);
        EACH_OWN_NEURON(neuron, sample) {
            if (fraction == 1) {
                row[neuron] = sample.point.u[neuron];
            } else {
                row[neuron] = sample.u[neuron] + step * interpolated_slope(sample, neuron, real(fraction));
            }
        }
    }
}
