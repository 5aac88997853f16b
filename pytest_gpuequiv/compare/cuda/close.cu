// The two passes of host.py, and its outline. A thread keeps to a few columns over a run of lines:
// column sums stay in registers, and line sums go through shuffles.
//
// Macros: ACTUAL and EXPECTED, the element types; REAL, the working type; SPAN, the columns of one thread;
// DEPTH, the lines that it loads at once; BLOCKS, how many must fit on one SM; COMPLEX; MASKED; and PACKED, if
// a thread's columns can be read with aligned 16-byte loads.
typedef REAL real;
constexpr bool WIDE = sizeof(real) == 8;
constexpr u32 WARP = 0xffffffff;
constexpr u64 LAST = (1ull << 40) - 1;  // indices are stored as LAST - index, so that a maximum finds the first

#define INLINE __device__ __forceinline__
#define EACH(k) _Pragma("unroll") for (int k = 0; k < SPAN; ++k)
#define INFINITE __int_as_float(0x7f800000)

struct Value { real re, im; };

INLINE float from_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

struct float64 { double x; INLINE Value get() const { return {(real)x, 0}; } };
struct float32 { float x; INLINE Value get() const { return {x, 0}; } };
struct float16 { u16 x; INLINE Value get() const { return {from_half(x), 0}; } };
struct bfloat16 { u16 x; INLINE Value get() const { return {__int_as_float((u32)x << 16), 0}; } };
struct float8_e5m2 { u8 x; INLINE Value get() const { return {from_half(x << 8), 0}; } };
struct float8_e4m3fn {
    u8 x;
    INLINE Value get() const {
        return {(x & 127) == 127 ? from_half(0x7e00) : 256 * from_half((x & 128) << 8 | (x & 127) << 7), 0};
    }
};
// The FNUZ types have one more in their bias, no infinity, and NaN in the place of -0.
struct float8_e4m3fnuz {
    u8 x;
    INLINE Value get() const {
        return {x == 128 ? from_half(0x7e00) : 128 * from_half((x & 128) << 8 | (x & 127) << 7), 0};
    }
};
struct float8_e5m2fnuz {
    u8 x;
    INLINE Value get() const {
        float size = __int_as_float((u32)(x & 128) << 24 | (x & 127) << 21) * 0x1p111f;
        return {x == 128 ? from_half(0x7e00) : size, 0};
    }
};
struct complex64 { float x, y; INLINE Value get() const { return {x, y}; } };
struct complex128 { double x, y; INLINE Value get() const { return {(real)x, (real)y}; } };

INLINE real magnitude(Value v) { return COMPLEX ? hypot(v.re, v.im) : fabs(v.re); }
INLINE bool is_nan(Value v) { return v.re != v.re || (COMPLEX && v.im != v.im); }
INLINE bool is_finite(Value v) { return fabs(v.re) < INFINITE && (!COMPLEX || fabs(v.im) < INFINITE); }
INLINE bool equal(Value a, Value b) { return a.re == b.re && (!COMPLEX || a.im == b.im); }
INLINE Value times(Value v, real factor) { return WIDE ? Value{v.re * factor, v.im * factor} : v; }
INLINE real inner(Value a, Value b) { return COMPLEX ? a.re * b.re + a.im * b.im : a.re * b.re; }

// Narrow items are read from whole words. Otherwise the compiler takes each word apart, and packs it again.
template <class T>
union alignas(sizeof(T) * SPAN < 16 ? sizeof(T) * SPAN : 16) Span {
    u32 words[sizeof(T) * SPAN / 4];
    T items[SPAN];

    INLINE Value get(int k) const {
        if constexpr (sizeof(T) >= 4) return items[k].get();
        else return T{(decltype(T::x))(words[k * sizeof(T) / 4] >> k * sizeof(T) % 4 * 8)}.get();
    }
};

// A pass reads each byte once, so the caches are told not to keep it.
template <class T>
INLINE Span<T> stream(const T* first) {
    if constexpr (sizeof(Span<T>) < 16) return *(const Span<T>*)first;
    Span<T> span;
    for (int i = 0; i < sizeof(span) / 16; ++i) ((uint4*)&span)[i] = __ldcs((const uint4*)first + i);
    return span;
}

// Elements that do not exist read as zero.
template <class T, bool packed>
INLINE Span<T> load(const Operand& array, i64 flat, int present) {
    Span<T> span = {};
    if (packed) {
        if (present) span = stream((const T*)array.pointer + flat);
    } else if (array.axes == 1 || flat % array.shape[0] + present <= array.shape[0]) {
        const T* first = (const T*)array.pointer + offset_of(array, flat);
        EACH(k) if (k < present) span.items[k] = first[k * array.strides[0]];
    } else {
        EACH(k) if (k < present) span.items[k] = ((const T*)array.pointer)[offset_of(array, flat + k)];
    }
    return span;
}

// One bit for each element that the mask leaves out.
INLINE u32 left_out(const Operand& mask, i64 flat, int present) {
    if (!MASKED) return 0;
    Span<u8> kept = load<u8, false>(mask, flat, present);
    u32 bits = 0;
    EACH(k) bits |= (k < present && !kept.items[k]) << k;
    return bits;
}

template <class T>
INLINE T sum_over(T value) {
#pragma unroll
    for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(WARP, value, apart);
    return value;
}

template <class T>
INLINE T max_over(T value) {
#pragma unroll
    for (int apart = 16; apart; apart /= 2) value = max(value, __shfl_xor_sync(WARP, value, apart));
    return value;
}

// Doubles that are not negative are ordered like their bits.
INLINE u64 bits_of(double value) { return __double_as_longlong(value); }
INLINE void lift(u64* top, u64 value) { if (value > *(volatile u64*)top) atomicMax(top, value); }

INLINE void lift_real(float* top, float value) { atomicMax((int*)top, __float_as_int(value)); }
INLINE void lift_real(double* top, double value) { atomicMax((u64*)top, bits_of(value)); }

INLINE void add_total(u64* total, u32 value) {
    value = sum_over(value);
    if (threadIdx.x % 32 == 0 && value) atomicAdd(total, (u64)value);
}

INLINE void add_double(u64* total, double value) {
    value = sum_over(value);
    if (threadIdx.x % 32 == 0 && value) atomicAdd((double*)total, value);
}

INLINE void lift_total(u64* total, u64 value) {
    value = max_over(value);
    if (threadIdx.x % 32 == 0) lift(total, value);
}

// ---- The first pass ----

struct Scales {
    const real *line, *column;  // no `column` means all ones
    double weight, limit, shrink;

    INLINE real of_column(int at) const { return column ? column[at] : 1; }
};

struct Strips {
    i64 size, height, width, places;
    i64 lanes;  // threads across one strip: a power of two, from 2 to 32
    i64 strips, run;  // a block takes one strip of `run` lines
};

struct Plan { double unit, error_unit, cut, share; };

// Doubles up to COLUMN_INVERSE, and then integers. gpuequiv_outline gives those from GAP to TOP_LINE.
enum Sum {
    ENERGY, ERROR, DOT, OFFSET, EXCESS, GAP, ROW_INVERSE, COLUMN_INVERSE,
    LOW_ROWS, LOW_COLUMNS, TOP_LINE, NONZERO, SKIPPED, MISMATCHED, BLOCKS_DONE
};

// Of `expected` along one line, or of the differences: the sum of the squares, and the largest magnitude.
struct alignas(2 * sizeof(real)) Along { real squares, most; };

struct Sums {
    u64* totals;
    real* columns;  // for each place: energy, error
    u32 *column_skipped, *row_skipped;
    Along* rows;  // two for each line: energy and peak, error and gap
};

INLINE bool mismatched(Value a, Value e) {
    return !(is_finite(a) && is_finite(e)) && !equal(a, e) && !(is_nan(a) && is_nan(e));
}

INLINE Value minus(Value a, Value b) { return {a.re - b.re, a.im - b.im}; }

INLINE bool misses(Value a, Value e, const Scales& scales, int line, int column) {
    a = times(a, scales.shrink), e = times(e, scales.shrink);
    real size = (real)scales.weight * magnitude(e) + scales.line[line] * scales.of_column(column);
    return magnitude(minus(a, e)) > (real)scales.limit * size;
}

// With `spare.line`, an element that misses by those scales counts as having no error.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
gpuequiv_sums(Operand actual, Operand expected, Operand mask, Strips grid, Plan plan, Scales spare, Sums out) {
    const int lanes = grid.lanes, step = THREADS / lanes, lane = threadIdx.x % lanes, width = grid.width;
    const int left = blockIdx.x % (u32)grid.strips * lanes * SPAN, column = left + lane * SPAN;
    const int begin = blockIdx.x / (u32)grid.strips * grid.run, end = min(begin + grid.run, grid.height);
    const int count = max(min(width - column, SPAN), 0), last_line = grid.height - 1;
    const int last_count = max(min(grid.size - ((i64)last_line * width + column), (i64)count), 0ll);
    const real cut = plan.cut, unit = plan.unit, error_unit = plan.error_unit, share = plan.share;
    const bool careful = spare.line || cut < INFINITE, odd = lane & 1;
    auto present = [&](int line) { return line >= end ? 0 : line == last_line ? last_count : count; };

    real column_energy[SPAN] = {}, column_error[SPAN] = {}, dot = 0, offset = 0, excess = 0;
    u32 nonzero = 0, skipped = 0, mismatches = 0;
    __shared__ u32 column_skipped[32 * SPAN];
    column_skipped[threadIdx.x] = 0;
    __syncthreads();

    for (int top = begin; top < end; top += DEPTH * step) {
        Span<ACTUAL> our_spans[DEPTH];
        Span<EXPECTED> their_spans[DEPTH];
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            const int line = top + d * step + threadIdx.x / lanes;
            our_spans[d] = load<ACTUAL, PACKED>(actual, (i64)line * width + column, present(line));
            their_spans[d] = load<EXPECTED, PACKED>(expected, (i64)line * width + column, present(line));
        }
        real sum[DEPTH], most[DEPTH];
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            const int line = top + d * step + threadIdx.x / lanes;
            const u32 hidden = left_out(mask, (i64)line * width + column, present(line));
            Value theirs[SPAN], difference[SPAN];
            real error = 0;
            EACH(k) {
                theirs[k] = their_spans[d].get(k);
                difference[k] = minus(our_spans[d].get(k), theirs[k]);
                error += inner(difference[k], difference[k]);
            }
            if (__builtin_expect(careful || hidden || !(error < INFINITE), 0)) {  // something is not simply summed
                u32 line_skipped = 0;
                error = 0;
                EACH(k) {
                    const Value a = our_spans[d].get(k), e = theirs[k];
                    const bool kept = !(hidden >> k & 1), bad = kept && mismatched(a, e);
                    const bool counted = kept && is_finite(e) && (cut == INFINITE || magnitude(e) < cut);
                    mismatches += bad;
                    if (!counted) theirs[k] = {0, 0}, ++line_skipped, atomicAdd(column_skipped + lane * SPAN + k, 1u);
                    if (!counted || bad || (spare.line && k < present(line) && misses(a, e, spare, line, column + k)))
                        difference[k] = {0, 0};
                    error += inner(difference[k], difference[k]);
                }
                if (line_skipped) skipped += line_skipped, atomicAdd(out.row_skipped + line, line_skipped);
            }
            real energy = 0, peak = 0, gap = 0;
            if (WIDE) error = 0;
            EACH(k) {
                const real size = magnitude(theirs[k]), apart = magnitude(difference[k]);
                peak = max(peak, size), gap = max(gap, apart), excess = max(excess, apart - share * size);
                nonzero += size != 0;
                Value e = times(theirs[k], unit), scaled = times(difference[k], error_unit);
                if (WIDE && apart == INFINITE)  // the plain difference overflowed
                    scaled = minus(times(our_spans[d].get(k), error_unit), times(theirs[k], error_unit));
                if (WIDE) error += inner(scaled, scaled);
                energy += inner(e, e);
                column_energy[k] += inner(e, e);
                column_error[k] += inner(scaled, scaled);
                dot += inner(scaled, e);
                if (sizeof(ACTUAL) == 2 || sizeof(EXPECTED) == 2) offset += scaled.re;
            }
            // Even lanes gather the line's energy and peak, odd ones its error and gap: half the shuffles.
            sum[d] = (odd ? error : energy) + __shfl_xor_sync(WARP, odd ? energy : error, 1);
            most[d] = max(odd ? gap : peak, __shfl_xor_sync(WARP, odd ? peak : gap, 1));
        }
        // The lines' shuffles go together, so that none waits for the one before it.
#pragma unroll
        for (int apart = 2; apart < 32; apart *= 2)
            if (apart < lanes) {
#pragma unroll
                for (int d = 0; d < DEPTH; ++d) {
                    sum[d] += __shfl_xor_sync(WARP, sum[d], apart);
                    most[d] = max(most[d], __shfl_xor_sync(WARP, most[d], apart));
                }
            }
        if (lane >= 2) continue;
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            const int line = top + d * step + threadIdx.x / lanes;
            if (line >= end) continue;
            Along* sums = out.rows + 2 * line + lane;
            if (grid.strips == 1) *sums = {sum[d], most[d]};
            else if (most[d]) atomicAdd(&sums->squares, sum[d]), lift_real(&sums->most, most[d]);
        }
    }

    // The block's threads share their columns, so they add those up before they go to global memory.
    __shared__ real partial[THREADS * SPAN];
    const bool owns_column = grid.places && threadIdx.x < lanes * SPAN && left + threadIdx.x < width;
#pragma unroll
    for (int which = 0; which < 2; ++which) {
        double all = 0;
        EACH(k) all += partial[threadIdx.x * SPAN + k] = which ? column_error[k] : column_energy[k];
        add_double(out.totals + ENERGY + which, all);
        __syncthreads();
        if (owns_column) {
            real total = 0;
            for (int at = threadIdx.x; at < THREADS * SPAN; at += lanes * SPAN) total += partial[at];
            if (total) atomicAdd(out.columns + 2 * (left + threadIdx.x) + which, total);
        }
        __syncthreads();
    }
    if (owns_column && column_skipped[threadIdx.x])
        atomicAdd(out.column_skipped + left + threadIdx.x, column_skipped[threadIdx.x]);
    add_double(out.totals + DOT, dot);
    add_double(out.totals + OFFSET, offset);
    lift_total(out.totals + EXCESS, bits_of(excess));
    add_total(out.totals + NONZERO, nonzero);
    add_total(out.totals + SKIPPED, skipped);
    add_total(out.totals + MISMATCHED, mismatches);
}

// ---- The outline ----

constexpr int LINE_START = 64;  // as in sums.py

struct Outline {
    u64 totals[BLOCKS_DONE];
    double top_peak, line_start[LINE_START];
};

// Reduces the sums of the lines. The last block to finish writes the result straight to the host's memory.
extern "C" __global__ void __launch_bounds__(THREADS)
gpuequiv_outline(Operand expected, Strips grid, Sums sums, i64 columns, double low_line, Outline* out) {
    const float low = low_line * ((double*)sums.totals)[ENERGY] / grid.size;
    const int first = blockIdx.x * THREADS + threadIdx.x, step = gridDim.x * THREADS;
    float row_inverse = 0, column_inverse = 0;  // of the least mean square, so that a maximum finds it
    u32 low_rows = 0, low_columns = 0;
    real gap = 0;
    u64 top_line = 0;
    for (int line = first; line < grid.height; line += step) {
        const float energy = sums.rows[2 * line].squares, mean = energy / min(grid.width, grid.size - line * grid.width);
        row_inverse = max(row_inverse, 1 / mean), low_rows += mean < low;
        gap = max(gap, sums.rows[2 * line + 1].most);
        top_line = max(top_line, (u64)__float_as_int(energy) << 32 | ~(u32)line);
    }
    for (int column = first; column < columns; column += step) {
        float mean = 0;
        for (int place = column; place < grid.places; place += columns)
            mean += sums.columns[2 * place] / (grid.size / columns);
        column_inverse = max(column_inverse, 1 / mean), low_columns += mean < low;
    }
    lift_total(sums.totals + GAP, bits_of(gap));
    lift_total(sums.totals + ROW_INVERSE, bits_of(row_inverse));
    lift_total(sums.totals + COLUMN_INVERSE, bits_of(column_inverse));
    lift_total(sums.totals + TOP_LINE, top_line);
    add_total(sums.totals + LOW_ROWS, low_rows);
    add_total(sums.totals + LOW_COLUMNS, low_columns);

    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicAdd(sums.totals + BLOCKS_DONE, 1ull) == gridDim.x - 1;
    __syncthreads();
    if (!is_last || threadIdx.x >= LINE_START) return;
    const volatile u64* totals = sums.totals;
    const u32 line = ~(u32)totals[TOP_LINE];
    const i64 flat = line * grid.width + threadIdx.x;
    if (threadIdx.x < BLOCKS_DONE) out->totals[threadIdx.x] = totals[threadIdx.x];
    if (threadIdx.x == 0) out->top_peak = sums.rows[2 * line].most;
    const bool present = threadIdx.x < grid.width && flat < grid.size;
    out->line_start[threadIdx.x] =
        present ? magnitude(load<EXPECTED, false>(expected, flat, 1).get(0)) : sums.rows[2 * line].most;
}

// ---- The second pass ----

struct Grid {
    i64 size, height, width, period, tile_height, tile_width, map_width;
    i64 lanes;  // threads across one strip: a power of two, 32 at most
    i64 strips, run, runs_per_tile;
};

// The part of the grid that this thread reads.
struct Task {
    int lanes, line, top, end, step, column, tile, last_line, count, last_count;

    INLINE Task(const Grid& grid) {
        u32 warp = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
        u32 run = warp / (u32)grid.strips, strip = warp % (u32)grid.strips;
        lanes = grid.lanes;
        tile = run / (u32)grid.runs_per_tile;
        top = tile * grid.tile_height + run % (u32)grid.runs_per_tile * grid.run;
        end = min(min(top + grid.run, (tile + 1) * grid.tile_height), grid.height);
        line = top + lane / lanes;
        step = 32 / lanes;
        column = (strip * lanes + lane % lanes) * SPAN;
        last_line = grid.height - 1;
        count = max(min(grid.width - column, (i64)SPAN), 0ll);
        last_count = max(min(grid.size - flat(grid, last_line), (i64)count), 0ll);
    }
    // The whole warp goes on while any of it has a line.
    INLINE bool more() const { return top < end; }
    INLINE void advance() { top += step, line += step; }
    INLINE i64 flat(const Grid& grid, int at) const { return (i64)at * (int)grid.width + column; }
    // How many of this thread's columns exist in that line.
    INLINE int present(int at) const { return at >= end ? 0 : at == last_line ? last_count : count; }
};

enum Found { WORST, WORST_AT, MISSES, NONFINITE, NONFINITE_AT, FIRST, LAST_BAD, LEFT_OUT };

struct Errors { u64 *totals, *tiles; };

// Two steps off at most, or infinite over a subnormal. It ranks elements; an exact product says which miss.
// It would be 0 over a scale past 2^126, but values that large are read in double precision.
INLINE real rough_quotient(real gap, real scale) {
    if (WIDE) return gap / scale;
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"((float)scale));
    return gap * inverse;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
gpuequiv_errors(Operand actual, Operand expected, Operand mask, Grid grid, Scales scales, Errors out) {
    Task task(grid);
    const real weight = scales.weight, limit = scales.limit;
    real column_factor[SPAN], column_worst[SPAN] = {}, worst = 0;
    u32 missed = 0, nonfinite = 0, masked = 0, nonfinite_columns = 0;
    int worst_at = 0, nonfinite_at = -1, first = -1, last = -1;  // as line * SPAN + k
    real located = 0, bar = 0;  // the ratio at `worst_at`; one that is worth a closer look
    const u32 period = grid.period, tile_width = grid.tile_width, start = task.column % period;
    const bool split = start % tile_width + SPAN > tile_width || start + SPAN > period;  // between tiles
    EACH(k) column_factor[k] = task.column + k < grid.width ? scales.of_column(task.column + k) : 1;

    Span<ACTUAL> next_ours;
    Span<EXPECTED> next_theirs;
    real next_floor;
    auto fetch = [&](int line) {
        int present = task.present(line);
        next_ours = load<ACTUAL, PACKED>(actual, task.flat(grid, line), present);
        next_theirs = load<EXPECTED, PACKED>(expected, task.flat(grid, line), present);
        next_floor = present ? scales.line[line] : 1;
    };
    auto mark = [&](int k) {
        int place = task.line * SPAN + k;
        first = first < 0 ? place : min(first, place);
        last = max(last, place);
    };
    for (fetch(task.line); task.more(); task.advance()) {
        Value ours[SPAN], theirs[SPAN];
        EACH(k) ours[k] = next_ours.get(k), theirs[k] = next_theirs.get(k);
        const real floor = next_floor;
        fetch(task.line + task.step);
        const u32 hidden = left_out(mask, task.flat(grid, task.line), task.present(task.line));

        real gap[SPAN], total_gap = 0;
        EACH(k) {
            ours[k] = times(ours[k], scales.shrink), theirs[k] = times(theirs[k], scales.shrink);
            gap[k] = magnitude(minus(ours[k], theirs[k]));
            total_gap += gap[k];
        }
        if (hidden || !(total_gap < INFINITE)) EACH(k) {
            const bool kept = !(hidden >> k & 1);
            masked += !kept;
            if (kept && mismatched(ours[k], theirs[k])) {
                if (!nonfinite++) nonfinite_at = task.line * SPAN + k;
                nonfinite_columns |= 1 << k;
                mark(k);
            }
            if (!kept || !is_finite(ours[k]) || !is_finite(theirs[k])) gap[k] = 0, theirs[k] = {0, 0};
        }

        real scale[SPAN], ratio[SPAN], line_worst = 0;
        EACH(k) {
            scale[k] = weight * magnitude(theirs[k]) + floor * column_factor[k];
            ratio[k] = rough_quotient(gap[k], scale[k]);  // 0 / 0 is NaN, which `max` ignores
            line_worst = max(line_worst, ratio[k]);
        }
        // Rare: an element may miss, or is the worst that this warp has seen.
        if (__any_sync(WARP, line_worst > bar)) {
            line_worst = 0;
            EACH(k) {
                if (ratio[k] == INFINITE) ratio[k] = gap[k] / scale[k];
                line_worst = max(line_worst, ratio[k]);
                if (ratio[k] > located) located = ratio[k], worst_at = task.line * SPAN + k;
                if (gap[k] > limit * scale[k]) ++missed, mark(k);
            }
            bar = min(max_over(located), limit * (real)0.999);
        }
        worst = max(worst, line_worst);
        if (split) EACH(k) column_worst[k] = max(column_worst[k], ratio[k]);
    }

    u64* tiles = out.tiles + task.tile * grid.map_width;
    auto tile_of = [&](int k) { return (u32)(task.column + k) % period / tile_width; };
    if (!split && (nonfinite_columns || worst)) lift(tiles + tile_of(0), bits_of(nonfinite_columns ? INFINITE : worst));
    if (split) EACH(k) {
        real top = nonfinite_columns >> k & 1 ? INFINITE : column_worst[k];
        if (top) lift(tiles + tile_of(k), bits_of(top));
    }
    auto index = [&](int place) { return (u64)task.flat(grid, place / SPAN) + place % SPAN; };
    lift_total(out.totals + WORST, bits_of(worst));
    lift_total(out.totals + WORST_AT, located ? (u64)(__float_as_int(located) >> 7) << 40 | (LAST - index(worst_at)) : 0);
    if (__any_sync(WARP, missed | nonfinite | masked)) {
        add_total(out.totals + MISSES, missed);
        add_total(out.totals + NONFINITE, nonfinite);
        add_total(out.totals + LEFT_OUT, masked);
        lift_total(out.totals + NONFINITE_AT, nonfinite ? LAST - index(nonfinite_at) : 0);
        lift_total(out.totals + FIRST, first < 0 ? 0 : LAST - index(first));
        lift_total(out.totals + LAST_BAD, last < 0 ? 0 : index(last) + 1);
    }
}
