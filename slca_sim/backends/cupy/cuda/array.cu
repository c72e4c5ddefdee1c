// The array path: between two products by cuBLAS, one launch finishes a stage and begins the next, for all samples.

// `stage` is the one whose inflow has just been computed, or NO_STAGE at the start of a leg.
// The new point replaces the previous one, so the host swaps the two after each launch.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    array_stage(RUN_PARAMETERS, const real* inflow, real* slopes, real* point_u, real* point_a, real* previous_u,
                real* previous_a, int stage) {
    long long offset = sample_offset(plan);
    Sample sample = this_sample(RUN_ARGUMENTS);
    if (sample.progress.leg_done) return;
    sample.drive = drive ? drive + offset : nullptr;
    sample.inflow = inflow + offset;
    sample.u = u + offset;
    sample.slopes = slopes + offset * points_of(plan);
    sample.point = {point_u + offset, point_a + offset};
    sample.previous = {previous_u + offset, previous_a + offset};
    sample.scratch = reinterpret_cast<real*>(shared_memory);

    int next_stage = stage <= NO_STAGE ? 0 : finish_stage(sample, stage);
    if (!sample.progress.leg_done) begin_stage(sample, next_stage);
    // Either call has passed a barrier, so every thread has read the progress by now.
    if (threadIdx.x == 0) progress[blockIdx.x] = sample.progress;
}
