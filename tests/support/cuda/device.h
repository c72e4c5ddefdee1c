// What the kernels use of CUDA, for a host compiler. Like NVRTC, it brings no standard header.
#pragma once

struct Index {
    unsigned x;
};
extern Index threadIdx;
extern Index blockIdx;
extern Index blockDim;
extern Index gridDim;
extern int warpSize;

// What a kernel is compiled for on a card, it reads from here.
constexpr int MOST_OPTIONS = 32;
extern "C" int options[MOST_OPTIONS];

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// This makes the kernels' `extern char shared_memory[]` a pointer, so that each block gets an allocation of its own.
#define shared_memory (*emulated_shared_memory)
#define __syncthreads() block_barrier(__LINE__)
#define __syncthreads_count(vote) block_vote(vote, __LINE__)
#define __syncthreads_or(vote) (block_vote(vote, __LINE__) > 0)

void block_barrier(int line);
int block_vote(bool vote, int line);  // a barrier that counts the votes
const double* warp_exchange(unsigned mask, double value);  // every lane's value

// It runs `kernel(arguments)` in every thread, and returns what went wrong, or null.
typedef void (*Kernel)(void** arguments);
extern "C" const char* launch(Kernel kernel, void** arguments, int blocks, int threads, int warp, int shared_bytes);

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return T(warp_exchange(mask, value)[(threadIdx.x % warpSize) ^ distance]);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
    return T(warp_exchange(mask, value)[lane % warpSize]);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    const double* votes = warp_exchange(mask, vote);
    unsigned result = 0;
    for (int lane = 0; lane < warpSize; ++lane) result |= unsigned(votes[lane]) << lane;
    return result;
}

#ifndef SCHEDULER
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int min(int first, int second) { return first < second ? first : second; }
inline int max(int first, int second) { return first > second ? first : second; }
template <class T>
T __ldg(const T* address) {
    return *address;
}
static inline float fabs(float x) { return __builtin_fabsf(x); }
static inline float pow(float x, float power) { return __builtin_powf(x, power); }
inline double __dmul_rn(double first, double second) {
    volatile double product = first * second;
    return product;
}
static inline float sqrt(float x) { return __builtin_sqrtf(x); }
static inline double cospi(double x) { return __builtin_cos(3.141592653589793 * x); }
static inline bool isfinite(double x) { return __builtin_isfinite(x); }
extern "C" {
double sqrt(double);
double log(double);
double floor(double);
double fabs(double);
double pow(double, double);
double fmin(double, double);
double fmax(double, double);
}

// Unpack arguments as the driver does: by the kernel's own parameter types, with no check.
template <int... I>
struct Indices {};
template <int N, int... I>
struct Count : Count<N - 1, N - 1, I...> {};
template <int... I>
struct Count<0, I...> : Indices<I...> {};

template <class... Parameters, int... I>
void unpack(void (*kernel)(Parameters...), void** arguments, Indices<I...>) {
    kernel(*static_cast<Parameters*>(arguments[I])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
    unpack(kernel, arguments, Count<sizeof...(Parameters)>());
}

// The compiler's own account of a kernel's parameters, against which the stand-in checks each launch.
template <class... Parameters>
const char* describe(void (*)(Parameters...)) {
    return __PRETTY_FUNCTION__;
}
#endif
