// Runs recorded launches again, with each array in an allocation of exactly its size, for the sanitizers to watch.
#define SCHEDULER
#include <stdio.h>
#include <stdlib.h>

#include "device.h"

extern "C" Kernel kernels[];

constexpr int MOST_ARGUMENTS = 32;

// The next one on standard input, or -1 at its end.
static long long read_number() {
    long long value;
    return fread(&value, sizeof value, 1, stdin) == 1 ? value : -1;
}

int main() {
    enum { VALUE, ARRAY };
    int launches = 0;
    for (long long kernel = read_number(); kernel >= 0; kernel = read_number()) {
        int blocks = read_number();
        int threads = read_number();
        int warp = read_number();
        int shared_bytes = read_number();
        int count = read_number();
        int option_count = read_number();
        for (int index = 0; index < option_count; ++index) options[index] = read_number();
        void* arguments[MOST_ARGUMENTS];
        void* data[MOST_ARGUMENTS];
        for (int index = 0; index < count; ++index) {
            long long kind = read_number();
            long long bytes = read_number();
            data[index] = bytes ? malloc(bytes) : nullptr;
            if (bytes && fread(data[index], bytes, 1, stdin) != 1) return 2;
            arguments[index] = kind == ARRAY ? &data[index] : data[index];
        }
        if (const char* fault = launch(kernels[kernel], arguments, blocks, threads, warp, shared_bytes)) {
            fprintf(stderr, "%s\n", fault);
            return 1;
        }
        launches += 1;
    }
    printf("%d\n", launches);
}
