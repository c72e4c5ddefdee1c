// A threshold's share of the energy, as in model/thresholds/activation.py and curve.py. All of it is in double.
#include "threads.cuh"

// It mirrors the dtype in structs.py. A tabulated one has a row in `table` for each piece of its curve: `terms`
// coefficients of the amplitude, as many of the shrinkage, and 2 terms - 1 of the cost.
struct Penalty {
    double most_shrinkage;  // for a lam of 1
    int kind;               // SOFT, HARD or TABULATED
    int pieces;
    int terms;
};

// A curve that never falls, made of so much of the amplitude and so much of the shrinkage.
struct Blend {
    double amplitude;
    double shrinkage;
};

struct CurvePlace {
    const double* row;
    double z;
};

INLINE bool has_table(const Penalty& penalty) { return WITH_TABLES && penalty.kind == TABULATED; }

INLINE double unit_of(double lam) { return lam > LEAST_LAM ? lam : LEAST_LAM; }

INLINE double polynomial(const double* coefficients, int terms, double z) {
    double value = 0;
#pragma unroll 1
    for (int power = terms - 1; power >= 0; --power) value = value * z + coefficients[power];
    return value;
}

INLINE double amplitude_at(const Penalty& penalty, CurvePlace place) {
    return polynomial(place.row, penalty.terms, place.z);
}

INLINE double shrinkage_at(const Penalty& penalty, CurvePlace place) {
    return polynomial(place.row + penalty.terms, penalty.terms, place.z);
}

INLINE double cost_at(const Penalty& penalty, CurvePlace place) {
    return polynomial(place.row + 2 * penalty.terms, 2 * penalty.terms - 1, place.z);
}

// Where the blend reaches `target`, or else ends, in the last piece that starts below `level`.
INLINE CurvePlace place_of(const Penalty& penalty, const double* table, Blend blend, double level, double target) {
    int terms = penalty.terms;
    int row_length = 4 * terms - 1;
    auto coefficient = [&](const double* row, int power) {
        return blend.amplitude * row[power] + blend.shrinkage * row[terms + power];
    };
    const double* row = table;
    for (int candidates = penalty.pieces; candidates > 1; candidates -= candidates / 2) {
        const double* middle = row + candidates / 2 * row_length;
        if (coefficient(middle, 0) < level) row = middle;
    }
    bool is_last = row == table + (penalty.pieces - 1) * row_length;
    auto within_piece = [&](double z) { return z < 0 ? 0 : (z > 1 && !is_last ? 1 : z); };

    double rise = 0;
#pragma unroll 1
    for (int power = 1; power < terms; ++power) rise += coefficient(row, power);
    double z = rise > 0 ? within_piece((target - coefficient(row, 0)) / rise) : !is_last;
#pragma unroll 1
    for (int step = 0; step < NEWTON_STEPS && terms > 2; ++step) {
        double value = 0;
        double slope = 0;
#pragma unroll 1
        for (int power = terms - 1; power >= 0; --power) {
            slope = slope * z + value;
            value = value * z + coefficient(row, power);
        }
        double better = slope > 0 ? within_piece(z + (target - value) / slope) : z;
        if (better == z) break;
        z = better;
    }
    return {row, z};
}

// What a group of this amplitude adds to the energy.
INLINE double cost_of(const Penalty& penalty, const double* table, double sigma, double lam) {
    if (sigma == 0) return 0;
    if (!has_table(penalty)) return penalty.kind == HARD ? lam * lam / 2 : lam * sigma;
    double unit = unit_of(lam);
    double amplitude = sigma / unit;
    CurvePlace place = place_of(penalty, table, {1, 0}, amplitude * (1 - LEVEL_SLACK), amplitude);
    // Across a jump `r` stands still, so that the cost integrates in closed form.
    double beyond = amplitude - amplitude_at(penalty, place);
    return unit * unit * (cost_at(penalty, place) + beyond * (shrinkage_at(penalty, place) - beyond / 2));
}

// What a convex energy has beside.

// The largest strength - sigma. It is infinite whatever `lam` is, or else in proportion to it.
INLINE double most_shrinkage_of(const Penalty& penalty, double lam) {
    return isfinite(penalty.most_shrinkage) ? lam * penalty.most_shrinkage : penalty.most_shrinkage;
}

// max(strength sigma - cost), for strengths up to the most shrinkage.
INLINE double conjugate_of(const Penalty& penalty, const double* table, double strength, double lam) {
    if (!has_table(penalty)) return 0;
    double unit = unit_of(lam);
    double shrinkage = strength / unit;
    CurvePlace place = place_of(penalty, table, {0, 1}, shrinkage, shrinkage);
    return unit * unit * (shrinkage * amplitude_at(penalty, place) - cost_at(penalty, place));
}

// What multiplies a group `u` of this strength, to give the `a` that minimises |a - u|^2 / 2 + step cost.
INLINE double proximal_gain(const Penalty& penalty, const double* table, double strength, double lam, double step) {
    if (!has_table(penalty)) return strength > step * lam ? (strength - step * lam) / strength : 0;
    double r = strength / unit_of(lam);
    double amplitude = amplitude_at(penalty, place_of(penalty, table, {1, step}, r, r));
    return amplitude > 0 && r > 0 ? amplitude / r : 0;
}
