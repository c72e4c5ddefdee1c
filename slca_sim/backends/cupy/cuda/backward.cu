// One layer's share of a stage of the adjoint, as in backends/numpy/adjoint.py and transposes.py.
// A name that begins with `by_` is the loss's gradient with respect to what follows.
//
// `by_points` is (stages + 1, samples, neurons): one for each stage of the step, and last for the state after it.
#include "groups.cuh"

// From a stage's `u` on the tape, its code and amplitudes; `sigma` may be null. From the later points, `by_target`.
// `weights` is the Butcher table times dt, (stages + 1, stages + 1).
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    begin_pull(Groups groups, const double* curves, const real* group_lam, const real* __restrict__ u,
               const real* __restrict__ by_points, int samples, int stages, int stage, const real* weights,
               const real* rates, real* __restrict__ by_target, real* __restrict__ a, real* __restrict__ sigma,
               int blocks) {
    EACH_OWN_GROUP(group, groups, blocks) {
        const real* group_u = u + state_index(groups, group, blocks);
        real strength = strength_of(groups.threshold, group_u, groups.members);
        real gain = gain_of(groups.threshold, curves, strength, group_lam[group * groups.lam_step]);
        if (sigma) sigma[group_index(groups, group, blocks)] = strength * gain;
        real* code = a + member_index(groups, group, blocks);
        for (int member = 0; member < groups.members; ++member) {
            code[member] = gain * rectify(groups.threshold, group_u[member]);
        }
    }

    int neurons = groups.count * groups.members;
    long long offset = member_index(groups, 0, blocks);
    Range share = own_share(neurons, blocks);
    EACH_IN(neuron, share) {
        // This stage's slope went into every later stage.
        real by_slope = 0;
        for (int later = stages; later > stage; --later) {
            real weight = weights[later * (stages + 1) + stage];
            if (weight != 0) by_slope += weight * by_points[(long long)later * samples * neurons + offset + neuron];
        }
        by_target[offset + neuron] = by_slope * rates[neuron];
    }
}

// Pull `by_target + by_inflow + theta by_sigma`, which is `by_code`, back through the threshold to the stage's point.
// After stage 0, the last point takes the sum of all, for the step before. `lam_shares` is (samples, groups).
//
// The pull-back starts with `stage` equal to `stages`, no `by_target`, and the cotangent for `by_inflow`. With
// `penalised`, the penalty's gradient is added to that. `leaks` is feedback's share of minus the result.
// It, `by_sigma` and `lam_shares` may be null.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS / 2)
    finish_pull(Groups groups, const double* curves, const real* group_lam, const real* __restrict__ u, real* by_points,
                int samples, int stages, int stage, const real* __restrict__ by_target,
                const real* __restrict__ by_inflow, const real* by_sigma, const real* leaks, int penalised,
                double* lam_shares, int blocks) {
    const Threshold& threshold = groups.threshold;
    long long point_length = (long long)samples * groups.count * groups.members;
    EACH_OWN_GROUP(group, groups, blocks) {
        const real* group_u = u + state_index(groups, group, blocks);
        long long first = member_index(groups, group, blocks);
        real strength = strength_of(threshold, group_u, groups.members);
        Gains gains = gains_of(threshold, curves, strength, group_lam[group * groups.lam_step]);
        bool counts = gains.along != 0 || gains.across != 0;  // few groups do
        auto theta = [&](int member) { return strength == 0 ? 0 : rectify(threshold, group_u[member]) / strength; };
        auto direct = [&](int member) { return by_target ? by_target[first + member] : 0; };

        real along = 0;   // by_target + by_inflow, along theta
        real radial = 0;  // the rest of by_code, all of which lies along theta
        if (counts) {
            for (int member = 0; member < groups.members; ++member) {
                along += theta(member) * (direct(member) + by_inflow[first + member]);
            }
            real sigma = gains.across * strength;
            if (sigma > 0 && by_sigma) radial += by_sigma[group_index(groups, group, blocks)];
            if (sigma > 0 && penalised) radial += strength - sigma;
            if (lam_shares) lam_shares[group_index(groups, group, blocks)] += (along + radial) * gains.by_lam;
        }

        real turn = (gains.along - gains.across) * along + gains.along * radial;
        for (int member = 0; member < groups.members; ++member) {
            real by_u = -direct(member) - (leaks ? leaks[first + member] : 0);
            if (counts && !(threshold.nonnegative && group_u[member] <= 0)) {
                by_u += gains.across * (direct(member) + by_inflow[first + member]) + turn * theta(member);
            }
            real* own = by_points + first + member;
            bool ends_step = stage == 0;
            for (int later = 1; ends_step && later <= stages; ++later) by_u += own[later * point_length];
            own[(ends_step ? stages : stage) * point_length] = by_u;
        }
    }
}
