// Sums and maxima over the threads of a block. Their order is fixed, so results repeat exactly.

#include "threads.cuh"

enum Reduction { SUM, MAXIMUM };

// Unlike fmax, it passes a NaN on.
INLINE real larger(real first, real second) { return (first > second || first != first) ? first : second; }

template <Reduction KIND>
INLINE real across_warp(real value) {
    for (int distance = warpSize / 2; distance > 0; distance /= 2) {
        real other = __shfl_xor_sync(ALL_LANES, value, distance);
        value = KIND == MAXIMUM ? larger(value, other) : value + other;
    }
    return value;
}

// Replace each of the values with its sum or maximum, in every thread. It is also a barrier.
template <Reduction KIND, int COUNT>
INLINE void across_block(real* values, real* scratch) {
    static_assert(COUNT <= SCRATCH_NUMBERS, "the host has reserved too little shared memory");
    int lane = threadIdx.x % warpSize;
    int warps = blockDim.x / warpSize;
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
        real share = across_warp<KIND>(values[index]);
        if (lane == 0) scratch[index * warps + threadIdx.x / warpSize] = share;
    }
    __syncthreads();  // each warp's share is written
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
        real idle = KIND == MAXIMUM ? scratch[index * warps] : 0;
        values[index] = across_warp<KIND>(lane < warps ? scratch[index * warps + lane] : idle);
    }
    __syncthreads();  // the scratch is free again
}

// Like `across_block<SUM, SCRATCH_NUMBERS>`, for a hot loop: it has one barrier, and far fewer shuffles.
// Another barrier must pass before `scratch` is used again.
INLINE void summed(real* values, real* scratch) {
    int lane = threadIdx.x % warpSize;
    // In each exchange a lane gives away half of its values, until one is left.
    int count = SCRATCH_NUMBERS;
    int first = 0;
    bool writes = true;
#pragma unroll
    for (int distance = warpSize / 2; distance > 0; distance /= 2) {
        bool upper = lane & distance;
        if (count == 1) {
            values[0] += __shfl_xor_sync(ALL_LANES, values[0], distance);
            writes &= !upper;
            continue;
        }
        count /= 2;
        first += upper ? count : 0;
#pragma unroll
        for (int index = 0; index < SCRATCH_NUMBERS / 2; ++index) {
            if (index >= count) break;
            real kept = upper ? values[index + count] : values[index];
            real given = upper ? values[index] : values[index + count];
            values[index] = kept + __shfl_xor_sync(ALL_LANES, given, distance);
        }
    }
    for (int index = 0; writes && index < count; ++index) {
        scratch[threadIdx.x / warpSize * SCRATCH_NUMBERS + first + index] = values[index];
    }
    __syncthreads();  // each warp's sums are written

#pragma unroll
    for (int index = 0; index < SCRATCH_NUMBERS; ++index) values[index] = 0;
    for (int warp = 0; warp < blockDim.x / warpSize; ++warp) {
        struct __align__(16) Shares {
            real numbers[SCRATCH_NUMBERS];
        } shares = reinterpret_cast<const Shares*>(scratch)[warp];
#pragma unroll
        for (int index = 0; index < SCRATCH_NUMBERS; ++index) values[index] += shares.numbers[index];
    }
}
