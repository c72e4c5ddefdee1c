// Runs a block's threads as fibres. Each runs until it must wait, so a missing barrier shows as early as it can.
//
// This file is never instrumented. With RACES, it tells ThreadSanitizer that __syncthreads alone orders memory:
// shuffles don't, and nothing orders two blocks.
#define SCHEDULER
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "device.h"
#ifdef RACES
#include <sanitizer/tsan_interface.h>
#endif

Index threadIdx;
Index blockIdx;
Index blockDim;
Index gridDim;
int warpSize;
int options[MOST_OPTIONS];
char (*emulated_shared_memory)[];

namespace {

constexpr int MOST_THREADS = 1024;
constexpr int STACK_BYTES = 1 << 18;

struct Fibre {
    void* jump[5];  // as __builtin_setjmp wants it
    void* sanitizer_fiber;
    bool started;
    bool finished;
};

struct Barrier {
    int waiting;
    int line;
    unsigned passed;
};

Fibre host;
// Fibres are reused, since the sanitizer is slow to make them. Odd and even blocks have their own, so they can race.
Fibre pools[2][MOST_THREADS];
Fibre* fibres;  // the current block's pool
Barrier block;
Barrier warps[MOST_THREADS];
double exchanged[2][MOST_THREADS];
enum Order { LAUNCH, END };
[[maybe_unused]] char orders[2];  // addresses for the sanitizer
Kernel current_kernel;
void** current_arguments;
const char* fault;
int unfinished;
int idle_turns;  // since any thread last got further

void fibre_main();

[[gnu::noinline]] void enter(Fibre& fibre) {
#ifdef RACES
    __tsan_switch_to_fiber(fibre.sanitizer_fiber, __tsan_switch_to_fiber_no_sync);
#endif
    if (fibre.started) __builtin_longjmp(fibre.jump, 1);
    static ucontext_t context;
    fibre.started = true;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fibre_main, 0);
    setcontext(&context);
}

// swapcontext would make a system call at every switch.
[[gnu::noinline]] void pass(Fibre& from, Fibre& to) {
    if (!__builtin_setjmp(from.jump)) enter(to);
}

void fail(const char* message) {
    fault = message;
    pass(fibres[threadIdx.x], host);
}

void yield() {
    Fibre& from = fibres[threadIdx.x];
    if (!unfinished) return pass(from, host);
    if (++idle_turns > 2 * int(blockDim.x)) fail("some threads wait at a barrier or shuffle that others never reach");
    do {
        threadIdx.x = threadIdx.x + 1 == blockDim.x ? 0 : threadIdx.x + 1;
    } while (fibres[threadIdx.x].finished);
    pass(from, fibres[threadIdx.x]);
}

void release([[maybe_unused]] Order order) {
#ifdef RACES
    __tsan_release(orders + order);
#endif
}

void acquire([[maybe_unused]] Order order) {
#ifdef RACES
    __tsan_acquire(orders + order);
#endif
}

void fibre_main() {
    for (;;) {
        acquire(LAUNCH);
        current_kernel(current_arguments);
        release(END);
        fibres[threadIdx.x].finished = true;
        unfinished -= 1;
        idle_turns = 0;
        yield();
    }
}

void wait(Barrier& barrier, int count) {
    unsigned passed = barrier.passed;
    idle_turns = 0;
    if (++barrier.waiting == count) {
        barrier.waiting = 0;
        barrier.passed += 1;
    }
    while (barrier.passed == passed) yield();
}

void prepare_block(int threads) {
    fibres = pools[blockIdx.x % 2];
    block = {};
    unfinished = threads;
    idle_turns = 0;
    threadIdx.x = 0;
    for (int thread = 0; thread < threads; ++thread) {
        fibres[thread].finished = false;
        warps[thread] = {};
#ifdef RACES
        if (!fibres[thread].sanitizer_fiber) fibres[thread].sanitizer_fiber = __tsan_create_fiber(0);
#endif
    }
}

}  // namespace

void block_barrier(int line) {
    if (block.waiting && block.line != line) fail("threads of one block wait at different barriers");
    block.line = line;
#ifdef RACES
    static char turns[2][2];  // one pair a pool, or barriers would order the blocks
    char* turn = &turns[blockIdx.x % 2][block.passed % 2];
    __tsan_release(turn);
    wait(block, blockDim.x);
    __tsan_acquire(turn);
#else
    wait(block, blockDim.x);
#endif
}

int block_vote(bool vote, int line) {
    static int tallies[2];  // a quick thread may vote again before a slow one has read the last tally
    int& tally = tallies[block.passed % 2];
    if (!block.waiting) tally = 0;
    tally += vote;
    block_barrier(line);
    return tally;
}

const double* warp_exchange(unsigned mask, double value) {
    if (mask != 0xffffffffu || blockDim.x % warpSize) fail("a shuffle names lanes that don't exist, or not all lanes");
    int first = threadIdx.x / warpSize * warpSize;
    Barrier& barrier = warps[first];
    double* values = exchanged[barrier.passed % 2];
    values[threadIdx.x] = value;
    wait(barrier, warpSize);
    return values + first;
}

const char* launch(Kernel kernel, void** arguments, int blocks, int threads, int warp, int shared_bytes) {
    current_kernel = kernel;
    current_arguments = arguments;
    blockDim.x = threads;
    gridDim.x = blocks;
    warpSize = warp;
    fault = nullptr;
    host.started = true;
#ifdef RACES
    host.sanitizer_fiber = __tsan_get_current_fiber();
#endif
    for (blockIdx.x = 0; blockIdx.x < unsigned(blocks) && !fault; ++blockIdx.x) {
        // Shared memory starts as NaN, and is exactly as long as was asked for.
        void* shared = memset(malloc(shared_bytes), 0xff, shared_bytes);
        emulated_shared_memory = static_cast<char(*)[]>(shared);
        prepare_block(threads);
        release(LAUNCH);
        pass(host, fibres[0]);
#ifndef RACES
        free(shared);  // to ThreadSanitizer, this would be a write that races with the block
#endif
    }
    acquire(END);
    if (fault) memset(pools, 0, sizeof pools);
    return fault;
}
