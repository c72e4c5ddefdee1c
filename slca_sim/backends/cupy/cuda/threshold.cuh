// The thresholds of model/threshold.py. No other file looks inside a `Threshold`, which layout.py fills.

struct Threshold {
    int kind;  // SOFT, NONNEGATIVE or HARD
};

// The part of `u` that counts towards the threshold.
INLINE real rectify(Threshold threshold, real u) { return threshold.kind == NONNEGATIVE && u < 0 ? 0 : u; }

// The quantity that a group compares with `lam`.
INLINE real strength_of(Threshold threshold, const real* group_u, int members) {
    real square = 0;
    for (int member = 0; member < members; ++member) {
        real part = rectify(threshold, group_u[member]);
        square += part * part;
    }
    return sqrt(square);
}

// The code `a` of a neuron at `u`, in a group of this strength. An infinite `lam` silences the group.
INLINE real code_of(Threshold threshold, real u, real strength, real lam) {
    bool active = strength > lam;
    if (!active) return 0;
    return rectify(threshold, u) * (threshold.kind == HARD ? 1 : (strength - lam) / strength);
}
