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
    } else if (array.axes == 2) {  // short rows, for which a division for each element would cost the most
        i64 row = flat / array.shape[0], at = flat - row * array.shape[0];
        EACH(k) if (k < present) {
            span.items[k] = ((const T*)array.pointer)[row * array.strides[1] + at * array.strides[0]];
            if (++at == array.shape[0]) at = 0, ++row;
        }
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
};

struct Strips {
    i64 size, height, width, places;
    i64 lanes;  // threads across one strip: a power of two, from 2 to 32
    i64 strips, run;  // a block takes one strip of `run` lines
};

// The part of the grid that this thread reads: a few columns of every `step`th line.
struct Task {
    int lanes, step, lane, left, column, begin, end, last_line, count, last_count;

    INLINE Task(const Strips& grid) {
        lanes = grid.lanes, step = THREADS / lanes, lane = threadIdx.x % lanes;
        left = blockIdx.x % (u32)grid.strips * lanes * SPAN, column = left + lane * SPAN;
        begin = blockIdx.x / (u32)grid.strips * grid.run, end = min(begin + grid.run, grid.height);
        last_line = grid.height - 1, count = max(min((int)grid.width - column, SPAN), 0);
        last_count = max(min(grid.size - (last_line * grid.width + column), (i64)count), 0ll);
    }
    // How many of this thread's columns exist in that line.
    INLINE int present(int line) const { return line >= end ? 0 : line == last_line ? last_count : count; }
};

struct Plan { double unit, error_unit, cut, tiny; };

// Doubles up to INVERSE, and then integers. gpuequiv_outline gives GAP, and those from WORST_LINE to TOP_LINE.
enum Sum {
    ENERGY, ERROR, DOT, OFFSET, GAP, RELATIVE, WORST_LINE, INVERSE,
    LOW_ROWS, LOW_COLUMNS, TOP_LINE, NONZERO, SKIPPED, MISMATCHED, BLOCKS_DONE
};

// Of `expected` along one line, or of the differences: the sum of the squares, and the largest magnitude.
struct alignas(2 * sizeof(real)) Along { real squares, most; };

struct Line { Along values, errors; real skipped; };

struct Sums {
    u64* totals;
    Line *columns, *rows;  // the first for each place along a line
};

INLINE bool mismatched(Value a, Value e) {
    return !(is_finite(a) && is_finite(e)) && !equal(a, e) && !(is_nan(a) && is_nan(e));
}

INLINE Value minus(Value a, Value b) { return {a.re - b.re, a.im - b.im}; }

// An element's gap over its size. No gap is no miss, even over a size of zero.
INLINE real ratio_of(Value a, Value e, const Scales& scales, int line, int column) {
    a = times(a, scales.shrink), e = times(e, scales.shrink);
    const real gap = magnitude(minus(a, e)), factor = scales.column ? scales.column[column] : 1;
    return gap ? gap / ((real)scales.weight * magnitude(e) + scales.line[line] * factor) : 0;
}

// With `spare.line`, an element that misses by those scales counts as having no error.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
gpuequiv_sums(Operand actual, Operand expected, Operand mask, Strips grid, Plan plan, Scales spare, Sums out) {
    const Task task(grid);
    const int lanes = task.lanes, step = task.step, lane = task.lane, width = grid.width;
    const int left = task.left, column = task.column, begin = task.begin, end = task.end;
    const real cut = plan.cut, unit = plan.unit, error_unit = plan.error_unit, tiny = plan.tiny;
    const bool careful = spare.line || cut < INFINITE, odd = lane & 1;

    real column_energy[SPAN] = {}, column_error[SPAN] = {}, dot = 0, offset = 0, relative = 0;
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
            our_spans[d] = load<ACTUAL, PACKED>(actual, (i64)line * width + column, task.present(line));
            their_spans[d] = load<EXPECTED, PACKED>(expected, (i64)line * width + column, task.present(line));
        }
        real sum[DEPTH], most[DEPTH];
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            const int line = top + d * step + threadIdx.x / lanes;
            const u32 hidden = left_out(mask, (i64)line * width + column, task.present(line));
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
                    const bool spares = spare.line && k < task.present(line);
                    if (!counted || bad || (spares && ratio_of(a, e, spare, line, column + k) > (real)spare.limit))
                        difference[k] = {0, 0};
                    error += inner(difference[k], difference[k]);
                }
                if (line_skipped) skipped += line_skipped, atomicAdd(&out.rows[line].skipped, (real)line_skipped);
            }
            real energy = 0, peak = 0, gap = 0;
            if (WIDE) error = 0;
            EACH(k) {
                const real size = magnitude(theirs[k]), apart = magnitude(difference[k]);
                peak = max(peak, size), gap = max(gap, apart);
                const real over = max(size, tiny);
                relative = max(relative, WIDE ? apart / over : (real)__fdividef(apart, over));  // it ignores 0 / 0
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
            Along* sums = &out.rows[line].values + lane;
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
            if (total) atomicAdd(&(&out.columns[left + threadIdx.x].values)[which].squares, total);
        }
        __syncthreads();
    }
    if (owns_column && column_skipped[threadIdx.x])
        atomicAdd(&out.columns[left + threadIdx.x].skipped, (real)column_skipped[threadIdx.x]);
    add_double(out.totals + DOT, dot);
    add_double(out.totals + OFFSET, offset);
    lift_total(out.totals + RELATIVE, bits_of(relative));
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
    float worst = 0, inverse = 0;  // of the least mean square, so that a maximum finds it
    u32 low_rows = 0, low_columns = 0;
    real gap = 0;
    u64 top_line = 0;
    auto is_low = [&](real energy, real error, i64 count) {
        worst = max(worst, sqrtf(error / energy)), inverse = max(inverse, count / (float)energy);
        return energy < low * count;
    };
    for (int line = first; line < grid.height; line += step) {
        const Along values = sums.rows[line].values, errors = sums.rows[line].errors;
        low_rows += is_low(values.squares, errors.squares, min(grid.width, grid.size - line * grid.width));
        gap = max(gap, errors.most);
        top_line = max(top_line, (u64)__float_as_int(values.squares) << 32 | ~(u32)line);
    }
    for (int column = first; column < columns; column += step) {
        real energy = 0, error = 0;
        for (int place = column; place < grid.places; place += columns)
            energy += sums.columns[place].values.squares, error += sums.columns[place].errors.squares;
        low_columns += is_low(energy, error, grid.size / columns);
    }
    lift_total(sums.totals + GAP, bits_of(gap));
    lift_total(sums.totals + WORST_LINE, bits_of(worst));
    lift_total(sums.totals + INVERSE, bits_of(inverse));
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
    if (threadIdx.x == 0) out->top_peak = sums.rows[line].values.most;
    const bool present = threadIdx.x < grid.width && flat < grid.size;
    out->line_start[threadIdx.x] =
        present ? magnitude(load<EXPECTED, false>(expected, flat, 1).get(0)) : sums.rows[line].values.most;
}

// ---- The second pass ----

struct Map { i64 period, tile_height, tile_width, width; };  // of errors

enum Found { WORST, WORST_AT, MISSES, NONFINITE, NONFINITE_AT, FIRST, LAST_BAD, LEFT_OUT };

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
gpuequiv_errors(Operand actual, Operand expected, Operand mask, Strips grid, Scales scales, Map map, u64* totals, u64* tiles) {
    const Task task(grid);
    real worst = 0, column_worst[SPAN] = {};
    u32 missed = 0, nonfinite = 0, masked = 0;
    u64 worst_at = 0, nonfinite_at = 0, first = 0, last = 0;
    for (int line = task.begin + threadIdx.x / task.lanes; line < task.end; line += task.step) {
        const i64 flat = line * grid.width + task.column;
        const int present = task.present(line), tile = line / (int)map.tile_height;
        const Span<ACTUAL> ours = load<ACTUAL, PACKED>(actual, flat, present);
        const Span<EXPECTED> theirs = load<EXPECTED, PACKED>(expected, flat, present);
        const u32 hidden = left_out(mask, flat, present);
        EACH(k) {
            masked += hidden >> k & 1;
            if (k >= present || hidden >> k & 1) continue;
            const Value a = ours.get(k), e = theirs.get(k);
            const real ratio = is_finite(a) && is_finite(e) ? ratio_of(a, e, scales, line, task.column + k) : 0;
            const bool bad = mismatched(a, e), misses = ratio > (real)scales.limit;
            const u64 place = LAST - (flat + k);
            if (ratio > worst) worst = ratio, worst_at = (u64)(__float_as_int(ratio) >> 7) << 40 | place;
            if (bad) ++nonfinite, nonfinite_at = max(nonfinite_at, place);
            if (bad || misses) missed += misses, first = max(first, place), last = flat + k + 1;
            column_worst[k] = max(column_worst[k], bad ? (real)INFINITE : ratio);
        }
        const int next = line + task.step;
        if (next < task.end && next < (tile + 1) * map.tile_height) continue;
        EACH(k) if (column_worst[k]) {
            const u32 across = (u32)(task.column + k) % (u32)map.period / (u32)map.tile_width;
            lift(tiles + tile * map.width + across, bits_of(column_worst[k]));
            column_worst[k] = 0;
        }
    }
    lift_total(totals + WORST, bits_of(worst));
    lift_total(totals + WORST_AT, worst_at);
    lift_total(totals + NONFINITE_AT, nonfinite_at);
    lift_total(totals + FIRST, first);
    lift_total(totals + LAST_BAD, last);
    add_total(totals + MISSES, missed);
    add_total(totals + NONFINITE, nonfinite);
    add_total(totals + LEFT_OUT, masked);
}
