// What a block keeps during a stretch of steps on a working set. stretch.cuh explains `g` and `m`.

#include "set.cuh"
#include "stages.cuh"

constexpr int MOST_STRETCH_STEPS = 64;  // that bounds both the rounding and what a leg forgets

// The proof.
constexpr int KNOTS = 6;  // values of g / tau at which the room is measured: 0, 1/8, 1/4, ... 2
constexpr real FIRST_KNOT = 0.125;
constexpr real ENDLESS_ROOM = 1e15;
constexpr real ROUNDING = (16 + MOST_STRETCH_STEPS) * (sizeof(real) == 4 ? 0x1p-23 : 0x1p-52);

// One pass over the rows makes the inflow and this many states.
constexpr int STATES_AT_ONCE = 3;

// A slot's `u`, its `m`, and the `g` that all share; or their slopes.
struct Filtered {
    real u;
    real m;
    real g;
};

INLINE Filtered moved(const Filtered& start, real distance, const Filtered& slope) {
    return {start.u + distance * slope.u, start.m + distance * slope.m, start.g + distance * slope.g};
}

// A slot's factors in a pass over the rows: its code, and then its `m` in each state that waits.
struct __align__(PACK_BYTES) Factors {
    real numbers[1 + STATES_AT_ONCE];
};

// What is known of the groups outside the set. The last two are the largest over them.
enum { OUTSIDE_SLOPE = KNOTS, OUTSIDE_REACH, OUTSIDE_NUMBERS };

struct Stretch {
    const real* reach;  // of each group: see `group_reach`
    real silent_up_to;  // the strength, in units of `lam`, up to which a group has no code
    real rate;          // 1 / tau, of every neuron
    Set set;

    // This thread's slot.
    int neuron;
    real drive;
    real lam;
    real first_u;
    real first_a;
    real first_slope;
    Filtered state;  // at the start of the step
    Filtered point;  // at the last stage
    real point_a;
    int waiting;  // states that the groups outside have yet to be brought to

    // In shared memory.
    int* slots;        // of each neuron, or NOBODY
    Filtered* slopes;  // (points, threads)
    Factors* factors;  // of each slot
    real* waiting_g;
    real* outside;  // at each knot, the least room over the reach, negated; then OUTSIDE_SLOPE and OUTSIDE_REACH
    real* sums;     // for `summed`
    Progress* start;
};

INLINE Stretch take_stretch_memory(Arena& arena, const Coupling& coupling) {
    Stretch stretch = {};
    stretch.set = take_set(arena, coupling, THREADS);
    stretch.slopes = arena.take<Filtered>((STAGES + 1) * THREADS);
    stretch.factors = arena.take<Factors>(THREADS);
    stretch.waiting_g = arena.take<real>(STATES_AT_ONCE);
    stretch.outside = arena.take<real>(OUTSIDE_NUMBERS);
    stretch.sums = arena.take<real>(SCRATCH_NUMBERS * THREADS / warpSize);
    stretch.start = arena.take<Progress>(1);
    stretch.slots = arena.take<int>(coupling.neurons);
    return stretch;
}

INLINE Filtered& own_slope(const Stretch& stretch, int stage) { return stretch.slopes[stage * THREADS + threadIdx.x]; }

// Of the first `count` slopes.
template <class Weights>
INLINE Filtered mixed_slopes(const Stretch& stretch, int count, Weights weight_of) {
    Filtered sum = {};
    for (int stage = 0; stage <= STAGES; ++stage) {
        if (stage < count) sum = moved(sum, weight_of(stage), own_slope(stretch, stage));
    }
    return sum;
}
