// The gather and the count of topk/scores.py, and checks of the picks that spare the host every row that is right.
//
// Macro: BITS, the signed integer type that is as wide as one score.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef BITS Bits;

// A flag lies in the host's memory, if one is wanted.
INLINE void set(int* flag) { if (flag) *flag = 1; }

struct Row {
    i64 base, start, end;
    union { i64 offset, threshold; };  // gpuequiv_topk_picks reads the one, and leaves the other
};

// `better` scores and `better_picks` beat the row's threshold.
struct Counts { u64 better, nans, better_picks, faults; };

// The step along a row, and the `Encoding` of scores.py.
struct Reading {
    i64 stride, greatest, nan_key, negative_nan_key, flip;
    static constexpr Bits MAGNITUDE = (Bits)((1ull << (8 * sizeof(Bits) - 1)) - 1);

    __device__ bool is_nan(Bits score) const { return greatest >= 0 && (score & MAGNITUDE) > (Bits)greatest; }
    __device__ Bits key(Bits score) const {
        if (is_nan(score)) score = (Bits)(score < 0 ? negative_nan_key : nan_key);
        else if (greatest >= 0 && score < 0) score = -(score & MAGNITUDE);
        return score ^ (Bits)flip;
    }
};

extern "C" __global__ void gpuequiv_topk_gather(const Bits* scores, const i64* places, Bits* out, i64 size) {
    i64 i = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (i < size) out[i] = scores[places[i]];
}

// `parts` blocks share a row, `span` columns each. `doubt` is set if a row has NaN, or better scores than its picks.
extern "C" __global__ void gpuequiv_topk_count(
    const Bits* __restrict__ scores, const Row* rows, Counts* counts, Reading reading, i64 parts, i64 span, int* doubt
) {
    const i64 number = blockIdx.x / parts;
    const Row row = rows[number];
    const i64 first = row.start + blockIdx.x % parts * span;
    if (first >= row.end) return;
    const int length = (int)min(row.end - first, span);
    const Bits* mine = scores + row.base + first * reading.stride;

    u32 better = 0, nans = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < length; i += THREADS) {
        const Bits score = mine[i * reading.stride];
        nans += reading.is_nan(score);
        better += reading.key(score) > (Bits)row.threshold;
    }
    for (int apart = 16; apart; apart /= 2) {
        better += __shfl_xor_sync(~0u, better, apart);
        nans += __shfl_xor_sync(~0u, nans, apart);
    }
    if (threadIdx.x % 32 == 0) {
        if (better && atomicAdd(&counts[number].better, (u64)better) + better > counts[number].better_picks) set(doubt);
        if (nans) atomicAdd(&counts[number].nans, (u64)nans), set(doubt);
    }
}

enum Order { ANY_ORDER, BY_VALUE, BY_INDEX };

struct Promises { i64 k, index_bytes, order, has_index_fill, index_fill, has_value_fill, value_fill; };

constexpr int TABLE = 8192;  // entries of a hash table of columns, which is at most about half filled
constexpr i64 BEST_KEY = ~0ull >> 1;

INLINE i64 index_at(const Operand& indices, int bytes, i64 flat) {
    const i64 at = offset_of(indices, flat);
    return bytes == 4 ? ((const int*)indices.pointer)[at] : ((const i64*)indices.pointer)[at];
}

INLINE Bits value_at(const Operand& values, i64 flat) { return ((const Bits*)values.pointer)[offset_of(values, flat)]; }

INLINE u32 table_size(int picks) {
    u32 size = 32;
    while (size < TABLE && size < 2 * picks) size *= 2;
    return size;
}

// False if the column may be there already, or if the table is full.
__device__ bool insert(u32* table, u32 size, i64 column) {
    const u32 entry = (u32)column | 1u << 31;
    for (u32 probe = 0, at = entry * 2654435761u >> 19; probe < size; ++probe) {
        const u32 found = atomicCAS(table + ((at + probe) & (size - 1)), 0u, entry);
        if (found == 0 || found == entry) return found == 0;
    }
    return false;
}

// A block holds one row's slots to their form, and sets its threshold to the key of its worst pick.
// In doubt it counts a fault, since the host then looks at that row.
// With a `width`, rows are whole and start at `bases`.
extern "C" __global__ void gpuequiv_topk_picks(
    const Bits* scores, Row* rows, Counts* counts, Reading reading, Operand indices, Operand values, i64 first_row,
    Promises promised, Operand bases, i64 width, int* doubt
) {
    __shared__ u32 table[TABLE], worst_picks;
    __shared__ i64 worst;
    const Row row = width ? Row{offset_of(bases, blockIdx.x), 0, width, 0} : rows[blockIdx.x];
    const int k = promised.k, picks = min(row.end - row.start, promised.k);
    const i64 first = (first_row + blockIdx.x) * k;
    auto index_in = [&](int slot) { return index_at(indices, promised.index_bytes, first + slot); };
    auto value_in = [&](int slot) { return value_at(values, first + slot); };
    auto score_at = [&](i64 column) { return scores[row.base + column * reading.stride]; };
    auto inside = [&](i64 column) { return row.start <= column && column < row.end; };
    if (threadIdx.x == 0) worst = BEST_KEY, worst_picks = 0;
    __syncthreads();

    bool fault = false;
    i64 own_worst = BEST_KEY;
    u32 own_ties = 0;
    for (int slot = threadIdx.x; slot < picks; slot += THREADS) {
        const i64 column = index_in(slot) - row.offset;
        if (!inside(column)) {
            fault = true;
            break;
        }
        const Bits score = score_at(column), key = reading.key(score);
        if (values.pointer) fault |= value_in(slot) != score;
        if (slot && promised.order != ANY_ORDER) {
            const i64 before = index_in(slot - 1) - row.offset;
            if (promised.order == BY_INDEX) fault |= before > column;
            else fault |= !inside(before) || reading.key(score_at(before)) < key;
        }
        if (key < own_worst) own_worst = key, own_ties = 0;
        own_ties += key == own_worst;
    }
    for (int slot = picks + threadIdx.x; slot < k; slot += THREADS) {
        if (promised.has_index_fill) fault |= index_in(slot) != promised.index_fill;
        if (promised.has_value_fill) fault |= value_in(slot) != (Bits)promised.value_fill;
    }
    if (own_ties) atomicMin(&worst, own_worst);

    // Many picks go through the table in several turns. Equal columns get the same turn.
    const u32 turns = max((2 * picks + TABLE - 1) / TABLE, 1);
    const u32 size = table_size(picks);
    for (u32 turn = 0; turn < turns; ++turn) {
        for (u32 at = threadIdx.x; at < size; at += THREADS) table[at] = 0;
        __syncthreads();
        for (int slot = threadIdx.x; slot < picks; slot += THREADS) {
            const i64 column = index_in(slot) - row.offset;
            if (((u32)column * 2246822519u >> 16) % turns == turn) fault |= !insert(table, size, column);
        }
        __syncthreads();
    }

    if (own_ties && own_worst == worst) atomicAdd(&worst_picks, own_ties);
    fault = __syncthreads_or(fault);
    if (threadIdx.x) return;
    rows[blockIdx.x] = {row.base, row.start, row.end, worst};
    counts[blockIdx.x] = {0, 0, (u64)(picks - worst_picks), fault};
    if (fault) set(doubt);
}

struct Slots { Operand values, indices; };

struct Pairing { i64 k, our_index_bytes, their_index_bytes, greatest, most_columns; };

// `_have_same_picks` of quick.py, with a block for each row. The first flag is set if they are not the same, and the
// second if they are in another order. The table holds their slots, counted from 1, and marks those that are paired.
extern "C" __global__ void gpuequiv_topk_same(Slots ours, Slots theirs, Pairing pairing, int* flags) {
    constexpr u32 PAIRED = 1u << 31;
    __shared__ u32 table[TABLE];
    const u32 k = pairing.k, size = table_size(k);
    const i64 first = (i64)blockIdx.x * k;
    auto their_index = [&](u32 slot) { return index_at(theirs.indices, pairing.their_index_bytes, first + slot); };
    auto home = [](i64 index) { return (u32)index * 2654435761u >> 19; };
    for (u32 at = threadIdx.x; at < size; at += THREADS) table[at] = 0;
    __syncthreads();
    for (u32 slot = threadIdx.x; slot < k; slot += THREADS)
        for (u32 at = home(their_index(slot)); atomicCAS(table + at % size, 0u, slot + 1); ) ++at;
    __syncthreads();

    // If each of ours pairs with the first of theirs that has its index, and no two with the same, all are distinct.
    bool fault = false, moved = false;
    for (u32 slot = threadIdx.x; slot < k; slot += THREADS) {
        const i64 index = index_at(ours.indices, pairing.our_index_bytes, first + slot);
        const Bits value = value_at(ours.values, first + slot);
        u32 at = home(index), entry;
        while ((entry = ((volatile u32*)table)[at % size] & ~PAIRED) && their_index(entry - 1) != index) ++at;
        fault |= !entry || atomicCAS(table + at % size, entry, entry | PAIRED) != entry;
        fault |= index < 0 || index >= pairing.most_columns;
        fault |= entry && value != value_at(theirs.values, first + entry - 1);
        fault |= pairing.greatest >= 0 && (value & Reading::MAGNITUDE) >= pairing.greatest;
        moved |= entry != slot + 1;
    }
    fault = __syncthreads_or(fault), moved = __syncthreads_or(moved);
    if (threadIdx.x == 0 && fault) set(flags);
    if (threadIdx.x == 0 && moved) set(flags + 1);
}
