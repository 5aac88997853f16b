// Enough of CUDA C++ to run the package's own kernels on a CPU, one block at a time. A thread is a coroutine.
// It checks their arithmetic and indexing. It says nothing of races or speed: tests/gpu/ runs them on a GPU.
#include <cmath>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <ucontext.h>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
using std::fabs, std::hypot, std::sqrt;

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace cpu {
constexpr int BLOCK = 256, STACK = 1 << 16;
struct Barrier { int waiting, round; };
static Barrier block, warps[BLOCK / 32];
static jmp_buf scheduler, threads[BLOCK];
static bool done[BLOCK], progress;
static std::function<void()> kernel;

static void yield() { if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1); }

static void wait(Barrier& barrier, int count) {
    const int round = barrier.round;
    if (++barrier.waiting == count) barrier = {0, round + 1};
    progress = true;
    while (barrier.round == round) yield();
}

static void thread_main() {
    for (;;) yield(), kernel(), done[threadIdx.x] = progress = true;
}

static void start_threads() {
    static ucontext_t context;
    for (threadIdx.x = 0; threadIdx.x < BLOCK; ++threadIdx.x) {
        getcontext(&context);
        context.uc_stack = {malloc(STACK), 0, STACK};
        makecontext(&context, thread_main, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

// False if some threads wait for others that never come.
static bool run_block() {
    memset(done, 0, sizeof done);
    for (progress = true; std::exchange(progress, false);)
        for (threadIdx.x = 0; threadIdx.x < BLOCK; ++threadIdx.x)
            if (!done[threadIdx.x] && !_setjmp(scheduler)) _longjmp(threads[threadIdx.x], 1);
    return !memchr(done, false, sizeof done);
}

template <class... Parameters>
bool launch(void (*function)(Parameters...), unsigned blocks, void** arguments) {
    if (!kernel) start_threads();
    kernel = [=] {
        [&]<size_t... at>(std::index_sequence<at...>) {
            function(*(Parameters*)arguments[at]...);
        }(std::index_sequence_for<Parameters...>());
    };
    gridDim.x = blocks;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        if (!run_block()) return false;
    return true;
}

template <class To, class From>
To bits(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}
}  // namespace cpu

inline float __fdividef(float top, float bottom) { return top / bottom; }
inline void __threadfence() {}
inline void __syncthreads() { cpu::wait(cpu::block, cpu::BLOCK); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int apart) {
    static T posted[2][cpu::BLOCK];
    cpu::Barrier& warp = cpu::warps[threadIdx.x / 32];
    T* values = posted[warp.round & 1];
    values[threadIdx.x] = value;
    cpu::wait(warp, 32);
    return values[threadIdx.x ^ apart];
}

inline bool __any_sync(unsigned mask, bool flag) {
    for (int apart = 16; apart; apart /= 2) flag |= __shfl_xor_sync(mask, flag, apart);
    return flag;
}

inline unsigned __ballot_sync(unsigned mask, bool flag) {
    unsigned flags = flag << threadIdx.x % 32;
    for (int apart = 16; apart; apart /= 2) flags |= __shfl_xor_sync(mask, flags, apart);
    return flags;
}

inline bool __syncthreads_or(bool flag) {
    static bool any;
    __syncthreads(), any = false, __syncthreads(), any |= flag, __syncthreads();
    return any;
}

// As on a GPU, these ignore a NaN.
template <class A, class B> auto max(A a, B b) { return a > b || b != b ? +a : +b; }
template <class A, class B> auto min(A a, B b) { return a < b || b != b ? +a : +b; }
template <class T> T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }
template <class T> T atomicMax(T* at, T value) { return std::exchange(*at, max(*at, value)); }
template <class T> T atomicMin(T* at, T value) { return std::exchange(*at, min(*at, value)); }
template <class T> T atomicCAS(T* at, T old, T value) { return std::exchange(*at, *at == old ? value : *at); }
struct uint4 { unsigned x, y, z, w; };
inline uint4 __ldcs(const uint4* at) { return *at; }
inline float __int_as_float(int value) { return cpu::bits<float>(value); }
inline int __float_as_int(float value) { return cpu::bits<int>(value); }
inline double __longlong_as_double(long long value) { return cpu::bits<double>(value); }
inline long long __double_as_longlong(double value) { return cpu::bits<long long>(value); }
