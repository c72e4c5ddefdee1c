// Counts the bytes that kernels read from their arrays. A kernel that is built for it calls these before every access.

constexpr int MOST_WATCHED = 64;

// The first array of length 0 that starts at 0 ends the list.
extern "C" {
struct {
    unsigned long starts[MOST_WATCHED];
    unsigned long lengths[MOST_WATCHED];
    unsigned long counts[MOST_WATCHED];
} watched;

void __asan_loadN_noabort(unsigned long address, unsigned long bytes) {
    for (int place = 0; place < MOST_WATCHED && watched.starts[place]; ++place) {
        if (address - watched.starts[place] < watched.lengths[place]) watched.counts[place] += bytes;
    }
}

#define ACCESSES_OF(bytes)                                                                              \
    void __asan_load##bytes##_noabort(unsigned long address) { __asan_loadN_noabort(address, bytes); } \
    void __asan_store##bytes##_noabort(unsigned long) {}

ACCESSES_OF(1)
ACCESSES_OF(2)
ACCESSES_OF(4)
ACCESSES_OF(8)
ACCESSES_OF(16)
void __asan_storeN_noabort(unsigned long, unsigned long) {}
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
}
