// The rules of integrators/control.py: the error norm, the test for instability, the step size, and when to stop.

#include "plan.cuh"
#include "reductions.cuh"

// Sums over the neurons at one point. All but the first cover only the neurons whose code has changed since the last.
enum { SPEED_SQUARED, CHANGE_SQUARED, CHANGE_ALONG_U, CHANGE_ALONG_DECAY, U_SQUARED, POINT_SUMS };

// One neuron's share, from the changes in its code, its `u` and its slope.
INLINE void add_evidence(real* sums, real u, real change, real u_change, real slope_change) {
    if (change == 0) return;
    sums[CHANGE_SQUARED] += change * change;
    sums[CHANGE_ALONG_U] += change * u_change;
    sums[CHANGE_ALONG_DECAY] -= change * slope_change;
    sums[U_SQUARED] += u * u;
}

// Whether the motion between the last two points decays faster than a fixed step can follow.
INLINE bool looks_unstable(const Plan& plan, const Progress& progress, const real* sums) {
    bool evident = sums[CHANGE_SQUARED] > real(plan.evidence_floor) * sums[U_SQUARED];
    real motion = larger(sums[CHANGE_ALONG_U], sums[CHANGE_SQUARED] / real(plan.steepest));
    return evident && progress.step * sums[CHANGE_ALONG_DECAY] >= plan.unstable_decay * motion;
}

// From the lengths of a layer's longest group and of its longest move.
INLINE double allowed_error(const Plan& plan, const Progress& progress, double size, double motion) {
    double relative = plan.rtol * size;
    double tolerance = plan.atol * progress.atol_unit + relative;
    bool near_rest = MOTION_SHARE * motion < relative;
    if (!near_rest) return tolerance;
    double share = MOTION_SHARE * motion / relative;
    return tolerance * (share > plan.least_share ? share : plan.least_share);
}

// What multiplies a step whose error was `error`. An error that is NaN shrinks it most.
INLINE double step_factor(const Plan& plan, double error) {
    constexpr double LEAST_ERROR = 1e-30;  // 0 has no negative power
    double factor = SAFETY * pow(error < LEAST_ERROR ? LEAST_ERROR : error, plan.error_exponent);
    return factor > LEAST_FACTOR ? fmin(factor, MOST_FACTOR) : LEAST_FACTOR;
}

// A product that the compiler never fuses into a later sum, so that it rounds as it does on the host.
INLINE double unfused_product(double first, double second) { return __dmul_rn(first, second); }

INLINE void choose_free_step(const Plan& plan, Progress& progress) {
    progress.step_end = fmin(progress.t + progress.next_step, plan.end);
    progress.step = progress.step_end - progress.t;
}

INLINE double grid_slack(const Plan& plan, double time) {
    return fmin(fmax(SINGLE_ROUNDING * time / plan.dt, GRID_SLACK), MOST_GRID_SLACK);
}

// Of the first point of the grid after `t`.
INLINE double grid_index(const Plan& plan, double t) {
    return floor((t - plan.origin) / plan.dt + grid_slack(plan, t)) + 1;
}

// A fused multiply-add would put the grid a rounding error away from the host's save times.
INLINE void choose_grid_step(const Plan& plan, Progress& progress, double index) {
    double sliver = unfused_product(grid_slack(plan, plan.end), plan.dt);
    progress.step_end = plan.origin + unfused_product(index, plan.dt);
    if (progress.step_end > plan.end - sliver) progress.step_end = plan.end;
    bool whole = fabs(progress.step_end - progress.t - plan.dt) <= unfused_product(GRID_SLACK, plan.dt);
    progress.step = whole ? plan.dt : progress.step_end - progress.t;
}

INLINE void choose_step(const Plan& plan, Progress& progress) {
    progress.looks_unstable = 0;
    if (plan.adaptive) {
        choose_free_step(plan, progress);
    } else {
        choose_grid_step(plan, progress, grid_index(plan, progress.t));
    }
}

// The checks come in the order that `Stepper.advance` promises.
INLINE long long status_of(const Plan& plan, const Progress& progress) {
    bool unfinished = progress.t < plan.end;
    bool vanished = progress.next_step < SHORTEST_STEP * progress.t || progress.next_step == 0;
    if (!isfinite(progress.speed) || (plan.adaptive && vanished && unfinished)) return FAILED;
    if (progress.speed <= progress.rest_speed) return SETTLED;
    return progress.steps >= plan.max_steps && unfinished ? CAPPED : RUNNING;
}
