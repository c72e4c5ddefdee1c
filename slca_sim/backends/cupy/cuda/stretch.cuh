// A stretch: some steps of a working set alone, which read no global memory, while the other groups are proved silent.
//
// A silent neuron only filters the others' code. From the state u0 with the slope f0 and the code a0, it is at
//
//     u = u0 + g f0 - W m        where        dg/dt = 1 - g / tau        tau dm/dt = a - a0 - m
//
// That is linear, so it holds exactly at every stage of any Runge-Kutta method that steps `g` and `m` beside the set.
// The first two terms are known in advance, and say how much room the groups outside have at each `g`. Of the last,
// a group feels at most its `reach` times the length of the image of `m`. A stage at which that might not fit into the
// room ends the stretch, so no step is ever taken on trust. One pass over the active rows then brings every neuron up
// to date.
//
// A stretch follows from the sample's state alone. One that outlasts the leg is used for its save times and then
// forgotten, so that neither save times nor launches change a bit of the result.

#include "catching_up.cuh"
#include "membership.cuh"

constexpr int LEAST_STRETCH_STEPS = 2;  // left in the segment, to be worth choosing a set for

// A slot's share in the squared length of the image of `m`, given `W m`. Own weights have no image, so `m` stands in.
INLINE real image_share(real m, real inhibition) { return WITH_OWN_WEIGHTS ? m * m : m * (m + inhibition); }

INLINE real slot_code(const Sample& sample, const Stretch& stretch, real u) {
    return code_of(sample.threshold, sample.curves, u, group_strength(sample.threshold, u), stretch.lam);
}

INLINE void fill_slot(const Sample& sample, Stretch& stretch) {
    int neuron = threadIdx.x < stretch.set.slots ? stretch.set.neurons[threadIdx.x] : NOBODY;
    bool filled = neuron != NOBODY;
    stretch.neuron = neuron;
    stretch.drive = filled ? sample.drive[neuron] : 0;
    stretch.lam = filled ? sample.group_lam[neuron / MEMBERS] : 0;
    stretch.first_u = filled ? sample.u[neuron] : 0;
    stretch.first_slope = filled ? slope(sample, 0, neuron) : 0;
    stretch.first_a = slot_code(sample, stretch, stretch.first_u);
    stretch.state = {stretch.first_u, 0, 0};
    stretch.point = stretch.state;
    stretch.point_a = stretch.first_a;
    stretch.waiting = 0;
    stretch.factors[threadIdx.x] = {};
    own_slope(stretch, 0) = {stretch.first_slope, 0, 1};
}

// Evaluate a stage on the set, and return whether all other groups are proved silent there.
// `speed` becomes the length of the set's tau du/dt, which that of the layer can only exceed.
INLINE bool take_set_stage(Sample& sample, Stretch& stretch, int stage, real& speed) {
    enum { IMAGE_SQUARED = POINT_SUMS };
    const real* weights = stage_weights(sample, stage);
    Filtered mix = mixed_slopes(stretch, stage, [&](int earlier) { return weights[earlier]; });
    Filtered point = moved(stretch.state, real(sample.progress.step), mix);
    real a = slot_code(sample, stretch, point.u);
    real distance = stretch.drive + exchange(stretch.set, stretch.neuron, a, sample.scratch) - point.u;
    real rate = stretch.rate;
    Filtered new_slope = {rate * distance, rate * (a - stretch.first_a - point.m), 1 - rate * point.g};
    own_slope(stretch, stage) = new_slope;

    real sums[SCRATCH_NUMBERS] = {};
    sums[SPEED_SQUARED] = distance * distance;
    if (!WITH_ADAPTIVE) {
        real slope_change = new_slope.u - own_slope(stretch, stage - 1).u;
        add_evidence(sums, point.u, a - stretch.point_a, point.u - stretch.point.u, slope_change);
    }
    // The set's own `u` gives `W m` there, but for its rounding.
    real inhibition = stretch.first_u + point.g * stretch.first_slope - point.u;
    real doubt = ROUNDING * (fabs(stretch.first_u) + fabs(point.u) + fabs(stretch.drive) + fabs(point.m));
    sums[IMAGE_SQUARED] = image_share(point.m, inhibition) + doubt * fabs(point.m);
    summed(sums, stretch.sums);

    real room = room_at(stretch, rate * point.g);
    if (!(room >= 0 && sums[IMAGE_SQUARED] <= room * room)) return false;
    if (!WITH_ADAPTIVE) sample.progress.looks_unstable |= looks_unstable(sample.plan, sample.progress, sums);
    if (stretch.neuron != NOBODY) write_tape(sample, stage, stretch.neuron, point.u, a);
    stretch.point = point;
    stretch.point_a = a;
    speed = sqrt(sums[SPEED_SQUARED]);
    return true;
}

// Like `step_error`. That of the groups outside is bounded as their state is, so it can only shorten the steps.
INLINE double set_step_error(const Sample& sample, const Stretch& stretch) {
    const real* weights = error_weights(sample);
    Filtered mix = mixed_slopes(stretch, STAGES + 1, [&](int stage) { return weights[stage]; });
    Filtered error = moved({}, real(sample.progress.step), mix);
    real before = stretch.state.u;
    real after = stretch.point.u;
    real largest[ERROR_MAXIMA];
    largest[ERROR_SQUARED] = group_sum(error.u * error.u);
    largest[STATE_SQUARED] = larger(group_sum(before * before), group_sum(after * after));
    largest[MOTION_SQUARED] = group_sum((after - before) * (after - before));
    across_block<MAXIMUM, ERROR_MAXIMA>(largest, sample.scratch);
    real image = image_share(error.m, error.g * stretch.first_slope - error.u);
    across_block<SUM, 1>(&image, sample.scratch);

    real steepest = stretch.outside[OUTSIDE_SLOPE];
    real outside_error = fabs(error.g) * steepest + stretch.outside[OUTSIDE_REACH] * sqrt(fabs(image));
    largest[ERROR_SQUARED] = larger(largest[ERROR_SQUARED], outside_error * outside_error);
    // Or a set at rest would tighten the tolerance for a silent group that is on its way.
    real drift = (stretch.point.g - stretch.state.g) * steepest;
    largest[MOTION_SQUARED] = larger(largest[MOTION_SQUARED], drift * drift);
    largest[STATE_SQUARED] = larger(largest[STATE_SQUARED], drift * drift / 4);
    return error_over_tolerance(sample, largest);
}

INLINE void save_within_set_step(Sample& sample, Stretch& stretch) {
    Progress& progress = sample.progress;
    while (save_is_due(sample, progress.step_end)) {
        double fraction = fraction_of_next_save(sample);
        auto weight_of = [&](int stage) { return interpolation_weight(sample, stage, real(fraction)); };
        Filtered between = moved(stretch.state, real(progress.step), mixed_slopes(stretch, STAGES + 1, weight_of));
        if (fraction == 1) between = stretch.point;
        if (stretch.neuron != NOBODY) saved_row(sample, progress.next_save)[stretch.neuron] = between.u;
        progress.next_save += 1;
        let_wait(stretch, between);
        if (stretch.waiting == STATES_AT_ONCE) catch_up(sample, stretch, false);
    }
}

// Step until the proof fails or the sample might stop. Return false if the leg ends first.
INLINE bool step_set(Sample& sample, Stretch& stretch) {
    const Plan& plan = sample.plan;
    Progress& progress = sample.progress;
    double index = WITH_ADAPTIVE ? 0 : grid_index(plan, progress.t);  // counting it spares each step two divisions
    // The first stretches are short, so that a run which is interrupted early has left its start.
    int attempts = progress.steps < MOST_STRETCH_STEPS / 4 ? 2 + 3 * int(progress.steps) : MOST_STRETCH_STEPS;
    while (true) {
        real speed;
#pragma unroll 1
        for (int stage = FIRST_STAGE_OF_STEP; stage <= STAGES; ++stage) {
            if (!take_set_stage(sample, stretch, stage, speed)) return true;
        }
        double error = WITH_ADAPTIVE ? set_step_error(sample, stretch) : 0;
        if (error <= 1) {
            save_within_set_step(sample, stretch);
            if (progress.step_end > plan.until) return false;
            stretch.state = stretch.point;
            own_slope(stretch, 0) = own_slope(stretch, STAGES);
            count_step(sample, speed);
        } else {
            progress.rejected += 1;
        }
        propose_step(sample, error);
        bool might_stop = progress.t >= plan.end || status_of(plan, progress) != RUNNING;
        if (might_stop || --attempts == 0) return true;
        if (progress.t >= plan.until) return false;

        progress.looks_unstable = 0;
        if (WITH_ADAPTIVE) {
            choose_free_step(plan, progress);
        } else {
            choose_grid_step(plan, progress, ++index);
        }
    }
}

// For a sample at the start of a step. Return whether it has moved on, in which case its stage 0 is yet to be finished.
// If not, either the leg is done or the next step is to be taken by every neuron.
INLINE bool take_stretch(Sample& sample, Stretch& stretch) {
    Progress& progress = sample.progress;
    if (sample.plan.end - progress.t < LEAST_STRETCH_STEPS * progress.step) return false;
    if (!choose_set(sample, stretch)) return false;
    if (threadIdx.x == 0) copy_changes(*stretch.start, progress);
    fill_slot(sample, stretch);
    measure_room(sample, stretch);

    bool within_leg = step_set(sample, stretch);
    bool has_moved = within_leg && progress.steps > stretch.start->steps;
    if (has_moved && stretch.neuron != NOBODY) sample.u[stretch.neuron] = stretch.state.u;
    if (!has_moved && stretch.waiting) catch_up(sample, stretch, false);
    if (!has_moved) copy_changes(progress, *stretch.start);
    choose_step(sample.plan, progress);
    progress.leg_done = !within_leg;
    __syncthreads();  // the set's state is in `u`, and the tile may be overwritten

    // The points hold nothing now, so which is which need not be remembered through the stretch.
    place_points(sample);
    // The groups outside are silent both where they were and where they are, so this is the new code.
    begin_stage(sample, 0);
    if (!has_moved) return false;
    __syncthreads();  // the code is whole
    stretch.factors[threadIdx.x].numbers[0] = stretch.neuron == NOBODY ? 0 : sample.point.a[stretch.neuron];
    let_wait(stretch, stretch.state);
    catch_up(sample, stretch, true);
    EACH_OWN_NEURON(neuron, sample) sample.point.u[neuron] = sample.u[neuron];
    return true;
}
