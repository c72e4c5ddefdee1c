// The block path: one launch takes many steps of one dense layer. A sample's state lives in shared memory, and only
// its active neurons' rows of the weights are read.

constexpr int LANES = 16 / sizeof(real);  // numbers in the widest load
constexpr int IN_FLIGHT = 8;              // rows asked for at once, to hide the latency of the cache

struct __align__(16) Pack {
    real lane[LANES];
};

// List the active neurons in ascending order, so that sums repeat exactly, and return their count.
INLINE int list_active(const Sample& s, unsigned* masks, int* active) {
    int lane = threadIdx.x % warpSize, words = (s.plan.neurons + warpSize - 1) / warpSize;
    for (int i = threadIdx.x; i < words * warpSize; i += blockDim.x) {
        unsigned mask = __ballot_sync(ALL_LANES, i < s.plan.neurons && s.code[i] != 0);
        if (lane == 0) masks[i / warpSize] = mask;
    }
    __syncthreads();  // the masks are whole
    int count = 0, word = 0;
    EACH_NEURON(i) {
        for (; word < i / warpSize; ++word) count += __popc(masks[word]);
        if (masks[word] >> lane & 1) active[count + __popc(masks[word] & ((1u << lane) - 1))] = i;
    }
    for (; word < words; ++word) count += __popc(masks[word]);
    __syncthreads();  // the list is whole
    return count;
}

// inflow = code @ coupling. The rows of both are padded to whole packs.
INLINE void add_rows(const Sample& s, const Pack* coupling, int packs, const int* active, int count, Pack* inflow) {
    for (int pack = threadIdx.x; pack < packs; pack += blockDim.x) {
        Pack sum = {};
        for (int first = 0; first < count; first += IN_FLIGHT) {
            Pack rows[IN_FLIGHT];
            real codes[IN_FLIGHT];
#pragma unroll
            for (int k = 0; k < IN_FLIGHT; ++k) {
                int neuron = active[first + k < count ? first + k : first];
                rows[k] = coupling[neuron * packs + pack], codes[k] = first + k < count ? s.code[neuron] : 0;
            }
#pragma unroll
            for (int k = 0; k < IN_FLIGHT; ++k) {
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) sum.lane[lane] += codes[k] * rows[k].lane[lane];
            }
        }
        inflow[pack] = sum;
    }
    __syncthreads();  // packs and neurons have different owners
}

// It returns after `attempts` steps at most, so that the host can show progress and hear Ctrl-C.
// `block_bytes` in layout.py gives the size of the shared memory that is laid out here.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    block_steps(RUN_PARAMETERS, const real* coupling, int attempts) {
    long long offset = (long long)blockIdx.x * plan.neurons;
    Sample s = THIS_SAMPLE;
    if (s.now.parked) return;
    int neurons = plan.neurons, packs = (neurons + LANES - 1) / LANES;
    real *inflow = reinterpret_cast<real*>(shared_memory), *own_drive = inflow + packs * LANES;
    s.inflow = inflow, s.drive = own_drive, s.u = own_drive + neurons;
    s.trial = s.u + neurons, s.code = s.trial + neurons, s.spare = s.code + neurons, s.spare_code = s.spare + neurons;
    s.slopes = s.spare_code + neurons, s.scratch = s.slopes + (plan.stages + 1) * neurons;
    int* active = reinterpret_cast<int*>(s.scratch + SUMS * (blockDim.x / warpSize));
    unsigned* masks = reinterpret_cast<unsigned*>(active + neurons);

    EACH_NEURON(i) s.u[i] = u[offset + i], own_drive[i] = drive[offset + i];
    for (int stage = 0; !s.now.parked && (stage != 1 || attempts-- > 0); stage = react(s, stage)) {
        propose(s, stage);
        int count = list_active(s, masks, active);
        add_rows(s, reinterpret_cast<const Pack*>(coupling), packs, active, count, reinterpret_cast<Pack*>(inflow));
    }
    EACH_NEURON(i) u[offset + i] = s.u[i];
    if (threadIdx.x == 0) progress[blockIdx.x] = s.now;
}
