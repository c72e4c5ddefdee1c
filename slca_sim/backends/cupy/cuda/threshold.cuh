// The thresholds of model/thresholds/. No other file looks inside a `Threshold` or a curve, which layout.py fills.
#include "threads.cuh"

struct Threshold {
    int kind;         // SOFT, HARD or TABULATED
    int nonnegative;  // only the positive part of `u` counts
    // Where a tabulated one has its rows in `curves`. The first row starts where the silent zone ends.
    int first_number;
    int pieces;
    int row_length;
};

// A row is one piece of a curve. It ends in the coefficients of 1, z, z^2, ..., with z = (r - start) / width.
enum { PIECE_START, PIECE_WIDTH, FIRST_COEFFICIENT };

// The part of `u` that counts towards the threshold.
INLINE real rectify(const Threshold& threshold, real u) { return threshold.nonnegative && u < 0 ? 0 : u; }

// The quantity that a group compares with `lam`.
INLINE real strength_of(const Threshold& threshold, const real* group_u, int members) {
    real square = 0;
    for (int member = 0; member < members; ++member) {
        real part = rectify(threshold, group_u[member]);
        square += part * part;
    }
    return sqrt(square);
}

// The last row that starts below `r`, by bisection. The first one does.
INLINE const double* piece_at(const Threshold& threshold, const double* row, double r) {
    for (int candidates = threshold.pieces; candidates > 1; candidates -= candidates / 2) {
        const double* middle = row + candidates / 2 * threshold.row_length;
        if (middle[PIECE_START] < r) row = middle;
    }
    return row;
}

// g(r) / r. It is in double whatever `real` is, as on the host: a piece's terms can cancel.
INLINE double tabulated_gain(const Threshold& threshold, const double* curves, double r) {
    const double* first_row = curves + threshold.first_number;
    bool active = r > first_row[PIECE_START];
    if (!active) return 0;
    const double* row = piece_at(threshold, first_row, r);
    double z = (r - row[PIECE_START]) / row[PIECE_WIDTH];
    double amplitude = 0;
#pragma unroll 1  // unrolled, it takes more registers
    for (int column = threshold.row_length - 1; column >= FIRST_COEFFICIENT; --column) {
        amplitude = amplitude * z + row[column];
    }
    return amplitude < 0 ? 0 : amplitude / r;
}

// A group's amplitude over its strength. An infinite `lam` silences the group.
INLINE real gain_of(const Threshold& threshold, const double* curves, real strength, real lam) {
    if (WITH_TABLES && threshold.kind == TABULATED) {
        double unit = lam > LEAST_LAM ? lam : LEAST_LAM;
        return real(tabulated_gain(threshold, curves, strength / unit));
    }
    bool active = strength > lam;
    if (!active) return 0;
    return threshold.kind == HARD ? 1 : (strength - lam) / strength;
}

// The code `a` of a neuron at `u`, in a group of this strength.
INLINE real code_of(const Threshold& threshold, const double* curves, real u, real strength, real lam) {
    return rectify(threshold, u) * gain_of(threshold, curves, strength, lam);
}

// The derivatives of a group's code.
struct Gains {
    real along;   // the Jacobian's eigenvalue along theta: dsigma/drho
    real across;  // and across it: sigma/rho
    real by_lam;  // dsigma/dlam
};

INLINE Gains tabulated_gains(const Threshold& threshold, const double* curves, double r) {
    const double* first_row = curves + threshold.first_number;
    bool never_silent = first_row[PIECE_START] == 0;
    if (!(r > first_row[PIECE_START] || never_silent)) return {};
    const double* row = piece_at(threshold, first_row, r);
    double z = (r - row[PIECE_START]) / row[PIECE_WIDTH];
    double amplitude = 0;
    double slope = 0;
#pragma unroll 1
    for (int column = threshold.row_length - 1; column >= FIRST_COEFFICIENT; --column) {
        slope = slope * z + amplitude;
        amplitude = amplitude * z + row[column];
    }
    amplitude = amplitude < 0 ? 0 : amplitude;
    slope /= row[PIECE_WIDTH];
    // The last piece is a line, whose intercept a huge `r` would round away.
    bool is_last = row == first_row + (threshold.pieces - 1) * threshold.row_length;
    double intercept = is_last ? row[FIRST_COEFFICIENT] - row[PIECE_START] * slope : amplitude - r * slope;
    // At u = 0, a threshold that is never silent has its slope in every direction.
    return {real(slope), real(r == 0 ? slope : amplitude / r), real(intercept)};
}

INLINE Gains gains_of(const Threshold& threshold, const double* curves, real strength, real lam) {
    if (WITH_TABLES && threshold.kind == TABULATED) {
        if (!isfinite(double(lam))) return {};
        return tabulated_gains(threshold, curves, strength / (lam > LEAST_LAM ? double(lam) : LEAST_LAM));
    }
    bool active = strength > lam;
    if (!active) return {};
    if (threshold.kind == HARD) return {1, 1, 0};
    return {1, (strength - lam) / strength, -1};
}
