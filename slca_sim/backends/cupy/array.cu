// The array path: between two products by cuBLAS, one launch does all else that a stage needs. That is the leak and
// the slope, at the end of a step its error, acceptance and save times, and then the next stage's sum and threshold.

// `stage` is the one whose inflow has just been computed, or -1 to load the state. The new point goes to the spare
// arrays, so the host swaps them with `trial` and `code` after each launch.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    array_stage(RUN_PARAMETERS, const real* inflow, real* slopes, real* trial, real* code, real* spare,
                real* spare_code, int stage) {
    long long offset = (long long)blockIdx.x * plan.neurons;
    Sample s = THIS_SAMPLE;
    if (s.now.parked) return;
    s.drive = drive ? drive + offset : nullptr, s.inflow = inflow + offset;
    s.u = u + offset, s.slopes = slopes + offset * (plan.stages + 1);
    s.trial = trial + offset, s.code = code + offset, s.spare = spare + offset, s.spare_code = spare_code + offset;
    s.scratch = reinterpret_cast<real*>(shared_memory);

    int next = stage < 0 ? 0 : react(s, stage);
    if (!s.now.parked) propose(s, next);
    // Either call has passed a barrier, so every thread has read the progress by now.
    if (threadIdx.x == 0) progress[blockIdx.x] = s.now;
}
