// The two passes of host.py, and its outline. Column sums stay in registers, and line sums go through shuffles.
//
// Macros: those of the headers, and DEPTH, the pieces that a thread loads at once.
#include "values.cuh"
#include "totals.cuh"
#include "pieces.cuh"

// ---- The first pass ----

struct Plan { double unit, error_unit, cut, tiny; };

struct Scales {
    const real *line, *column;  // no `column` means all ones
    double weight, limit, shrink;
};

struct Totals {
    double energy, error, dot, offset;
    u64 nonzero, skipped, mismatched, relative;
    u64 gap, worst_line, inverse, top_line, low_rows, low_columns, blocks_done;  // from gpuequiv_outline
};

struct Sums {
    Totals* totals;
    Lines rows, columns;
};

// An element's gap over its size. No gap is no miss, even over a size of zero.
INLINE real ratio_of(Value a, Value e, const Scales& scales, int line, int place) {
    a = times(a, scales.shrink), e = times(e, scales.shrink);
    const real gap = magnitude(minus(a, e)), factor = scales.column ? scales.column[place] : 1;
    return gap ? gap / ((real)scales.weight * magnitude(e) + scales.line[line] * factor) : 0;
}

INLINE void add_along(Along* total, Along part) {
    if (!part.most) return;
    atomicAdd(&total->squares, part.squares);
    if constexpr (WIDE) atomicMax((u64*)&total->most, bits_of(part.most));
    else atomicMax((int*)&total->most, __float_as_int(part.most));
}

// Joins the sums of the threads that share a line, and stores them. A line of -1 is past this block's last.
INLINE void store_line(const Reader& reader, Line* lines, int line, Line own) {
    if (READING == ALONG_ROWS) {
        add_along(&lines[line].values, own.values), add_along(&lines[line].errors, own.errors);
        return;
    }
    if (reader.tiling.lanes == 1) {
        if (line >= 0) lines[line] = own;
        return;
    }
    // Even lanes gather the values, and odd ones the errors: half the shuffles.
    const bool odd = reader.lane & 1;
    Along sums = odd ? own.errors : own.values, other = odd ? own.values : own.errors;
#pragma unroll
    for (int apart = 1; apart < 32; apart *= 2)
        if (apart < reader.tiling.lanes) {
            sums.squares += __shfl_xor_sync(WARP, other.squares, apart);
            sums.most = max(sums.most, __shfl_xor_sync(WARP, other.most, apart));
            other = sums;
        }
    if (reader.lane >= 2 || line < 0) return;
    if (reader.tiling.strips == 1) (&lines[line].values)[odd] = sums;
    else add_along(&lines[line].values + odd, sums);
}

// Adds up the block's sums of each column, and gives `store` each column with its sum.
template <class Store>
INLINE void join_columns(const Reader& reader, real (&sums)[SPAN], real (&by_warp)[WARPS][32 * SPAN], Store store) {
    const int across = reader.tiling.across, period = reader.tiling.period, at = threadIdx.x;
    const int places = min(across * SPAN, (int)reader.tiling.columns - reader.left);
    for (int apart = 16; apart >= across; apart /= 2) EACH(k) sums[k] += __shfl_xor_sync(WARP, sums[k], apart);
    __syncthreads();
    if (at % 32 < across) EACH(k) by_warp[at / 32][reader.place - reader.left + k * reader.gap] = sums[k];
    __syncthreads();
    if (at < places) for (int warp = 1; warp < WARPS; ++warp) by_warp[0][at] += by_warp[warp][at];
    __syncthreads();
    real sum = 0;
    if (at < period) for (int place = at; place < places; place += period) sum += by_warp[0][place];
    if (sum) store((reader.left + at) % period, sum);
}

// With `spare.line`, an element that misses by those scales counts as having no error.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
gpuequiv_sums(Arrays arrays, Plan plan, Scales spare, Sums out) {
    Reader reader(arrays);
    const real cut = plan.cut, unit = plan.unit, error_unit = plan.error_unit, tiny = plan.tiny;
    const bool careful = spare.line || cut < INFINITE;
    real column_energy[SPAN] = {}, column_error[SPAN] = {}, dot = 0, offset = 0, relative = 0;
    u32 nonzero = 0, skipped = 0, mismatches = 0;
    __shared__ u32 column_skipped[SPAN][THREADS];
    EACH(k) column_skipped[k][threadIdx.x] = 0;
    Line line = {};

    while (reader.has_more()) {
        Piece pieces[DEPTH];
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) pieces[d] = reader.next();
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            const Piece& piece = pieces[d];
            Value theirs[SPAN], difference[SPAN];
            real error = 0;
            bool hides = false;
            EACH(k) {
                theirs[k] = piece.theirs.get(k);
                difference[k] = minus(piece.ours.get(k), theirs[k]);
                error += inner(difference[k], difference[k]);
                hides |= piece.is_hidden(k);
            }
            if (__builtin_expect(careful || hides || !(error < INFINITE), 0)) {  // something is not simply summed
                u32 line_skipped = 0;
                if (spare.line) EACH(k) if (k < piece.count) {
                    const int place = piece.place + k * reader.gap;
                    const real ratio = ratio_of(piece.ours.get(k), theirs[k], spare, piece.line, place);
                    if (ratio > (real)spare.limit) difference[k] = {0, 0};
                }
                error = 0;
                EACH(k) {
                    const Value e = theirs[k];
                    const bool kept = !piece.is_hidden(k), bad = kept & mismatched(piece.ours.get(k), e);
                    const bool counted = kept & is_finite(e) & ((cut == INFINITE) | (magnitude(e) < cut));
                    mismatches += bad, line_skipped += !counted, column_skipped[k][threadIdx.x] += !counted;
                    if (!counted) theirs[k] = {0, 0};
                    if (!counted | bad) difference[k] = {0, 0};
                    error += inner(difference[k], difference[k]);
                }
                if (line_skipped) skipped += line_skipped, atomicAdd(out.rows.skipped + piece.line, line_skipped);
            }
            if (!WIDE) line.errors.squares += error;
            bool is_record = false;
            EACH(k) {
                const real size = magnitude(theirs[k]), apart = magnitude(difference[k]);
                line.values.most = max(line.values.most, size), line.errors.most = max(line.errors.most, apart);
                is_record |= apart > relative * max(size, tiny);
                nonzero += size != 0;
                Value e = times(theirs[k], unit), scaled = times(difference[k], error_unit);
                if (WIDE && apart == INFINITE)  // the plain difference overflowed
                    scaled = minus(times(piece.ours.get(k), error_unit), times(theirs[k], error_unit));
                if (WIDE) line.errors.squares += inner(scaled, scaled);
                line.values.squares += inner(e, e);
                column_energy[k] += inner(e, e);
                column_error[k] += inner(scaled, scaled);
                dot += inner(scaled, e);
                if (sizeof(ACTUAL) == 2 || sizeof(EXPECTED) == 2) offset += scaled.re;
            }
            // A warp's largest relative gap seldom grows, so it seldom needs a division. The maximum ignores 0 / 0.
            if (__builtin_expect(__any_sync(WARP, is_record), 0)) {
                EACH(k) relative = max(relative, quotient(magnitude(difference[k]), max(magnitude(theirs[k]), tiny)));
                relative = max_over(relative);
            }
            if (piece.ends_line) store_line(reader, out.rows.sums, piece.line, line), line = {};
        }
    }

    double energy = 0, error = 0;
    EACH(k) energy += column_energy[k], error += column_error[k];
    add_totals<double>(&out.totals->energy, {energy, error, dot, offset});
    add_totals<u64>(&out.totals->nonzero, {nonzero, skipped, mismatches});
    if (threadIdx.x % 32 == 0) lift(&out.totals->relative, bits_of(relative));
    if (READING == ALONG_ROWS || !out.columns.count) return;
    Line* columns = out.columns.sums;
    __shared__ real by_warp[WARPS][32 * SPAN];
    join_columns(reader, column_energy, by_warp, [=](int at, real sum) { atomicAdd(&columns[at].values.squares, sum); });
    join_columns(reader, column_error, by_warp, [=](int at, real sum) { atomicAdd(&columns[at].errors.squares, sum); });
    if (!__syncthreads_or(skipped)) return;
    real own_skipped[SPAN];
    u32* skips = out.columns.skipped;
    EACH(k) own_skipped[k] = column_skipped[k][threadIdx.x];
    join_columns(reader, own_skipped, by_warp, [=](int at, u32 sum) { atomicAdd(skips + at, sum); });
}

// ---- The outline ----

constexpr int LINE_START = 64;  // as in sums.py
constexpr int HEAD_BYTES = 48 << 10;  // as in device.py

struct Outline {
    u64 totals[sizeof(Totals) / 8];
    double top_peak, line_start[LINE_START], start[LINE_START];
};

// Reduces the sums of the lines. The last block to finish writes the result straight to the host's memory.
// It then clears the head of the store, which spares the next small pair a third of its time on the GPU.
extern "C" __global__ void __launch_bounds__(THREADS)
gpuequiv_outline(Arrays arrays, Sums sums, double low_line, Outline* out) {
    const Tiling& tiling = arrays.tiling;
    const float low = low_line * sums.totals->energy / tiling.size;
    float worst = 0, inverse = 0;  // of the least mean square, so that a maximum finds it
    real gap = 0;
    u64 top_line = 0;
    auto count_low = [&](const Lines& lines, bool are_rows) {
        u32 count = 0;
#pragma unroll 4
        for (int at = blockIdx.x * THREADS + threadIdx.x; at < lines.count; at += gridDim.x * THREADS) {
            const Line line = lines.sums[at];
            const real energy = line.values.squares;
            const float length = lines.length_of(at);
            worst = max(worst, (float)(line.errors.squares / energy)), inverse = max(inverse, length / (float)energy);
            count += energy < low * length;
            if (are_rows) gap = max(gap, line.errors.most), top_line = max(top_line, ranked(energy, at));
        }
        return count;
    };
    add_totals<u64>(&sums.totals->low_rows, {count_low(sums.rows, true), count_low(sums.columns, false)});
    lift_totals(&sums.totals->gap, {bits_of(gap), bits_of(sqrtf(worst)), bits_of(inverse), top_line});
    if (!is_last_block(&sums.totals->blocks_done)) return;

    if (threadIdx.x < sizeof(Totals) / 8) out->totals[threadIdx.x] = ((volatile u64*)sums.totals)[threadIdx.x];
    const int line = line_of(*(volatile u64*)&sums.totals->top_line);
    const real peak = sums.rows.sums[line].values.most;
    auto expected_at = [&](i64 flat) {
        const i64 offset = arrays.expected.offset(flat / tiling.columns, flat % tiling.columns);
        return ((const EXPECTED*)arrays.expected.rows.pointer)[offset].get();
    };
    const int place = threadIdx.x % LINE_START, part = threadIdx.x / LINE_START;
    const bool is_in_line = place < sums.rows.length_of(line);
    if (part == 0) out->line_start[place] = is_in_line ? magnitude(expected_at(line * tiling.width + place)) : peak;
    if (part == 1 && place < tiling.size) out->start[place] = expected_at(place).re;
    if (threadIdx.x == 0) out->top_peak = peak;
    __syncthreads();
    for (int at = threadIdx.x; at < HEAD_BYTES / 16; at += THREADS) ((uint4*)sums.totals)[at] = {};
}

// ---- The second pass ----

constexpr u64 LAST = (1ull << 40) - 1;  // indices are stored as LAST - index, so that a maximum finds the first
constexpr int MAP_SIDE = 32;  // as in operands.py

struct Map { i64 tile_height, tile_width, width; };  // of errors

struct Errors {
    u64 worst, worst_at, nonfinite_at, first, last, misses, nonfinite, masked;
    u64 tiles[MAP_SIDE * MAP_SIDE];
};

extern "C" __global__ void __launch_bounds__(THREADS, 2)
gpuequiv_errors(Arrays arrays, Scales scales, Map map, Errors* out) {
    Reader reader(arrays);
    __shared__ u64 tiles[MAP_SIDE * MAP_SIDE];
    for (int at = threadIdx.x; at < MAP_SIDE * MAP_SIDE; at += THREADS) tiles[at] = 0;
    __syncthreads();
    real worst = 0, column_worst[SPAN] = {};
    u32 missed = 0, nonfinite = 0, masked = 0;
    u64 worst_at = 0, nonfinite_at = 0, first = 0, last = 0;

    while (reader.has_more()) {
        const Piece piece = reader.next();
        const i64 start = piece.line * arrays.tiling.width + piece.place;
        EACH(k) {
            masked += piece.is_hidden(k);
            if (k >= piece.count || piece.is_hidden(k)) continue;
            const Value a = piece.ours.get(k), e = piece.theirs.get(k);
            const bool finite = is_finite(a) && is_finite(e), bad = mismatched(a, e);
            const real ratio = finite ? ratio_of(a, e, scales, piece.line, piece.place + k * reader.gap) : 0;
            const bool misses = ratio > (real)scales.limit;
            const u64 flat = start + k * reader.gap;
            if (ratio > worst) worst = ratio, worst_at = (u64)(__float_as_int(ratio) >> 7) << 40 | LAST - flat;
            if (bad) ++nonfinite, nonfinite_at = max(nonfinite_at, LAST - flat);
            if (bad || misses) missed += misses, first = max(first, LAST - flat), last = flat + 1;
            column_worst[k] = max(column_worst[k], bad ? (real)INFINITE : ratio);
        }
        // A thread that keeps to its columns stays in the same tiles for many lines.
        const int tile = piece.line / (int)map.tile_height;
        if (READING != ALONG_ROWS && reader.remaining > 0 && reader.line < (tile + 1) * map.tile_height) continue;
        EACH(k) if (column_worst[k]) {
            const u32 column = (u32)(piece.place + k * reader.gap) % (u32)arrays.tiling.period;
            lift(tiles + tile * map.width + column / (u32)map.tile_width, bits_of(column_worst[k]));
            column_worst[k] = 0;
        }
    }
    lift_totals(&out->worst, {bits_of(worst), worst_at, nonfinite_at, first, last});
    add_totals<u64>(&out->misses, {missed, nonfinite, masked});
    for (int at = threadIdx.x; at < MAP_SIDE * MAP_SIDE; at += THREADS) if (tiles[at]) lift(out->tiles + at, tiles[at]);
}
