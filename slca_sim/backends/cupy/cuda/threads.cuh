// How the work is shared out, which every later file relies on.
//
// One block steps one sample, and no block reads what another writes.
// Thread k owns the neurons k, k + blockDim.x, ..., and reads another thread's only after a barrier.
//
// kernels.py joins these files into one text, behind the type `real` and the constants that they share with the host.

#define INLINE __device__ __forceinline__
#define EACH_OWN_NEURON(neuron, sample) \
    for (int neuron = threadIdx.x; neuron < sample.plan.neurons; neuron += blockDim.x)

constexpr unsigned ALL_LANES = 0xffffffffu;

extern __shared__ __align__(16) char shared_memory[];
