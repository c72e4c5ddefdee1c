// A layer's input. What a link makes is stored before it is normalised, and whoever reads it divides.
#include "spread.cuh"

// It mirrors the dtype in structs.py.
struct Input {
    double gain;  // 1, or 0 where only the mask is to count
    double soften;
    int rows;       // they repeat along the samples
    int length;     // of the values in a row
    int masked;     // a mask of the same length follows them
    int squares;    // the parts of each sample's squared length before any projection; 0 if it is not normalised
    int projected;  // and so normalised a second time
};

INLINE const real* row_of(const Input& input, const real* values, long long sample) {
    return values + int(sample) % input.rows * (long long)input.length * (1 + input.masked);
}

// The square of what divides the row. It is a barrier.
//
// With `s` for `soften`, a link's `v` is divided by the root of `q = |v|^2 + s^2`. If it is then projected and
// normalised again, that comes to dividing the projection `z` of `v` itself by the root of `|z|^2 + s^2 q`.
INLINE real squared_divisor(const Input& input, const real* values, const real* squares, long long sample) {
    if (!input.squares) return 1;
    real softening = real(input.soften * input.soften);
    real first;
    gather_parts<SUM, 1>(&first, squares + sample * input.squares, input.squares);
    first += softening;
    if (!input.projected) return first;
    const real* row = row_of(input, values, sample);
    real second = 0;
    for (int index = threadIdx.x; index < input.length; index += blockDim.x) second += row[index] * row[index];
    across_block<SUM, 1>(&second, reduction_scratch());
    return second + softening * first;
}
