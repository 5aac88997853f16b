// What the first pass leaves in memory, and how threads add their figures up.
typedef REAL real;
constexpr int WARPS = THREADS / 32;

// Of `expected` along one line, or of the differences: the sum of the squares, and the largest magnitude.
struct alignas(2 * sizeof(real)) Along { real squares, most; };
struct Line { Along values, errors; };

// The rows, or the columns. Each has `length` elements, but for the last.
struct Lines {
    Line* sums;
    u32* skipped;
    i64 count, length, last_length;

    INLINE i64 length_of(int line) const { return line == count - 1 ? last_length : length; }
};

// Doubles that are not negative are ordered like their bits.
INLINE u64 bits_of(double value) { return __double_as_longlong(value); }
INLINE void lift(u64* top, u64 value) { if (value > *(volatile u64*)top) atomicMax(top, value); }

// A figure with a line's number in its last bits, so that a maximum finds the first line with the largest.
constexpr u32 LAST_LINE = (1 << 21) - 1;  // as in operands.py
INLINE u64 ranked(double figure, int line) { return (bits_of(figure) | LAST_LINE) - line; }
INLINE int line_of(u64 rank) { return ~rank & LAST_LINE; }

template <class T>
INLINE T max_over(T value) {
#pragma unroll
    for (int apart = 16; apart; apart /= 2) value = max(value, __shfl_xor_sync(WARP, value, apart));
    return value;
}

// Joins every thread's values with the totals, by one atomic operation for each total and block.
template <class T, int N, class Join, class Atomic>
INLINE void join_totals(const T (&values)[N], Join join, Atomic atomic) {
    __shared__ T by_warp[N][WARPS];
#pragma unroll
    for (int i = 0; i < N; ++i) {
        T value = values[i];
#pragma unroll
        for (int apart = 16; apart; apart /= 2) value = join(value, __shfl_xor_sync(WARP, value, apart));
        if (threadIdx.x % 32 == 0) by_warp[i][threadIdx.x / 32] = value;
    }
    __syncthreads();
    if (threadIdx.x >= N) return;
    T value = 0;
    for (int warp = 0; warp < WARPS; ++warp) value = join(value, by_warp[threadIdx.x][warp]);
    if (value) atomic(threadIdx.x, value);
}

template <class T, int N>
INLINE void add_totals(T* totals, const T (&values)[N]) {
    join_totals(values, [](T a, T b) { return a + b; }, [=](int i, T sum) { atomicAdd(totals + i, sum); });
}

template <int N>
INLINE void lift_totals(u64* totals, const u64 (&values)[N]) {
    join_totals(values, [](u64 a, u64 b) { return max(a, b); }, [=](int i, u64 top) { atomicMax(totals + i, top); });
}

// Whether every other block has come here. Their writes can then be read, past the L1 cache.
INLINE bool is_last_block(u64* blocks_done) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicAdd(blocks_done, 1ull) == gridDim.x - 1, __threadfence();
    __syncthreads();
    return is_last;
}
