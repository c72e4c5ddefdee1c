// The energy of a code and its duality gap, as `Activation.gap` in model/thresholds/activation.py. `real` is double.

#include "penalty.cuh"
#include "reductions.cuh"
#include "threshold.cuh"

// One layer's convex energy.
struct Objective {
    Penalty penalty;
    const double* table;  // of the penalty
    Threshold threshold;  // it only rectifies
    const double* lam;    // of each group
    int groups;
};

#define OBJECTIVE_PARAMETERS Penalty penalty, const double* table, int nonnegative, const double* lam, int groups
#define OBJECTIVE Objective{penalty, table, {penalty.kind, nonnegative}, lam, groups}

#define EACH_OWN_GROUP(group, objective) for (int group = threadIdx.x; group < objective.groups; group += blockDim.x)

// A thread's share in the sums over the residual r.
struct Residual {
    double squared;
    double along_input;  // x . r
};

struct Certificate {
    double energy;
    double gap;  // over the energy
};

// From the code and its correlation, Phi r, which a barrier must have made whole. It is a barrier too.
INLINE Certificate certify(const Objective& objective, const double* a, const double* correlation, Residual residual,
                           double* scratch) {
    const Penalty& penalty = objective.penalty;
    // The dual point is the residual, scaled down until every group's conjugate is finite.
    double negated_scale = -1;
    EACH_OWN_GROUP(group, objective) {
        double strength = strength_of(objective.threshold, correlation + group * MEMBERS, MEMBERS);
        double allowed = most_shrinkage_of(penalty, objective.lam[group]);
        if (strength > allowed) negated_scale = larger(negated_scale, -allowed / strength);
    }
    across_block<MAXIMUM, 1>(&negated_scale, scratch);
    double scale = -negated_scale;

    enum { RESIDUAL_SQUARED, ALONG_INPUT, COST, CONJUGATE, SUMS };
    double sums[SUMS] = {residual.squared, residual.along_input};
    EACH_OWN_GROUP(group, objective) {
        double lam = objective.lam[group];
        double sigma = strength_of(objective.threshold, a + group * MEMBERS, MEMBERS);
        double strength = strength_of(objective.threshold, correlation + group * MEMBERS, MEMBERS);
        sums[COST] += cost_of(penalty, objective.table, sigma, lam);
        sums[CONJUGATE] += conjugate_of(penalty, objective.table, scale * strength, lam);
    }
    across_block<SUM, SUMS>(sums, scratch);
    double energy = sums[RESIDUAL_SQUARED] / 2 + sums[COST];
    double dual = scale * sums[ALONG_INPUT] - scale * scale * sums[RESIDUAL_SQUARED] / 2 - sums[CONJUGATE];
    return {energy, energy == 0 ? 0 : larger(energy - dual, 0) / energy};
}
