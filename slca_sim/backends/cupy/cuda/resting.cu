// Conjugate gradients for (I + S W S) y = right, as in backends/numpy/implicit.py, with one block a sample. `real` is
// double. S is 0 in a silent group, so the set holds the active ones, and an iteration reads no global memory.

#include "set.cuh"

// One slot's share in S = across I + radial theta', and in the search.
struct Unknown {
    double across;
    double radial;
    double theta;
    double y;
    double residual;
    double direction;
    double image;  // of the direction
};

// Every lane of the warp must call it.
INLINE double times_root(const Unknown& unknown, double value) {
    return unknown.across * value + unknown.radial * group_sum(unknown.theta * value);
}

// Return false if no group is active.
INLINE bool choose_set(Set& set, const double* across, const double* radial, Arena arena, double* scratch) {
    int groups = set.coupling.neurons / MEMBERS;
    float* scores = arena.take<float>(groups);
    List list = take_list(arena, groups);
    double wanted = 0;
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
        bool is_active = false;
        for (int neuron = group * MEMBERS; neuron < (group + 1) * MEMBERS; ++neuron) {
            is_active |= across[neuron] != 0 || radial[neuron] != 0;
        }
        scores[group] = is_active;
        wanted += is_active;
    }
    across_block<SUM, 1>(&wanted, scratch);
    if (wanted == 0) return false;
    choose_groups(set, scores, int(wanted), 1, list, scratch);
    return true;
}

// `y` comes filled with 0. `longest_y`, `most_iterations` and `outcomes` have one number a sample.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    solve_at_rest(const double* coupling, int neurons, const double* across, const double* radial, const double* theta,
                  const double* right, const double* longest_y, const long long* most_iterations, double tol, double* y,
                  long long* outcomes, int shared_bytes) {
    enum { RESIDUAL_SQUARED, Y_SQUARED, SQUARES };
    long long offset = (long long)blockIdx.x * neurons;

    // `least_bytes` in set_implicit.py is the size of all this, with every group in the set.
    Arena arena;
    double* scratch = arena.take<double>(SCRATCH_NUMBERS * THREADS / warpSize);
    Set set = take_set(arena, coupling_of(coupling, neurons), slots_for(neurons / MEMBERS));
    if (!choose_set(set, across + offset, radial + offset, arena, scratch)) {
        if (threadIdx.x == 0) outcomes[blockIdx.x] = SOLVED;
        return;
    }
    Unknown* unknowns = arena.take<Unknown>(set.slots);
    place_tile(set, arena.next, shared_bytes);
    widen_sources(set, set.slots);

    double square = 0;
    EACH_OWN_SLOT(slot, set) {
        long long place = offset + set.neurons[slot];
        unknowns[slot] = {};
        if (set.neurons[slot] == NOBODY) continue;
        unknowns[slot] = {across[place], radial[place], theta[place], 0, right[place], right[place]};
        square += right[place] * right[place];
    }
    across_block<SUM, 1>(&square, scratch);
    double aim = tol * tol * square;

    bool curves_down = false;  // the matrix has shown a negative eigenvalue
    for (long long iteration = 0; square > aim && iteration < most_iterations[blockIdx.x]; ++iteration) {
        EACH_OWN_SLOT(slot, set) set.sent[slot] = times_root(unknowns[slot], unknowns[slot].direction);
        __syncthreads();  // all is sent
        double curvature = 0;
        EACH_OWN_SLOT(slot, set) {
            Unknown& unknown = unknowns[slot];
            unknown.image = unknown.direction - times_root(unknown, received(set, slot, set.neurons[slot]));
            curvature += unknown.direction * unknown.image;
        }
        across_block<SUM, 1>(&curvature, scratch);
        curves_down |= curvature < 0;

        double step = square / curvature;
        double squares[SQUARES] = {};
        EACH_OWN_SLOT(slot, set) {
            Unknown& unknown = unknowns[slot];
            unknown.y += step * unknown.direction;
            unknown.residual -= step * unknown.image;
            squares[RESIDUAL_SQUARED] += unknown.residual * unknown.residual;
            squares[Y_SQUARED] += unknown.y * unknown.y;
        }
        across_block<SUM, SQUARES>(squares, scratch);
        double turn = squares[RESIDUAL_SQUARED] / square;
        EACH_OWN_SLOT(slot, set) unknowns[slot].direction = unknowns[slot].residual + turn * unknowns[slot].direction;
        square = squares[RESIDUAL_SQUARED];
        if (!(sqrt(squares[Y_SQUARED]) <= longest_y[blockIdx.x])) break;
    }

    EACH_OWN_SLOT(slot, set) {
        if (set.neurons[slot] != NOBODY) y[offset + set.neurons[slot]] = unknowns[slot].y;
    }
    if (threadIdx.x == 0) outcomes[blockIdx.x] = square <= aim ? (curves_down ? SADDLE : SOLVED) : SINGULAR;
}
