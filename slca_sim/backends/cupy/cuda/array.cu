// The array path's stage loop, as in backends/numpy/stepper.py. Between two launches, the host queues the inflow.
//
// Stage 0 is the state itself, and the last stage is the new state. A launch finishes an inner stage and begins the
// next. At either end of a step, the blocks of a sample need each other's sums. So there one launch measures and a
// second concludes, unless a sample has only one block.
#include "portion.cuh"
#include "control.cuh"

constexpr int IN_FLIGHT = 4;  // neurons that a thread asks for at once, to hide the latency of memory
constexpr int EVIDENCE_SUMS = POINT_SUMS - CHANGE_SQUARED;

// A layer's longest groups.
enum { LONGEST_ERROR, LONGEST_STATE, LONGEST_MOVE, LONGEST };

// The slots of `parts`: the speed, and then the evidence of each stage or else the longest groups of each layer.
constexpr int SPEED_SLOT = 0;
INLINE int evidence_slot(int stage) { return 1 + EVIDENCE_SUMS * (stage - 1); }
INLINE int longest_slot(int layer) { return 1 + LONGEST * layer; }

INLINE bool is_adaptive(const Plan& plan) { return WITH_ADAPTIVE && plan.adaptive; }

// Make a stage's `u` for some neurons. With `moved`, the step before has just been taken, and `u` is brought up to it.
INLINE void combine_slopes(const Portion& portion, int stage, Range neurons, bool moved) {
    long long offset = state_offset(portion);
    const real* start = (moved ? portion.point_u : portion.u) + offset;
    const real* weights = table_row(portion, stage);
    for (int first = neurons.first + threadIdx.x; first < neurons.end; first += IN_FLIGHT * blockDim.x) {
        real starts[IN_FLIGHT] = {};
        real sums[IN_FLIGHT] = {};
#pragma unroll
        for (int slot = 0; slot < IN_FLIGHT; ++slot) {
            int neuron = first + slot * blockDim.x;
            if (neuron < neurons.end) starts[slot] = start[neuron];
        }
#pragma unroll 1
        for (int earlier = 0; earlier < stage; ++earlier) {
            real weight = weights[earlier];
            if (weight == 0) continue;
            const real* slopes = slopes_at(portion, earlier);
#pragma unroll
            for (int slot = 0; slot < IN_FLIGHT; ++slot) {
                int neuron = first + slot * blockDim.x;
                if (neuron >= neurons.end) continue;
                sums[slot] += weight * (slopes[neuron] + (earlier == 0 ? slope_noise(portion, neuron) : 0));
            }
        }
#pragma unroll
        for (int slot = 0; slot < IN_FLIGHT; ++slot) {
            int neuron = first + slot * blockDim.x;
            if (neuron >= neurons.end) continue;
            if (moved) portion.u[offset + neuron] = starts[slot];
            portion.next_u[offset + neuron] = starts[slot] + real(portion.progress.step) * sums[slot];
        }
    }
}

// Make their code. Each thread measures its own neuron's group, which keeps reads and writes coalesced.
INLINE void activate_groups(const Portion& portion, const Layer& layer, Range neurons) {
    const real* u = portion.next_u + state_offset(portion);
    real* a = portion.other_a + code_offset(portion, layer);
    bool linked = layer.end_neuron < portion.plan.neurons;
    long long before_layer = (long long)portion.plan.samples * layer.first_group;
    long long sigma_offset = before_layer + own_sample(portion.blocks) * groups_in(layer);
    EACH_IN(neuron, neurons) {
        int group = (neuron - layer.first_neuron) / layer.members;
        int first_member = layer.first_neuron + group * layer.members;
        real lam = portion.group_lam[layer.first_group + group];
        real strength = strength_of(layer.threshold, u + first_member, layer.members);
        real gain = gain_of(layer.threshold, portion.curves, strength, lam);
        a[neuron] = rectify(layer.threshold, u[neuron]) * gain;
        if (linked && neuron == first_member) portion.sigma[sigma_offset + group] = strength * gain;
    }
}

// A tile of groups at a time, so that its `u` is still in the cache when its code is made.
INLINE void begin_point(const Portion& portion, int stage, bool moved) {
    EACH_LAYER(place, portion) {
        Layer layer = *place;
        Range groups = own_groups(portion, layer);
        int tile_groups = IN_FLIGHT * blockDim.x / layer.members;
        if (tile_groups == 0) tile_groups = 1;
        for (int first = groups.first; first < groups.end; first += tile_groups) {
            int end = groups.end - first < tile_groups ? groups.end : first + tile_groups;
            Range neurons = neurons_in(layer, {first, end});
            combine_slopes(portion, stage, neurons, moved);
            __syncthreads();  // the tile's members belong to several threads
            activate_groups(portion, layer, neurons);
        }
    }
}

// Store a stage's slope, and leave the sums that show the speed, and whether a fixed step is unstable.
INLINE void store_slopes(const Portion& portion, int stage) {
    const Plan& plan = portion.plan;
    const Progress& progress = portion.progress;
    bool watching = stage > 0 && !is_adaptive(plan);
    real elapsed = real(progress.t + portion.nodes[stage] * progress.step - plan.origin);
    long long offset = state_offset(portion);
    real* slopes = slopes_at(portion, stage);
    real sums[POINT_SUMS] = {};
    EACH_LAYER(layer, portion) {
        long long in_layer = code_offset(portion, *layer);
        Range neurons = own_neurons(portion, *layer);
        EACH_IN(neuron, neurons) {
            real u = portion.point_u[offset + neuron];
            real a = portion.point_a[in_layer + neuron];
            real change = watching ? a - portion.other_a[in_layer + neuron] : 0;
            real target = (portion.drive ? portion.drive[offset + neuron] : 0) + portion.inflow[in_layer + neuron];
            if (plan.factored) target += a;
            // The target is linear in the input, and so in a ramp.
            if (portion.drive_ramp) target += elapsed * portion.drive_ramp[offset + neuron];
            real slope = (target - u) * portion.rates[neuron];
            slopes[neuron] = slope;
            sums[SPEED_SQUARED] += (target - u) * (target - u);
            if (change == 0) continue;  // as in nearly all neurons
            real u_change = u - portion.previous_u[offset + neuron];
            add_evidence(sums, u, change, u_change, slope - slopes_at(portion, stage - 1)[neuron]);
        }
    }
    if (watching) {
        real* parts = own_parts(portion, evidence_slot(stage));
        leave_parts<SUM, EVIDENCE_SUMS>(&sums[CHANGE_SQUARED], parts, portion.blocks);
    }
    if (stage == 0 || stage == plan.stages) {
        leave_parts<SUM, 1>(&sums[SPEED_SQUARED], own_parts(portion, SPEED_SLOT), portion.blocks);
    }
}

// This reads other threads' slopes, so it must follow the barrier of `store_slopes`.
INLINE void measure_error(const Portion& portion, const Layer& layer, real* parts) {
    const real* weights = table_row(portion, points_of(portion.plan));
    const real* start = portion.u + state_offset(portion);
    const real* end = portion.point_u + state_offset(portion);
    real step = real(portion.progress.step);
    real squares[LONGEST] = {};
    Range groups = own_groups(portion, layer);
    EACH_IN(group, groups) {
        Range members = neurons_in(layer, {group, group + 1});
        real error = 0;
        real before = 0;
        real after = 0;
        real move = 0;
#pragma unroll 1
        for (int neuron = members.first; neuron < members.end; ++neuron) {
            real sum = 0;
#pragma unroll 4
            for (int stage = 0; stage < points_of(portion.plan); ++stage) {
                sum += weights[stage] * slopes_at(portion, stage)[neuron];
            }
            error += (step * sum) * (step * sum);
            before += start[neuron] * start[neuron];
            after += end[neuron] * end[neuron];
            move += (end[neuron] - start[neuron]) * (end[neuron] - start[neuron]);
        }
        squares[LONGEST_ERROR] = larger(squares[LONGEST_ERROR], error);
        squares[LONGEST_STATE] = larger(squares[LONGEST_STATE], larger(before, after));
        squares[LONGEST_MOVE] = larger(squares[LONGEST_MOVE], move);
    }
    leave_parts<MAXIMUM, LONGEST>(squares, parts, portion.blocks);
}

// The worst layer's error, over what the tolerances allow. A step passes at 1 or less.
INLINE real gathered_error(const Portion& portion) {
    real worst = 0;
    for (int layer = 0; layer < portion.plan.layers; ++layer) {
        real squares[LONGEST];
        gather_parts<MAXIMUM, LONGEST>(squares, own_parts(portion, longest_slot(layer)), portion.blocks);
        real size = sqrt(squares[LONGEST_STATE]);
        double allowed = allowed_error(portion.plan, portion.progress, size, sqrt(squares[LONGEST_MOVE]));
        worst = larger(worst, real(sqrt(squares[LONGEST_ERROR]) / allowed));
    }
    return worst;
}

INLINE bool gathered_instability(const Portion& portion) {
    bool unstable = false;
    for (int stage = 1; stage <= portion.plan.stages; ++stage) {
        real sums[POINT_SUMS] = {};
        const real* parts = own_parts(portion, evidence_slot(stage));
        gather_parts<SUM, EVIDENCE_SUMS>(&sums[CHANGE_SQUARED], parts, portion.blocks);
        unstable |= looks_unstable(portion.plan, portion.progress, sums);
    }
    return unstable;
}

// The mix of slopes that, times the whole step, leads to this fraction of it.
INLINE real mixed_slope(const Portion& portion, int neuron, real fraction) {
    const real* coefficients = table_row(portion, points_of(portion.plan) + 1);
    int degree = portion.plan.degree;
    real sum = 0;
#pragma unroll 1
    for (int stage = 0; stage < points_of(portion.plan); ++stage) {
        real weight = 0;
#pragma unroll 1
        for (int power = degree - 1; power >= 0; --power) {
            weight = (weight + coefficients[stage * degree + power]) * fraction;
        }
        sum += weight * (slopes_at(portion, stage)[neuron] + (stage == 0 ? slope_noise(portion, neuron) : 0));
    }
    return sum;
}

// Write the save times up to the current point, which lies at `now`. One right there gets the point to the last bit.
// At the start of a leg, those that lie behind the sample are skipped. It returns the next one's number.
INLINE int save_up_to(const Portion& portion, double now) {
    const Plan& plan = portion.plan;
    const Progress& progress = portion.progress;
    long long offset = state_offset(portion);
    int save = int(progress.next_save);
    for (; save < plan.saves && portion.save_times[save] <= now; ++save) {
        double time = portion.save_times[save];
        if (time < progress.t) continue;
        double fraction = time == now ? 1 : (time - progress.t) / (now - progress.t);
        real* row = portion.saved_u + (long long)save * plan.samples * plan.neurons + offset;
        EACH_LAYER(layer, portion) {
            Range neurons = own_neurons(portion, *layer);
            EACH_IN(neuron, neurons) {
                if (fraction == 1) {
                    row[neuron] = portion.point_u[offset + neuron];
                } else {
                    real slope = mixed_slope(portion, neuron, real(fraction));
                    row[neuron] = portion.u[offset + neuron] + real(progress.step) * slope;
                }
            }
        }
    }
    return save;
}

// What came of a step, or at stage 0 of a first look at the state.
struct Outcome {
    real speed;
    real error;
    bool unstable;
    bool rejected;
    bool forgotten;  // it ends after the leg, so it served only for its save times
    bool moved;
    int next_save;
};

INLINE Outcome judge_and_save(const Portion& portion, int stage) {
    const Progress& progress = portion.progress;
    bool stepped = stage > 0;
    Outcome outcome = {};
    gather_parts<SUM, 1>(&outcome.speed, own_parts(portion, SPEED_SLOT), portion.blocks);
    outcome.speed = sqrt(outcome.speed);
    if (stepped && is_adaptive(portion.plan)) outcome.error = gathered_error(portion);
    if (stepped && !is_adaptive(portion.plan)) outcome.unstable = gathered_instability(portion);
    outcome.rejected = !(outcome.error <= 1);
    outcome.forgotten = stepped && !outcome.rejected && progress.step_end > portion.plan.until;
    outcome.moved = stepped && !outcome.rejected && !outcome.forgotten;
    double now = stepped ? progress.step_end : progress.t;
    outcome.next_save = outcome.rejected ? int(progress.next_save) : save_up_to(portion, now);
    return outcome;
}

// One thread of each block does this, and all come to the same result.
INLINE void record_outcome(const Portion& portion, int stage, const Outcome& outcome) {
    const Plan& plan = portion.plan;
    Progress& progress = portion.progress;
    progress.next_save = outcome.next_save;
    if (outcome.forgotten) {
        progress.leg_done = 1;
        return;
    }
    if (outcome.moved) {
        if (progress.steps < plan.logged_steps && leads_sample(portion.blocks)) {
            portion.step_times[own_sample(portion.blocks) * plan.logged_steps + progress.steps] = progress.step_end;
        }
        progress.t = progress.step_end;
        progress.steps += 1;
        progress.unstable_steps += outcome.unstable;
    }
    progress.rejected += outcome.rejected;
    if (!outcome.rejected) progress.speed = outcome.speed;
    if (stage > 0 && is_adaptive(plan)) {
        // Never fused into `t + next_step`, so that a step is the same whether or not a leg ended before it.
        progress.next_step = unfused_product(progress.step, step_factor(plan, outcome.error));
    }
    progress.status = status_of(plan, progress);
    progress.leg_done = progress.status != RUNNING || progress.t >= plan.until;
    choose_step(plan, progress);
}

INLINE void keep_last_point(const Portion& portion) {
    long long offset = state_offset(portion);
    EACH_LAYER(layer, portion) {
        Range neurons = own_neurons(portion, *layer);
        EACH_IN(neuron, neurons) portion.u[offset + neuron] = portion.point_u[offset + neuron];
    }
}

// Whether it fits in the registers that RESIDENT_BLOCKS leave a thread.
#define PLAIN (!WITH_NOISE && !WITH_TABLES && (sizeof(real) == sizeof(float) || !WITH_ADAPTIVE))

// `stage` is the one whose inflow has just been computed, or NO_STAGE at the start of a leg.
// `duties` is MEASURE, CONCLUDE or both. A launch that only concludes changes `progress` while some of its blocks have
// yet to start, so it reads the copy in `measured`.
extern "C" __global__ void __launch_bounds__(SPREAD_THREADS, PLAIN ? RESIDENT_BLOCKS : RESIDENT_BLOCKS / 2)
    array_stage(RUN_PARAMETERS, Progress* measured, const real* inflow, real* slopes, real* sigma, real* parts,
                int slots, const real* point_u, const real* point_a, const real* previous_u, real* next_u,
                real* other_a, int stage, int duties, int blocks) {
    Progress& own = *reinterpret_cast<Progress*>(spare_shared_memory());
    if (threadIdx.x == 0) own = (duties == CONCLUDE ? measured : progress)[own_sample(blocks)];
    __syncthreads();  // the progress is there
    if (duties == MEASURE && leads_sample(blocks)) measured[own_sample(blocks)] = own;
    if (own.leg_done) return;
    Portion portion = {
        plan, own, blocks,
        table, nodes, layers, curves, group_lam, rates, save_times, saved_u, step_times,
        u, drive, drive_ramp, inflow, slopes,
        point_u, point_a, previous_u, next_u, other_a, sigma,
        parts, slots,
    };

    if (stage != NO_STAGE && (duties & MEASURE)) {
        store_slopes(portion, stage);
        if (stage == plan.stages && is_adaptive(plan)) {
            for (int layer = 0; layer < plan.layers; ++layer) {
                measure_error(portion, layers[layer], own_parts(portion, longest_slot(layer)));
            }
        }
    }
    if (!(duties & CONCLUDE)) return;
    __syncthreads();  // the parts are written, and the previous code has been read

    int next_stage = stage + 1;
    bool moved = false;
    if (stage == 0 || stage == plan.stages) {
        Outcome outcome = judge_and_save(portion, stage);
        __syncthreads();  // every thread is done with the old progress
        if (threadIdx.x == 0) record_outcome(portion, stage, outcome);
        if (leads_sample(blocks)) progress[own_sample(blocks)] = own;
        __syncthreads();  // the new one is there
        next_stage = 1;
        moved = outcome.moved;
    }
    if (!own.leg_done) {
        begin_point(portion, next_stage, moved);
    } else if (moved) {
        keep_last_point(portion);
    }
}
