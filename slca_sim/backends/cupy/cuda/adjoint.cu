// The backward pass through the steps of one dense layer, as in backends/numpy/adjoint.py, with one block a sample.
// A name that begins with `by_` is the loss's gradient with respect to what follows.
//
// A group's adjoint is 0 until, going back, it is first active. So the set holds the groups that were ever active, the
// latest first, and each stage works on a part of it that begins with the first slot and only grows.

#include "plan.cuh"
#include "set.cuh"

struct Backward {
    Threshold threshold;
    const double* curves;
    const real* group_lam;
    int entries;  // of the tape: one for each stage of each step, and then the last state
    Set set;

    // In shared memory, by slot.
    int* last_active;
    real* by_points;  // (points of a step, slots): by their `u`. The last is the adjoint of the step's end.
    real* by_drive;
    double* by_lam;  // of the slot's group
};

INLINE real& by_point(const Backward& pass, int stage, int slot) {
    return pass.by_points[stage * pass.set.slots + slot];
}

// From a slot's `by_code` to its `by_u`, and the share of `lam`. Every lane of the warp must call it.
// `penalised` first adds the penalty's gradient, which is (rho - sigma) theta.
INLINE real through_threshold(const Backward& pass, int slot, real u, real by_code, bool penalised = false) {
    int neuron = pass.set.neurons[slot];
    real strength = group_strength(pass.threshold, u);
    real theta = strength == 0 ? 0 : rectify(pass.threshold, u) / strength;
    real by_sigma = group_sum(theta * by_code);
    if (neuron == NOBODY) return 0;
    Gains gains = gains_of(pass.threshold, pass.curves, strength, pass.group_lam[neuron / MEMBERS]);
    if (penalised && gains.across > 0) {
        real shrinkage = strength - gains.across * strength;
        by_code += shrinkage * theta;
        by_sigma += shrinkage;
    }
    pass.by_lam[slot] += by_sigma * gains.by_lam;
    bool counts = !pass.threshold.nonnegative || u > 0;
    return (counts ? gains.across * by_code : 0) + (gains.along - gains.across) * theta * by_sigma;
}

// Return false if no group was ever active. A threshold that is never silent has a slope even where its code is 0.
INLINE bool choose_set(Backward& pass, const int* last_active, bool never_silent, Arena arena, real* scratch) {
    int groups = pass.set.coupling.neurons / MEMBERS;
    float* scores = arena.take<float>(groups);
    List list = take_list(arena, groups);
    real wanted = 0;
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
        int last = never_silent ? pass.entries - 1 : -1;
        for (int member = 0; member < MEMBERS; ++member) last = max(last, last_active[group * MEMBERS + member]);
        scores[group] = last + 1;
        wanted += last >= 0;
    }
    across_block<SUM, 1>(&wanted, scratch);
    if (wanted == 0) return false;
    choose_groups(pass.set, scores, int(wanted), pass.entries, list, scratch);
    EACH_OWN_SLOT(slot, pass.set) {
        int neuron = pass.set.neurons[slot];
        pass.last_active[slot] = neuron == NOBODY ? -1 : int(scores[neuron / MEMBERS]) - 1;
    }
    __syncthreads();  // what was borrowed from the arena is free again
    return true;
}

// `weights` is -W with the target first. `by_targets` is like the tape less its last entry; it and the other results
// come filled with 0.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    step_back(const real* table, const Layer* layers, const double* curves, const real* group_lam, const real* rates,
              const real* weights, const real* tape_u, const int* last_active, const real* cotangent, real* by_targets,
              real* by_drive, double* by_lam, double dt, int entries, int penalised, int never_silent,
              int shared_bytes) {
    int neurons = layers->end_neuron;
    long long offset = (long long)blockIdx.x * neurons;
    long long entry_length = (long long)gridDim.x * neurons;
    Backward pass = {layers->threshold, curves, group_lam, entries};
    Set& set = pass.set;

    // `least_bytes` in set_adjoint.py is the size of all this, with every group in the set.
    Arena arena;
    real* scratch = arena.take<real>(SCRATCH_NUMBERS * THREADS / warpSize);
    int most_slots = slots_for(neurons / MEMBERS);
    set = take_set(arena, coupling_of(weights, neurons), most_slots);
    pass.last_active = arena.take<int>(most_slots);
    if (!choose_set(pass, last_active + offset, never_silent, arena, scratch)) return;
    pass.by_points = arena.take<real>((STAGES + 1) * set.slots);
    pass.by_drive = arena.take<real>(set.slots);
    pass.by_lam = arena.take<double>(set.slots);
    real* slot_rates = arena.take<real>(set.slots);
    place_tile(set, arena.next, shared_bytes);

    EACH_OWN_SLOT(slot, set) {
        int neuron = set.neurons[slot];
        bool filled = neuron != NOBODY;
        for (int stage = 0; stage < STAGES; ++stage) by_point(pass, stage, slot) = 0;
        pass.by_drive[slot] = 0;
        pass.by_lam[slot] = 0;
        set.sent[slot] = 0;
        slot_rates[slot] = filled ? real(dt) * rates[neuron] : 0;
        real u = filled ? tape_u[(entries - 1) * entry_length + offset + neuron] : 0;
        real by_code = filled ? cotangent[offset + neuron] : 0;
        by_point(pass, STAGES, slot) = through_threshold(pass, slot, u, by_code, penalised);
    }

    int reached = 0;  // the slots of the groups that were active in this entry or a later one
    for (int entry = entries - 2; entry >= 0; --entry) {
        int stage = entry % STAGES;
        while (reached < set.slots && pass.last_active[reached] >= entry) reached += GROUP_LANES;
        widen_sources(set, reached);
        int at_work = rounded_up(reached, warpSize);
        long long start = entry * entry_length + offset;

        for (int slot = threadIdx.x; slot < at_work; slot += blockDim.x) {
            // This stage's slope went into every later one.
            real by_slope = 0;
            for (int later = stage + 1; later <= STAGES; ++later) {
                by_slope += table[later * (STAGES + 1) + stage] * by_point(pass, later, slot);
            }
            real by_target = slot_rates[slot] * by_slope;
            set.sent[slot] = by_target;
            pass.by_drive[slot] += by_target;
            if (by_targets && set.neurons[slot] != NOBODY) by_targets[start + set.neurons[slot]] = by_target;
        }
        __syncthreads();  // all is sent
        for (int slot = threadIdx.x; slot < at_work; slot += blockDim.x) {
            int neuron = set.neurons[slot];
            real u = neuron == NOBODY ? 0 : tape_u[start + neuron];  // it arrives during the product
            real by_u = through_threshold(pass, slot, u, received(set, slot, neuron)) - set.sent[slot];
            by_point(pass, stage, slot) = by_u;
            if (stage > 0) continue;
            for (int inner = 0; inner < STAGES; ++inner) by_point(pass, STAGES, slot) += by_point(pass, inner, slot);
        }
        __syncthreads();  // all is received
    }

    EACH_OWN_SLOT(slot, set) {
        int neuron = set.neurons[slot];
        if (neuron == NOBODY) continue;
        by_drive[offset + neuron] = pass.by_drive[slot];
        if (slot % GROUP_LANES == 0) by_lam[(offset + neuron) / MEMBERS] = pass.by_lam[slot];
    }
}
