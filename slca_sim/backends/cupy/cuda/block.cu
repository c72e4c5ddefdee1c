// The block path: one launch takes many steps of one dense layer. A sample's state lives in shared memory, and only
// its active neurons' rows of the weights are read.

#include "control.cuh"
#include "noise.cuh"
#include "sample.cuh"
#include "equation.cuh"
#include "saving.cuh"
#include "stages.cuh"

constexpr int PACK_NUMBERS = PACK_BYTES / sizeof(real);
constexpr int ROWS_IN_FLIGHT = 8;  // asked for at once, to hide the latency of the cache

// What the widest load brings.
struct __align__(PACK_BYTES) Pack {
    real numbers[PACK_NUMBERS];
};

// What this path keeps in shared memory beside the sample's own arrays.
struct Workspace {
    real* inflow;
    real* drive;
    int* active;      // the neurons whose code is not 0
    unsigned* masks;  // the same as bits, one word for the neurons of a warp
};

// A row of the coupling and the inflow are both padded to whole packs.
INLINE int packs_of(const Plan& plan) { return (plan.neurons + PACK_NUMBERS - 1) / PACK_NUMBERS; }

// `block_bytes` in layout.py is the size of all this.
INLINE Workspace lay_out_shared_memory(Sample& sample) {
    int neurons = sample.plan.neurons;
    int warps = blockDim.x / warpSize;
    Workspace workspace;
    workspace.inflow = reinterpret_cast<real*>(shared_memory);
    workspace.drive = workspace.inflow + packs_of(sample.plan) * PACK_NUMBERS;
    sample.inflow = workspace.inflow;
    sample.drive = workspace.drive;
    sample.u = workspace.drive + neurons;
    sample.point.u = sample.u + neurons;
    sample.point.a = sample.point.u + neurons;
    sample.previous.u = sample.point.a + neurons;
    sample.previous.a = sample.previous.u + neurons;
    sample.slopes = sample.previous.a + neurons;
    sample.scratch = sample.slopes + points_of(sample.plan) * neurons;
    workspace.active = reinterpret_cast<int*>(sample.scratch + SCRATCH_NUMBERS * warps);
    workspace.masks = reinterpret_cast<unsigned*>(workspace.active + neurons);
    return workspace;
}

// List the active neurons in ascending order, so that sums repeat exactly, and return their count.
INLINE int list_active(const Sample& sample, const Workspace& workspace) {
    unsigned* masks = workspace.masks;
    int lane = threadIdx.x % warpSize;
    int words = (sample.plan.neurons + warpSize - 1) / warpSize;
    for (int neuron = threadIdx.x; neuron < words * warpSize; neuron += blockDim.x) {
        unsigned mask = __ballot_sync(ALL_LANES, neuron < sample.plan.neurons && sample.point.a[neuron] != 0);
        if (lane == 0) masks[neuron / warpSize] = mask;
    }
    __syncthreads();  // the masks are whole

    unsigned lower_lanes = (1u << lane) - 1;
    int count = 0;  // in the words before `word`
    int word = 0;
    EACH_OWN_NEURON(neuron, sample) {
        for (; word < neuron / warpSize; ++word) count += __popc(masks[word]);
        bool is_active = (masks[word] >> lane) & 1;
        if (is_active) workspace.active[count + __popc(masks[word] & lower_lanes)] = neuron;
    }
    for (; word < words; ++word) count += __popc(masks[word]);
    __syncthreads();  // the list is whole
    return count;
}

// inflow = a @ coupling, over the rows of the `count` active neurons.
INLINE void add_active_rows(const Sample& sample, const Workspace& workspace, const Pack* coupling, int count) {
    int packs = packs_of(sample.plan);
    for (int pack = threadIdx.x; pack < packs; pack += blockDim.x) {
        Pack sum = {};
        for (int first = 0; first < count; first += ROWS_IN_FLIGHT) {
            Pack rows[ROWS_IN_FLIGHT];
            real codes[ROWS_IN_FLIGHT];
#pragma unroll
            for (int slot = 0; slot < ROWS_IN_FLIGHT; ++slot) {
                // Past the end of the list, a row is read again and weighted with 0, which needs no branch.
                bool listed = first + slot < count;
                int neuron = workspace.active[listed ? first + slot : first];
                rows[slot] = coupling[neuron * packs + pack];
                codes[slot] = listed ? sample.point.a[neuron] : 0;
            }
#pragma unroll
            for (int slot = 0; slot < ROWS_IN_FLIGHT; ++slot) {
#pragma unroll
                for (int index = 0; index < PACK_NUMBERS; ++index) {
                    sum.numbers[index] += codes[slot] * rows[slot].numbers[index];
                }
            }
        }
        reinterpret_cast<Pack*>(workspace.inflow)[pack] = sum;
    }
    __syncthreads();  // packs and neurons have different owners
}

// It returns after `attempts` steps at most, so that the host can show progress and hear Ctrl-C.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    block_steps(RUN_PARAMETERS, const real* coupling, int attempts) {
    long long offset = sample_offset(plan);
    Sample sample = this_sample(RUN_ARGUMENTS);
    if (sample.progress.leg_done) return;
    Workspace workspace = lay_out_shared_memory(sample);
    EACH_OWN_NEURON(neuron, sample) {
        sample.u[neuron] = u[offset + neuron];
        workspace.drive[neuron] = drive[offset + neuron];
    }

    int stage = 0;
    while (!sample.progress.leg_done) {
        if (stage == FIRST_STAGE_OF_STEP) {
            if (attempts <= 0) break;
            attempts -= 1;
        }
        begin_stage(sample, stage);
        int count = list_active(sample, workspace);
        add_active_rows(sample, workspace, reinterpret_cast<const Pack*>(coupling), count);
        stage = finish_stage(sample, stage);
    }

    EACH_OWN_NEURON(neuron, sample) u[offset + neuron] = sample.u[neuron];
    if (threadIdx.x == 0) progress[blockIdx.x] = sample.progress;
}
