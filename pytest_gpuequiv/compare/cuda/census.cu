// Sorts the lines into the groups of sums.py, so that the host needs one line of each group and not millions.
//
// Macro: REAL, the working type.
#include "totals.cuh"

constexpr int KEYS = 1 << 16;
constexpr int SLOTS = 512;  // for the groups that one block meets

struct Grouping { Lines lines; double unit, spike; };

INLINE real count_of(const Lines& lines, int at) { return max(lines.length_of(at) - lines.skipped[at], 1ll); }
INLINE real rms_error(const Lines& lines, int at) { return sqrt(lines.sums[at].errors.squares / count_of(lines, at)); }

// Twice the line's class number, plus 1 if it is a spike. It rounds as `Lines` and `is_spike` do.
INLINE int key_of(const Grouping& grouping, int at) {
    const Along values = grouping.lines.sums[at].values;
    const double root = sqrt((double)count_of(grouping.lines, at));
    const double rms = max(sqrt((double)values.squares) / root / grouping.unit, values.most / root);
    const real peak = values.most * (real)grouping.unit;
    const int number = min((bits_of(rms) + (1ull << 47)) >> 48, 0x7FEFull);
    return 2 * number + (peak * peak > (real)grouping.spike * values.squares);
}

struct Group { u64 worst, gap; u32 lines, moved; };

// The line with a group's worst error, but with the group's largest gap.
struct Entry { double key, at, lines, moved, energy, peak, error, gap, skipped; };

struct Census {
    u64 blocks_done, used, peak, top_line;
    double weighted_peaks, top_peak;
    Group groups[KEYS];
    u32 keys[KEYS];  // those that are used
};

// Returns how many lines it had.
INLINE u32 add_to(Group* group, Group part) {
    lift(&group->worst, part.worst), lift(&group->gap, part.gap);
    if (part.moved) atomicAdd(&group->moved, part.moved);
    return atomicAdd(&group->lines, part.lines);
}

extern "C" __global__ void __launch_bounds__(THREADS) gpuequiv_census(Grouping grouping, Census* census, Entry* out) {
    const Lines& lines = grouping.lines;
    __shared__ Group groups[SLOTS];
    __shared__ int keys[SLOTS];
    for (int slot = threadIdx.x; slot < SLOTS; slot += THREADS) groups[slot] = {}, keys[slot] = -1;
    __syncthreads();
    auto count = [&](int key, Group part) {
        if (!add_to(census->groups + key, part)) census->keys[atomicAdd(&census->used, 1ull)] = key;
    };
    double peak = 0, weighted_peaks = 0;
    u64 top_line = 0;
    for (int at = blockIdx.x * THREADS + threadIdx.x; at < lines.count; at += gridDim.x * THREADS) {
        const Line line = lines.sums[at];
        const real error = rms_error(lines, at);
        const Group own = {ranked(error, at), bits_of(line.errors.most), 1, error != 0};
        const int key = key_of(grouping, at), slot = key % SLOTS;
        int holder = ((volatile int*)keys)[slot];
        if (holder < 0) holder = atomicCAS(keys + slot, -1, key);
        if (holder < 0 || holder == key) add_to(groups + slot, own);
        else count(key, own);
        const double scaled = line.values.most * grouping.unit;
        weighted_peaks += scaled * scaled * line.values.squares;
        peak = max(peak, (double)line.values.most), top_line = max(top_line, ranked(line.values.squares, at));
    }
    add_totals(&census->weighted_peaks, {weighted_peaks});
    lift_totals(&census->peak, {bits_of(peak), top_line});
    for (int slot = threadIdx.x; slot < SLOTS; slot += THREADS) if (keys[slot] >= 0) count(keys[slot], groups[slot]);
    if (!is_last_block(&census->blocks_done)) return;

    volatile Census* all = census;
    if (threadIdx.x == 0) all->top_peak = lines.sums[line_of(all->top_line)].values.most;
    for (int entry = threadIdx.x; entry < all->used; entry += THREADS) {
        const u32 key = all->keys[entry];
        volatile Group& group = all->groups[key];
        const int at = line_of(group.worst);
        const Line line = lines.sums[at];
        out[entry] = {
            (double)key, (double)at, (double)group.lines, (double)group.moved, line.values.squares, line.values.most,
            line.errors.squares, __longlong_as_double(group.gap), (double)lines.skipped[at],
        };
    }
}

// A value for each key from `lowest` to `highest`.
struct Table {
    const double* values;
    i64 lowest, highest;

    INLINE double at(int key) const { return values[min(max((i64)key, lowest), highest) - lowest]; }
};

// The value of each chosen line, or with no `chosen` of every line: as doubles if `wide`, or else as floats.
extern "C" __global__ void
gpuequiv_look_up(Grouping grouping, Table table, const int* chosen, i64 count, i64 wide, void* out) {
    const int at = blockIdx.x * THREADS + threadIdx.x;
    if (at >= count) return;
    const double value = table.at(key_of(grouping, chosen ? chosen[at] : at));
    if (wide) ((double*)out)[at] = value;
    else ((float*)out)[at] = value;
}

// One bit for each line: whether its RMS error over its value is past the limit. And the worst such in each `step`.
extern "C" __global__ void gpuequiv_mark(Grouping grouping, Table table, double limit, i64 step, u64* worst, u32* out) {
    const int at = blockIdx.x * THREADS + threadIdx.x;
    const double ratio = at < grouping.lines.count ? rms_error(grouping.lines, at) / table.at(key_of(grouping, at)) : 0;
    if (ratio > limit) lift(worst + at / (int)step, bits_of(ratio));
    const u32 marks = __ballot_sync(WARP, ratio > limit);
    if (at % 32 == 0) out[at / 32] = marks;
}
