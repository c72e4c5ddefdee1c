// One iteration of the conjugate gradients in backends/numpy/implicit.py, for (I + S W S) y = S g, in three launches.
// The inflow of S times the direction is computed between the first two. It is compiled for double alone.
#include "spread.cuh"

// The parts that `take_step` leaves, as (samples, STEP_SUMS, blocks).
enum { RESIDUAL_SQUARED, Y_SQUARED, STEP_SUMS };

// S = across I + radial theta^T within each group. Each array is (samples, neurons).
struct Root {
    int members;
    const real* across;
    const real* radial;
    const real* theta;
};

// For the group that starts at `first`, call `write(neuron, S v)`, where `read(neuron)` gives v.
template <class Read, class Write>
INLINE void apply_root(const Root& root, long long first, Read read, Write write) {
    real overlap = 0;
    for (long long neuron = first; neuron < first + root.members; ++neuron) {
        overlap += root.theta[neuron] * read(neuron);
    }
    for (long long neuron = first; neuron < first + root.members; ++neuron) {
        write(neuron, root.across[neuron] * read(neuron) + root.radial[neuron] * overlap);
    }
}

INLINE real squared_residual(const real* sums, int blocks) {
    real square;
    gather_parts<SUM, 1>(&square, sums + (own_sample(blocks) * STEP_SUMS + RESIDUAL_SQUARED) * blocks, blocks);
    return square;
}

// Make the next direction, and `p`, which is S times it.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    turn_direction(int groups, int members, const real* across, const real* radial, const real* theta,
                   const real* old_sums, const real* sums, const real* residual, real* direction, real* p, int blocks) {
    real old_square = squared_residual(old_sums, blocks);
    real square = squared_residual(sums, blocks);
    real turn = old_square == 0 ? 0 : square / old_square;
    Range share = own_share(groups, blocks);
    EACH_IN(group, share) {
        long long first = (own_sample(blocks) * groups + group) * members;
        for (long long neuron = first; neuron < first + members; ++neuron) {
            direction[neuron] = residual[neuron] + turn * direction[neuron];
        }
        apply_root(
            {members, across, radial, theta}, first, [&](long long neuron) { return direction[neuron]; },
            [&](long long neuron, real value) { p[neuron] = value; });
    }
}

// The matrix times the direction, which replaces the inflow; and the parts of the curvature along the direction.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    find_curvature(int groups, int members, const real* across, const real* radial, const real* theta,
                   const real* direction, const real* p, real* inflow, real* curvatures, int blocks) {
    real sum = 0;
    Range share = own_share(groups, blocks);
    EACH_IN(group, share) {
        apply_root(
            {members, across, radial, theta}, (own_sample(blocks) * groups + group) * members,
            [&](long long neuron) { return p[neuron] + inflow[neuron]; },
            [&](long long neuron, real value) {
                inflow[neuron] = direction[neuron] - value;
                sum += direction[neuron] * inflow[neuron];
            });
    }
    leave_part<SUM>(sum, curvatures, blocks);
}

// A sample whose squared residual has met its aim stands still. Without `curvatures`, this only leaves the sums.
// `curves_down` becomes 1 where the matrix has shown a negative eigenvalue.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    take_step(int neurons, const real* aims, const real* old_sums, const real* curvatures, const real* direction,
              const real* image, real* y, real* residual, real* sums, real* curves_down, int blocks) {
    long long sample = own_sample(blocks);
    real step = 0;
    if (curvatures) {
        real square = squared_residual(old_sums, blocks);
        real curvature = gathered<SUM>(curvatures, blocks);
        if (square > aims[sample]) step = square / curvature;
        if (step < 0 && leads_sample(blocks)) curves_down[sample] = 1;
    }
    real squares[STEP_SUMS] = {};
    Range share = own_share(neurons, blocks);
    EACH_IN(index, share) {
        long long neuron = sample * neurons + index;
        if (step != 0) {
            y[neuron] += step * direction[neuron];
            residual[neuron] -= step * image[neuron];
        }
        squares[RESIDUAL_SQUARED] += residual[neuron] * residual[neuron];
        squares[Y_SQUARED] += y[neuron] * y[neuron];
    }
    leave_parts<SUM, STEP_SUMS>(squares, sums + sample * STEP_SUMS * blocks, blocks);
}
