// A working set: the groups that matter most, with the weights among them in shared memory.
//
// Each member of a chosen group has a slot, and a group fills GROUP_LANES lanes of one warp, so that a sum over its
// members is a few shuffles. The groups are in order of falling score. So those that send anything come first, and
// a product needs no list: it runs over the first `sources` slots.
//
// A slot's column of weights belongs to one thread. It is loaded as the sources grow, needs no barrier, and is read in
// whole packs without a bank conflict. Rows for which there is no room are read from global memory at each product,
// so the room changes the speed and never a bit of the result.

#include "reductions.cuh"
#include "rows.cuh"
#include "threshold.cuh"

constexpr int NOBODY = -1;          // the neuron of an empty slot
constexpr int SOURCES_AT_ONCE = 8;  // the sources grow by multiples of this
constexpr int MOST_BISECTIONS = 12;

struct Set {
    Coupling coupling;
    int slots;    // whole warps
    int sources;  // the first slots, which alone may send
    int in_tile;  // packs of them whose weights are in the tile

    // In shared memory.
    int* neurons;  // of each slot
    real* sent;    // what each slot sends into a product
    Pack* tile;    // (packs of sources, slots)
    int room;      // packs in the tile
};

#define EACH_OWN_SLOT(slot, set) for (int slot = threadIdx.x; slot < set.slots; slot += blockDim.x)

INLINE int slots_for(int groups) { return rounded_up(groups * GROUP_LANES, warpSize); }

// An empty set, but for its tile.
INLINE Set take_set(Arena& arena, const Coupling& coupling, int most_slots) {
    Set set = {};
    set.coupling = coupling;
    set.neurons = arena.take<int>(most_slots);
    set.sent = arena.take<real>(most_slots);
    return set;
}

// The tile gets all the shared memory from `start` on.
INLINE void place_tile(Set& set, void* start, int shared_bytes) {
    set.tile = static_cast<Pack*>(start);
    set.room = int(shared_memory + shared_bytes - static_cast<char*>(start)) / PACK_BYTES;
}

// Every lane of the warp must call it.
INLINE real group_sum(real value) {
#pragma unroll
    for (int distance = GROUP_LANES / 2; distance > 0; distance /= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    }
    return value;
}

// The strength of a slot's group, from each slot's own `u`. Every lane of the warp must call it.
INLINE real group_strength(const Threshold& threshold, real u) {
    real part = rectify(threshold, u);
    return sqrt(group_sum(part * part));
}

// How near a strength is to a threshold, from 0 to 1, and a half at the threshold. NaN counts as 1.
INLINE float nearness(real strength, real radius) {
    real share = strength / (strength + radius);
    return share < 1 ? float(share) : 1;
}

// A score that at least `wanted` groups reach, and if it can be had, not many more than there are threads.
INLINE float cut_off(const float* scores, int groups, int wanted, float highest, real* scratch) {
    float low = 0;
    float high = highest;
    int reaching = groups;
    for (int round = 0; round < MOST_BISECTIONS && reaching > max(int(blockDim.x), 3 * wanted / 2); ++round) {
        float middle = (low + high) / 2;
        real count = 0;
        for (int group = threadIdx.x; group < groups; group += blockDim.x) count += scores[group] >= middle;
        across_block<SUM, 1>(&count, scratch);
        if (count < wanted) {
            high = middle;
        } else {
            low = middle;
            reaching = int(count);
        }
    }
    return low;
}

// Fill the set with the `wanted` groups that score highest, and leave it without sources. It is a barrier.
// Scores lie between 0 and `highest`, and thread k has written those of the groups k, k + blockDim.x, ...
INLINE void choose_groups(Set& set, const float* scores, int wanted, float highest, const List& list, real* scratch) {
    int groups = set.coupling.neurons / MEMBERS;
    set.slots = slots_for(wanted);
    set.sources = 0;
    set.in_tile = 0;
    EACH_OWN_SLOT(slot, set) set.neurons[slot] = NOBODY;
    float least = cut_off(scores, groups, wanted, highest, scratch);
    int candidates = list_where(list, groups, [&](int group) { return scores[group] >= least; });
    for (int candidate = threadIdx.x; candidate < candidates; candidate += blockDim.x) {
        int group = list.items[candidate];
        float score = scores[group];
        int rank = 0;
#pragma unroll 8
        for (int other = 0; other < candidates; ++other) {
            float rival = scores[list.items[other]];
            rank += rival > score || (rival == score && other < candidate);
        }
        if (rank >= wanted) continue;
        for (int member = 0; member < MEMBERS; ++member) {
            set.neurons[rank * GROUP_LANES + member] = group * MEMBERS + member;
        }
    }
    __syncthreads();  // every slot knows its neuron
}

// The weights from one pack of sources to a neuron. An empty slot sends 0, so any weight will do for it.
INLINE Pack gathered(const Set& set, int pack, int neuron) {
    Pack weights;
#pragma unroll
    for (int index = 0; index < PACK_NUMBERS; ++index) {
        int source = max(set.neurons[pack * PACK_NUMBERS + index], 0);
        weights.numbers[index] = set.coupling.values[source * set.coupling.width + neuron];
    }
    return weights;
}

// Let at least the first `count` slots send.
INLINE void widen_sources(Set& set, int count) {
    if (count <= set.sources) return;
    int loaded = set.in_tile;
    set.sources = min(rounded_up(count, SOURCES_AT_ONCE), set.slots);
    set.in_tile = min(set.sources / PACK_NUMBERS, set.room / set.slots);
    EACH_OWN_SLOT(slot, set) {
        int neuron = set.neurons[slot];
        if (neuron == NOBODY) continue;
#pragma unroll 4
        for (int pack = loaded; pack < set.in_tile; ++pack) {
            set.tile[pack * set.slots + slot] = gathered(set, pack, neuron);
        }
    }
}

INLINE void add_products(Pack& sums, const Pack& sent, const Pack& weights) {
#pragma unroll
    for (int index = 0; index < PACK_NUMBERS; ++index) {
        sums.numbers[index] += sent.numbers[index] * weights.numbers[index];
    }
}

// A slot's entry in the product of `sent` and the coupling. A barrier must have passed since `sent` was written.
INLINE real received(const Set& set, int slot, int neuron) {
    if (neuron == NOBODY) return 0;
    const Pack* sent = reinterpret_cast<const Pack*>(set.sent);
    Pack sums = {};
#pragma unroll 4
    for (int pack = 0; pack < set.in_tile; ++pack) add_products(sums, sent[pack], set.tile[pack * set.slots + slot]);
#pragma unroll 2
    for (int pack = set.in_tile; pack < set.sources / PACK_NUMBERS; ++pack) {
        add_products(sums, sent[pack], gathered(set, pack, neuron));
    }
    real total = 0;
#pragma unroll
    for (int index = 0; index < PACK_NUMBERS; ++index) total += sums.numbers[index];
    return total;
}

// For a set with a thread for each slot: send this slot's value, and return what it receives. It is a barrier, and
// another must pass before the next call.
INLINE real exchange(Set& set, int neuron, real value, real* scratch) {
    set.sent[threadIdx.x] = value;
    if (__syncthreads_or(value != 0 && threadIdx.x >= set.sources)) {
        real senders = value != 0 ? threadIdx.x + 1 : 0;
        across_block<MAXIMUM, 1>(&senders, scratch);
        widen_sources(set, int(senders));
    }
    return received(set, threadIdx.x, neuron);
}
