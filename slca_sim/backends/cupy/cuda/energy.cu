// The groups' shares of the energy and of its dual, as in `Population.certificate`. It is compiled for double alone.
// The residual's shares come from the kernels that make it. `lam` is the nominal one, with a step as in `Groups`.
#include "groups.cuh"
#include "penalty.cuh"

// The parts of each sample's penalty. With `group_lam`, the codes are still states, and are thresholded in place first.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    add_costs(Groups groups, Penalty penalty, const double* table, const double* lam, int lam_step,
              const double* curves, const real* group_lam, real* codes, real* costs, int blocks) {
    real sum = 0;
    EACH_OWN_GROUP(group, groups, blocks) {
        real* code = codes + member_index(groups, group, blocks);
        real sigma = strength_of(groups.threshold, code, groups.members);
        if (group_lam) {
            real gain = gain_of(groups.threshold, curves, sigma, group_lam[group * groups.lam_step]);
            for (int member = 0; member < groups.members; ++member) {
                code[member] = gain * rectify(groups.threshold, code[member]);
            }
            sigma *= gain;
        }
        sum += cost_of(penalty, table, sigma, lam[group * lam_step]);
    }
    leave_part<SUM>(sum, costs, blocks);
}

// The dual point is the residual, divided until every group's conjugate is finite. These are the parts of that divisor.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    find_excess(Groups groups, Penalty penalty, const double* table, const double* lam, int lam_step,
                const real* correlation, real* excesses, int blocks) {
    real most = 1;
    EACH_OWN_GROUP(group, groups, blocks) {
        const real* own = correlation + member_index(groups, group, blocks);
        real strength = strength_of(groups.threshold, own, groups.members);
        real allowed = most_shrinkage_of(penalty, lam[group * lam_step]);
        if (strength > allowed) most = larger(most, strength / allowed);
    }
    leave_part<MAXIMUM>(most, excesses, blocks);
}

extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    add_conjugates(Groups groups, Penalty penalty, const double* table, const double* lam, int lam_step,
                   const real* correlation, const real* excesses, real* conjugates, int blocks) {
    real excess = gathered<MAXIMUM>(excesses, blocks);
    real sum = 0;
    EACH_OWN_GROUP(group, groups, blocks) {
        const real* own = correlation + member_index(groups, group, blocks);
        real strength = strength_of(groups.threshold, own, groups.members);
        sum += conjugate_of(penalty, table, strength / excess, lam[group * lam_step]);
    }
    leave_part<SUM>(sum, conjugates, blocks);
}

// One iteration of backends/numpy/descent.py takes these two, once the correlation at `ahead` is there.

// The new code replaces the correlation. `uphill` takes the parts of the test for a restart.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    shrink_groups(Groups groups, Penalty penalty, const double* table, const double* lam, int lam_step, double step,
                  const real* __restrict__ old, const real* __restrict__ ahead, real* correlation, real* uphill,
                  int blocks) {
    real sum = 0;
    EACH_OWN_GROUP(group, groups, blocks) {
        long long first = member_index(groups, group, blocks);
        auto moved = [&](long long neuron) {
            return rectify(groups.threshold, ahead[neuron] + step * correlation[neuron]);
        };
        real square = 0;
        for (long long neuron = first; neuron < first + groups.members; ++neuron) {
            square += moved(neuron) * moved(neuron);
        }
        real gain = proximal_gain(penalty, table, sqrt(square), lam[group * lam_step], step);
        for (long long neuron = first; neuron < first + groups.members; ++neuron) {
            real a = gain * moved(neuron);
            sum += (ahead[neuron] - a) * (a - old[neuron]);
            correlation[neuron] = a;
        }
    }
    leave_part<SUM>(sum, uphill, blocks);
}

// Carry the code on by its momentum, which restarts where it points uphill.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    carry_on(Groups groups, const real* uphill, const real* ages, real* new_ages, const real* __restrict__ old,
             const real* __restrict__ a, real* __restrict__ ahead, int blocks) {
    real age = gathered<SUM>(uphill, blocks) <= 0 ? ages[own_sample(blocks)] + 1 : 0;
    if (leads_sample(blocks)) new_ages[own_sample(blocks)] = age;
    real momentum = age / (age + 3);
    long long offset = member_index(groups, 0, blocks);
    Range share = own_share(groups.count * groups.members, blocks);
    EACH_IN(index, share) {
        long long neuron = offset + index;
        ahead[neuron] = a[neuron] + momentum * (a[neuron] - old[neuron]);
    }
}
