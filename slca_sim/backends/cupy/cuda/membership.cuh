// Which groups take part in a stretch, and how much room the others have before one of them could become active.

#include "filters.cuh"

// The forecast bears only on the speed.
constexpr real FORECAST_SHARE = 0.3;  // twice the share of its threshold by which a group is expected to be pushed
constexpr int SPARE_SLOTS = 96;       // beside those of the groups that are expected to be active

// The strength of a group at u0 + g f0.
INLINE real drifted_strength(const Sample& sample, int group, real g) {
    real square = 0;
    for (int neuron = group * MEMBERS; neuron < (group + 1) * MEMBERS; ++neuron) {
        real part = rectify(sample.threshold, sample.u[neuron] + g * slope(sample, 0, neuron));
        square += part * part;
    }
    return sqrt(square);
}

INLINE real silent_radius(const Sample& sample, const Stretch& stretch, int group) {
    return stretch.silent_up_to * sample.group_lam[group] * (1 - ROUNDING);
}

// Take the active groups, and then those that are heading for their threshold. Return false if they are too many.
INLINE bool choose_set(const Sample& sample, Stretch& stretch) {
    enum { ACTIVE, MOTION_SQUARED, CENSUS };
    int groups = sample.plan.neurons / MEMBERS;
    int most = min(groups, THREADS / GROUP_LANES);
    real rate = stretch.rate;

    __syncthreads();  // `u` and its slope are whole
    real census[CENSUS] = {};
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
        if (drifted_strength(sample, group, 0) < silent_radius(sample, stretch, group)) continue;
        census[ACTIVE] += 1;
        for (int neuron = group * MEMBERS; neuron < (group + 1) * MEMBERS; ++neuron) {
            census[MOTION_SQUARED] += slope(sample, 0, neuron) * slope(sample, 0, neuron);
        }
    }
    across_block<SUM, CENSUS>(census, sample.scratch);
    if (census[ACTIVE] >= most && most < groups) return false;

    // `m` grows with the square of the time, so the faster the code moves, the sooner the stretch will end.
    float* scores = reinterpret_cast<float*>(sample.inflow);
    real motion = sqrt(census[MOTION_SQUARED]) / rate;
    real expected = 0;
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
        real radius = silent_radius(sample, stretch, group);
        real horizon = FORECAST_SHARE * radius < motion ? sqrt(FORECAST_SHARE * radius / motion) : 1;
        real now = drifted_strength(sample, group, 0);
        real strongest = larger(now, drifted_strength(sample, group, horizon / rate));
        scores[group] = nearness(strongest, radius) + !(now < radius);
        expected += !(strongest < radius);
    }
    across_block<SUM, 1>(&expected, sample.scratch);
    int slots = rounded_up(int(expected) * GROUP_LANES + SPARE_SLOTS, warpSize);
    int wanted = most == groups ? groups : min(most, slots / GROUP_LANES);  // a whole layer needs no proof

    EACH_OWN_NEURON(neuron, sample) stretch.slots[neuron] = NOBODY;
    choose_groups(stretch.set, scores, wanted, 2, sample.list, sample.scratch);
    return true;
}

INLINE real knot(int index) { return index ? FIRST_KNOT * (1 << (index - 1)) : 0; }

// Fill `slots` and `outside`. It is a barrier.
INLINE void measure_room(const Sample& sample, const Stretch& stretch) {
    if (stretch.neuron != NOBODY) stretch.slots[stretch.neuron] = threadIdx.x;
    __syncthreads();  // every neuron knows its slot

    real largest[OUTSIDE_NUMBERS] = {};
#pragma unroll
    for (int index = 0; index < KNOTS; ++index) largest[index] = -ENDLESS_ROOM;
    for (int group = threadIdx.x; group < sample.plan.neurons / MEMBERS; group += blockDim.x) {
        if (stretch.slots[group * MEMBERS] != NOBODY) continue;
        real radius = silent_radius(sample, stretch, group);
        real reach = stretch.reach[group];
#pragma unroll
        for (int index = 0; index < KNOTS; ++index) {
            real strength = drifted_strength(sample, group, knot(index) / stretch.rate);
            largest[index] = larger(largest[index], (strength - radius) / reach);
        }
        real square = 0;
        for (int neuron = group * MEMBERS; neuron < (group + 1) * MEMBERS; ++neuron) {
            square += slope(sample, 0, neuron) * slope(sample, 0, neuron);
        }
        largest[OUTSIDE_SLOPE] = larger(largest[OUTSIDE_SLOPE], sqrt(square));
        largest[OUTSIDE_REACH] = larger(largest[OUTSIDE_REACH], reach);
    }
    across_block<MAXIMUM, OUTSIDE_NUMBERS>(largest, sample.scratch);
#pragma unroll
    for (int index = 0; index < OUTSIDE_NUMBERS; ++index) {
        if (threadIdx.x == 0) stretch.outside[index] = largest[index];
    }
    __syncthreads();  // the room is known
}

// The length that the image of `m` may have when g / tau is `share`; negative if there is no room, or no telling.
// A strength is convex in `g`, so the true room is never less than the line between two knots.
INLINE real room_at(const Stretch& stretch, real share) {
    if (!(share >= 0 && share <= knot(KNOTS - 1))) return -1;
    int below = 0;
#pragma unroll
    for (int index = 1; index < KNOTS - 1; ++index) below += share > knot(index);
    real along = (share - knot(below)) / (knot(below + 1) - knot(below));
    return -((1 - along) * stretch.outside[below] + along * stretch.outside[below + 1]);
}
