// How strongly each group can be moved by the others.

#include "rows.cuh"

constexpr double WEIGHT_ROUNDING = sizeof(real) == 4 ? 0x1p-21 : 0x1p-50;  // beside the identity

// The square of the norm of a group's atoms, by Gershgorin's bound on their Gram matrix. It is exact if they are
// orthogonal.
INLINE double squared_atom_norm(const Coupling& coupling, int first, int members) {
    double largest = 0;
    for (int row = first; row < first + members; ++row) {
        double sum = 0;
        for (int column = first; column < first + members; ++column) {
            sum += fabs(double(row == column) - coupling.values[row * coupling.width + column]);
        }
        largest = fmax(largest, sum);
    }
    return largest;
}

// The sum of the squares of a group's weights from all other groups.
INLINE double squared_weights(const Coupling& coupling, int first, int members) {
    double sum = 0;
    for (int source = 0; source < coupling.neurons; ++source) {
        if (source >= first && source < first + members) continue;
        for (int target = first; target < first + members; ++target) {
            double weight = coupling.values[source * coupling.width + target];
            sum += weight * weight;
        }
    }
    return sum;
}

// For any `m` that is 0 in a group, that group's part of `W m` is no longer than its reach times the image of `m`;
// under own weights, times `m` itself. A reach is never 0. Each thread measures one group.
extern "C" __global__ void group_reach(const real* weights, real* reach, int groups, int members, int own_weights) {
    int group = blockIdx.x * blockDim.x + threadIdx.x;
    if (group >= groups) return;
    Coupling coupling = coupling_of(weights, groups * members);
    int first = group * members;
    double square =
        own_weights ? squared_weights(coupling, first, members) : squared_atom_norm(coupling, first, members);
    reach[group] = real((1 + WEIGHT_ROUNDING) * sqrt(square + members * WEIGHT_ROUNDING));
}
