// One layer's groups, for the kernels in which a thread takes a whole group.
#include "spread.cuh"
#include "threshold.cuh"

// It mirrors the dtype in structs.py.
struct Groups {
    int count;
    int members;
    int lam_step;  // 1 if `group_lam` has a value for each group, and 0 if it has one for all
    int first_neuron;
    int network_neurons;
    Threshold threshold;
};

#define EACH_OWN_GROUP(group, groups, blocks)           \
    Range own_groups = own_share(groups.count, blocks); \
    EACH_IN(group, own_groups)

// Where a group is in the layer's (samples, groups).
INLINE long long group_index(const Groups& groups, int group, int blocks) {
    return own_sample(blocks) * groups.count + group;
}

// Where its first member is in the layer's (samples, neurons).
INLINE long long member_index(const Groups& groups, int group, int blocks) {
    return group_index(groups, group, blocks) * groups.members;
}

// And where that is in the whole network's.
INLINE long long state_index(const Groups& groups, int group, int blocks) {
    return own_sample(blocks) * groups.network_neurons + groups.first_neuron + group * groups.members;
}
