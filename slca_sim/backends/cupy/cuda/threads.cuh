// What every file of kernels relies on.

#define INLINE __device__ __forceinline__

#ifdef __CUDA_ARCH__
#define warpSize 32  // the built-in one is not a constant, so loops over it would not be unrolled
#endif

constexpr unsigned ALL_LANES = 0xffffffffu;

extern __shared__ __align__(16) char shared_memory[];
