// Between images and their patches, so that a convolution is one launch and one product. Each thread writes one number.
//
// images:  (samples, height, width, channels)
// patches: (samples, rows, cols, window_height, window_width, channels)

// It mirrors the dtype in layout.py.
struct Geometry {
    int height;
    int width;
    int channels;
    int rows;
    int cols;
    int window_height;
    int window_width;
    int stride_down;
    int stride_across;
    int padding_top;
    int padding_left;
    int periodic;  // the image wraps round, and so does the grid
};

// For an index that is less than one period out of range, since a periodic image is no smaller than a window.
__device__ inline int wrapped(int index, int period) {
    if (index < 0) return index + period;
    return index < period ? index : index - period;
}

// What each position sees, with zeros or the image's other side beyond the border.
extern "C" __global__ void unfold(Geometry geometry, const real* images, real* patches, long long count) {
    long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    int patch_length = geometry.window_height * geometry.window_width * geometry.channels;
    int positions = geometry.rows * geometry.cols;

    long long patch = index / patch_length;
    long long sample = patch / positions;
    int within_patch = int(index - patch * patch_length);
    int position = int(patch - sample * positions);
    int tap = within_patch / geometry.channels;
    int channel = within_patch % geometry.channels;

    int window_top = position / geometry.cols * geometry.stride_down - geometry.padding_top;
    int window_left = position % geometry.cols * geometry.stride_across - geometry.padding_left;
    int pixel_row = window_top + tap / geometry.window_width;
    int pixel_col = window_left + tap % geometry.window_width;
    if (geometry.periodic) {
        pixel_row = wrapped(pixel_row, geometry.height);
        pixel_col = wrapped(pixel_col, geometry.width);
    }
    bool inside = pixel_row >= 0 && pixel_row < geometry.height && pixel_col >= 0 && pixel_col < geometry.width;
    long long pixel = (sample * geometry.height + pixel_row) * geometry.width + pixel_col;
    patches[index] = inside ? images[pixel * geometry.channels + channel] : 0;
}

// The transpose of `unfold`. Each pixel gathers from the patches that cover it, which needs no atomics.
extern "C" __global__ void fold(Geometry geometry, const real* patches, real* images, long long count) {
    long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    int image_length = geometry.height * geometry.width * geometry.channels;

    long long sample = index / image_length;
    int within_image = int(index - sample * image_length);
    int pixel = within_image / geometry.channels;
    int channel = within_image % geometry.channels;
    int padded_row = pixel / geometry.width + geometry.padding_top;
    int padded_col = pixel % geometry.width + geometry.padding_left;

    // From the last window that starts at or before the pixel, back to the first that still reaches it.
    // On a periodic grid, a window before the first or after the last is one from the other side.
    real sum = 0;
    int row = padded_row / geometry.stride_down;
    int tap_row = padded_row % geometry.stride_down;
    while ((geometry.periodic || row >= 0) && tap_row < geometry.window_height) {
        int col = padded_col / geometry.stride_across;
        int tap_col = padded_col % geometry.stride_across;
        while ((geometry.periodic || col >= 0) && tap_col < geometry.window_width) {
            int grid_row = geometry.periodic ? wrapped(row, geometry.rows) : row;
            int grid_col = geometry.periodic ? wrapped(col, geometry.cols) : col;
            if (grid_row < geometry.rows && grid_col < geometry.cols) {
                long long patch = (sample * geometry.rows + grid_row) * geometry.cols + grid_col;
                long long tap = (patch * geometry.window_height + tap_row) * geometry.window_width + tap_col;
                sum += patches[tap * geometry.channels + channel];
            }
            col -= 1;
            tap_col += geometry.stride_across;
        }
        row -= 1;
        tap_row += geometry.stride_down;
    }
    images[index] = sum;
}
