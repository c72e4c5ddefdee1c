// Between images and their patches, so that a convolution is one launch and one product. Each thread writes one number.

// It mirrors the dtype in layout.py.
struct Geometry {
    int height, width, channels, rows, cols, window_height, window_width, down, across, top, left;
};

// patches: (samples, rows, cols, window height, window width, channels), zero beyond the border.
extern "C" __global__ void unfold(Geometry g, const real* images, real* patches, long long count) {
    long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    int length = g.window_height * g.window_width * g.channels, positions = g.rows * g.cols;
    long long patch = index / length, sample = patch / positions;
    int within = int(index - patch * length), position = int(patch - sample * positions), tap = within / g.channels;
    int y = position / g.cols * g.down + tap / g.window_width - g.top;
    int x = position % g.cols * g.across + tap % g.window_width - g.left;
    bool inside = y >= 0 && y < g.height && x >= 0 && x < g.width;
    patches[index] = inside ? images[((sample * g.height + y) * g.width + x) * g.channels + within % g.channels] : 0;
}

// The transpose of `unfold`. Each pixel gathers from the patches that cover it, which needs no atomics.
extern "C" __global__ void fold(Geometry g, const real* patches, real* images, long long count) {
    long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    int inputs = g.height * g.width * g.channels;
    long long sample = index / inputs;
    int within = int(index - sample * inputs), pixel = within / g.channels, channel = within % g.channels;
    int y = pixel / g.width + g.top, x = pixel % g.width + g.left;
    real sum = 0;
    for (int row = y / g.down, dy = y % g.down; row >= 0 && dy < g.window_height; --row, dy += g.down) {
        for (int col = x / g.across, dx = x % g.across; col >= 0 && dx < g.window_width; --col, dx += g.across) {
            if (row >= g.rows || col >= g.cols) continue;
            long long patch = (sample * g.rows + row) * g.cols + col;
            sum += patches[((patch * g.window_height + dy) * g.window_width + dx) * g.channels + channel];
        }
    }
    images[index] = sum;
}
