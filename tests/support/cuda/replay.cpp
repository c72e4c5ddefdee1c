// Runs recorded launches again, with each array in an allocation of exactly its size, for the sanitizers to watch.
#define SCHEDULER
#include <stdio.h>
#include <stdlib.h>

#include "device.h"

extern "C" Kernel kernels[];

static long long number() {
    long long value;
    return fread(&value, sizeof value, 1, stdin) == 1 ? value : -1;
}

int main() {
    enum { VALUE, ARRAY };
    int launches = 0;
    for (long long kernel; (kernel = number()) >= 0; ++launches) {
        int blocks = number(), threads = number(), warp = number(), shared_bytes = number(), count = number();
        void *arguments[32], *data[32];
        for (int k = 0; k < count; ++k) {
            long long kind = number(), bytes = number();
            data[k] = bytes ? malloc(bytes) : nullptr;
            if (bytes && fread(data[k], bytes, 1, stdin) != 1) return 2;
            arguments[k] = kind == ARRAY ? &data[k] : data[k];
        }
        if (const char* fault = launch(kernels[kernel], arguments, blocks, threads, warp, shared_bytes)) {
            fprintf(stderr, "%s\n", fault);
            return 1;
        }
    }
    printf("%d\n", launches);
}
