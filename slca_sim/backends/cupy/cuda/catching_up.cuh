// From a stretch's states to the groups outside its set, by u = u0 + g f0 - W m.
//
// This is a stretch's only pass over whole rows. It is bound by reading them, so several states share one.

#include "filters.cuh"

INLINE void let_wait(Stretch& stretch, const Filtered& state) {
    stretch.factors[threadIdx.x].numbers[1 + stretch.waiting] = state.m;
    if (threadIdx.x == 0) stretch.waiting_g[stretch.waiting] = state.g;
    stretch.waiting += 1;
}

INLINE bool is_needed(const Factors& factors) {
    bool needed = false;
#pragma unroll
    for (int sum = 0; sum <= STATES_AT_ONCE; ++sum) needed |= factors.numbers[sum] != 0;
    return needed;
}

// The states that wait are the latest saves. If the stretch is `ending`, the last is its end instead, which goes to
// `u`, and every neuron gets its inflow there.
INLINE void catch_up(const Sample& sample, Stretch& stretch, bool ending) {
    const int* slots = stretch.slots;
    const Factors* factors = stretch.factors;
    int saves = stretch.waiting - ending;
    long long first_save = sample.progress.next_save - saves;

    __syncthreads();  // the factors are whole
    auto is_source = [&](int neuron) { return slots[neuron] != NOBODY && is_needed(factors[slots[neuron]]); };
    int count = list_where(sample.list, sample.plan.neurons, is_source);
    auto factors_of = [&](int neuron) { return factors[slots[neuron]].numbers; };
    add_rows<1 + STATES_AT_ONCE>(sample.coupling, sample.list, count, factors_of, [&](int neuron, const real* sums) {
        if (ending) sample.inflow[neuron] = sums[0];
        if (slots[neuron] != NOBODY) return;
#pragma unroll
        for (int state = 0; state < STATES_AT_ONCE; ++state) {
            if (state >= stretch.waiting) break;
            real u = sample.u[neuron] + (stretch.waiting_g[state] * slope(sample, 0, neuron) + sums[1 + state]);
            if (state < saves) {
                saved_row(sample, first_save + state)[neuron] = u;
            } else {
                sample.u[neuron] = u;
            }
        }
    });
    stretch.factors[threadIdx.x] = {};
    stretch.waiting = 0;
}
