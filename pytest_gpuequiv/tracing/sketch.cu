// The sketch of one array. sketches.py says what it holds, and computes the same on the host.

constexpr int SUMS = 8;
enum Kind { UNSIGNED, SIGNED, FLOAT64, FLOAT32, FLOAT16, BFLOAT16, E5M2, E4M3 };

struct Sketch {
    u64 digest, nans, infinities, unwritten;
    double energy, sums[SUMS];
};

struct Reading {
    i64 count, itemsize, kind, has_pattern;
    u64 pattern;
};

__device__ u32 scramble(u32 index) {
    u32 bits = (index + 1) * 0x9E3779B1u;
    bits = (bits ^ bits >> 15) * 0x85EBCA6Bu;
    return bits ^ bits >> 13;
}

__device__ double weight(u32 scrambled) { return scrambled * 0x1p-31 - 1; }

__device__ float from_half(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ double value_of(u64 bits, const Reading& reading) {
    const int spare = 64 - 8 * reading.itemsize;
    switch (reading.kind) {
    case SIGNED: return (i64)(bits << spare) >> spare;
    case FLOAT64: {
        double value;
        memcpy(&value, &bits, 8);
        return value;
    }
    case FLOAT32: return __int_as_float(bits);
    case FLOAT16: return from_half(bits);
    case BFLOAT16: return __int_as_float(bits << 16);
    case E5M2: return from_half(bits << 8);
    case E4M3: return (bits & 127) == 127 ? from_half(0x7FFF) : 256 * from_half((bits & 128) << 8 | (bits & 127) << 7);
    default: return bits;
    }
}

// Adds up the lanes of a warp that are a multiple of `apart` from each other. The first `apart` lanes hand it in.
template <class T>
__device__ void hand_in(T* total, T own, int apart) {
    for (int distance = 16; distance >= apart; distance /= 2) own += __shfl_xor_sync(~0u, own, distance);
    if (threadIdx.x % 32 < apart && own != 0) atomicAdd(total, own);
}

extern "C" __global__ void gpuequiv_sketch(Operand array, Reading reading, Sketch* sketch) {
    u64 digest = 0, nans = 0, infinities = 0, unwritten = 0;
    double energy = 0, sum = 0;
    for (i64 index = (i64)blockIdx.x * THREADS + threadIdx.x; index < reading.count; index += (i64)gridDim.x * THREADS) {
        const char* element = array.pointer + offset_of(array, index) * reading.itemsize;
        const u64 bits = reading.itemsize == 8   ? *(const u64*)element
                         : reading.itemsize == 4 ? *(const u32*)element
                         : reading.itemsize == 2 ? *(const u16*)element
                                                 : *(const u8*)element;
        if (reading.has_pattern && bits == reading.pattern) {
            ++unwritten;
            continue;
        }
        const u32 block = index >> 16, scrambled = scramble(index & 0xFFFF);
        digest += ((bits ^ bits >> 32) + 1) * (2ull * scrambled + 1) * (2ull * block + 1);
        const double value = value_of(bits, reading);
        if (value != value) {
            ++nans;
        } else if (value - value != 0) {
            ++infinities;
        } else {
            energy += value * value;
            sum += value * weight(scrambled) * (1 + weight(scramble(block)) / 4);
        }
    }
    hand_in(&sketch->digest, digest, 1);
    hand_in(&sketch->nans, nans, 1);
    hand_in(&sketch->infinities, infinities, 1);
    hand_in(&sketch->unwritten, unwritten, 1);
    hand_in(&sketch->energy, energy, 1);
    hand_in(&sketch->sums[threadIdx.x % SUMS], sum, SUMS);
}
