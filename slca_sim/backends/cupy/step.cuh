// One sample's Runge-Kutta step, taken by one block: what both paths share. It follows backends/reference.py.
//
// kernels.py puts `real` and the constants of integrators/control.py in front of this text.
// Thread k owns the neurons k, k + blockDim.x, ..., and reads another thread's only after a barrier.
// Every thread keeps its own, identical copy of the sample's Progress, so all of them branch together.
// No block reads what another writes.

// These two mirror the dtypes in layout.py.
struct Plan {
    double dt, rtol, atol, noise, origin, end, until, strike_bar, strike_floor, exponent;
    long long max_steps, logged;
    int samples, neurons, layers, stages, degree, adaptive, rows, factored;
};

struct Progress {
    double t, next_step, rest_speed, speed, step, following;
    long long steps, rejected, unstable_steps, status, row, parked, struck;
    unsigned long long noise_keys;
};

// A row of the table of layers. `group` is the index of the layer's first group.
enum { BEGIN, END, MEMBERS, GROUP, THRESHOLD, LAYER_FIELDS };
enum { SPEED, SIZE, ALONG, DECAY, SCALE, SUMS };

extern __shared__ __align__(16) char shared_memory[];

struct Sample {
    Plan plan;
    Progress now;
    const real *table, *limits, *rates;  // the table holds the stage weights, the error weights and the dense output
    const int* layers;
    const double* times;
    real* out;
    double* log;
    const real *drive, *inflow;  // tau du/dt = drive + inflow - u, plus the code if the product was factored
    real *u, *slopes;            // the state at the start of the step, and one slope a stage
    real *trial, *code;          // the point being evaluated
    real *spare, *spare_code;    // the point before it, which the next one then replaces
    real* scratch;               // SUMS numbers a warp, in shared memory
};

#define INLINE __device__ __forceinline__
#define EACH_NEURON(i) for (int i = threadIdx.x; i < s.plan.neurons; i += blockDim.x)

constexpr unsigned ALL_LANES = 0xffffffffu;

// Unlike fmax, it passes a NaN on.
INLINE real larger(real a, real b) { return (a > b || a != a) ? a : b; }

template <bool LARGEST>
INLINE real across_warp(real value) {
    for (int distance = warpSize / 2; distance > 0; distance /= 2) {
        real other = __shfl_xor_sync(ALL_LANES, value, distance);
        value = LARGEST ? larger(value, other) : value + other;
    }
    return value;
}

// Every thread gets the same sums, or the same maxima of numbers that are not negative. It is also a barrier.
template <bool LARGEST, int COUNT>
INLINE void across_block(real* values, real* scratch) {
    int lane = threadIdx.x % warpSize, warps = blockDim.x / warpSize;
#pragma unroll
    for (int k = 0; k < COUNT; ++k) {
        real value = across_warp<LARGEST>(values[k]);
        if (lane == 0) scratch[k * warps + threadIdx.x / warpSize] = value;
    }
    __syncthreads();  // each warp's share is written
#pragma unroll
    for (int k = 0; k < COUNT; ++k) values[k] = across_warp<LARGEST>(lane < warps ? scratch[k * warps + lane] : 0);
    __syncthreads();  // the scratch is free again
}

// The draws of model/noise.py.
INLINE unsigned long long mix(unsigned long long key, unsigned long long counter) {
    unsigned long long z = key + GOLDEN * (counter + 1);
    z = (z ^ (z >> 30)) * FIRST_MULTIPLIER;
    z = (z ^ (z >> 27)) * SECOND_MULTIPLIER;
    return z ^ (z >> 31);
}

INLINE double gaussian(unsigned long long key, long long step, int neuron) {
    unsigned long long bits = mix(mix(key, step), neuron);
    double radius = sqrt(-2 * log(((bits >> 32) + 0.5) / 4294967296.0));
    return radius * cospi((bits & 0xffffffffull) / 2147483648.0);
}

INLINE real& slope(const Sample& s, int stage, int i) { return s.slopes[(long long)stage * s.plan.neurons + i]; }

// Euler-Maruyama's noise counts as part of the first slope, so that interpolation includes it.
INLINE real first_slope(const Sample& s, int i) {
    if (s.plan.noise == 0) return slope(s, 0, i);
    return slope(s, 0, i) + real(s.plan.noise * sqrt(s.rates[i] / s.now.step) * gaussian(s.now.noise_keys, s.now.steps, i));
}

INLINE real rectified(real u, int threshold) { return threshold == NONNEGATIVE && u < 0 ? 0 : u; }

// Each thread works out the length of its own neuron's group, which keeps reads and writes coalesced.
INLINE void activate(const Sample& s) {
    const int* layer = s.layers;
    EACH_NEURON(i) {
        while (i >= layer[END]) layer += LAYER_FIELDS;
        int members = layer[MEMBERS], threshold = layer[THRESHOLD], group = (i - layer[BEGIN]) / members;
        const real* own = s.trial + layer[BEGIN] + group * members;
        real square = 0;
        for (int member = 0; member < members; ++member) {
            real part = rectified(own[member], threshold);
            square += part * part;
        }
        real strength = sqrt(square), limit = s.limits[layer[GROUP] + group], code = 0;
        if (strength > limit) {
            code = rectified(s.trial[i], threshold) * (threshold == HARD ? 1 : (strength - limit) / strength);
        }
        s.code[i] = code;
    }
}

// Make the point of a stage, and its code. Stage 0 is the state itself, and the last stage is the new state.
INLINE void propose(Sample& s, int stage) {
    real *trial = s.spare, *code = s.spare_code;
    s.spare = s.trial, s.spare_code = s.code, s.trial = trial, s.code = code;
    const real* weights = s.table + stage * (s.plan.stages + 1);
    real step = real(s.now.step);
    EACH_NEURON(i) {
        real sum = stage > 0 && weights[0] != 0 ? weights[0] * first_slope(s, i) : 0;
        for (int j = 1; j < stage; ++j) {
            if (weights[j] != 0) sum += weights[j] * slope(s, j, i);
        }
        s.trial[i] = s.u[i] + step * sum;
    }
    __syncthreads();  // a group's members belong to several threads
    activate(s);
}

// Store a stage's slope, and note a strike. At either end of a step, return the length of tau du/dt.
INLINE real absorb(Sample& s, int stage) {
    bool watching = stage > 0 && !s.plan.adaptive;
    real sums[SUMS] = {};
    EACH_NEURON(i) {
        real u = s.trial[i], pull = (s.drive ? s.drive[i] : 0) + s.inflow[i];
        pull = (s.plan.factored ? pull + s.code[i] : pull) - u;
        real now = slope(s, stage, i) = pull * s.rates[i];
        sums[SPEED] += pull * pull;
        real change = watching ? s.code[i] - s.spare_code[i] : 0;
        if (change != 0) {
            sums[SIZE] += change * change;
            sums[ALONG] += change * (u - s.spare[i]);
            sums[DECAY] += change * (slope(s, stage - 1, i) - now);
            sums[SCALE] += u * u;
        }
    }
    if (watching) {
        across_block<false, SUMS>(sums, s.scratch);
        bool evident = sums[SIZE] > real(s.plan.strike_floor) * sums[SCALE];
        s.now.struck |= evident && s.now.step * sums[DECAY] >= s.plan.strike_bar * larger(sums[ALONG], sums[SIZE]);
    } else if (stage == 0 || stage == s.plan.stages) {
        across_block<false, 1>(sums, s.scratch);
    }
    return sqrt(sums[SPEED]);
}

// The error norm of integrators/control.py. It reads other threads' slopes, so it must follow `absorb`'s barrier.
INLINE real step_error(const Sample& s) {
    int points = s.plan.stages + 1;
    const real* weights = s.table + points * points;
    real worst = 0, step = real(s.now.step);
    for (const int* layer = s.layers; layer < s.layers + s.plan.layers * LAYER_FIELDS; layer += LAYER_FIELDS) {
        int members = layer[MEMBERS], groups = (layer[END] - layer[BEGIN]) / members;
        real largest[2] = {};
        for (int group = threadIdx.x; group < groups; group += blockDim.x) {
            real error = 0, before = 0, after = 0;
            for (int i = layer[BEGIN] + group * members, end = i + members; i < end; ++i) {
                real sum = 0;
                for (int j = 0; j < points; ++j) sum += weights[j] * slope(s, j, i);
                error += (step * sum) * (step * sum), before += s.u[i] * s.u[i], after += s.trial[i] * s.trial[i];
            }
            largest[0] = larger(largest[0], error), largest[1] = larger(largest[1], larger(before, after));
        }
        across_block<true, 2>(largest, s.scratch);
        worst = larger(worst, sqrt(largest[0]) / (real(s.plan.atol) + real(s.plan.rtol) * sqrt(largest[1])));
    }
    return worst;
}

INLINE real* row_of(const Sample& s) { return s.out + s.now.row * s.plan.samples * s.plan.neurons; }

// Write the save times that the step covers.
INLINE void interpolate(Sample& s) {
    int points = s.plan.stages + 1, degree = s.plan.degree;
    const real* dense = s.table + points * (points + 1);
    for (; s.now.row < s.plan.rows && s.times[s.now.row] <= s.now.following; ++s.now.row) {
        double exact = (s.times[s.now.row] - s.now.t) / (s.now.following - s.now.t);
        real fraction = real(exact), step = real(s.now.step), *row = row_of(s);
        EACH_NEURON(i) {
            real sum = 0;
            for (int j = 0; j < points && exact != 1; ++j) {
                real weight = 0;
                for (int power = degree - 1; power >= 0; --power) {
                    weight = (weight + dense[j * degree + power]) * fraction;
                }
                sum += weight * (j == 0 ? first_slope(s, i) : slope(s, j, i));
            }
            row[i] = exact == 1 ? s.trial[i] : s.u[i] + step * sum;
        }
    }
}

// Accept the step, reject it, or use it for interpolation and forget it.
INLINE void conclude(Sample& s, real speed) {
    Progress& now = s.now;
    double error = s.plan.adaptive ? step_error(s) : 0;
    if (error <= 1) {
        interpolate(s);
        if (now.following > s.plan.until) {
            now.parked = 1;
            return;
        }
        EACH_NEURON(i) s.u[i] = s.trial[i], slope(s, 0, i) = slope(s, s.plan.stages, i);
        if (threadIdx.x == 0 && now.steps < s.plan.logged) s.log[now.steps] = now.following;
        now.t = now.following, now.speed = speed, now.steps += 1, now.unstable_steps += now.struck;
    } else {
        now.rejected += 1;
    }
    if (s.plan.adaptive) {
        double factor = SAFETY * pow(error < 1e-30 ? 1e-30 : error, s.plan.exponent);
        // Never fused into `t + h`, so that a step is the same whether or not the launch ended before it.
        now.next_step = __dmul_rn(now.step, factor > LEAST_FACTOR ? fmin(factor, MOST_FACTOR) : LEAST_FACTOR);
    }
}

INLINE long long judge(const Plan& plan, const Progress& now) {
    bool early = now.t < plan.end, vanished = now.next_step < SHORTEST_STEP * now.t || now.next_step == 0;
    if (!isfinite(now.speed) || (plan.adaptive && vanished && early)) return FAILED;
    if (now.speed <= now.rest_speed) return SETTLED;
    return now.steps >= plan.max_steps && early ? CAPPED : RUNNING;
}

INLINE void choose_step(const Plan& plan, Progress& now) {
    now.struck = 0;
    if (plan.adaptive) {
        now.following = fmin(now.t + now.next_step, plan.end), now.step = now.following - now.t;
        return;
    }
    // A fused multiply-add would put the grid a rounding error away from the host's save times.
    double slack = __dmul_rn(GRID_SLACK, plan.dt), index = floor((now.t - plan.origin) / plan.dt + GRID_SLACK) + 1;
    now.following = plan.origin + __dmul_rn(index, plan.dt);
    if (now.following > plan.end - slack) now.following = plan.end;
    now.step = fabs(now.following - now.t - plan.dt) <= slack ? plan.dt : now.following - now.t;
}

// Take in the inflow at a stage's point. Return the stage to propose next, unless the sample is now parked.
INLINE int react(Sample& s, int stage) {
    Progress& now = s.now;
    real speed = absorb(s, stage);
    if (stage > 0 && stage < s.plan.stages) return stage + 1;
    if (stage > 0) {
        conclude(s, speed);
    } else {
        now.speed = speed;
        for (; now.row < s.plan.rows && s.times[now.row] <= now.t; ++now.row) {
            if (s.times[now.row] == now.t) EACH_NEURON(i) row_of(s)[i] = s.u[i];
        }
    }
    if (!now.parked) now.status = judge(s.plan, now);
    now.parked |= now.status != RUNNING || now.t >= s.plan.until;
    choose_step(s.plan, now);
    return 1;
}

// Both kernels start with these parameters.
#define RUN_PARAMETERS                                                                                            \
    Plan plan, const real* table, const int* layers, const real* limits, const real* rates, const double* times, \
        real* out, double* steps_log, Progress* progress, real* u, const real* drive

// The sample of this block.
#define THIS_SAMPLE                                                                                  \
    {plan, progress[blockIdx.x], table, limits, rates, layers, times, out ? out + offset : nullptr, \
     steps_log ? steps_log + blockIdx.x * plan.logged : nullptr}
