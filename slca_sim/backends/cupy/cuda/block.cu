// The block path: one launch takes many steps of one dense layer, with a sample's state in shared memory. Where it
// can, it takes them in stretches on a working set. Any other step reads the rows of its active neurons.

#include "stretch.cuh"

constexpr int STRETCH_ATTEMPTS = 2;  // a stretch costs about as much as so many steps of every neuron

// `least_bytes` in blocks.py is the size of all this.
INLINE Stretch lay_out_shared_memory(Sample& sample, int shared_bytes) {
    int width = sample.coupling.width;
    Arena arena;
    sample.scratch = arena.take<real>(SCRATCH_NUMBERS * THREADS / warpSize);
    Stretch stretch = WITH_SET ? take_stretch_memory(arena, sample.coupling) : Stretch{};
    sample.list = take_list(arena, sample.plan.neurons);
    sample.drive = arena.take<real>(width);
    sample.u = arena.take<real>(width);
    sample.slopes = arena.take<real>((STAGES + 1 + POINT_ROWS) * width);
    // A stretch needs nothing that comes after the first slope.
    place_tile(stretch.set, sample.slopes + width, shared_bytes);
    place_points(sample);
    sample.inflow = arena.take<real>(width);
    return stretch;
}

// It returns after the work of about `attempts` steps, so that the host can show progress and hear Ctrl-C.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    block_steps(RUN_PARAMETERS, const real* coupling, const real* reach, double silent_up_to, real* tape_u,
                real* tape_a, int* last_active, int skipped, int shared_bytes, int attempts) {
    long long offset = sample_offset(plan);
    Sample sample = this_sample(RUN_ARGUMENTS);
    if (sample.progress.leg_done) return;
    sample.coupling = coupling_of(coupling, plan.neurons);
    sample.tape = {tape_u, tape_a, last_active, skipped};
    Stretch stretch = lay_out_shared_memory(sample, shared_bytes);
    stretch.reach = reach;
    stretch.silent_up_to = real(silent_up_to);
    stretch.rate = rates[0];
    EACH_OWN_NEURON(neuron, sample) {
        sample.u[neuron] = u[offset + neuron];
        sample.drive[neuron] = drive[offset + neuron];
    }

    int stage = 0;
    while (!sample.progress.leg_done) {
        bool has_inflow = false;
        if (stage == FIRST_STAGE_OF_STEP) {
            if (attempts <= 0) break;
            has_inflow = WITH_SET && take_stretch(sample, stretch);
            if (sample.progress.leg_done) break;
            attempts -= has_inflow ? STRETCH_ATTEMPTS : 1;
        }
        if (!has_inflow) {
            begin_stage(sample, stage);
            add_active_rows(sample);
        }
        stage = finish_stage(sample, has_inflow ? 0 : stage);
    }

    EACH_OWN_NEURON(neuron, sample) u[offset + neuron] = sample.u[neuron];
    if (threadIdx.x == 0) copy_changes(progress[blockIdx.x], sample.progress);
}
