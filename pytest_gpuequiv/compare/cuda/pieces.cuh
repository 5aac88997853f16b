// Which elements each thread reads, so that a warp reads neighbours in memory. tiling.py chooses the figures.
//
// Macros: ACTUAL and EXPECTED, the element types; MASKED; and READING, one of these:
enum Reading {
    PACKED,  // a thread keeps to a few neighbouring columns, and reads them with aligned 16-byte loads
    STRIDED,  // a thread keeps to a few columns, and its neighbours have those between
    ALONG_ROWS,  // a thread keeps to one long row, which crosses many lines
};
constexpr int SPAN = 8;  // elements that a thread reads from one row at a time

#define EACH(k) _Pragma("unroll") for (int k = 0; k < SPAN; ++k)

// An array as rows: where each starts, the step along one, and the step between the elements of a piece.
struct Matrix {
    Operand rows;
    i64 stride, gap;

    INLINE i64 offset(i64 row, i64 column) const { return offset_of(rows, row) + column * stride; }
};

// A block takes one strip of columns over a `run` of lines. ALONG_ROWS, it takes a strip of rows over a run of columns.
struct Tiling {
    i64 size, height, width, period;  // as in the layout
    i64 rows, columns, stack;  // of the matrices; a line has `stack` rows
    i64 even_rows;  // each run of so many is evenly spaced in every matrix
    i64 lanes;  // threads that share a line: a power of two up to 32, or ALONG_ROWS any number
    i64 across, layers;  // how many of those share a row, and how many rows they read side by side
    i64 step;  // lines, or ALONG_ROWS rows, that a block reads side by side
    i64 strips, run;
};

struct Arrays { Matrix actual, expected, mask; Tiling tiling; };

struct boolean { u8 x; INLINE Value get() const { return {(real)x, 0}; } };

// Narrow items are kept in words, as they were loaded. The compiler would else repack them, and so wait for each load.
template <class T>
union Span {
    static constexpr int IN_A_WORD = READING == PACKED && sizeof(T) < 4 ? 4 / sizeof(T) : 1;
    alignas(16) u32 words[SPAN / IN_A_WORD];
    T items[SPAN];

    INLINE Value get(int k) const {
        if constexpr (sizeof(T) >= 4) return items[k].get();
        else return T{(decltype(T::x))(words[k / IN_A_WORD] >> k % IN_A_WORD * 8 * sizeof(T))}.get();
    }
};

// The `count` elements at `first`, `gap` apart. The rest of the span is zeros.
template <class T>
INLINE Span<T> load(const T* first, i64 gap, int count) {
    Span<T> span;
    if constexpr (READING != PACKED && sizeof(T) >= 4) {
        EACH(k) span.items[k] = k < count ? *first : T{}, first += gap;
    } else if constexpr (READING != PACKED) {
        EACH(k) span.words[k] = k < count ? first->x : 0, first += gap;
    } else if constexpr (sizeof(T) == 1) {
        *(u64*)&span = count ? *(const u64*)first : 0;
    } else {  // a pass reads each byte once, so the caches are told not to keep it
        for (int i = 0; i < sizeof span / 16; ++i)
            ((uint4*)&span)[i] = count ? __ldcs((const uint4*)first + i) : uint4{};
    }
    return span;
}

// A packed array may end within a span. Those last elements are read from a copy, so that no other load needs a test.
__device__ uint4 padded_ends[3][SPAN];

template <class T>
INLINE const T* padded(const T* first, int count, uint4* copy) {
#pragma unroll 1
    for (int k = 0; k < SPAN; ++k) ((T*)copy)[k] = k < count ? first[k] : T{};
    __threadfence();
    return (const T*)copy;
}

// Up to SPAN elements of one line. The first is at `place` along it, and they are the reader's `gap` apart.
struct Piece {
    Span<ACTUAL> ours;
    Span<EXPECTED> theirs;
    Span<boolean> kept;
    int line, place, count;
    bool ends_line;  // for this thread

    INLINE bool is_hidden(int k) const { return MASKED && k < count && !kept.get(k).re; }
};

// Gives a thread its pieces, one after another. Once they run out, it gives empty ones.
struct Reader {
    const Arrays& arrays;
    const Tiling& tiling;
    int lane, gap, line, place, left = 0, layer = 0, count;
    int remaining;  // lines, or ALONG_ROWS columns
    int even_rows;  // that are still to come, before the array ends or the step from row to row changes
    const ACTUAL* ours;
    const EXPECTED* theirs;
    const boolean* kept;

    INLINE Reader(const Arrays& arrays) : arrays(arrays), tiling(arrays.tiling) {
        const int lanes = tiling.lanes, across = tiling.across, step = tiling.step;
        const int strip = blockIdx.x % (u32)tiling.strips;
        const i64 begin = blockIdx.x / (u32)tiling.strips * tiling.run;
        gap = READING == PACKED ? 1 : across;
        if (READING == ALONG_ROWS) {
            lane = threadIdx.x / step;
            const i64 row = (i64)strip * step + threadIdx.x % step, column = begin + lane;
            const i64 flat = row * tiling.columns + column;
            line = flat / tiling.width, place = flat % tiling.width;
            remaining = row < tiling.rows && lane < lanes ? min(begin + tiling.run, tiling.columns) - column : 0;
            go_to(row, column);
            return;
        }
        lane = threadIdx.x % lanes, line = begin + threadIdx.x / lanes;
        if (READING == STRIDED) layer = lane / across;
        remaining = min(begin + tiling.run, tiling.height) - line;
        left = strip * across * SPAN, place = left + lane % across * (READING == PACKED ? SPAN : 1);
        go_to_line();
    }

    // How many of the next so many elements go into a piece.
    INLINE int count_in(int elements) const {
        return elements > (SPAN - 1) * gap ? SPAN : max(elements + gap - 1, 0) / gap;
    }

    // `distance` gives the elements to go in each matrix.
    template <class Distance>
    INLINE void move(Distance distance) {
        ours += distance(arrays.actual), theirs += distance(arrays.expected);
        if (MASKED) kept += distance(arrays.mask);
    }

    INLINE void go_to(i64 row, i64 column) {
        ours = (const ACTUAL*)arrays.actual.rows.pointer, theirs = (const EXPECTED*)arrays.expected.rows.pointer;
        kept = (const boolean*)arrays.mask.rows.pointer;
        move([=](const Matrix& matrix) { return matrix.offset(row, column); });
    }

    // It divides, so `next_down` takes as many even steps as it can instead.
    INLINE void go_to_line() {
        const i64 row = line * tiling.stack + layer, rest = tiling.size - row * tiling.columns;
        go_to(row, place);
        count = count_in(max(min(rest, tiling.columns), 0ll) - place);
        if (READING == PACKED && count % SPAN) {
            ours = padded(ours, count, padded_ends[0]), theirs = padded(theirs, count, padded_ends[1]);
            if (MASKED) kept = padded(kept, count, padded_ends[2]);
        }
        even_rows = min(min(tiling.even_rows - row % tiling.even_rows, tiling.rows - 1 - row), 1ll << 30);
    }

    INLINE bool has_more() const { return __any_sync(WARP, remaining > 0); }

    INLINE Piece next() { return READING == ALONG_ROWS ? next_along() : next_down(); }

    INLINE Piece read(int count) const {
        Piece piece;
        auto load_each = [&](int count) {
            piece.ours = load(ours, arrays.actual.gap, count), piece.theirs = load(theirs, arrays.expected.gap, count);
            if (MASKED) piece.kept = load(kept, arrays.mask.gap, count);
        };
        if (READING == PACKED || __any_sync(WARP, count < SPAN)) load_each(count);
        else load_each(SPAN);  // with no test for each element
        piece.line = line, piece.place = place + layer * (int)tiling.columns, piece.count = count;
        return piece;
    }

    INLINE Piece next_down() {
        const int stack = READING == PACKED ? 1 : tiling.stack, layers = READING == PACKED ? 1 : tiling.layers;
        Piece piece = read(remaining > 0 && layer < stack ? count : 0);
        if (remaining <= 0) piece.line = -1;
        piece.ends_line = (layer | (layers - 1)) + 1 >= stack;
        const int lines = piece.ends_line ? tiling.step : 0;
        const int next_layer = piece.ends_line ? layer & (layers - 1) : layer + layers;
        const int rows = lines * stack + next_layer - layer;
        line += lines, remaining -= lines, layer = next_layer, even_rows -= rows;
        if (__builtin_expect(even_rows <= 0 && remaining > 0, 0)) go_to_line();
        else move([=](const Matrix& matrix) { return rows * matrix.rows.strides[0]; });
        return piece;
    }

    INLINE Piece next_along() {
        const int width = tiling.width;
        Piece piece = read(count_in(min(remaining, width - place)));
        move([&](const Matrix& matrix) { return piece.count * matrix.gap; });
        place += piece.count * gap, remaining -= piece.count * gap;
        piece.ends_line = piece.count && (place >= width || remaining <= 0);
        if (place >= width) place -= width, ++line;
        return piece;
    }
};
