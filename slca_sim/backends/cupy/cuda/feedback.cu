// The feedback of model/feedback.py, and its transpose, as in backends/numpy/transposes.py.
//
// A link makes `v` of the pooled amplitudes, projects that to `z` if it has a projection, and divides by the root of
// `squared_divisor`. A name that begins with `d_` is the change in what follows, as the amplitudes move along `errors`.
#include "seen.cuh"
#include "groups.cuh"

// A group's subgradient is its `u` over this.
INLINE real subgradient_divisor(const Groups& groups, const real* group_u, real silent_radius) {
    return larger(strength_of(groups.threshold, group_u, groups.members), silent_radius);
}

// Take `shift` times each group's subgradient from the layer's inflow.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    feed_back(Groups groups, const real* group_lam, real silent_up_to, const real* __restrict__ u, const real* shifts,
              real* __restrict__ inflow, int blocks) {
    EACH_OWN_GROUP(group, groups, blocks) {
        const real* group_u = u + state_index(groups, group, blocks);
        real divisor = subgradient_divisor(groups, group_u, silent_up_to * group_lam[group * groups.lam_step]);
        real gain = shifts[group_index(groups, group, blocks)] / divisor;
        real* group_inflow = inflow + member_index(groups, group, blocks);
        for (int member = 0; member < groups.members; ++member) {
            group_inflow[member] -= gain * rectify(groups.threshold, group_u[member]);
        }
    }
}

// The transpose of `feed_back`. `errors` takes the gradient with respect to the shifts over `weight`, and `leaks` minus
// that with respect to `u`. `lam_shares` may be null.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    pull_feedback(Groups groups, const real* group_lam, real silent_up_to, const real* __restrict__ u,
                  const real* shifts, real weight, const real* __restrict__ by_target, real* __restrict__ errors,
                  real* __restrict__ leaks, double* lam_shares, int blocks) {
    const Threshold& threshold = groups.threshold;
    EACH_OWN_GROUP(group, groups, blocks) {
        const real* group_u = u + state_index(groups, group, blocks);
        long long index = group_index(groups, group, blocks);
        long long first = member_index(groups, group, blocks);
        real lam = group_lam[group * groups.lam_step];
        real divisor = subgradient_divisor(groups, group_u, silent_up_to * lam);
        bool silent = divisor <= silent_up_to * lam;
        real along = 0;
        for (int member = 0; member < groups.members; ++member) {
            along += by_target[first + member] * rectify(threshold, group_u[member]) / divisor;
        }
        errors[index] = -weight * along;
        // A silent group's subgradient is its `u` over a multiple of `lam`. An active one's can only turn.
        if (silent && lam_shares) lam_shares[index] += along * shifts[index] / lam;
        for (int member = 0; member < groups.members; ++member) {
            bool counts = !threshold.nonnegative || group_u[member] > 0;
            real across = by_target[first + member] - (silent ? 0 : along * group_u[member] / divisor);
            leaks[first + member] = counts ? shifts[index] * across / divisor : 0;
        }
    }
}

// Inner products, whose parts are (samples, OVERLAPS, blocks). `r` is the residual above.
enum { R_Z, R_DZ, Z_DZ, V_DV, OVERLAPS };

extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    overlap_changes(int v_length, int z_length, const real* v, const real* d_v, const real* z, const real* d_z,
                    const real* r, real* overlaps, int blocks) {
    long long sample = own_sample(blocks);
    real sums[OVERLAPS] = {};
    Range z_share = own_share(z_length, blocks);
    EACH_IN(index, z_share) {
        long long place = sample * z_length + index;
        sums[R_Z] += r[place] * z[place];
        sums[R_DZ] += r[place] * d_z[place];
        sums[Z_DZ] += z[place] * d_z[place];
    }
    Range v_share = own_share(v_length, blocks);
    EACH_IN(index, v_share) sums[V_DV] += v[sample * v_length + index] * d_v[sample * v_length + index];
    leave_parts<SUM, OVERLAPS>(sums, overlaps + sample * OVERLAPS * blocks, blocks);
}

// How the link's output changes; and how `by_values` and `shrinks` of `link_unnormalise` do, while `r` is held.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    normalise_changes(Input input, const real* z, const real* squares, const real* overlaps, const real* d_z,
                      const real* r, real* __restrict__ d_output, real* __restrict__ d_by_z, real* d_shrinks,
                      int blocks) {
    long long sample = own_sample(blocks);
    real square = squared_divisor(input, z, squares, sample);
    real sums[OVERLAPS];
    gather_parts<SUM, OVERLAPS>(sums, overlaps + sample * OVERLAPS * blocks, blocks);
    real softening = real(input.soften * input.soften);
    real scale = 1 / sqrt(square);
    real growth = (sums[Z_DZ] + (input.projected ? softening * sums[V_DV] : 0)) / square;  // of the divisor
    real along = sums[R_Z] / square;
    real d_along = sums[R_DZ] / square - 2 * growth * along;
    Range share = own_share(input.length, blocks);
    EACH_IN(index, share) {
        long long place = sample * input.length + index;
        d_output[place] = scale * (d_z[place] - growth * z[place]);
        d_by_z[place] = -scale * (growth * (r[place] - along * z[place]) + d_along * z[place] + along * d_z[place]);
    }
    if (d_shrinks && leads_sample(blocks)) d_shrinks[sample] = softening * scale * (d_along - growth * along);
}

// How the gradient with respect to the pooled amplitudes changes, while `r` is held. `floor` is soften^power.
// `d_by_raised` is null without a normalisation, the shrinks without a second one, and `steepness` without a power.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    bend_power(int length, real power, real floor, const real* v, const real* d_v, const real* steepness,
               const real* by_raised, const real* d_by_raised, const real* shrinks, const real* d_shrinks,
               real* __restrict__ bends, int blocks) {
    long long sample = own_sample(blocks);
    real shrink = shrinks ? shrinks[sample] : 0;
    real d_shrink = shrinks ? d_shrinks[sample] : 0;
    Range share = own_share(length, blocks);
    EACH_IN(index, share) {
        long long place = sample * length + index;
        real bend = (d_by_raised ? d_by_raised[place] : 0) - d_shrink * v[place] - shrink * d_v[place];
        if (steepness) {
            // (v + floor) / steepness is (pooled + soften) / power.
            real by_v = by_raised[place] - shrink * v[place];
            bend = steepness[place] * (bend + by_v * d_v[place] * (power - 1) / (power * (v[place] + floor)));
        }
        bends[place] = bend;
    }
}
