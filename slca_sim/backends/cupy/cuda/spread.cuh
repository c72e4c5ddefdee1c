// How a sample is spread over several blocks. spread.py chooses how many, and passes that last, as `blocks`.
//
// No block reads what another writes in the same launch. So a sum over a sample takes two: in the first each block
// leaves its part, and in the second every block adds all the parts up, in the same order.
#include "threads.cuh"
#include "reductions.cuh"

struct Range {
    int first;
    int end;
};

#define EACH_IN(index, range) for (int index = (range).first + threadIdx.x; index < (range).end; index += blockDim.x)

INLINE long long own_sample(int blocks) { return blockIdx.x / blocks; }

// Among the blocks of its sample.
INLINE int own_rank(int blocks) { return blockIdx.x % blocks; }

// One thread for each sample.
INLINE bool leads_sample(int blocks) { return threadIdx.x == 0 && own_rank(blocks) == 0; }

// This block's share of a sample's `count` items.
INLINE Range own_share(int count, int blocks) {
    int rank = own_rank(blocks);
    int each = count / blocks;
    int with_one_more = count % blocks;
    int first = rank * each + (rank < with_one_more ? rank : with_one_more);
    return {first, first + each + (rank < with_one_more)};
}

// Shared memory begins with room for the reductions.
INLINE real* reduction_scratch() { return reinterpret_cast<real*>(shared_memory); }

INLINE char* spare_shared_memory() {
    constexpr int ALIGNMENT = sizeof(double);
    int bytes = SCRATCH_NUMBERS * (blockDim.x / warpSize) * sizeof(real);
    return shared_memory + (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

// Reduce the threads' values, and leave them in the sample's `parts`, which are (COUNT, blocks). It is a barrier.
template <Reduction KIND, int COUNT>
INLINE void leave_parts(real* values, real* parts, int blocks) {
    across_block<KIND, COUNT>(values, reduction_scratch());
    if (threadIdx.x > 0) return;
#pragma unroll
    for (int index = 0; index < COUNT; ++index) parts[index * blocks + own_rank(blocks)] = values[index];
}

// Give every thread the totals of what `leave_parts` left. It is a barrier.
template <Reduction KIND, int COUNT>
INLINE void gather_parts(real* totals, const real* parts, int blocks) {
#pragma unroll
    for (int index = 0; index < COUNT; ++index) totals[index] = 0;
#pragma unroll 1
    for (int rank = threadIdx.x; rank < blocks; rank += blockDim.x) {
#pragma unroll
        for (int index = 0; index < COUNT; ++index) {
            real part = parts[index * blocks + rank];
            totals[index] = KIND == MAXIMUM ? larger(totals[index], part) : totals[index] + part;
        }
    }
    across_block<KIND, COUNT>(totals, reduction_scratch());
}

// For one number, whose parts are (samples, blocks).
template <Reduction KIND>
INLINE void leave_part(real value, real* parts, int blocks) {
    leave_parts<KIND, 1>(&value, parts + own_sample(blocks) * blocks, blocks);
}

template <Reduction KIND>
INLINE real gathered(const real* parts, int blocks) {
    real total;
    gather_parts<KIND, 1>(&total, parts + own_sample(blocks) * blocks, blocks);
    return total;
}
