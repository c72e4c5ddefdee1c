// Sums over some whole rows of the coupling, which is -W with the source first. They are bound by global memory.

#include "threads.cuh"

constexpr int PACK_NUMBERS = PACK_BYTES / sizeof(real);

// What the widest load brings.
struct __align__(PACK_BYTES) Pack {
    real numbers[PACK_NUMBERS];
};

INLINE int divided_up(int count, int divisor) { return (count + divisor - 1) / divisor; }

INLINE int rounded_up(int count, int unit) { return divided_up(count, unit) * unit; }

struct Coupling {
    const real* values;
    int neurons;
    int width;  // of a row, which is padded to whole packs
};

INLINE Coupling coupling_of(const real* values, int neurons) {
    return {values, neurons, rounded_up(neurons, PACK_NUMBERS)};
}

// Hands out shared memory in whole packs, as `shared_bytes` in dense.py counts it.
struct Arena {
    char* next = shared_memory;

    template <class Element>
    INLINE Element* take(int count) {
        Element* taken = reinterpret_cast<Element*>(next);
        next += rounded_up(count * sizeof(Element), PACK_BYTES);
        return taken;
    }
};

// Some of the numbers below a bound, in shared memory.
struct List {
    int* items;
    unsigned* masks;  // the same as bits, one word for the numbers of a warp
};

INLINE List take_list(Arena& arena, int bound) {
    return {arena.take<int>(bound), arena.take<unsigned>(divided_up(bound, warpSize))};
}

// List those that pass in ascending order, so that sums repeat exactly, and return their count. It is a barrier.
// Thread k asks of the numbers k, k + blockDim.x, ...
template <class Test>
INLINE int list_where(const List& list, int bound, Test passes) {
    int lane = threadIdx.x % warpSize;
    int words = divided_up(bound, warpSize);
    for (int item = threadIdx.x; item < words * warpSize; item += blockDim.x) {
        unsigned mask = __ballot_sync(ALL_LANES, item < bound && passes(item));
        if (lane == 0) list.masks[item / warpSize] = mask;
    }
    __syncthreads();  // the masks are whole

    unsigned lower_lanes = (1u << lane) - 1;
    int count = 0;  // in the words before `word`
    int word = 0;
    for (int item = threadIdx.x; item < bound; item += blockDim.x) {
        for (; word < item / warpSize; ++word) count += __popc(list.masks[word]);
        bool is_listed = (list.masks[word] >> lane) & 1;
        if (is_listed) list.items[count + __popc(list.masks[word] & lower_lanes)] = item;
    }
    for (; word < words; ++word) count += __popc(list.masks[word]);
    __syncthreads();  // the list is whole
    return count;
}

// Make SUMS weighted sums of the `count` listed rows in one pass. It is a barrier.
// `factors_of(row)` points to a row's factor in each sum, and `take(neuron, sums)` gets each column of the result.
template <int SUMS, class Factors, class Take>
INLINE void add_rows(const Coupling& coupling, const List& rows, int count, Factors factors_of, Take take) {
    // So many are asked for at once, to hide the latency of the cache. More sums leave them fewer registers.
    constexpr int ROWS_IN_FLIGHT = SUMS == 1 ? 8 : 6;
    const Pack* matrix = reinterpret_cast<const Pack*>(coupling.values);
    int packs = coupling.width / PACK_NUMBERS;
    for (int pack = threadIdx.x; pack < packs; pack += blockDim.x) {
        real sums[PACK_NUMBERS][SUMS] = {};
        for (int first = 0; first < count; first += ROWS_IN_FLIGHT) {
            // Past the end of the list the weights are 0, so that the sums need no branch.
            Pack weights[ROWS_IN_FLIGHT] = {};
#pragma unroll
            for (int row = 0; row < ROWS_IN_FLIGHT; ++row) {
                if (first + row < count) weights[row] = matrix[rows.items[first + row] * packs + pack];
            }
#pragma unroll
            for (int row = 0; row < ROWS_IN_FLIGHT; ++row) {
                const real* factors = factors_of(rows.items[min(first + row, count - 1)]);
#pragma unroll
                for (int sum = 0; sum < SUMS; ++sum) {
#pragma unroll
                    for (int column = 0; column < PACK_NUMBERS; ++column) {
                        sums[column][sum] += factors[sum] * weights[row].numbers[column];
                    }
                }
            }
        }
#pragma unroll
        for (int column = 0; column < PACK_NUMBERS; ++column) {
            int neuron = pack * PACK_NUMBERS + column;
            if (neuron < coupling.neurons) take(neuron, sums[column]);
        }
    }
    __syncthreads();  // packs and neurons have different owners
}
