// Sums and maxima over the threads of a block. Their order is fixed, so results repeat exactly.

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
// Idle lanes count as 0, so a maximum must be of numbers that are not negative.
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
        values[index] = across_warp<KIND>(lane < warps ? scratch[index * warps + lane] : 0);
    }
    __syncthreads();  // the scratch is free again
}
