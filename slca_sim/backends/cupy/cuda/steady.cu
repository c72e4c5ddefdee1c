// The steady state of one dense layer, with one block a sample. `real` is double.
//
// Each round reads the active rows of the coupling to certify the code. It then chooses the active groups and the
// worst violators, and descends on those alone in shared memory, by accelerated proximal steps with restarts. A set's
// curvature is far below the layer's, so its steps are longer, and they are found as it goes.

#include "certificate.cuh"
#include "set.cuh"

constexpr int MOST_ROUNDS = 100;
constexpr int PATIENCE = 4;  // rounds with no better gap or energy: rounding has the last word
constexpr int LEAST_SLOTS = 96;
constexpr int MOST_ITERATIONS = 1000;  // in a round

// A round ends when its moves have shrunk to a share of the first.
constexpr double LEAST_MOVE_SHARE = 0.01;  // the set may be wrong, so it goes no lower
constexpr double MOST_MOVE_SHARE = 0.1;
constexpr double TOLERANCE_SHARE = 0.1;  // of what is left to go: there is no need to go lower

constexpr double FIRST_CURVATURE = 1;  // over that of a lone group, which one step then solves if it is orthonormal
constexpr double CURVATURE_GROWTH = 1.15;
constexpr double CORRELATION_ROUNDING = 0x1p-48;

// A sample in shared memory.
struct Search {
    Objective objective;
    Coupling coupling;
    const double* reach;
    const double* drive;  // in global memory
    double* a;
    double* correlation;
    float* scores;
    List list;
    double* scratch;
    double* sums;  // for `summed`
    Set set;
};

// `least_bytes` in set_descent.py is the size of all this, but for the tile.
INLINE void lay_out_shared_memory(Search& search, int shared_bytes) {
    int neurons = search.coupling.neurons;
    Arena arena;
    search.scratch = arena.take<double>(SCRATCH_NUMBERS * THREADS / warpSize);
    search.sums = arena.take<double>(SCRATCH_NUMBERS * THREADS / warpSize);
    search.set = take_set(arena, search.coupling, THREADS);
    search.a = arena.take<double>(neurons);
    // Descending needs nothing that comes after this.
    place_tile(search.set, arena.next, shared_bytes);
    search.correlation = arena.take<double>(neurons);
    search.scores = arena.take<float>(search.objective.groups);
    search.list = take_list(arena, neurons);
}

// Compute the correlation afresh, and return this thread's share in the sums over the residual, but for |x|^2.
INLINE Residual correlate(const Search& search) {
    const double* a = search.a;
    int count = list_where(search.list, search.coupling.neurons, [&](int neuron) { return a[neuron] != 0; });
    Residual residual = {};
    auto factors_of = [&](int neuron) { return a + neuron; };
    add_rows<1>(search.coupling, search.list, count, factors_of, [&](int neuron, const double* inflow) {
        double drive = search.drive[neuron];
        double correlation = drive + inflow[0] - a[neuron];
        search.correlation[neuron] = correlation;
        residual.squared -= a[neuron] * (drive + correlation);
        residual.along_input -= a[neuron] * drive;
    });
    return residual;
}

// Return false if the active groups leave no slot for another.
INLINE bool choose_set(Search& search, double silent_up_to) {
    const Objective& objective = search.objective;
    enum { ACTIVE, VIOLATING, CENSUS };
    double census[CENSUS] = {};
    EACH_OWN_GROUP(group, objective) {
        bool is_active = strength_of(objective.threshold, search.a + group * MEMBERS, MEMBERS) != 0;
        double strength = strength_of(objective.threshold, search.correlation + group * MEMBERS, MEMBERS);
        double radius = silent_up_to * objective.lam[group];
        search.scores[group] = is_active ? 2 : nearness(strength, radius);
        census[ACTIVE] += is_active;
        census[VIOLATING] += !is_active && strength > radius;
    }
    across_block<SUM, CENSUS>(census, search.scratch);
    int active = int(census[ACTIVE]);
    int most = min(objective.groups, THREADS / GROUP_LANES);
    if (active >= most && most < objective.groups) return false;

    int slots = max(slots_for(active + min(active, 2 * int(census[VIOLATING])) + 1), LEAST_SLOTS);
    choose_groups(search.set, search.scores, min(most, slots / GROUP_LANES), 2, search.list, search.scratch);
    return true;
}

// A slot's code, and its correlation there. Both are linear, so carrying one on by its momentum needs no product.
struct Iterate {
    double a;
    double correlation;
};

// Descend on the set until a move is `move_share` of the first. `curvature` bounds those that have been met.
INLINE void descend(Search& search, double move_share, double& curvature, bool in_float32) {
    enum { MOVE_SQUARED, CURVING, UPHILL };
    const Objective& objective = search.objective;
    int neuron = threadIdx.x < search.set.slots ? search.set.neurons[threadIdx.x] : NOBODY;
    bool filled = neuron != NOBODY;
    int group = filled ? neuron / MEMBERS : 0;
    double drive = filled ? search.drive[neuron] : 0;
    double lam = objective.lam[group];
    double own_curvature = search.reach[group] * search.reach[group];
    Iterate here = filled ? Iterate{search.a[neuron], search.correlation[neuron]} : Iterate{};
    Iterate ahead = here;

    int age = 0;  // iterations since the momentum restarted
    double aim = -1;
    double step = 1 / (curvature * own_curvature);
    for (int iteration = 0; iteration < MOST_ITERATIONS; ++iteration) {
        double moved = ahead.a + step * ahead.correlation;
        double strength = group_strength(objective.threshold, moved);
        double gain = proximal_gain(objective.penalty, objective.table, strength, lam, step);
        Iterate next;
        next.a = rectify(objective.threshold, moved) * gain;
        next.correlation = drive + exchange(search.set, neuron, next.a, search.scratch) - next.a;

        double move = next.a - ahead.a;
        double doubt = CORRELATION_ROUNDING * (fabs(drive) + fabs(next.a) + fabs(next.correlation));
        double sums[SCRATCH_NUMBERS] = {};
        sums[MOVE_SQUARED] = own_curvature * move * move;
        sums[CURVING] = move * (ahead.correlation - next.correlation) - doubt * fabs(move);
        sums[UPHILL] = own_curvature * move * (here.a - next.a);
        summed(sums, search.sums);
        if (sums[CURVING] > curvature * sums[MOVE_SQUARED]) {
            curvature = CURVATURE_GROWTH * sums[CURVING] / sums[MOVE_SQUARED];
            step = 1 / (curvature * own_curvature);
            continue;
        }

        age = sums[UPHILL] > 0 ? 0 : age + 1;
        double momentum = float(age) / (age + 3);
        ahead.a = next.a + momentum * (next.a - here.a);
        ahead.correlation = next.correlation + momentum * (next.correlation - here.correlation);
        here = next;
        double progress = curvature * curvature * sums[MOVE_SQUARED];
        if (aim < 0) aim = move_share * move_share * progress;
        if (!(progress > aim)) break;
    }
    if (filled) search.a[neuron] = in_float32 ? double(float(here.a)) : here.a;
    __syncthreads();  // the code is whole, and the tile may be overwritten
}

// `a` comes with the codes to start from. They are left as good as they got, which `certify_codes` then judges.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    descend_on_sets(OBJECTIVE_PARAMETERS, const double* coupling, const double* reach, const double* x, int inputs,
                    const double* drive, double* a, double silent_up_to, double tol, int in_float32, int shared_bytes) {
    int neurons = groups * MEMBERS;
    long long offset = (long long)blockIdx.x * neurons;
    Search search = {OBJECTIVE, coupling_of(coupling, neurons), reach, drive + offset};
    lay_out_shared_memory(search, shared_bytes);
    for (int neuron = threadIdx.x; neuron < neurons; neuron += blockDim.x) search.a[neuron] = a[offset + neuron];
    double input_squared = 0;  // this thread's share
    for (int input = threadIdx.x; input < inputs; input += blockDim.x) {
        double value = x[(long long)blockIdx.x * inputs + input];
        input_squared += value * value;
    }

    Certificate best = {};
    int idle_rounds = 0;
    double curvature = FIRST_CURVATURE;
    for (int round = 0; round < MOST_ROUNDS; ++round) {
        Residual residual = correlate(search);
        residual.squared += input_squared;
        residual.along_input += input_squared;
        Certificate found = certify(search.objective, search.a, search.correlation, residual, search.scratch);
        if (round == 0) best = found;
        idle_rounds = found.gap < best.gap || found.energy < best.energy ? 0 : idle_rounds + 1;
        best = {fmin(found.energy, best.energy), fmin(found.gap, best.gap)};
        if (!(found.gap > tol) || idle_rounds > PATIENCE || !choose_set(search, silent_up_to)) break;

        double move_share = fmin(fmax(TOLERANCE_SHARE * tol / found.gap, LEAST_MOVE_SHARE), MOST_MOVE_SHARE);
        curvature = fmax(FIRST_CURVATURE, curvature / 2);
        descend(search, move_share, curvature, in_float32);
    }
    for (int neuron = threadIdx.x; neuron < neurons; neuron += blockDim.x) a[offset + neuron] = search.a[neuron];
}

// The certificate of the reference, from the residual itself, since the sums through the coupling can lose digits.
// Each sample has a row of `certificates`: its energy, and its gap.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    certify_codes(OBJECTIVE_PARAMETERS, const double* x, const double* residuals, int inputs, const double* a,
                  const double* correlations, double* certificates) {
    Residual residual = {};
    for (int input = threadIdx.x; input < inputs; input += blockDim.x) {
        long long place = (long long)blockIdx.x * inputs + input;
        residual.squared += residuals[place] * residuals[place];
        residual.along_input += x[place] * residuals[place];
    }
    long long offset = (long long)blockIdx.x * groups * MEMBERS;
    double* scratch = reinterpret_cast<double*>(shared_memory);
    Certificate found = certify(OBJECTIVE, a + offset, correlations + offset, residual, scratch);
    if (threadIdx.x == 0) reinterpret_cast<Certificate*>(certificates)[blockIdx.x] = found;
}
