// A basis between images and codes. A dense layer is the case of one pixel and one position.
//
// images:  (samples, height, width, channels)
// patches: (samples, rows, cols, window_height, window_width, channels)
// codes:   (samples, rows, cols, atoms)
#include "seen.cuh"

// These mirror the dtypes in structs.py.
struct Geometry {
    int height;  // with any margin of zeros
    int width;
    int channels;
    int rows;
    int cols;
    int atoms;
    int window_height;
    int window_width;
    int stride_down;
    int stride_across;
    int padding_top;
    int padding_left;
    int margin_top;
    int margin_left;
    int periodic;  // the image wraps round, and so does the grid
};

// The pixels that one block of `draw_active` takes.
struct Tile {
    int height;
    int width;
    int rows;  // the most positions whose windows can reach it
    int cols;
};

struct Pixel {
    int row;
    int col;
    int channel;
};

// Over the numbers of an image: m r^2, and m r x.
enum { RESIDUAL_SQUARED, RESIDUAL_ALONG_INPUT, RESIDUAL_SUMS };

INLINE int patch_length(const Geometry& geometry) {
    return geometry.window_height * geometry.window_width * geometry.channels;
}

INLINE int image_length(const Geometry& geometry) { return geometry.height * geometry.width * geometry.channels; }

INLINE int tap_of(const Geometry& geometry, int tap_row, int tap_col, int channel) {
    return (tap_row * geometry.window_width + tap_col) * geometry.channels + channel;
}

// The index within an axis of this size, or -1 if it lies beyond.
INLINE int placed(const Geometry& geometry, int index, int size) {
    if (index >= 0 && index < size) return index;
    return geometry.periodic ? (index % size + size) % size : -1;
}

// The number of a position, or -1.
INLINE int position_at(const Geometry& geometry, int row, int col) {
    row = placed(geometry, row, geometry.rows);
    col = placed(geometry, col, geometry.cols);
    return row < 0 || col < 0 ? -1 : row * geometry.cols + col;
}

// Call `visit(row, col, tap)` for each window that covers the pixel, from the last that starts at or before it.
// The position may lie beyond the grid.
template <class Visit>
INLINE void each_window(const Geometry& geometry, Pixel pixel, Visit visit) {
    int padded_row = pixel.row + geometry.padding_top;
    int padded_col = pixel.col + geometry.padding_left;
    int last_col = padded_col / geometry.stride_across;
    int first_tap_col = padded_col % geometry.stride_across;
    int row = padded_row / geometry.stride_down;
    int tap_row = padded_row % geometry.stride_down;
    for (; tap_row < geometry.window_height; tap_row += geometry.stride_down, --row) {
        int col = last_col;
        for (int tap_col = first_tap_col; tap_col < geometry.window_width; tap_col += geometry.stride_across, --col) {
            visit(row, col, tap_of(geometry, tap_row, tap_col, pixel.channel));
        }
    }
}

// Makes m (x - drawn) for the pixels of one sample.
struct Subtraction {
    const Geometry& geometry;
    const Input& input;
    const real* row;  // null for no input
    real scale;
    real* residual;
    real sums[RESIDUAL_SUMS];

    // In the margin the input is 0, and the mask 1.
    INLINE void write(Pixel pixel, real drawn) {
        int given_row = pixel.row - geometry.margin_top;
        int given_col = pixel.col - geometry.margin_left;
        int given_width = geometry.width - 2 * geometry.margin_left;
        bool given = row && given_row >= 0 && given_row < geometry.height - 2 * geometry.margin_top;
        given = given && given_col >= 0 && given_col < given_width;
        int index = (given_row * given_width + given_col) * geometry.channels + pixel.channel;
        real x = given ? scale * row[index] : 0;
        real weighted = (given && input.masked ? row[input.length + index] : 1) * (x - drawn);
        residual[(pixel.row * geometry.width + pixel.col) * geometry.channels + pixel.channel] = weighted;
        sums[RESIDUAL_SQUARED] += weighted * (x - drawn);
        sums[RESIDUAL_ALONG_INPUT] += weighted * x;
    }

    // `parts` is (samples, RESIDUAL_SUMS, blocks), or null.
    INLINE void leave_sums(real* parts, int blocks) {
        if (parts) leave_parts<SUM, RESIDUAL_SUMS>(sums, parts + own_sample(blocks) * RESIDUAL_SUMS * blocks, blocks);
    }
};

INLINE Subtraction subtraction_for(const Geometry& geometry, const Input& input, const real* values,
                                   const real* squares, real* residuals, long long sample) {
    real scale = real(input.gain) / sqrt(squared_divisor(input, values, squares, sample));
    const real* row = values ? row_of(input, values, sample) : nullptr;
    return {geometry, input, row, scale, residuals + sample * image_length(geometry), {}};
}

// What each position sees, with zeros or the image's other side beyond the border.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    unfold(Geometry geometry, const real* __restrict__ images, real* __restrict__ patches, int blocks) {
    int length = patch_length(geometry);
    long long count = (long long)geometry.rows * geometry.cols * length;
    images += own_sample(blocks) * image_length(geometry);
    patches += own_sample(blocks) * count;
    // A sample's patches may pass the range of an int, so they are counted from the block's first.
    long long first = count * own_rank(blocks) / blocks;
    long long end = count * (own_rank(blocks) + 1) / blocks;
    int first_position = int(first / length);
    long long start = (long long)first_position * length;
    Range share = {int(first - start), int(end - start)};
    EACH_IN(index, share) {
        int position = first_position + index / length;
        int tap = index % length / geometry.channels;
        int window_top = position / geometry.cols * geometry.stride_down - geometry.padding_top;
        int window_left = position % geometry.cols * geometry.stride_across - geometry.padding_left;
        int row = placed(geometry, window_top + tap / geometry.window_width, geometry.height);
        int col = placed(geometry, window_left + tap % geometry.window_width, geometry.width);
        int pixel = row * geometry.width + col;
        patches[start + index] = row < 0 || col < 0 ? 0 : images[pixel * geometry.channels + index % geometry.channels];
    }
}

// The masked residual, from the patches that a code has drawn; null for none.
// Each pixel gathers from the patches that cover it, which needs no atomics.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    fold(Geometry geometry, Input input, const real* values, const real* squares, real* residuals, real* parts,
         const real* __restrict__ patches, int blocks) {
    long long sample = own_sample(blocks);
    Subtraction subtraction = subtraction_for(geometry, input, values, squares, residuals, sample);
    long long first_patch = sample * geometry.rows * geometry.cols;
    Range share = own_share(image_length(geometry), blocks);
    EACH_IN(index, share) {
        int place = index / geometry.channels;
        Pixel pixel = {place / geometry.width, place % geometry.width, index % geometry.channels};
        real drawn = 0;
        if (patches) {
            each_window(geometry, pixel, [&](int row, int col, int tap) {
                int position = position_at(geometry, row, col);
                if (position >= 0) drawn += patches[(first_patch + position) * patch_length(geometry) + tap];
            });
        }
        subtraction.write(pixel, drawn);
    }
    subtraction.leave_sums(parts, blocks);
}

// The windows that reach a tile, in shared memory. Slots count back from the last of them.
struct Reach {
    int last_row;
    int last_col;
    int words;         // of bits, for one position
    int* positions;    // (slots,)
    unsigned* active;  // (slots, words): the atoms whose code is not 0
};

// A warp takes a position at a time, so that it reads the code in whole lines.
INLINE void mark_active(const Geometry& geometry, const Tile& tile, const Reach& reach, const real* code) {
    constexpr int WORDS_IN_FLIGHT = 4;
    int lane = threadIdx.x % warpSize;
    for (int slot = threadIdx.x / warpSize; slot < tile.rows * tile.cols; slot += blockDim.x / warpSize) {
        int position = position_at(geometry, reach.last_row - slot / tile.cols, reach.last_col - slot % tile.cols);
        if (lane == 0) reach.positions[slot] = position;
        if (position < 0) continue;
        for (int first = 0; first < reach.words; first += WORDS_IN_FLIGHT) {
            real codes[WORDS_IN_FLIGHT];
#pragma unroll
            for (int word = 0; word < WORDS_IN_FLIGHT; ++word) {
                int atom = (first + word) * warpSize + lane;
                codes[word] = atom < geometry.atoms ? code[position * geometry.atoms + atom] : 0;
            }
#pragma unroll
            for (int word = 0; word < WORDS_IN_FLIGHT; ++word) {
                if (first + word >= reach.words) break;
                unsigned bits = __ballot_sync(ALL_LANES, codes[word] != 0);
                if (lane == 0) reach.active[slot * reach.words + first + word] = bits;
            }
        }
    }
    __syncthreads();  // the marks are whole
}

// The masked residual, straight from a sparse code. A block takes a tile of pixels. It marks the active atoms that
// reach the tile, and each pixel then adds up those alone, in a fixed order.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    draw_active(Geometry geometry, Input input, const real* values, const real* squares, real* residuals, real* parts,
                Tile tile, const real* __restrict__ codes, const real* __restrict__ atoms, int blocks) {
    long long sample = own_sample(blocks);
    const real* code = codes + sample * geometry.rows * geometry.cols * geometry.atoms;
    int tiles_across = (geometry.width + tile.width - 1) / tile.width;
    int top = own_rank(blocks) / tiles_across * tile.height;
    int left = own_rank(blocks) % tiles_across * tile.width;

    Reach reach;
    reach.last_row = (top + tile.height - 1 + geometry.padding_top) / geometry.stride_down;
    reach.last_col = (left + tile.width - 1 + geometry.padding_left) / geometry.stride_across;
    reach.words = (geometry.atoms + warpSize - 1) / warpSize;
    reach.positions = reinterpret_cast<int*>(spare_shared_memory());
    reach.active = reinterpret_cast<unsigned*>(reach.positions + tile.rows * tile.cols);
    mark_active(geometry, tile, reach, code);

    Subtraction subtraction = subtraction_for(geometry, input, values, squares, residuals, sample);
    for (int index = threadIdx.x; index < tile.height * tile.width * geometry.channels; index += blockDim.x) {
        int place = index / geometry.channels;
        Pixel pixel = {top + place / tile.width, left + place % tile.width, index % geometry.channels};
        if (pixel.row >= geometry.height || pixel.col >= geometry.width) continue;
        real drawn = 0;
        each_window(geometry, pixel, [&](int row, int col, int tap) {
            int slot = (reach.last_row - row) * tile.cols + reach.last_col - col;
            int position = reach.positions[slot];
            if (position < 0) return;
            for (int word = 0; word < reach.words; ++word) {
                for (unsigned bits = reach.active[slot * reach.words + word]; bits; bits &= bits - 1) {
                    int atom = word * warpSize + __ffs(bits) - 1;
                    drawn += code[position * geometry.atoms + atom] * atoms[atom * patch_length(geometry) + tap];
                }
            }
        });
        subtraction.write(pixel, drawn);
    }
    subtraction.leave_sums(parts, blocks);
}
