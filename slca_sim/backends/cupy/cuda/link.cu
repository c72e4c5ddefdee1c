// The link of model/link.py, and its transpose.
// A name that begins with `by_` is a gradient with respect to what follows.
#include "seen.cuh"

// A map between grids of (rows, cols, channels), which acts on each axis alone. It mirrors the dtype in structs.py.
// Its `sources` and `weights` are (rows, row_taps) and then (cols, col_taps).
struct Pooling {
    int rows;
    int cols;
    int channels;
    int source_rows;
    int source_cols;
    int row_taps;
    int col_taps;
};

INLINE int pooled_length(const Pooling& pooling) { return pooling.rows * pooling.cols * pooling.channels; }

INLINE int source_length(const Pooling& pooling) {
    return pooling.source_rows * pooling.source_cols * pooling.channels;
}

// One number of the result, from `read(index in the source)`. Neighbouring threads read neighbouring channels.
template <class Read>
INLINE real pooled_at(const Pooling& pooling, const int* sources, const real* weights, int index, Read read) {
    int place = index / pooling.channels;
    int channel = index % pooling.channels;
    int first_down = place / pooling.cols * pooling.row_taps;
    int first_across = pooling.rows * pooling.row_taps + place % pooling.cols * pooling.col_taps;
    real sum = 0;
    for (int down = first_down; down < first_down + pooling.row_taps; ++down) {
        if (weights[down] == 0) continue;
        int row_start = sources[down] * pooling.source_cols;
        real along_row = 0;
        for (int across = first_across; across < first_across + pooling.col_taps; ++across) {
            along_row += weights[across] * read((row_start + sources[across]) * pooling.channels + channel);
        }
        sum += weights[down] * along_row;
    }
    return sum;
}

// Pool, blur, stride and power at once. `squares` takes the parts of the result's squared length, and `steepness` the
// power's derivative. Either may be null. `floor` is soften^power.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    link_forward(Pooling pooling, const int* sources, const real* weights, real power, real soften, real floor,
                 const real* __restrict__ sigma, real* __restrict__ raised, real* __restrict__ steepness, real* squares,
                 int blocks) {
    sigma += own_sample(blocks) * source_length(pooling);
    long long offset = own_sample(blocks) * pooled_length(pooling);
    real square = 0;
    Range share = own_share(pooled_length(pooling), blocks);
    EACH_IN(index, share) {
        real value = pooled_at(pooling, sources, weights, index, [&](int source) { return sigma[source]; });
        if (power != 1) {
            // In this form, silence maps to exactly zero.
            real growth = value == 0 ? 1 : pow(1 + value / soften, power);
            if (steepness) steepness[offset + index] = power * floor * growth / (value + soften);
            value = floor * (growth - 1);
        }
        raised[offset + index] = value;
        square += value * value;
    }
    if (squares) leave_part<SUM>(square, squares, blocks);
}

// The parts of each sample's inner product.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    link_overlap(int length, const real* values, const real* by_output, real* overlaps, int blocks) {
    long long offset = own_sample(blocks) * length;
    real sum = 0;
    Range share = own_share(length, blocks);
    EACH_IN(index, share) sum += values[offset + index] * by_output[offset + index];
    leave_part<SUM>(sum, overlaps, blocks);
}

// Back through the division by the root of `squared_divisor`. After a projection, the divisor also depends on what went
// into that, `v`. Its gradient then gains -shrink v, and `shrinks` takes that number for each sample.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS)
    link_unnormalise(Input input, const real* values, const real* squares, const real* overlaps,
                     const real* __restrict__ by_output, real* __restrict__ by_values, real* shrinks, int blocks) {
    long long offset = own_sample(blocks) * input.length;
    real square = squared_divisor(input, values, squares, own_sample(blocks));
    real along = gathered<SUM>(overlaps, blocks) / square;
    real scale = 1 / sqrt(square);
    Range share = own_share(input.length, blocks);
    EACH_IN(index, share) {
        by_values[offset + index] = scale * (by_output[offset + index] - along * values[offset + index]);
    }
    real softening = real(input.soften * input.soften);
    if (shrinks && leads_sample(blocks)) shrinks[own_sample(blocks)] = softening * scale * along;
}

// Back through the power, times `factor` and plus `bends`, and then through the transposed `pooling`.
// If `shrinks`, `steepness` and `bends` are null it is the pooling alone, whichever way that goes.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, RESIDENT_BLOCKS / 2)
    link_backward(Pooling pooling, const int* sources, const real* weights, real factor, const real* by_raised,
                  const real* raised, const real* shrinks, const real* steepness, const real* bends,
                  real* __restrict__ by_sigma, int blocks) {
    long long offset = own_sample(blocks) * source_length(pooling);
    real shrink = shrinks ? shrinks[own_sample(blocks)] : 0;
    auto by_pooled = [&](int source) {
        real value = factor * (by_raised[offset + source] - (shrinks ? shrink * raised[offset + source] : 0));
        return (steepness ? value * steepness[offset + source] : value) + (bends ? bends[offset + source] : 0);
    };
    by_sigma += own_sample(blocks) * pooled_length(pooling);
    Range share = own_share(pooled_length(pooling), blocks);
    EACH_IN(index, share) by_sigma[index] = pooled_at(pooling, sources, weights, index, by_pooled);
}
